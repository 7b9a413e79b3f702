//! Finds the stored rows that have given keys.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Range;

use crate::merge::Groups;
use crate::segment::{Header, KeyBounds};
use crate::{BLOCK_ROWS, Field, Part, PartReader, Result, Rows, Scalar, Vector, key};

/// Distinct keys in storage order.
pub struct Probes {
    pub keys: Vec<Vector>,
    pub rows: usize,
}

/// A stored row whose key is that of probe number `probe`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Match {
    pub probe: u32,
    pub position: u32,
}

impl Probes {
    /// The distinct keys of some rows, and the rows that have each.
    pub fn of(keys: &[Vector], rows: usize) -> (Groups, Self) {
        let order = key::sort_order(keys, rows);
        let sorted: Vec<Vector> = keys.iter().map(|key| key.take(&order).owned()).collect();
        let is_new = |row: usize| match (key::plain_ints(&sorted[0]), sorted.len()) {
            (Some(only), 1) => only[row - 1] != only[row],
            _ => key::compare(&sorted, row - 1, &sorted, row).is_ne(),
        };
        let firsts: Vec<u32> = (0..rows as u32).filter(|&row| row == 0 || is_new(row as usize)).collect();
        let ends = firsts.iter().skip(1).copied().chain((rows > 0).then_some(rows as u32)).collect();
        let keys = if firsts.len() == rows { sorted } else { sorted.iter().map(|key| key.take(&firsts)).collect() };
        (Groups { rows: order, ends }, Self { keys, rows: firsts.len() })
    }

    /// Whether a probe's bucket may be in a segment. `key_fields` are those of the probes.
    pub fn may_be_in(&self, probe: usize, header: &Header, key_fields: &[Field]) -> bool {
        header.spread_over(key_fields).is_none_or(|(spread, hashed)| {
            spread.hashes.contains(&hashed.iter().fold(0, |hash, &at| key::hash_on(hash, self.keys[at].get(probe))))
        })
    }

    /// The rows of a segment that could match, as its prefix index tells; `None` if that is nearly all. Nothing is read.
    pub fn few_candidates(&self, header: &Header) -> Option<Vec<u32>> {
        let bounds = |probe: usize| KeyBounds::of_row(&self.keys, probe);
        let first = key::partition_point(0..self.rows, |probe| header.prefixes.is_after(&bounds(probe)));
        let end = key::partition_point(first..self.rows, |probe| !header.prefixes.is_before(&bounds(probe)));
        let rows = header.rows as usize;
        if end - first > rows / BLOCK_ROWS * 4 {
            return None;
        }
        let mut candidates: Vec<u32> = Vec::new();
        for probe in first..end {
            let range = header.prefixes.narrow(&bounds(probe), rows);
            let start = candidates.last().map_or(0, |&last| last + 1).max(range.start as u32);
            candidates.extend(start..range.end as u32);
        }
        Some(candidates)
    }

    /// The positions of one probe's key among `rows` of a segment that is sorted by the reader's fields.
    pub fn find_one(&self, probe: usize, reader: &PartReader, rows: Range<usize>) -> Result<Range<usize>> {
        let failure = OnceCell::new();
        let compare = |row: usize| {
            let stored = |field: usize| {
                reader.value(field, row).unwrap_or_else(|error| {
                    failure.get_or_init(|| error);
                    Scalar::Null
                })
            };
            let mut orderings =
                self.keys.iter().enumerate().map(|(field, key)| stored(field).as_value().cmp(&key.get(probe)));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
        };
        let first = key::partition_point(rows.clone(), |row| compare(row).is_lt());
        let end = key::gallop(first..rows.end, |row| compare(row).is_eq());
        failure.into_inner().map_or(Ok(first..end), Err)
    }

    /// The matches among `rows` of `part`, by ascending position. A segment must be sorted by `key_fields`.
    pub fn find(&self, part: &Part, key_fields: &[Field], rows: &Rows) -> Result<Vec<Match>> {
        part.read(key_fields, |reader| match part {
            Part::Segment { .. } => self.find_sorted(reader, rows),
            Part::Small(_) => {
                let stored = reader.batch(rows)?.columns;
                let find = |(row, position): (usize, usize)| {
                    let compare = |probe: usize| key::compare(&self.keys, probe, &stored, row);
                    let probe = key::partition_point(0..self.rows, |probe| compare(probe).is_lt());
                    (probe < self.rows && compare(probe).is_eq())
                        .then_some(Match { probe: probe as u32, position: position as u32 })
                };
                Ok(rows.iter().enumerate().filter_map(find).collect())
            }
        })
    }

    /// The matches among `rows` of a segment that is sorted by the reader's fields.
    pub fn find_sorted(&self, reader: &PartReader, rows: &Rows) -> Result<Vec<Match>> {
        let stored = reader.batch(rows)?.columns;
        let rest = |probe: usize, row: usize| key::compare(&self.keys[1..], probe, &stored[1..], row);
        Ok(match (key::plain_ints(&self.keys[0]), key::plain_ints(&stored[0])) {
            (Some(own), Some(other)) if stored.len() == 1 => {
                self.intersect(rows, |probe, row| own[probe].cmp(&other[row]))
            }
            (Some(own), Some(other)) => {
                self.intersect(rows, |probe, row| own[probe].cmp(&other[row]).then_with(|| rest(probe, row)))
            }
            _ => self.intersect(rows, |probe, row| key::compare(&self.keys, probe, &stored, row)),
        })
    }

    fn intersect(&self, rows: &Rows, compare: impl Fn(usize, usize) -> Ordering) -> Vec<Match> {
        let (mut matches, mut probe, mut row, count) = (Vec::new(), 0, 0, rows.count());
        while probe < self.rows && row < count {
            match compare(probe, row) {
                Ordering::Less => probe = key::gallop(probe + 1..self.rows, |next| compare(next, row).is_lt()),
                Ordering::Greater => row = key::gallop(row + 1..count, |next| compare(probe, next).is_gt()),
                Ordering::Equal => {
                    matches.push(Match { probe: probe as u32, position: rows.get(row) as u32 });
                    row += 1;
                }
            }
        }
        matches
    }
}
