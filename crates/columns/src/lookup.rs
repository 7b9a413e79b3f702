//! Finds the stored rows that have given keys.

use crate::segment::{Header, KeyBounds};
use crate::{BLOCK_ROWS, Field, Part, Result, Rows, Vector, key};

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

    /// The matches among `rows` of `part`, by ascending position. A segment must be sorted by `key_fields`.
    pub fn find(&self, part: &Part, key_fields: &[Field], rows: &[u32]) -> Result<Vec<Match>> {
        let stored = part.read(key_fields, |reader| reader.batch(&Rows::of_positions(rows)))?.columns;
        let compare = |probe: usize, row: usize| key::compare(&self.keys, probe, &stored, row);
        let mut matches = Vec::new();
        if let Part::Small(_) = part {
            for (row, &position) in rows.iter().enumerate() {
                let probe = key::partition_point(0..self.rows, |probe| compare(probe, row).is_lt());
                if probe < self.rows && compare(probe, row).is_eq() {
                    matches.push(Match { probe: probe as u32, position });
                }
            }
            return Ok(matches);
        }
        let (mut probe, mut row) = (0, 0);
        while probe < self.rows && row < rows.len() {
            match compare(probe, row) {
                std::cmp::Ordering::Less => {
                    probe = key::gallop(probe + 1..self.rows, |next| compare(next, row).is_lt())
                }
                std::cmp::Ordering::Greater => {
                    row = key::gallop(row + 1..rows.len(), |next| compare(probe, next).is_gt())
                }
                std::cmp::Ordering::Equal => {
                    matches.push(Match { probe: probe as u32, position: rows[row] });
                    row += 1;
                }
            }
        }
        Ok(matches)
    }
}
