//! The steps of upkeep that a worker and a writer share.

use doric_columns::segment::MAX_ROWS;
use pgrx::pg_sys::{self, VacOptValue};

use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;
use crate::shared::backlog::{self, Phase};
use crate::store::compaction::Compaction;
use crate::store::{Directory, Store};
use crate::write::definition::Definition;

/// A smaller directory keeps its empty pages, since giving them back stops the table's users for a moment.
const TRUNCATED_FROM_BLOCKS: u32 = 4096;
/// The steps of merging that a writer takes for each fold, besides one for each segment's worth of rows that it ended.
const WRITER_MERGE_STEPS: usize = 2;

/// Returns false if somebody else is vacuuming it.
pub fn vacuum_directory(store: Store, may_truncate: bool) -> bool {
    let Some(directory) = OpenRelation::open_if_free(store.table.class().reltoastrelid, Lock::Maintenance) else {
        return false;
    };
    let truncates = may_truncate && directory.blocks() >= TRUNCATED_FROM_BLOCKS;
    let mut parameters = pg_sys::VacuumParams {
        options: pg_sys::VACOPT_VACUUM,
        freeze_min_age: -1,
        freeze_table_age: -1,
        multixact_freeze_min_age: -1,
        multixact_freeze_table_age: -1,
        log_min_duration: -1,
        index_cleanup: VacOptValue::VACOPTVALUE_ENABLED,
        truncate: if truncates { VacOptValue::VACOPTVALUE_ENABLED } else { VacOptValue::VACOPTVALUE_DISABLED },
        nworkers: -1,
        ..Default::default()
    };
    // SAFETY: the relation is open, with VACUUM's lock.
    unsafe { pg_sys::table_relation_vacuum(directory.raw(), &raw mut parameters, std::ptr::null_mut()) };
    true
}

/// What a writer does at its commit, under the compaction lock.
pub fn catch_up(store: Store, ended_rows: u64) {
    let (snapshot, definition) = (Snapshot::latest(), Definition::of(store.table));
    vacuum_directory(store, false);
    let directory = Directory::open(store, Lock::Write);
    let mut compaction = Compaction::begin(&directory, &definition.layout, &snapshot);
    compaction.seal();
    compaction.fold();
    compaction.finish();
    let mut goes_on = backlog::may_merge(store.table.oid());
    if goes_on && !store.table.is_temporary() {
        backlog::begin(store.table.oid(), Phase::Merging);
    }
    let mut steps = WRITER_MERGE_STEPS + ended_rows as usize / MAX_ROWS;
    while goes_on && steps > 0 {
        let mut compaction = Compaction::begin(&directory, &definition.layout, &snapshot);
        (goes_on, steps) = (compaction.merge_step(), steps - 1);
        compaction.finish();
    }
    crate::index::upkeep::catch_up(&directory);
}
