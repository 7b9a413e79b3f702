//! Looks at a little of one column for the planner, in a time that does not grow with the table.
//!
//! Rows that were deleted since the last fold still count, and damage is left for a query to find.

use std::sync::Arc;

use doric_columns::directory::SegmentEntry;
use doric_columns::directory::keys::Kind;
use doric_columns::estimate::{Outline, Sample};
use doric_columns::small_run::SmallRuns;
use doric_columns::{Field, Part, Rows, Vector, key};

use super::pages::Returns;
use super::reader::Reader;
use super::{Directory, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

/// A window ends at so many rows, or about so many stored bytes.
const WINDOW_ROWS: u64 = 1024;
const WINDOW_BYTES: u64 = 8 << 10;
const LEAST_WINDOW_ROWS: u64 = 64;
/// The small runs that are read of a table that has no segment.
const SMALL_RUNS: usize = 256;

/// The numbers of headers and of windows to read.
#[derive(Debug, Clone, Copy)]
pub struct Effort {
    pub outlines: usize,
    pub windows: usize,
}

/// Up to `count` evenly spaced items, with the first and the last.
pub fn evenly<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(items.len());
    (0..count).map(move |at| &items[at * (items.len() - 1) / (count - 1).max(1)])
}

impl Reader<'_> {
    /// Live rows of a segment, from `start` and fewer than `most`.
    fn window(&self, entry: &Arc<SegmentEntry>, field: &Field, start: u64, most: u64) -> Option<Vector> {
        let (store, rows) = (self.directory.store, u64::from(entry.rows));
        let bytes = store.header(entry).column(field.id).map_or(0, |column| column.chunk.end - column.chunk.start);
        let count = (WINDOW_BYTES * rows / bytes.max(1)).clamp(LEAST_WINDOW_ROWS, WINDOW_ROWS).min(most);
        let all = start as u32..rows.min(start + count) as u32;
        let live: Vec<u32> = all.filter(|&at| !self.view.is_masked(entry.address.id, at)).collect();
        let part = (!live.is_empty()).then(|| store.open_segment(entry, Returns::default()))?;
        part.read(std::slice::from_ref(field), |reader| reader.column(0, &Rows::of_positions(&live))).ok()
    }

    fn newest_small_rows(&self, field: &Field) -> Option<Vector> {
        let (mut runs, mut left) = (SmallRuns::default(), SMALL_RUNS);
        self.search(
            |generation| Kind::SmallRun.of(generation),
            |tuple| {
                if self.sees(&tuple) {
                    tuple.entry().small_run().inspect(|run| runs.push(run));
                }
                left = left.saturating_sub(1);
                left > 0 && runs.rows() < WINDOW_ROWS as usize
            },
        );
        let all = Rows::Range(0..runs.rows());
        Part::Small(runs).read(std::slice::from_ref(field), |reader| reader.column(0, &all)).ok()
    }
}

impl Store {
    /// Adds to a sample of a column.
    pub fn sample(self, field: &Field, effort: Effort, sample: &mut Sample) {
        let (directory, snapshot) = (Directory::open(self, Lock::Read), Snapshot::of_statement());
        let reader = Reader::new(&directory, &snapshot);
        let mut segments: Vec<_> = reader.view.segments.iter().map(|own| own.entry.clone()).collect();
        reader.fresh_segments(|entry, tuple| segments.extend(reader.sees(&tuple).then_some(entry)));
        segments.sort_by_key(|entry| (entry.run, entry.ordinal));
        if segments.is_empty() {
            return sample.windows.extend((effort.windows > 0).then(|| reader.newest_small_rows(field)).flatten());
        }
        for entry in evenly(&segments, effort.outlines) {
            let header = self.header(entry);
            let outline = |own: &doric_columns::segment::Column| Outline {
                rows: header.rows,
                nulls: own.nulls,
                summary: own.summary.clone(),
            };
            sample.outlines.extend(header.summarized(field).map(outline));
        }
        let ends = segments.iter().scan(0, |end, entry| {
            *end += u64::from(entry.rows);
            Some(*end)
        });
        let ends: Vec<u64> = ends.collect();
        let stride = ends[ends.len() - 1].div_ceil(effort.windows.max(1) as u64);
        // Each is in the middle of its share of the rows, or is that share.
        let starts = (0..effort.windows as u64).map(|at| at * stride + stride.saturating_sub(WINDOW_ROWS) / 2);
        sample.windows.extend(starts.filter_map(|start| {
            let at = key::partition_point(0..ends.len(), |at| ends[at] <= start);
            let entry = segments.get(at)?;
            reader.window(entry, field, start + u64::from(entry.rows) - ends[at], stride)
        }));
    }
}
