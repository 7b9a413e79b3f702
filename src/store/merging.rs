//! Merges sorted runs into one, or into one for each group of buckets. Rows keep their ids.

use std::sync::Arc;

use doric_columns::buckets::{Group, SPLIT_ROWS};
use doric_columns::run_merge::{Run, RunMerge};
use doric_columns::segment::{MAX_RAW_BYTES, MAX_ROWS};
use doric_columns::{Batch, Field, Layout, Vector, key};
use doric_exec::encode::EncodeJob;

use super::contents::Contents;
use super::{Directory, RunEnd, Stamp};
use crate::settings;

/// What one step of a merge writes. It bounds the time for which locks are held, and the extra space.
const STEP_ROWS: usize = 2 * MAX_ROWS;
const STEP_BYTES: usize = 2 * MAX_RAW_BYTES;
/// A step of splitting takes more rows, since it makes many runs of them.
const SPLIT_STEP_ROWS: usize = 16 * MAX_ROWS;

/// A table's runs, each as its parts.
pub(super) struct GroupedRuns {
    pub groups: Vec<Group>,
    /// For each group, the runs that have only its rows.
    pub inside: Vec<Vec<Vec<usize>>>,
    pub strays: Vec<Vec<usize>>,
}

/// Where merged rows go.
pub(super) struct Output<'a> {
    pub directory: &'a Directory,
    pub layout: &'a Arc<Layout>,
    pub stamp: Stamp,
}

impl Contents {
    /// Whether a part is a segment in the order of some fields.
    pub(super) fn is_sorted(&self, part: usize, order: &[Field]) -> bool {
        self.parts[part].segment().is_some_and(|entry| self.store.header(entry).is_sorted_by(order))
    }

    /// The parts of each sorted run. Any other part counts as a run, to be sorted when it is read.
    pub fn runs(&self, layout: &Layout) -> Vec<Vec<usize>> {
        let (parts, order): (Vec<usize>, _) = ((0..self.parts.len()).collect(), layout.order_fields());
        let run_of =
            |part: usize| self.parts[part].segment().filter(|_| self.is_sorted(part, &order)).map(|entry| entry.run);
        parts.chunk_by(|&a, &b| run_of(a).is_some() && run_of(a) == run_of(b)).map(<[usize]>::to_vec).collect()
    }

