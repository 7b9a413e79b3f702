//! The executor's callbacks for `DoricScan` and `DoricAggregate`.

use pgrx::pg_sys;

use super::methods::{Methods, NO_EXECUTION};
use super::running::Running;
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
    PLANS.0.iter().for_each(|methods| unsafe { pg_sys::RegisterCustomScanMethods(methods) });
}

/// # Safety
/// `state` is one that `create` made and `begin` has completed.
unsafe fn running<'a, T>(state: *mut T) -> &'a mut Running {
    // SAFETY: the caller's promise.
    unsafe { &mut *(*state.cast::<State>()).running }
}

unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    guard(|| {
        // SAFETY: all zeros is a valid state.
        let state = unsafe { &mut *pg_sys::palloc0(size_of::<State>()).cast::<State>() };
        (state.base.ss.ps.type_, state.base.methods) = (pg_sys::NodeTag::T_CustomScanState, &raw const EXECUTION.0);
        std::ptr::from_mut(state).cast()
    })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, _estate: *mut pg_sys::EState, _flags: i32) {
    guard(|| {
        // SAFETY: `create` made the state, and the executor has initialised its base.
        unsafe { (*state.cast::<State>()).running = memory::tie_to_context(Running::new(&raw mut (*state).ss)) };
    })
}

/// No Rust frame here owns anything, so an error may pass through it unguarded. That saves two guards per row.
unsafe extern "C-unwind" fn execute(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    unsafe extern "C-unwind" {
        fn ExecScan(
            state: *mut pg_sys::ScanState,
            next: pg_sys::ExecScanAccessMtd,
            recheck: pg_sys::ExecScanRecheckMtd,
        ) -> *mut pg_sys::TupleTableSlot;
    }
    unsafe extern "C-unwind" fn next(state: *mut pg_sys::ScanState) -> *mut pg_sys::TupleTableSlot {
        guard(|| {
            // SAFETY: the state is the one passed to `ExecScan`.
            unsafe { running(state) }.next_row()
        })
    }
    /// Rows are rechecked only in scans that give them ids, which ours does not.
    unsafe extern "C-unwind" fn recheck(_: *mut pg_sys::ScanState, _: *mut pg_sys::TupleTableSlot) -> bool {
        true
    }
    // SAFETY: the state is initialised.
    unsafe { ExecScan(state.cast(), Some(next), Some(recheck)) }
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
