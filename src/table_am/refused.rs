//! What doric tables cannot do yet.

use pgrx::pg_sys::{
    BulkInsertStateData, CommandId, IndexBuildCallback, IndexFetchTableData, IndexInfo, ItemPointer, LockTupleMode,
    LockWaitPolicy, ParallelTableScanDesc, Relation, SampleScanState, Snapshot, TM_FailureData, TM_IndexDeleteOp,
    TM_Result, TU_UpdateIndexes, TableAmRoutine, TableScanDesc, TransactionId, TupleTableSlot, ValidateIndexState,
};

use crate::pg::error::unsupported;

/// Installs callbacks that raise an error which names the feature.
macro_rules! refuse {
    ($routine:ident; $($feature:literal: $($callback:ident($($type:ty),*) $(-> $result:ty)?),+;)*) => {$($({
        unsafe extern "C-unwind" fn $callback($(_: $type),*) $(-> $result)? {
            crate::pg::guard(|| unsupported(concat!($feature, " on a doric table is")).raise())
        }
        $routine.$callback = Some($callback);
    })+)*};
}

type Slot = *mut TupleTableSlot;
type Failure = *mut TM_FailureData;
type Fetch = *mut IndexFetchTableData;

pub fn install(routine: &mut TableAmRoutine) {
    refuse! { routine;
        "UPDATE": tuple_update(Relation, ItemPointer, Slot, CommandId, Snapshot, Snapshot, bool, Failure,
            *mut LockTupleMode::Type, *mut TU_UpdateIndexes::Type) -> TM_Result::Type;
        "DELETE": tuple_delete(Relation, ItemPointer, CommandId, Snapshot, Snapshot, bool, Failure, bool) -> TM_Result::Type;
        "locking a row": tuple_lock(Relation, ItemPointer, Snapshot, Slot, CommandId, LockTupleMode::Type, LockWaitPolicy::Type,
            u8, Failure) -> TM_Result::Type;
        "ON CONFLICT": tuple_insert_speculative(Relation, Slot, CommandId, i32, *mut BulkInsertStateData, u32),
            tuple_complete_speculative(Relation, Slot, u32, bool);
        "TABLESAMPLE": scan_sample_next_block(TableScanDesc, *mut SampleScanState) -> bool,
            scan_sample_next_tuple(TableScanDesc, *mut SampleScanState, Slot) -> bool;
        // The planner makes no parallel scan of a doric table, so only an index build asks for one.
        "an index": parallelscan_estimate(Relation) -> usize,
            parallelscan_initialize(Relation, ParallelTableScanDesc) -> usize,
            parallelscan_reinitialize(Relation, ParallelTableScanDesc),
            index_fetch_begin(Relation) -> Fetch, index_fetch_reset(Fetch), index_fetch_end(Fetch),
            index_fetch_tuple(Fetch, ItemPointer, Snapshot, Slot, *mut bool, *mut bool) -> bool,
            index_delete_tuples(Relation, *mut TM_IndexDeleteOp) -> TransactionId,
            index_build_range_scan(Relation, Relation, *mut IndexInfo, bool, bool, bool, u32, u32, IndexBuildCallback,
                *mut std::ffi::c_void, TableScanDesc) -> f64,
            index_validate_scan(Relation, Relation, *mut IndexInfo, Snapshot, *mut ValidateIndexState);
    }
}
