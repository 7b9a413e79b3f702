//! Finds the rows of a join's table that have a key.
//!
//! A key leads to a group, and a group to its rows. For dense integers the group is the key's rank in a bitmap. If the
//! rows came in key order, as a sorted table's do, that is also their position, and sorted probes read on through them.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::NullBuffer;
use doric_columns::{Vector, mask, simd};
use multiversion::multiversion;

use crate::Context;
use crate::aggregate::GroupTable;
use crate::sieve::KeySet;

const ABSENT: u32 = GroupTable::ABSENT;
/// Rows between two chances to cancel.
const STEP_ROWS: usize = 64 << 10;

pub(super) struct Index {
    finder: Finder,
    /// Where each group starts among the places, and where the last ends. Absent if each has one.
    starts: Option<Vec<u32>>,
    /// The row in each place. Absent if it is the place's own number.
    rows: Option<Vec<u32>>,
}

enum Finder {
    /// With the number of members before each word.
    Direct(Arc<KeySet>, Vec<u32>),
    Hashed(GroupTable),
    /// With no keys, all rows are one group, if there are any.
    Constant(u32),
}

#[multiversion(targets = "simd")]
fn ranks(set: &KeySet, before: &[u32], keys: &[i64], out: &mut Vec<u32>) {
    let words = set.members.words();
    let before = &before[..words.len()];
    let start = out.len();
    out.resize(start + keys.len(), 0);
    for (out, &key) in out[start..].iter_mut().zip(keys) {
        let (at, bit) = set.members.place(key);
        let rank = before[at] + (words[at] & (bit - 1)).count_ones();
        *out = std::hint::select_unpredictable(words[at] & bit == 0, ABSENT, rank);
    }
}

/// The rows that have no NULL key, unless all are such.
fn complete_rows(keys: &[Vector]) -> Option<Vec<u32>> {
    let nulls = keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.some_nulls()));
    nulls.map(|nulls| mask::positions(nulls.inner()))
}

impl Index {
    /// `groups` has the group of each of the `listed` rows, or of each row.
    fn new(context: Context, finder: Finder, count: usize, groups: &[u32], listed: Option<Vec<u32>>) -> Self {
        let is_sorted = !simd::any(groups, groups.get(1..).unwrap_or_default(), |earlier, later| earlier > later);
        let steps = || (0..).step_by(STEP_ROWS).zip(groups.chunks(STEP_ROWS)).inspect(|_| context.server.poll());
        let starts = (count < groups.len()).then(|| {
            let mut starts = vec![0u32; count + 1];
            steps().for_each(|(_, groups)| groups.iter().for_each(|&group| starts[group as usize + 1] += 1));
            (1..=count).for_each(|group| starts[group] += starts[group - 1]);
            starts
        });
        if is_sorted {
            return Self { finder, starts, rows: listed };
        }
        let (mut rows, mut next) = (vec![0; groups.len()], starts.clone());
        for (first, groups) in steps() {
            let numbered = (first as u32..).zip(groups);
            match &mut next {
                None => numbered.for_each(|(row, &group)| rows[group as usize] = row),
                Some(next) => numbered.for_each(|(row, &group)| {
                    rows[next[group as usize] as usize] = row;
                    next[group as usize] += 1;
                }),
            }
        }
        Self { finder, starts, rows: Some(listed.map(|listed| simd::gather(&listed, &rows)).unwrap_or(rows)) }
    }

    /// `set` is an exact set of the `key`s.
    pub fn direct(context: Context, set: Arc<KeySet>, key: &Vector) -> Self {
        let counts = simd::map(set.members.words(), u64::count_ones).into_iter();
        let before: Vec<u32> = counts.scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
        let listed = complete_rows(std::slice::from_ref(key));
        let (key, mut groups) = (listed.as_ref().map_or_else(|| key.clone(), |rows| key.take(rows)), Vec::new());
        groups.reserve(key.rows());
        for keys in key.ints().chunks(STEP_ROWS) {
            context.server.poll();
            ranks(&set, &before, keys, &mut groups);
        }
        let count = set.distinct;
        Self::new(context, Finder::Direct(set, before), count, &groups, listed)
    }

    pub fn hashed(context: Context, keys: &[Vector], rows: usize) -> Self {
        if keys.is_empty() {
            let finder = Finder::Constant(if rows == 0 { ABSENT } else { 0 });
            return Self { finder, starts: Some(vec![0, rows as u32]), rows: None };
        }
        let listed = complete_rows(keys);
        let keys: Vec<Vector> =
            keys.iter().map(|key| listed.as_ref().map_or_else(|| key.clone(), |own| key.take(own))).collect();
        let rows = keys[0].rows();
        let (mut table, mut groups) = (GroupTable::new(keys.iter().map(Vector::storage_kind), rows), Vec::new());
        for start in (0..rows).step_by(STEP_ROWS) {
            context.server.poll();
            let step = start..rows.min(start + STEP_ROWS);
            let keys: Vec<Vector> = keys.iter().map(|key| key.slice(step.clone())).collect();
            groups.extend(table.find_or_insert(&keys, step.len()));
        }
        let count = table.groups();
        Self::new(context, Finder::Hashed(table), count, &groups, listed)
    }

    /// How rows are found, for people.
    pub fn method(&self) -> &'static str {
        match (&self.finder, &self.rows) {
            (Finder::Direct(..), None) => "in key order",
            (Finder::Direct(..), Some(_)) => "direct",
            (Finder::Hashed(_), _) => "hashed",
            (Finder::Constant(_), _) => "no key",
        }
    }

    pub fn bytes(&self) -> usize {
        let own = match &self.finder {
            Finder::Direct(_, before) => 4 * before.len(),
            Finder::Hashed(table) => table.bytes(),
            Finder::Constant(_) => 0,
        };
        own + 4 * [&self.starts, &self.rows].into_iter().flatten().map(Vec::len).sum::<usize>()
    }

    /// The rows whose keys are in the table, and the group of each.
    pub fn find(&self, keys: &[Vector], rows: usize) -> (Vec<u32>, Vec<u32>) {
        let groups = match &self.finder {
            Finder::Direct(set, before) => {
                let mut groups = Vec::new();
                ranks(set, before, keys[0].ints(), &mut groups);
                doric_columns::fill_nulls(groups, keys[0].some_nulls(), ABSENT)
            }
            Finder::Hashed(table) => table.find(keys, rows),
            Finder::Constant(group) => vec![*group; rows],
        };
        let found = mask::positions(&mask::of(&groups, |group| group != ABSENT));
        let groups = if found.len() == rows { groups } else { simd::gather(&groups, &found) };
        (found, groups)
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_none()
    }

    #[inline]
    pub fn places(&self, group: u32) -> Range<u32> {
        self.starts.as_ref().map_or(group..group + 1, |starts| starts[group as usize]..starts[group as usize + 1])
    }

    pub fn rows_at(&self, places: Vec<u32>) -> Vec<u32> {
        self.rows.as_ref().map(|rows| simd::gather(rows, &places)).unwrap_or(places)
    }
}
