//! Finds the stored rows that have given keys.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::ops::Range;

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
    /// Whether a probe's bucket may be in a segment. `key_fields` are those of the probes.
    pub fn may_be_in(&self, probe: usize, header: &Header, key_fields: &[Field]) -> bool {
        header.spread_over(key_fields).is_none_or(|(spread, hashed)| {
            spread.hashes.contains(&hashed.iter().fold(0, |hash, &at| key::hash_on(hash, self.keys[at].get(probe))))
        })
    }

    /// The rows of a segment that could match, as its prefix index tells. Nothing is read.
    pub fn candidates(&self, header: &Header) -> Vec<u32> {
        let bounds = |probe: usize| KeyBounds::of_row(&self.keys, probe);
        let first = key::partition_point(0..self.rows, |probe| header.prefixes.is_after(&bounds(probe)));
        let end = key::partition_point(first..self.rows, |probe| !header.prefixes.is_before(&bounds(probe)));
        let rows = header.rows as usize;
        if end - first > rows / BLOCK_ROWS * 4 {
            return (0..header.rows).collect();
        }
        let mut candidates: Vec<u32> = Vec::new();
        for probe in first..end {
            let range = header.prefixes.narrow(&bounds(probe), rows);
            let start = candidates.last().map_or(0, |&last| last + 1).max(range.start as u32);
            candidates.extend(start..range.end as u32);
        }
        candidates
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
    pub fn find(&self, part: &Part, key_fields: &[Field], rows: &[u32]) -> Result<Vec<Match>> {
        part.read(key_fields, |reader| match part {
            Part::Segment { .. } => self.find_sorted(reader, rows),
            Part::Small(_) => {
                let stored = reader.batch(&Rows::of_positions(rows))?.columns;
                let find = |(row, &position): (usize, &u32)| {
                    let compare = |probe: usize| key::compare(&self.keys, probe, &stored, row);
                    let probe = key::partition_point(0..self.rows, |probe| compare(probe).is_lt());
                    (probe < self.rows && compare(probe).is_eq()).then_some(Match { probe: probe as u32, position })
                };
                Ok(rows.iter().enumerate().filter_map(find).collect())
            }
        })
    }

    /// The matches among `rows` of a segment that is sorted by the reader's fields.
    pub fn find_sorted(&self, reader: &PartReader, rows: &[u32]) -> Result<Vec<Match>> {
        let stored = reader.batch(&Rows::of_positions(rows))?.columns;
        let compare = |probe: usize, row: usize| key::compare(&self.keys, probe, &stored, row);
        let mut matches = Vec::new();
        let (mut probe, mut row) = (0, 0);
        while probe < self.rows && row < rows.len() {
            match compare(probe, row) {
                Ordering::Less => probe = key::gallop(probe + 1..self.rows, |next| compare(next, row).is_lt()),
                Ordering::Greater => row = key::gallop(row + 1..rows.len(), |next| compare(probe, next).is_gt()),
                Ordering::Equal => {
                    matches.push(Match { probe: probe as u32, position: rows[row] });
                    row += 1;
                }
            }
        }
        Ok(matches)
    }
}
