//! Sorts and encodes a batch into segments in the background, while the backend thread reads the next one.
//!
//! A job owns all that it touches, so it can be dropped at any time.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use doric_columns::merge::Groups;
use doric_columns::segment::{self, Encoded};
use doric_columns::{Batch, Layout, key};
use once_cell::sync::OnceCell;

use crate::{Error, Result, threads};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct EncodeJob {
    shared: Arc<Shared>,
    /// Each helper's segments, with their places in the run; `None` if it failed.
    finished: mpsc::Receiver<Option<(usize, Encoded)>>,
}

struct Shared {
    layout: Arc<Layout>,
    batch: Batch,
    first_segment_id: u64,
    /// The rows by run, and each segment's range of them.
    plan: OnceCell<(Groups, Vec<Range<usize>>)>,
    next_segment: AtomicUsize,
    abandoned: AtomicBool,
}

impl Shared {
    fn plan(&self) -> &(Groups, Vec<Range<usize>>) {
        self.plan.get_or_init(|| {
            let (layout, batch) = (&self.layout, &self.batch);
            let runs = match batch.columns.len() > layout.fields.len() {
                true => Groups::one(key::sort_order(&layout.keys(batch), batch.rows)),
                false => layout.arrange(batch),
            };
            let segments = segment::cut(batch, &runs);
            (runs, segments)
        })
    }

    fn encode_next(&self) -> Option<(usize, Encoded)> {
        let (runs, segments) = self.plan();
        let index = self.next_segment.fetch_add(1, Relaxed);
        let rows = segments.get(index).filter(|_| !self.abandoned.load(Relaxed))?;
        let id = self.first_segment_id.wrapping_add(index as u64);
        let encoded = segment::encode(&self.layout, &self.batch, &runs.rows[rows.clone()], id);
        Some((index, Encoded { starts_run: runs.ends.binary_search(&(rows.start as u32)).is_ok(), ..encoded }))
    }
}

impl EncodeJob {
    /// Segments get consecutive ids from `first_segment_id`, which must be random. New rows are divided by bucket.
    /// Rows that bring their ids go into one run, which the caller has chosen.
    pub fn start(layout: Arc<Layout>, batch: Batch, first_segment_id: u64, helpers: usize) -> Self {
        let (plan, next_segment, abandoned) = Default::default();
        let shared = Arc::new(Shared { layout, batch, first_segment_id, plan, next_segment, abandoned });
        let (sender, finished) = mpsc::channel();
        for _ in 0..helpers {
            let (shared, sender) = (shared.clone(), sender.clone());
            // If no thread can be had, `finish` does the work.
            let _ = threads::spawn(move || {
                let encode = || catch_unwind(AssertUnwindSafe(|| shared.encode_next())).transpose();
                while let Some(outcome) = threads::unless_halted(encode).flatten() {
                    let failed = outcome.is_err();
                    if sender.send(outcome.ok()).is_err() || failed {
                        break;
                    }
                }
            });
        }
        Self { shared, finished }
    }

    /// Joins in, and returns the segments in order. `poll` may unwind to cancel.
    pub fn finish(self, poll: impl Fn()) -> Result<Vec<Encoded>> {
        let mut segments: Vec<_> = std::iter::from_fn(|| self.shared.encode_next()).inspect(|_| poll()).collect();
        while segments.len() < self.shared.plan().1.len() {
            match self.finished.recv_timeout(POLL_INTERVAL) {
                Ok(Some(segment)) => segments.push(segment),
                Err(mpsc::RecvTimeoutError::Timeout) => poll(),
                _ => return Err(Error::System("a thread failed to encode a segment".into())),
            }
        }
        segments.sort_unstable_by_key(|segment| segment.0);
        Ok(segments.into_iter().map(|segment| segment.1).collect())
    }
}

impl Drop for EncodeJob {
    fn drop(&mut self) {
        self.shared.abandoned.store(true, Relaxed);
    }
}
