//! Samples rows for ANALYZE.
//!
//! ANALYZE picks blocks and scales what it counts in them by the table's blocks. Our blocks hold columns, so we take
//! only the number that it picked, sample rows evenly from the whole table, and report that share of the row count.

use pgrx::pg_sys;

use super::scan::{Cursor, ScanState, state};
use crate::pg::guard;
use crate::pg::snapshot::Snapshot;
use crate::pg::version;
use crate::store::contents::Contents;

/// ANALYZE wants this many rows per unit of the statistics target.
const ROWS_PER_TARGET: usize = 300;

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.scan_analyze_next_block = Some(next_block);
    routine.scan_analyze_next_tuple = Some(next_tuple);
}

/// One random row from each of `wanted` equal stretches of the live rows.
fn sample(contents: &Contents, wanted: usize) -> Vec<Vec<u32>> {
    let (rows, mut random) = (contents.live_rows(), fastrand::Rng::new());
    let count = wanted.min(rows);
    let start = |stretch: usize| (stretch as u128 * rows as u128 / count as u128) as usize;
    let mut picks = (0..count).map(|stretch| random.usize(start(stretch)..start(stretch + 1))).peekable();
    let mut before = 0;
    let in_part = |part: &crate::store::contents::StoredPart| {
        let live = part.live_positions();
        let chosen = std::iter::from_fn(|| picks.next_if(|&pick| pick < before + live.len()))
            .map(|pick| live[pick - before])
            .collect();
        before += live.len();
        chosen
    };
    contents.parts.iter().map(in_part).collect()
}

unsafe extern "C-unwind" fn next_block(scan: pg_sys::TableScanDesc, stream: *mut pg_sys::ReadStream) -> bool {
    guard(|| {
        // SAFETY: the scan is ours, and the stream the callback's.
        let (state, blocks) = unsafe { (state(scan), version::drain_block_sample(stream)) };
        state.sampled_blocks = blocks;
        blocks > 0
    })
}

unsafe extern "C-unwind" fn next_tuple(
    scan: pg_sys::TableScanDesc,
    _oldest_xmin: pg_sys::TransactionId,
    live: *mut f64,
    _dead: *mut f64,
    slot: *mut pg_sys::TupleTableSlot,
) -> bool {
    guard(|| {
        // SAFETY: the arguments are the callback's, and the slot is of our kind. ANALYZE runs under a snapshot that is
        // no newer than ours, which keeps what ours saw from being removed.
        unsafe {
            let (ScanState { base, cursor, sampled_blocks, .. }, slot) =
                (state(scan), crate::pg::slot::Slot::from_raw(slot));
            let open = || {
                let store = super::store(base.rs_rd);
                let mut cursor = Cursor::new(Contents::for_query(store, &Snapshot::latest()), slot);
                *live += cursor.contents.live_rows() as f64 * *sampled_blocks as f64 / f64::from(store.table.blocks());
                let targets = store
                    .table
                    .descriptor()
                    .columns()
                    .map(|column| version::statistics_target(store.table.oid(), column.number()));
                cursor.sample =
                    Some(sample(&cursor.contents, (ROWS_PER_TARGET * targets.max().unwrap_or(1)).max(*sampled_blocks)));
                cursor
            };
            cursor.get_or_insert_with(open).next(1, slot)
        }
    })
}
