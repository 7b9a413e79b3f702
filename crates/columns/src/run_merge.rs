//! Merges sorted runs into one sorted stream, holding only a slice of each.

use crate::{Batch, Layout, Vector, key};

/// A run's remaining rows, a slice at a time. Slices may be empty.
pub type Run<'a> = Box<dyn Iterator<Item = Batch> + 'a>;

pub struct RunMerge<'a> {
    layout: &'a Layout,
    /// Each unfinished run, with the rows that have been read from it and not yet returned.
    runs: Vec<(Batch, Run<'a>)>,
}

impl<'a> RunMerge<'a> {
    pub fn new(layout: &'a Layout, runs: impl IntoIterator<Item = Run<'a>>) -> Self {
        Self { layout, runs: runs.into_iter().map(|run| (Batch::default(), run)).collect() }
    }
}

impl Iterator for RunMerge<'_> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        if self.layout.order.is_empty() {
            // With no key, the runs follow one another.
            return self.runs.iter_mut().find_map(|(_, run)| run.next());
        }
        self.runs.retain_mut(|(slice, run)| {
            slice.rows > 0 || run.find(|next| next.rows > 0).map(|next| *slice = next).is_some()
        });
        // No unread row is less than the least of the slices' last keys, so all rows up to it can go.
        let keys: Vec<Vec<Vector>> = self.runs.iter().map(|(slice, _)| self.layout.keys(slice)).collect();
        let lasts = keys.iter().zip(&self.runs).map(|(keys, (slice, _))| (keys, slice.rows - 1));
        let (limit, limit_row) = lasts.min_by(|a, b| key::compare(a.0, a.1, b.0, b.1))?;
        let mut ready = Vec::new();
        for ((slice, _), keys) in self.runs.iter_mut().zip(&keys) {
            let end = key::gallop(0..slice.rows, |row| key::compare(keys, row, limit, limit_row).is_le());
            if end > 0 {
                ready.push(slice.slice(0..end));
                *slice = slice.slice(end..slice.rows);
            }
        }
        if ready.len() == 1 {
            return ready.pop();
        }
        let joined = Batch::concat(&ready);
        Some(joined.take(&key::sort_order(&self.layout.keys(&joined), joined.rows)))
    }
}
