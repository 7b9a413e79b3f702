//! Finds and sorts the distinct strings of a column.
//!
//! Sorted rows lie anywhere in their load's buffer, so reading one misses the processor's caches. Each is read once, and
//! all later steps work on copies that lie together.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::ints::fill_with_neighbours;
use crate::{Vector, simd};

/// How many rows ahead a string is fetched, and how much of it. The processor goes on by itself from there.
const FETCHED_ROWS: usize = 16;
const FETCHED_BYTES: usize = 256;
/// Strings are compared whole once they are this few, or share so much.
const FEW_STRINGS: usize = 8;
const LONG_PREFIX: usize = 256;

/// Strings, end to end.
pub struct Entries {
    bytes: Vec<u8>,
    /// Where each starts, and where the last ends.
    offsets: Vec<usize>,
}

impl Entries {
    fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), offsets: vec![0] }
    }

    #[inline(always)]
    fn push(&mut self, string: &[u8]) -> u32 {
        self.bytes.extend_from_slice(string);
        self.offsets.push(self.bytes.len());
        self.offsets.len() as u32 - 2
    }

    #[inline(always)]
    fn get(&self, index: u32) -> &[u8] {
        &self.bytes[self.offsets[index as usize]..self.offsets[index as usize + 1]]
    }

    pub fn all(&self) -> Vec<&[u8]> {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]]).collect()
    }
}

/// Calls `take` with each string, having fetched it in time.
#[inline(always)]
fn fetching<T>(strings: &[&[u8]], mut take: impl FnMut(usize, &[u8]) -> T) -> Vec<T> {
    let mut taken = Vec::with_capacity(strings.len());
    for (index, string) in strings.iter().enumerate() {
        if let Some(ahead) = strings.get(index + FETCHED_ROWS) {
            let ahead = &ahead[..ahead.len().min(FETCHED_BYTES)];
            simd::prefetch_all(ahead);
            simd::prefetch(ahead.as_ptr_range().end.wrapping_sub(1));
        }
        taken.push(take(index, string));
    }
    taken
}

/// The distinct strings in order of appearance, and each row's index into them.
pub fn deduplicate(vector: &Vector) -> (Entries, Vec<i64>) {
    let (strings, hasher) = (vector.strings(), foldhash::fast::RandomState::default());
    let rows: Vec<&[u8]> = (0..strings.rows()).map(|row| strings.get(row)).collect();
    let bytes = rows.iter().map(|row| row.len()).sum::<usize>().min(strings.entries.value_data().len());
    let (mut table, mut entries) = (HashTable::<(u32, u32)>::with_capacity(1024), Entries::with_capacity(bytes));
    // The table takes its tags from a hash's top bits, and its places from the bottom ones.
    let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
    let codes = fetching(&rows, |row, string| {
        if vector.is_null(row) {
            return 0;
        }
        let hash = hasher.hash_one(string) as u32;
        let slot =
            table.entry(widen(hash), |slot| slot.0 == hash && entries.get(slot.1) == string, |slot| widen(slot.0));
        i64::from(slot.or_insert_with(|| (hash, entries.push(string))).get().1)
    });
    (entries, fill_with_neighbours(codes, vector))
}

/// The entries in order, so that neighbours share their first bytes. The codes are renumbered.
pub fn sort(entries: &[&[u8]], codes: &mut [i64]) -> Entries {
    let mut order: Vec<(u64, u32)> = (0..entries.len() as u32).map(|entry| (0, entry)).collect();
    sort_from(entries, &mut order, 0);
    let mut ranks = vec![0; entries.len()];
    (0..).zip(&order).for_each(|(rank, entry)| ranks[entry.1 as usize] = rank);
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
    let mut sorted = Entries::with_capacity(entries.iter().map(|entry| entry.len()).sum());
    let in_order: Vec<&[u8]> = order.iter().map(|entry| entries[entry.1 as usize]).collect();
    fetching(&in_order, |_, entry| _ = sorted.push(entry));
    sorted
}

/// Sorts entries that agree before `depth`, if they are padded with zeros, by eight bytes at a time.
fn sort_from(entries: &[&[u8]], order: &mut [(u64, u32)], depth: usize) {
    if order.len() <= FEW_STRINGS || depth >= LONG_PREFIX {
        return order.sort_unstable_by_key(|entry| entries[entry.1 as usize]);
    }
    for (word, entry) in &mut *order {
        let rest = entries[*entry as usize].get(depth..).unwrap_or_default();
        let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        *word = u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded));
    }
    order.sort_unstable_by_key(|entry| entry.0);
    order.chunk_by_mut(|a, b| a.0 == b.0).for_each(|tied| sort_from(entries, tied, depth + 8));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Value};

    #[test]
    fn entries_are_distinct_and_in_byte_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut string = || {
            [vec![7; [0, 5, 300][random.usize(..3)]], (0..random.usize(..20)).map(|_| random.u8(..2)).collect()]
                .concat()
        };
        let strings: Vec<Vec<u8>> = (0..5000).map(|_| string()).collect();
        let (distinct, mut codes) =
            deduplicate(&Vector::from_values(Kind::Bytes, strings.iter().map(|own| Value::Bytes(own))));
        let sorted = sort(&distinct.all(), &mut codes);
        assert!(sorted.all().is_sorted_by(|a, b| a < b));
        assert!(codes.iter().map(|&code| sorted.get(code as u32)).eq(&strings));
    }
}
