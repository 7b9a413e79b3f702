//! VACUUM: counts the rows and removes dead ones from indexes. It goes on to the directory by itself, and leaves
//! folding and merging to compaction.

use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys;
use roaring::RoaringTreemap;

use super::store;
use crate::pg::locks::{Purpose, TableLock};
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, guard, transaction, version};
use crate::store::contents::Contents;
use crate::store::tid::id_of;
use crate::store::vacuum_full::{self, Cutoffs};
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.relation_vacuum = Some(vacuum);
    routine.relation_copy_for_cluster = Some(copy_for_vacuum_full);
}

/// One index, and what its passes have found.
struct Pass {
    index: OpenRelation,
    about: pg_sys::IndexVacuumInfo,
    result: *mut pg_sys::IndexBulkDeleteResult,
}

impl Pass {
    /// Removes the entries whose ids pass `is_dead`.
    fn remove(&mut self, mut is_dead: impl FnMut(u64) -> bool) {
        unsafe extern "C-unwind" fn test(tid: pg_sys::ItemPointer, is_dead: *mut c_void) -> bool {
            // SAFETY: the arguments are the TID of an entry and the closure below, which does not call PostgreSQL.
            unsafe { id_of(*tid).is_some_and(&mut *is_dead.cast::<&mut dyn FnMut(u64) -> bool>()) }
        }
        let mut is_dead: &mut dyn FnMut(u64) -> bool = &mut is_dead;
        // SAFETY: the index is open, and the closure outlives the call.
        self.result = unsafe {
            pg_sys::index_bulk_delete(&raw mut self.about, self.result, Some(test), (&raw mut is_dead).cast())
        };
    }

    fn finish(mut self) {
        // SAFETY: the index is open.
        unsafe {
            if let Some(result) = pg_sys::index_vacuum_cleanup(&raw mut self.about, self.result)
                .as_ref()
                .filter(|own| !own.estimated_count)
            {
                let (xid, multi) = (pg_sys::InvalidTransactionId, pg_sys::InvalidTransactionId);
                pg_sys::vac_update_relstats(
                    self.index.raw(),
                    result.num_pages,
                    result.num_index_tuples,
                    0,
                    0,
                    false,
                    xid,
                    multi,
                    null_mut(),
                    null_mut(),
                    false,
                );
            }
        }
    }
}

/// Others ignore the snapshot of a plain VACUUM, so for this long it must not pass for one.
fn live_rows(store: Store) -> usize {
    let mut before = 0;
    transaction::change_status(|flags| {
        before = flags;
        flags & !(pg_sys::PROC_IN_VACUUM as u8)
    });
    let rows = Contents::load(store, &Snapshot::latest()).live_rows();
    transaction::change_status(|_| before);
    rows
}

/// Every row has its tuple before it has an index entry, so an id that was in an index before the census, and that
/// the census does not find, is dead.
fn remove_dead_entries(store: Store, passes: &mut [Pass]) {
    let (mut dead, horizon) = (RoaringTreemap::new(), transaction::horizon(store.table));
    for pass in &mut *passes {
        pass.remove(|id| {
            dead.insert(id);
            false
        });
    }
    TableLock::exclusive(store.table.oid(), Purpose::Compaction).during(|| {
        let spare = |rows: doric_columns::Batch| {
            rows.columns[0].ints().iter().for_each(|id| _ = dead.remove(id.cast_unsigned()))
        };
        Directory::open(store, Lock::Read).visit_remembered_rows(horizon, &[], |_| true, spare);
    });
    for pass in passes.iter_mut().filter(|_| !dead.is_empty()) {
        if store.table.needs_wal() {
            version::log_standby_conflict(pass.index.raw(), transaction::widen(transaction::horizon(store.table)) - 1);
        }
        pass.remove(|id| dead.contains(id));
    }
}

unsafe extern "C-unwind" fn vacuum(
    relation: pg_sys::Relation,
    parameters: *mut pg_sys::VacuumParams,
    strategy: pg_sys::BufferAccessStrategy,
) {
    guard(|| {
        let (start, mut cutoffs) = (pg::now(), pg_sys::VacuumCutoffs::default());
        // SAFETY: the arguments are the callback's.
        let (store, options) = unsafe {
            pg_sys::vacuum_get_cutoffs(relation, parameters, &raw mut cutoffs);
            (store(relation), *parameters)
        };
        let (table, rows) = (store.table, live_rows(store));
        let pass = |index: OpenRelation| {
            let message_level = pg_sys::DEBUG2 as i32;
            let about = pg_sys::IndexVacuumInfo {
                index: index.raw(),
                heaprel: relation,
                message_level,
                num_heap_tuples: rows as f64,
                strategy,
                ..Default::default()
            };
            // SAFETY: an open index has its catalog row.
            unsafe { (*(*index.raw()).rd_index).indisready }.then_some(Pass { index, about, result: null_mut() })
        };
        let mut passes: Vec<Pass> = table.indexes(Lock::Write).into_iter().filter_map(pass).collect();
        let has_indexes = !passes.is_empty();
        if options.nworkers > 0 && passes.len() > 1 && table.is_temporary() {
            let name = table.name();
            pgrx::warning!(
                "disabling parallel option of vacuum on \"{name}\" --- cannot vacuum temporary tables in parallel"
            );
        }
        if has_indexes && options.index_cleanup != pg_sys::VacOptValue::VACOPTVALUE_DISABLED {
            crate::index::needs_entries(table).then(|| remove_dead_entries(store, &mut passes));
            passes.into_iter().for_each(Pass::finish);
        }
        if options.truncate != pg_sys::VacOptValue::VACOPTVALUE_DISABLED {
            store.truncate_free_blocks();
        }
        crate::workers::look_at(table);
        // SAFETY: the table is open. Its main fork holds no transaction ids, so its horizon moves freely.
        unsafe {
            let (xid, multi) = (cutoffs.OldestXmin, cutoffs.OldestMxact);
            pg_sys::vac_update_relstats(
                relation,
                table.blocks(),
                rows as f64,
                0,
                0,
                has_indexes,
                xid,
                multi,
                null_mut(),
                null_mut(),
                false,
            );
            pg_sys::pgstat_report_vacuum(table.oid(), false, rows as i64, 0, start);
        }
    })
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn copy_for_vacuum_full(
    old: pg_sys::Relation,
    new: pg_sys::Relation,
    index: pg_sys::Relation,
    _use_sort: bool,
    oldest_xmin: pg_sys::TransactionId,
    freeze_xid: *mut pg_sys::TransactionId,
    multi: *mut pg_sys::MultiXactId,
    rows: *mut f64,
    _dead: *mut f64,
    _recently_dead: *mut f64,
) {
    guard(|| {
        if !index.is_null() {
            pg::error::unsupported("CLUSTER on a doric table is")
                .hint("A doric table is kept in the order of its key.")
                .raise();
        }
        // SAFETY: the arguments are the callback's.
        unsafe {
            let (old, new, cutoffs) =
                (store(old), store(new), Cutoffs { oldest_xmin, freeze_xid: *freeze_xid, multi: *multi });
            vacuum_full::copy(old, new, &Definition::of(old.table).layout, &cutoffs);
            crate::workers::look_at(old.table);
            *rows = Contents::load(old, &Snapshot::latest()).live_rows() as f64;
        }
    })
}