    /// A run's live rows in slices of at most about `bytes` bytes and `rows` rows. Two more columns hold each row's id,
    /// and its part above its position.
    pub(super) fn read_run<'a>(&'a self, parts: &'a [usize], layout: &'a Layout, bytes: usize, rows: usize) -> Run<'a> {
        Box::new(parts.iter().flat_map(move |&part| {
            let live = self.parts[part].live_positions();
            let is_sorted = self.is_sorted(part, &layout.order_fields());
            let header = self.parts[part].segment().filter(|_| is_sorted).map(|entry| self.store.header(entry));
            let slices = header
                .as_ref()
                .map_or(1, |header| (header.raw_bytes as usize).div_ceil(bytes).max(live.len().div_ceil(rows)));
            let size = live.len().div_ceil(slices.max(1)).max(1);
            (0..live.len()).step_by(size).map(move |start| {
                let positions = &live[start..live.len().min(start + size)];
                let mut batch = self.rows_with_ids(part, &layout.fields, positions);
                batch.columns.push(Vector::from_ints(
                    positions.iter().map(|&at| (part as i64) << 32 | i64::from(at)).collect(),
                    None,
                ));
                if !is_sorted {
                    batch = batch.take(&key::sort_order(&layout.keys(&batch), batch.rows));
                }
                batch
            })
        }))
    }

    /// Writes the live rows of `runs` as one run.
    pub(super) fn merge_runs(&self, runs: &[Vec<usize>], output: &Output) {
        self.deal_runs(runs, &[output.layout.all_buckets()], output);
    }

    /// Writes the live rows of `runs` as one run for each of `groups`. A single one takes the first run's number.
    pub(super) fn deal_runs(&self, runs: &[Vec<usize>], groups: &[Group], output: &Output) {
        let (budget, layout, is_dealt) = (settings::load_buffer(), output.layout, groups.len() > 1);
        // What is left of a run in another order keeps its number.
        let is_resorted =
            self.parts[runs[0][0]].segment().is_some() && !self.is_sorted(runs[0][0], &layout.order_fields());
        let first_run = match is_dealt || is_resorted {
            true => output.directory.store.take_row_ids(groups.len() as u64),
            false => self.parts[runs[0][0]].place().0,
        };
        let mut ends: Vec<RunEnd> =
            (first_run..).take(groups.len()).map(|run| RunEnd { run, next_ordinal: 0 }).collect();
        // One batch is encoded on other threads while the next is merged.
        let mut job: Option<(usize, EncodeJob)> = None;
        let mut advance = |batch: Option<(usize, Batch)>| {
            if let Some((group, job)) = job.take() {
                output.append(&mut ends[group], job);
            }
            job = batch.map(|(group, batch)| (group, crate::write::start_job(layout, batch, is_dealt)));
        };
        let (mut merged, mut bytes) = (vec![Vec::new(); groups.len()], vec![0; groups.len()]);
        let slice_bytes = (budget / runs.len()).max(1 << 20);
        for batch in RunMerge::new(layout, runs.iter().map(|parts| self.read_run(parts, layout, slice_bytes, MAX_ROWS)))
        {
            let shares = match is_dealt {
                true => layout.deal(&batch, 0..batch.rows as u32, groups).iter().map(|rows| batch.take(rows)).collect(),
                false => vec![batch],
            };
            for (group, share) in shares.into_iter().enumerate().filter(|share| share.1.rows > 0) {
                let share = Batch::concat(&[share]);
                bytes[group] += share.bytes();
                merged[group].push(share);
            }
            while bytes.iter().sum::<usize>() >= (budget / 2).max(MAX_RAW_BYTES)
                && let Some(largest) = (0..groups.len()).max_by_key(|&group| bytes[group])
            {
                // The rows past the last whole segment wait for more.
                let all = Batch::concat(&std::mem::take(&mut merged[largest]));
                let whole = whole_segments(all.rows);
                merged[largest].push(Batch::concat(&[all.slice(whole..all.rows)]));
                bytes[largest] = merged[largest][0].bytes();
                advance(Some((largest, all.slice(0..whole))));
            }
        }
        let rests = merged.into_iter().map(|rest| Batch::concat(&rest)).enumerate();
        rests.filter(|rest| rest.1.rows > 0).for_each(|rest| advance(Some(rest)));
        advance(None);
    }

    /// Assigns each run to one of the groups of buckets that a table of this size has.
    pub(super) fn runs_by_group(&self, layout: &Layout) -> GroupedRuns {
        let groups = layout.all_buckets().divide(self.live_rows() as u64);
        let (mut inside, mut strays) = (vec![Vec::new(); groups.len()], Vec::new());
        for run in self.runs(layout) {
            let entries: Option<Vec<_>> = run.iter().map(|&part| self.parts[part].segment()).collect();
            let own = entries.map_or(layout.all_buckets(), |entries| {
                layout.group_of(entries.into_iter().map(|entry| self.store.header(entry)))
            });
            groups.iter().position(|group| group.contains(own)).map_or(&mut strays, |at| &mut inside[at]).push(run);
        }
        GroupedRuns { groups, inside, strays }
    }

    /// The first of a run's parts, as many as one step of splitting takes.
    pub(super) fn first_to_split<'a>(&self, run: &'a [usize]) -> &'a [usize] {
        let live = |part: &usize| self.parts[*part].rows - self.parts[*part].deleted_rows();
        let (total, mut rows, mut bytes) = (run.iter().map(live).sum::<usize>(), 0, 0);
        let is_last = |part: &usize| {
            rows += live(part);
            bytes += self.parts[*part].segment().map_or(0, |entry| self.store.header(entry).raw_bytes as usize);
            // Neither these rows nor the rest may be too few to split.
            (rows >= SPLIT_STEP_ROWS || bytes >= STEP_BYTES) && rows.min(total - rows) >= SPLIT_ROWS as usize
        };
        &run[..run.iter().position(is_last).map_or(run.len(), |last| last + 1)]
    }

    /// Writes the least live rows of `runs` at `end`, and returns the part and position that each came from.
    pub(super) fn merge_some(&self, runs: &[Vec<usize>], mut end: RunEnd, output: &Output) -> Vec<(usize, u32)> {
        let live = |parts: &[usize]| {
            parts.iter().map(|&part| self.parts[part].rows - self.parts[part].deleted_rows()).sum::<usize>()
        };
        let (layout, total) = (output.layout, live(&runs.concat()));
        // What is read and not written is read again by the next step, so each run is read by its share.
        let share = |parts: &[usize]| (STEP_ROWS * live(parts) / total.max(1) / 2).max(2048);
        let slices =
            runs.iter().map(|parts| self.read_run(parts, layout, (STEP_BYTES / runs.len()).max(1 << 20), share(parts)));
        let (mut merged, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for batch in RunMerge::new(layout, slices) {
            let batch = Batch::concat(&[batch]);
            (rows, bytes) = (rows + batch.rows, bytes + batch.bytes());
            merged.push(batch);
            if bytes >= STEP_BYTES || (rows >= STEP_ROWS && total - rows > MAX_ROWS / 2) {
                break;
            }
        }
        let batch = Batch::concat(&merged).slice(0..if rows < total { whole_segments(rows) } else { rows });
        drop(merged);
        let origins = batch.columns.last().into_iter().flat_map(Vector::ints);
        let origins = origins.map(|&origin| ((origin >> 32) as usize, origin as u32)).collect();
        if batch.rows > 0 {
            output.append(&mut end, crate::write::start_job(layout, batch, false));
        }
        origins
    }
}

fn whole_segments(rows: usize) -> usize {
    if rows < MAX_ROWS { rows } else { rows / MAX_ROWS * MAX_ROWS }
}

impl Output<'_> {
    fn append(&self, end: &mut RunEnd, job: EncodeJob) {
        let segments = crate::write::finish_job(job);
        self.directory.append_segments(end, &segments, self.stamp);
        crate::shared::backlog::advance(segments.iter().map(|segment| segment.rows as usize).sum());
    }
}
