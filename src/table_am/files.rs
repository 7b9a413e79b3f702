//! Callbacks on a table's files: their size, their truncation, and the directory's creation.

use doric_columns::directory::Entry;
use doric_columns::directory::keys::Kind;
use pgrx::pg_sys;

use super::store;
use crate::pg::relation::{Lock, OpenRelation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, guard};
use crate::store::reader::Reader;
use crate::store::{Directory, Store, cache};

/// The planner reads this many deltas of each kind, and guesses at the rest from the directory's size.
const COUNTED_DELTAS: usize = 256;
const ROWS_PER_DIRECTORY_BLOCK: f64 = 30.0;
/// An estimate is used for this many microseconds, unless the main fork grows or the table is analyzed.
const ESTIMATE_LIFE: i64 = 1_000_000;
/// However small a table is, a scan of it reads all of its deltas, so an index should get a chance.
const LEAST_BLOCKS: u32 = 16;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.relation_needs_toast_table = Some(needs_directory);
    routine.relation_toast_am = Some(directory_method);
    routine.relation_estimate_size = Some(estimate_size);
    routine.relation_nontransactional_truncate = Some(truncate);
}

unsafe extern "C-unwind" fn needs_directory(_relation: pg_sys::Relation) -> bool {
    true
}

unsafe extern "C-unwind" fn directory_method(_relation: pg_sys::Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}

/// The files stay the same, so PostgreSQL invalidates nothing. It rebuilds the indexes before it empties the directory.
unsafe extern "C-unwind" fn truncate(relation: pg_sys::Relation) {
    // SAFETY: the relation is the callback's.
    guard(|| unsafe {
        pg_sys::RelationTruncate(relation, 0);
        pg_sys::heap_truncate_one_rel(OpenRelation::open((*(*relation).rd_rel).reltoastrelid, Lock::Exclusive).raw());
        cache::forget((*relation).rd_id);
    })
}

fn count_rows(directory: &Directory) -> f64 {
    let snapshot = Snapshot::of_statement();
    let reader = Reader::new(directory, &snapshot);
    let live = |entry: &doric_columns::directory::SegmentEntry| {
        f64::from(entry.rows) - reader.view.masked_rows(entry.address.id) as f64
    };
    let (mut rows, mut is_complete) = (reader.view.segments.iter().map(|own| live(&own.entry)).sum::<f64>(), true);
    for kind in Kind::ROW_DELTAS {
        let mut left = if kind == Kind::FreshSegment { usize::MAX } else { COUNTED_DELTAS };
        reader.search(
            |generation| kind.of(generation),
            |tuple| {
                rows += match tuple.entry() {
                    _ if !tuple.is_visible(&snapshot) => 0.0,
                    Entry::Segment(segment) => segment.rows.into(),
                    Entry::SmallRun(run) | Entry::KeyedRow { run, .. } => run.rows.into(),
                    entry => entry.into_change().map_or(0.0, |change| -(change.mark.ids.iter().count() as f64)),
                };
                left = left.saturating_sub(1);
                left > 0
            },
        );
        is_complete &= left > 0;
    }
    rows.max(if is_complete { 0.0 } else { f64::from(directory.heap().blocks()) * ROWS_PER_DIRECTORY_BLOCK })
}

/// The blocks and rows. Like heap, a table that was never analyzed is taken to be not quite empty.
fn estimate(store: Store) -> (u32, f64) {
    let (cached, now, blocks) = (store.cached(), pg::now(), store.table.blocks());
    let known = cached.estimate.get().filter(|known| known.1 == blocks && now - known.0 < ESTIMATE_LIFE);
    let rows = known.map(|known| known.2).unwrap_or_else(|| {
        let rows = count_rows(&Directory::open(store, Lock::Read));
        cached.estimate.set(Some((now, blocks, rows)));
        rows
    });
    let least = if store.table.class().reltuples < 0.0 { 1000.0 } else { 0.0 };
    (blocks.max(LEAST_BLOCKS), rows.max(least))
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
