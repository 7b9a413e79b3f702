//! Finds the partition of each row, by PostgreSQL's own rules and with its errors.

use pgrx::pg_sys::{self, ModifyTableState, ResultRelInfo, TupleTableSlot};

use super::request::has_write_trigger;
use crate::pg::relation::{Lock, Relation};
use crate::pg::{catalog, node, version};
use crate::store::Store;

/// Whether a table is partitioned, has no trigger, and had only doric partitions when this backend last looked. Other
/// kinds of partition are left to PostgreSQL, which has batches of its own for them.
pub fn takes_batches(table: Relation) -> bool {
    let look = || {
        // SAFETY: a catalog look-up.
        let is_leaf =
            |oid: &pg_sys::Oid| unsafe { pg_sys::get_rel_relkind(*oid) } as u8 != pg_sys::RELKIND_PARTITIONED_TABLE;
        let mut leaves = catalog::with_descendants(table.oid(), Lock::Held).into_iter().filter(is_leaf).peekable();
        leaves.peek().is_some() && leaves.all(catalog::is_doric)
    };
    table.is_partitioned()
        && !has_write_trigger(table)
        && *Store { table }.cached().has_doric_partitions.get_or_init(look)
}

/// The state of an insert into `target` that has no ModifyTable.
///
/// # Safety
/// Both stay valid until [`end`], and the current memory context is the executor's.
pub unsafe fn begin(estate: *mut pg_sys::EState, target: *mut ResultRelInfo) -> *mut ModifyTableState {
    let state = node::new::<ModifyTableState>();
    (state.ps.state, state.operation, state.canSetTag) = (estate, pg_sys::CmdType::CMD_INSERT, true);
    (state.mt_nrels, state.resultRelInfo, state.rootResultRelInfo) = (1, target, target);
    // SAFETY: the caller's promise.
    unsafe {
        let table = Relation::from_raw((*target).ri_RelationDesc);
        if table.is_partitioned() {
            state.mt_partition_tuple_routing = version::ExecSetupPartitionTupleRouting(estate, table.raw());
        }
    }
    state
}

/// Closes the partitions.
///
/// # Safety
/// The state is from [`begin`], and is not used again.
pub unsafe fn end(state: *mut ModifyTableState) {
    // SAFETY: the caller's promise.
    unsafe {
        if !(*state).mt_partition_tuple_routing.is_null() {
            version::ExecCleanupTupleRouting(state, (*state).mt_partition_tuple_routing);
        }
    }
}

/// The table or partition for a row, and the row in its columns.
///
/// # Safety
/// The state is that of an insert, and the slot has a row of the table that it names.
#[inline]
pub unsafe fn route(
    state: *mut ModifyTableState,
    slot: *mut TupleTableSlot,
) -> (*mut ResultRelInfo, *mut TupleTableSlot) {
    // SAFETY: the caller's promise. Finding a partition has made its map, if it needs one.
    unsafe {
        let (root, routing) = ((*state).rootResultRelInfo, (*state).mt_partition_tuple_routing);
        if routing.is_null() {
            return (root, slot);
        }
        let target = version::ExecFindPartition(state, root, routing, slot, (*state).ps.state);
        let map = (*target).ri_RootToChildMap.as_ref();
        (
            target,
            map.map_or(slot, |map| pg_sys::execute_attr_map_slot(map.attrMap, slot, (*target).ri_PartitionTupleSlot)),
        )
    }
}
