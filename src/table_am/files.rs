//! Callbacks on a table as a whole: its size, its directory's creation, and vacuuming.

use std::ptr::null_mut;

use doric_columns::directory::{Entry, keys};
use pgrx::pg_sys;

use super::store;
use crate::pg::guard;
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;
use crate::store::contents::Contents;
use crate::store::vacuum_full::{self, Cutoffs};
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

/// A guess, which spares the planner from reading the small runs.
const ROWS_PER_DIRECTORY_BLOCK: f64 = 100.0;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.relation_needs_toast_table = Some(needs_directory);
    routine.relation_toast_am = Some(directory_method);
    routine.relation_estimate_size = Some(estimate_size);
    routine.relation_vacuum = Some(vacuum);
    routine.relation_copy_for_cluster = Some(copy_for_vacuum_full);
}

unsafe extern "C-unwind" fn needs_directory(_relation: pg_sys::Relation) -> bool {
    true
}

unsafe extern "C-unwind" fn directory_method(_relation: pg_sys::Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}

/// The blocks and rows. Like heap, a table that was never analyzed is taken to be not quite empty.
fn estimate(store: Store) -> (u32, f64) {
    let (directory, mut rows) = (Directory::open(store, Lock::Read), 0.0);
    directory.search(keys::segments(), &Snapshot::committed(), |tuple| {
        if let Entry::Segment(segment) = tuple.entry() {
            rows += f64::from(segment.rows);
        }
        true
    });
    let least = if store.table.class().reltuples < 0.0 { 10 } else { 0 };
    let directory_blocks = directory.heap.blocks().max(least);
    (
        store.table.blocks().saturating_add(directory_blocks),
        rows + f64::from(directory_blocks) * ROWS_PER_DIRECTORY_BLOCK,
    )
}

unsafe extern "C-unwind" fn estimate_size(
    relation: pg_sys::Relation,
    _widths: *mut i32,
    pages: *mut u32,
    rows: *mut f64,
    all_visible: *mut f64,
) {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        unsafe { ((*pages, *rows), *all_visible) = (estimate(store(relation)), 0.0) };
    })
}

/// The main fork holds no transaction ids, so its horizon moves freely. VACUUM goes on to the directory by itself.
unsafe extern "C-unwind" fn vacuum(
    relation: pg_sys::Relation,
    parameters: *mut pg_sys::VacuumParams,
    _strategy: pg_sys::BufferAccessStrategy,
) {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        unsafe {
            let (table, mut cutoffs) = (store(relation).table, pg_sys::VacuumCutoffs::default());
            let start = pg_sys::GetCurrentTimestamp();
            pg_sys::vacuum_get_cutoffs(relation, parameters, &raw mut cutoffs);
            // Others ignore the snapshot of a plain VACUUM, so it cannot safely read the table; the count stays.
            let rows = f64::from(table.class().reltuples);
            let (xid, multi) = (cutoffs.OldestXmin, cutoffs.OldestMxact);
            pg_sys::vac_update_relstats(
                relation,
                table.blocks(),
                rows,
                0,
                0,
                false,
                xid,
                multi,
                null_mut(),
                null_mut(),
                false,
            );
            let live =
                pg_sys::pgstat_fetch_stat_tabentry(table.oid()).as_ref().map_or(0, |statistics| statistics.live_tuples);
            pg_sys::pgstat_report_vacuum(table.oid(), false, live, 0, start);
        }
    })
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn copy_for_vacuum_full(
    old: pg_sys::Relation,
    new: pg_sys::Relation,
    _index: pg_sys::Relation,
    _use_sort: bool,
    oldest_xmin: pg_sys::TransactionId,
    freeze_xid: *mut pg_sys::TransactionId,
    multi: *mut pg_sys::MultiXactId,
    rows: *mut f64,
    _dead: *mut f64,
    _recently_dead: *mut f64,
) {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        unsafe {
            let (old, new, cutoffs) =
                (store(old), store(new), Cutoffs { oldest_xmin, freeze_xid: *freeze_xid, multi: *multi });
            vacuum_full::copy(old, new, &Definition::of(old.table).layout, &cutoffs);
            *rows = Contents::load(old, &Snapshot::latest()).live_rows() as f64;
        }
    })
}
