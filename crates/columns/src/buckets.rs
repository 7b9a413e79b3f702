//! Hash buckets: equal ranges of the hash of some columns, whose rows are kept in runs of their own.
//!
//! No result depends on which run a row is in. A segment's header gives the range of its own rows' hashes, so segments
//! that were written under any columns and counts can stand side by side.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::merge::Groups;
use crate::segment::Header;
use crate::{Batch, ColumnId, Field, Layout, Vector, key};

/// Fewer rows stay together, whatever their buckets, so that no count of buckets makes many tiny segments.
pub const SPLIT_ROWS: u64 = 8192;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    /// The hashed columns, as indexes into the layout's fields.
    pub fields: Vec<usize>,
    pub count: u32,
}

/// The least and greatest [`key::stored_hash`] of some columns in a segment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    pub columns: Vec<ColumnId>,
    pub hashes: RangeInclusive<u64>,
}

/// Neighbouring buckets that share runs: all of them, or a half of another group.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    start: u32,
    end: u32,
}

impl Spread {
    /// `values` holds a segment's `columns`.
    pub fn of(columns: Vec<ColumnId>, values: &[Vector], rows: impl Iterator<Item = usize>) -> Self {
        let hashes = rows.map(|row| key::stored_hash(values, row));
        let (least, most) = hashes.fold((u64::MAX, 0), |(least, most), hash| (hash.min(least), hash.max(most)));
        Self { columns, hashes: least..=most }
    }
}

impl Header {
    /// The spread, and where each of its columns is among `fields`, if all are there and still of the stored kind.
    pub fn spread_over(&self, fields: &[Field]) -> Option<(&Spread, Vec<usize>)> {
        let spread = self.spread.as_ref()?;
        let find = |id: &ColumnId| fields.iter().position(|field| field.id == *id && self.summarized(field).is_some());
        Some((spread, spread.columns.iter().map(find).collect::<Option<_>>()?))
    }
}

impl Group {
    fn halves(self) -> Option<[Self; 2]> {
        let middle = self.start.midpoint(self.end);
        (middle > self.start).then_some([Self { end: middle, ..self }, Self { start: middle, ..self }])
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether so many of its rows belong in several runs.
    pub fn splits(self, rows: u64) -> bool {
        rows >= SPLIT_ROWS && self.halves().is_some()
    }

    /// The groups that so many of its rows belong in, ascending.
    pub fn divide(self, rows: u64) -> Vec<Self> {
        let share = |half: Self| rows * u64::from(half.end - half.start) / u64::from(self.end - self.start);
        match self.halves().filter(|_| self.splits(rows)) {
            Some(halves) => halves.into_iter().flat_map(|half| half.divide(share(half))).collect(),
            None => vec![self],
        }
    }
}

impl Buckets {
    fn of_hash(&self, hash: u64) -> u32 {
        ((u128::from(hash) * u128::from(self.count)) >> 64) as u32
    }

    pub(crate) fn values(&self, batch: &Batch) -> Vec<Vector> {
        self.fields.iter().map(|&field| batch.columns[field].clone()).collect()
    }
}

impl Layout {
    pub fn all_buckets(&self) -> Group {
        Group { start: 0, end: self.buckets.as_ref().map_or(1, |buckets| buckets.count) }
    }

    /// The smallest group that holds all rows of some segments.
    pub fn group_of(&self, headers: impl Iterator<Item = impl AsRef<Header>>) -> Group {
        let mut group = self.all_buckets();
        let Some(buckets) = &self.buckets else { return group };
        let mut used = Group { start: buckets.count, end: 0 };
        for header in headers {
            let spread = header.as_ref().spread_over(&self.fields).filter(|spread| spread.1 == buckets.fields);
            let Some((spread, _)) = spread else { return group };
            used.start = used.start.min(buckets.of_hash(*spread.hashes.start()));
            used.end = used.end.max(buckets.of_hash(*spread.hashes.end()) + 1);
        }
        while let Some(half) = group.halves().into_iter().flatten().find(|half| half.contains(used)) {
            group = half;
        }
        group
    }

    /// Deals the rows `order` of a batch out to ascending `groups`. One outside them all goes to the nearest.
    pub fn deal(&self, batch: &Batch, order: impl IntoIterator<Item = u32>, groups: &[Group]) -> Vec<Vec<u32>> {
        let Some(buckets) = self.buckets.as_ref().filter(|_| groups.len() > 1) else {
            return vec![order.into_iter().collect()];
        };
        let values = buckets.values(batch);
        let group_of = |row: usize| {
            let bucket = buckets.of_hash(key::stored_hash(&values, row));
            groups[1..].partition_point(|group| group.start <= bucket) as u32
        };
        let (homes, mut dealt): (Vec<u32>, _) =
            ((0..batch.rows).map(group_of).collect(), vec![Vec::new(); groups.len()]);
        order.into_iter().for_each(|row| dealt[homes[row as usize] as usize].push(row));
        dealt
    }

    /// The runs that a flush makes of a batch. New ids follow this order, and rows that are in it already stay so.
    pub fn arrange(&self, batch: &Batch) -> Groups {
        let (rows, groups) =
            (key::sort_order(&self.keys(batch), batch.rows), self.all_buckets().divide(batch.rows as u64));
        if groups.len() == 1 {
            return Groups::one(rows);
        }
        let mut runs = Groups::default();
        self.deal(batch, rows, &groups).into_iter().filter(|rows| !rows.is_empty()).for_each(|rows| runs.push(rows));
        runs
    }
}
