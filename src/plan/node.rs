//! The executor's callbacks for `DoricScan` and `DoricAggregate`.

use pgrx::pg_sys;

use super::methods::{Methods, NO_EXECUTION, new_state, run_scan};
use super::running::Running;
use super::spec::Spec;
use crate::pg::guard;
use crate::pg::memory;

static PLANS: Methods<[pg_sys::CustomScanMethods; 2]> = Methods([
    pg_sys::CustomScanMethods { CustomName: c"DoricScan".as_ptr(), CreateCustomScanState: Some(create) },
    pg_sys::CustomScanMethods { CustomName: c"DoricAggregate".as_ptr(), CreateCustomScanState: Some(create) },
]);

static EXECUTION: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: c"Doric".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(execute),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    ExplainCustomScan: Some(explain),
    ..NO_EXECUTION
});

#[repr(C)]
struct State {
    base: pg_sys::CustomScanState,
    running: *mut Running,
}

pub fn methods(is_grouped: bool) -> *const pg_sys::CustomScanMethods {
    &raw const PLANS.0[usize::from(is_grouped)]
}

pub fn register() {
    // SAFETY: the methods are static.
    PLANS
        .0
        .iter()
        .chain([&super::lookup::PLAN.0])
        .for_each(|methods| unsafe { pg_sys::RegisterCustomScanMethods(methods) });
}

/// # Safety
/// `state` is one that `create` made and `begin` has completed.
unsafe fn running<'a, T>(state: *mut T) -> &'a mut Running {
    // SAFETY: the caller's promise.
    unsafe { &mut *(*state.cast::<State>()).running }
}

unsafe extern "C-unwind" fn create(plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    // SAFETY: the plan is ours. A `State` starts with its base, and all zeros is a valid one.
    guard(|| unsafe {
        let slots = if Spec::read(&*plan).gives_ids { crate::table_am::slot::operations() } else { std::ptr::null() };
        new_state::<State>(&EXECUTION.0, slots)
    })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, _estate: *mut pg_sys::EState, _flags: i32) {
    guard(|| {
        // SAFETY: `create` made the state, and the executor has initialised its base.
        unsafe { (*state.cast::<State>()).running = memory::tie_to_context(Running::new(&raw mut (*state).ss)) };
    })
}

unsafe extern "C-unwind" fn execute(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    unsafe extern "C-unwind" fn next(state: *mut pg_sys::ScanState) -> *mut pg_sys::TupleTableSlot {
        guard(|| {
            // SAFETY: the state is the one passed to `ExecScan`.
            unsafe { running(state) }.next_row()
        })
    }
    unsafe extern "C-unwind" fn recheck(state: *mut pg_sys::ScanState, slot: *mut pg_sys::TupleTableSlot) -> bool {
        // SAFETY: the state is the one passed to `ExecScan`, and the slot holds a row of its table.
        guard(|| unsafe { running(state).passes_filters(slot) })
    }
    // SAFETY: the state is initialised.
    unsafe { run_scan(state.cast(), Some(next), Some(recheck)) }
}

unsafe extern "C-unwind" fn rescan(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is initialised.
        unsafe {
            running(state).stop();
            pg_sys::ExecScanReScan(state.cast());
        }
    })
}

unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is initialised.
        unsafe { running(state) }.stop();
    })
}

unsafe extern "C-unwind" fn explain(
    state: *mut pg_sys::CustomScanState,
    ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
) {
    guard(|| {
        // SAFETY: the state is initialised, and the other arguments are EXPLAIN's.
        unsafe { super::explain::Explain::new((*state).ss.ps.plan, ancestors, output).describe(running(state)) };
    })
}
