//! Tables of callbacks for custom plan nodes.

use pgrx::pg_sys;

/// Lets a table of callbacks, which points to its name, be a `static`.
pub struct Methods<T>(pub T);

// SAFETY: the table and its name are never written.
unsafe impl<T> Sync for Methods<T> {}

// SAFETY: null pointers and absent callbacks are all zeros.
pub const NO_EXECUTION: pg_sys::CustomExecMethods = unsafe { std::mem::zeroed() };

unsafe extern "C-unwind" {
    /// Unguarded, which saves two guards per row: the caller's frame must own nothing.
    #[link_name = "ExecScan"]
    pub fn run_scan(
        state: *mut pg_sys::ScanState,
        next: pg_sys::ExecScanAccessMtd,
        recheck: pg_sys::ExecScanRecheckMtd,
    ) -> *mut pg_sys::TupleTableSlot;
}

/// A node's state, whose scan slot is of the kind `slots`.
///
/// # Safety
/// `T` starts with a `CustomScanState`, and all zeros is a valid one.
pub unsafe fn new_state<T>(
    methods: &'static pg_sys::CustomExecMethods,
    slots: *const pg_sys::TupleTableSlotOps,
) -> *mut pg_sys::Node {
    // SAFETY: the caller's promise.
    let state = unsafe { &mut *pg_sys::palloc0(size_of::<T>()).cast::<pg_sys::CustomScanState>() };
    (state.ss.ps.type_, state.methods, state.slotOps) = (pg_sys::NodeTag::T_CustomScanState, methods, slots);
    std::ptr::from_mut(state).cast()
}
