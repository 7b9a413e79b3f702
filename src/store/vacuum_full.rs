//! VACUUM FULL: moves a table into a new file, leaving out what no snapshot can see.
//!
//! What every snapshot sees is merged and frozen. Any other tuple is copied with its transaction ids, so an older
//! snapshot finds the same rows afterwards. Rows keep their ids, so the copied marks still apply.

use std::ptr::null_mut;
use std::sync::Arc;

use doric_columns::Layout;
use doric_columns::directory::{Author, Entry, FreeSpace, SegmentEntry};
use pgrx::pg_sys::{self, HTSV_Result};

use super::compaction::FAN_IN;
use super::contents::Collector;
use super::directory::Tuple;
use super::pages::{Returns, SegmentPages};
use super::{Directory, Stamp, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;
use crate::pg::version;

pub struct Cutoffs {
    pub oldest_xmin: pg_sys::TransactionId,
    pub freeze_xid: pg_sys::TransactionId,
    pub multi: pg_sys::MultiXactId,
}

pub fn copy(old: Store, new: Store, layout: &Arc<Layout>, cutoffs: &Cutoffs) {
    let next_row_id = old.metapage().next_row_id;
    if next_row_id == 0 {
        return;
    }
    new.take_row_ids(next_row_id);
    let directory = Directory::open(old, Lock::Exclusive);
    let (mut settled, mut recent, mut marks, mut has_recent_rows) =
        (Collector::default(), Vec::new(), Vec::new(), false);
    directory.for_each(&Snapshot::any(), |tuple| match tuple.liveness(cutoffs.oldest_xmin) {
        (HTSV_Result::HEAPTUPLE_DEAD, _) => {}
        (HTSV_Result::HEAPTUPLE_LIVE, true) => {
            settled.add(&tuple);
            marks.extend(matches!(tuple.entry(), Entry::Mark(_)).then(|| tuple.tid()));
        }
        _ => {
            has_recent_rows |= !matches!(tuple.entry(), Entry::Mark(_));
            recent.push(tuple.tid());
        }
    });
    // An old mark may name a row that a recent compaction has moved.
    recent.extend(marks.into_iter().filter(|_| has_recent_rows));
    if !recent.is_empty() {
        copy_tuples(&directory, &recent, old, new, cutoffs);
    }
    let contents = settled.finish(old);
    let stamp = Stamp { author: Author::Compaction, command: crate::pg::writing_command(), frozen: true };
    contents.runs().chunks(FAN_IN).for_each(|runs| contents.merge_runs(runs, layout, new, stamp));
}

/// Copies tuples with their visibility into the new, empty directory, and their segments into the new file.
fn copy_tuples(from: &Directory, tuples: &[pg_sys::ItemPointerData], old: Store, new: Store, cutoffs: &Cutoffs) {
    let (to, mut free) = (Directory::open(new, Lock::Exclusive), FreeSpace::around(Vec::new()));
    // SAFETY: both relations are open and exclusively locked, and the new one is empty.
    let state = unsafe {
        version::begin_heap_rewrite(
            from.heap.raw(),
            to.heap.raw(),
            cutoffs.oldest_xmin,
            cutoffs.freeze_xid,
            cutoffs.multi,
        )
    };
    let mut copy = |tuple: Tuple| {
        let (author, mut entry) =
            tuple.parse().unwrap_or_else(|error| old.fail(super::Location::DirectoryBlock(tuple.block()), &error));
        if let Entry::Segment(segment) = &mut entry {
            let pages = SegmentPages::new(old, Arc::new(SegmentEntry::clone(segment)), Returns::default());
            segment.extents = new.take_blocks(&mut free, segment.address.pages());
            new.extend_to(free.end());
            new.write_pages(segment, &pages);
        }
        // SAFETY: the rewrite is under way, and it only reads the old tuple.
        to.with_tuple(&entry, author, |copy, _| unsafe {
            version::rewrite_heap_tuple(state, std::ptr::from_ref(tuple.raw).cast_mut(), copy)
        });
    };
    tuples.iter().for_each(|&tid| from.revisit(tid, &mut copy));
    let heap = to.heap.oid();
    // SAFETY: the rewrite ends once. It makes no index entries, and rebuilding the index needs it closed.
    unsafe {
        version::end_heap_rewrite(state);
        drop(to);
        pg_sys::reindex_relation(null_mut(), heap, 0, &pg_sys::ReindexParams::default());
    }
}
