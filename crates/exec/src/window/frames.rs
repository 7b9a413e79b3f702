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
    /// The peers that are so many groups after the current row's.
    Groups(i64),
    /// The rows whose order key is so much further on than the current one's.
    Distance(i64),
}

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    pub start: Bound,
    pub end: Bound,
    /// Whether the order key, which a `Distance` needs to be a single integer, descends.
    pub descending: bool,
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

    pub fn frames(&self, frame: Frame, order: &Batch) -> Spans {
        let counts_groups = [frame.start, frame.end].iter().any(|own| matches!(own, Bound::Groups(_)));
        let mut groups: Vec<u32> = self.peers.iter().map(|own| own.start).take_while(|_| counts_groups).collect();
        groups.dedup();
        let of_row = |(row, (partition, peers)): (i64, (&Range<u32>, &Range<u32>))| {
            let within = |row: i64| row.clamp(partition.start.into(), partition.end.into()) as u32;
            let group_start = |ahead: i64| {
                let own = groups.partition_point(|&start| start < peers.start) as i64;
                within(groups.get(own.saturating_add(ahead).max(0) as usize).map_or(i64::MAX, |&start| start.into()))
            };
            // The first row past a distance, or with `reaches` the first that is at least so far.
            let beyond = |distance: i64, reaches: bool| {
                let (key, sign) = (&order.columns[0], if frame.descending { -1 } else { 1 });
                let place = |row: usize| sign * i128::from(key.ints()[row]);
                let limit = (!key.is_null(row as usize))
                    .then(|| place(row as usize) + i128::from(distance) - i128::from(reaches))?;
                let is_before =
                    |other: usize| if key.is_null(other) { other < row as usize } else { place(other) <= limit };
                Some(key::partition_point(partition.start as usize..partition.end as usize, is_before) as u32)
            };
            let start = match frame.start {
                Bound::Distance(distance) => beyond(distance, true).unwrap_or(peers.start),
                Bound::Partition => partition.start,
                Bound::Peers => peers.start,
                Bound::Groups(groups) => group_start(groups),
                Bound::Rows(rows) => within(row.saturating_add(rows)),
            };
            let end = match frame.end {
                Bound::Distance(distance) => beyond(distance, false).unwrap_or(peers.end),
                Bound::Partition => partition.end,
                Bound::Peers => peers.end,
                Bound::Groups(groups) => group_start(groups.saturating_add(1)),
                Bound::Rows(rows) => within((row + 1).saturating_add(rows)),
            };
            start..end.max(start)
        };
        (0..).zip(self.partitions.iter().zip(&self.peers)).map(of_row).collect()
    }
}
