//! Finds blocks for new segments, and writes them.

use doric_columns::directory::{Entry, FreeSpace, SegmentEntry};
use doric_columns::segment::Encoded;
use pgrx::pg_sys;

use super::{Directory, Stamp, Store};
use crate::pg::error::{Code, report};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

/// Where the next segments go in their run.
#[derive(Debug, Clone, Copy)]
pub struct RunEnd {
    pub run: u64,
    pub next_ordinal: u32,
}

impl Store {
    /// The blocks that no tuple names. A deleted tuple counts until it is pruned: pruning is what waits for old
    /// snapshots, here and on standbys.
    fn free_space(self, directory: &Directory) -> FreeSpace {
        let mut used = Vec::new();
        directory.for_each(&Snapshot::any(), |tuple| {
            if let Entry::Segment(segment) = tuple.entry()
                && !tuple.is_aborted()
            {
                used.extend(segment.extents);
            }
        });
        FreeSpace::around(used)
    }

    pub(super) fn take_blocks(self, free: &mut FreeSpace, pages: usize) -> Vec<std::ops::Range<u32>> {
        free.take(pages).unwrap_or_else(|| {
            report(
                Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                format!("table \"{}\" cannot grow any larger", self.table.name()),
            )
            .raise()
        })
    }

    /// Writes a new run, whose rows get new ids. Returns the first.
    pub fn write_run(self, segments: &[Encoded], stamp: Stamp) -> u64 {
        let run = self.take_row_ids(segments.iter().map(|segment| u64::from(segment.rows)).sum());
        self.append_segments(&mut RunEnd { run, next_ordinal: 0 }, segments, stamp);
        run
    }

    /// Adds segments to a run. Those without row ids of their own count up from the run's number.
    pub(super) fn append_segments(self, end: &mut RunEnd, segments: &[Encoded], stamp: Stamp) {
        let directory = Directory::open(self, Lock::Write);
        // SAFETY: the table is open. This is the allocation lock; after an error, the abort releases it.
        unsafe { pg_sys::LockPage(self.table.raw(), 0, pg_sys::ExclusiveLock as i32) };
        let (mut free, mut next_id) = (self.free_space(&directory), end.run);
        let entry = |(ordinal, segment): (u32, &Encoded)| {
            let (least, most) = segment.id_bounds.unwrap_or((next_id, next_id + u64::from(segment.rows) - 1));
            next_id = most + 1;
            let extents = self.take_blocks(&mut free, segment.images.count());
            SegmentEntry {
                address: segment.address.clone(),
                extents,
                run: end.run,
                ordinal,
                rows: segment.rows,
                ids: least..=most,
            }
        };
        let entries: Vec<SegmentEntry> = (end.next_ordinal..).zip(segments).map(entry).collect();
        self.extend_to(free.end());
        entries.iter().for_each(|entry| directory.insert(&Entry::Segment(entry.clone()), stamp));
        // SAFETY: we took this lock above.
        unsafe { pg_sys::UnlockPage(self.table.raw(), 0, pg_sys::ExclusiveLock as i32) };

        end.next_ordinal += entries.len() as u32;
        entries.iter().zip(segments).for_each(|(entry, segment)| self.write_pages(entry, &segment.images));
    }
}
