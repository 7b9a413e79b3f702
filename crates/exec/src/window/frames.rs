//! Each row's partition, peers and frame.

use std::ops::Range;

use doric_columns::{Batch, key};

/// For each row, a range of rows. Neither end ever moves back.
pub(super) type Spans = Vec<Range<u32>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bound {
    Partition,
    Peers,
    /// So many rows after the current one.
    Rows(i64),
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub start: Bound,
    pub end: Bound,
}

pub(super) struct Layout {
    pub partitions: Spans,
    pub peers: Spans,
}

fn spans(rows: usize, starts_anew: impl Fn(usize) -> bool) -> Spans {
    let (mut spans, mut start) = (Vec::with_capacity(rows), 0);
    for end in (1..=rows).filter(|&row| row == rows || starts_anew(row)) {
        spans.resize(end, start..end as u32);
        start = end as u32;
    }
    spans
}

impl Layout {
    pub fn of(partition: &Batch, order: &Batch) -> Self {
        let differs = |keys: &Batch, row: usize| key::compare(&keys.columns, row - 1, &keys.columns, row).is_ne();
        let partitions = spans(partition.rows, |row| differs(partition, row));
        let peers = spans(order.rows, |row| partitions[row].start == row as u32 || differs(order, row));
        Self { partitions, peers }
    }

    pub fn frames(&self, frame: Frame) -> Spans {
        let of_row = |(row, (partition, peers)): (i64, (&Range<u32>, &Range<u32>))| {
            let within = |row: i64| row.clamp(partition.start.into(), partition.end.into()) as u32;
            let start = match frame.start {
                Bound::Partition => partition.start,
                Bound::Peers => peers.start,
                Bound::Rows(rows) => within(row.saturating_add(rows)),
            };
            let end = match frame.end {
                Bound::Partition => partition.end,
                Bound::Peers => peers.end,
                Bound::Rows(rows) => within((row + 1).saturating_add(rows)),
            };
            start..end.max(start)
        };
        (0..).zip(self.partitions.iter().zip(&self.peers)).map(of_row).collect()
    }
}
