//! Compaction: replaces several runs with one.
//!
//! Invariant: every snapshot sees the same row ids and values before and after. One transaction swaps the directory
//! tuples, so a crash leaves only free blocks. Writers never wait: their marks name row ids, which stay valid.
//! Compactions exclude each other by the table's maintenance lock.

use std::sync::Arc;

use doric_columns::directory::Author;
use doric_columns::run_merge::{Run, RunMerge};
use doric_columns::segment::MAX_ROWS;
use doric_columns::{Batch, Layout, key};
use doric_exec::encode::EncodeJob;

use super::contents::Contents;
use super::space::RunEnd;
use super::{Directory, Stamp, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;
use crate::{pg, settings};

/// The most runs that are merged at once. More take several passes.
pub const FAN_IN: usize = 64;

impl Contents {
    /// The parts of each sorted run. Each part of small runs counts as a run, to be sorted when it is read.
    pub fn runs(&self) -> Vec<Vec<usize>> {
        let parts: Vec<usize> = (0..self.parts.len()).collect();
        let run_of = |part: usize| self.parts[part].segment().map(|entry| entry.run);
        parts.chunk_by(|&a, &b| run_of(a).is_some() && run_of(a) == run_of(b)).map(<[usize]>::to_vec).collect()
    }

    /// A run's live rows and their ids, in slices of about `bytes` bytes.
    pub(super) fn read_run<'a>(&'a self, parts: &'a [usize], layout: &'a Layout, bytes: usize) -> Run<'a> {
        Box::new(parts.iter().flat_map(move |&part| {
            let (live, header) =
                (self.parts[part].live_positions(), self.parts[part].segment().map(|entry| self.header(entry)));
            let slices = header.as_ref().map_or(1, |header| (header.raw_bytes as usize).div_ceil(bytes).max(1));
            let size = live.len().div_ceil(slices).max(1);
            (0..live.len()).step_by(size).map(move |start| {
                let mut batch = self.rows_with_ids(part, &layout.fields, &live[start..live.len().min(start + size)]);
                if header.is_none() {
                    batch = batch.take(&key::sort_order(&layout.keys(&batch), batch.rows));
                }
                Batch::concat(&[batch])
            })
        }))
    }

    /// Writes the live rows of `runs` to `destination` as one run, with the ids that they have.
    pub(super) fn merge_runs(&self, runs: &[Vec<usize>], layout: &Arc<Layout>, destination: Store, stamp: Stamp) {
        let budget = settings::load_buffer();
        let mut end = RunEnd { run: self.parts[runs[0][0]].place().0, next_ordinal: 0 };
        // One batch is encoded on other threads while the next is merged.
        let mut job: Option<EncodeJob> = None;
        let mut advance = |batch: Option<Batch>| {
            if let Some(job) = job.take() {
                destination.append_segments(&mut end, &crate::write::finish_job(job), stamp);
            }
            job = batch.map(|batch| crate::write::start_job(layout, batch));
        };
        let (mut merged, mut bytes) = (Vec::new(), 0);
        let slice_bytes = (budget / runs.len()).max(1 << 20);
        for batch in RunMerge::new(layout, runs.iter().map(|parts| self.read_run(parts, layout, slice_bytes))) {
            let batch = Batch::concat(&[batch]);
            bytes += batch.bytes();
            merged.push(batch);
            if bytes >= (budget / 2).max(doric_columns::segment::MAX_RAW_BYTES) {
                // The rows past the last whole segment wait for more.
                let all = Batch::concat(&std::mem::take(&mut merged));
                let whole = if all.rows < MAX_ROWS { all.rows } else { all.rows / MAX_ROWS * MAX_ROWS };
                merged.push(Batch::concat(&[all.slice(whole..all.rows)]));
                bytes = merged[0].bytes();
                advance(Some(all.slice(0..whole)));
            }
        }
        advance(Some(Batch::concat(&merged)).filter(|rest| rest.rows > 0));
        advance(None);
    }

    /// Deletes the directory tuples of `parts`, and with `marks` all marks too.
    pub fn delete_tuples(&self, parts: &[usize], marks: bool, command: pgrx::pg_sys::CommandId) {
        let directory = Directory::open(self.store, Lock::Write);
        let tuples = parts.iter().flat_map(|&part| self.parts[part].tuples());
        for tid in tuples.chain(self.mark_tuples.iter().copied().filter(|_| marks)) {
            pg::check_for_interrupts();
            directory.delete(tid, command);
        }
    }
}

/// Leaves what is committed now as one run with no deleted rows. The caller holds the maintenance lock.
pub fn compact(store: Store, layout: &Arc<Layout>) {
    crate::write::pending::flush_table(store.table.oid());
    // A transaction that keeps one snapshot will see its own output, so that must hold just what it saw before.
    let snapshot = Snapshot::of_transaction().unwrap_or_else(Snapshot::latest);
    loop {
        pg::next_command();
        let contents = Contents::load(store, &snapshot);
        let runs = contents.runs();
        if runs.len() <= 1
            && contents.mark_tuples.is_empty()
            && contents.parts.iter().all(|part| part.segment().is_some())
        {
            return;
        }
        let stamp = Stamp { author: Author::Compaction, command: pg::writing_command(), frozen: false };
        // Deleting first finds a conflict before the work is done. The tuples stay readable to us.
        contents.delete_tuples(&runs.concat(), true, stamp.command);
        runs.chunks(FAN_IN).for_each(|runs| contents.merge_runs(runs, layout, store, stamp));
    }
}
