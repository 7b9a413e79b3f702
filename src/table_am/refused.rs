//! The callbacks of parallel scans. Neither the planner nor an index build asks a doric table for one.

use pgrx::pg_sys::{ParallelTableScanDesc, Relation, TableAmRoutine};

pub fn install(routine: &mut TableAmRoutine) {
    routine.parallelscan_estimate = Some(estimate);
    routine.parallelscan_initialize = Some(initialize);
    routine.parallelscan_reinitialize = Some(reinitialize);
}

unsafe extern "C-unwind" fn estimate(_: Relation) -> usize {
    crate::pg::guard(|| crate::pg::error::unsupported("a parallel scan of a doric table is").raise())
}

unsafe extern "C-unwind" fn initialize(relation: Relation, _: ParallelTableScanDesc) -> usize {
    // SAFETY: it only raises an error.
    unsafe { estimate(relation) }
}

unsafe extern "C-unwind" fn reinitialize(relation: Relation, _: ParallelTableScanDesc) {
    // SAFETY: it only raises an error.
    unsafe { estimate(relation) };
}
