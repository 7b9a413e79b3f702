//! A hash table from rows of keys to consecutive group numbers.
//!
//! It works a column at a time. Probing looks only at 64-bit hashes; the keys are compared afterwards. The rare key
//! whose hash belongs to another key tries again under a derived hash, and always takes that same path.

use std::hash::BuildHasher;

use doric_columns::{Kind, Strings, Values, Vector, VectorBuilder, fill_nulls, mask, simd};
use foldhash::fast::RandomState;
use once_cell::sync::Lazy;

/// Random in each process, so that no data set is slow everywhere.
static HASHER: Lazy<RandomState> = Lazy::new(RandomState::default);
const NULL_HASH: u64 = 0x6e75_6c6c_9e37_79b9;
/// Slots per group, at least. Few collisions mean few mispredicted branches.
const SPARSENESS: usize = 4;
const PREFETCH_DISTANCE: usize = 16;

/// A bijection, so a single integer key is its hash.
#[inline(always)]
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let value = (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    value ^ value >> 32
}

pub(crate) fn hash_rows(keys: &[Vector], rows: usize) -> Vec<u64> {
    let mut hashes = vec![HASHER.hash_one(0u8); rows];
    for key in keys {
        match &key.values {
            Values::Int(_) => {
                simd::update(&mut hashes, &key.ints_or(NULL_HASH.cast_signed()), |hash, value| {
                    mix(hash ^ value.cast_unsigned())
                });
            }
            Values::Bytes(strings) => {
                let own = fill_nulls(strings.map(|string| HASHER.hash_one(string)), key.some_nulls(), NULL_HASH);
                simd::update(&mut hashes, &own, |hash, own| mix(hash ^ own));
            }
        }
    }
    hashes
}

/// Stored keys and others, if all are integers.
fn plain<'a>(stored: &'a VectorBuilder, key: &'a Vector) -> Option<(&'a [i64], &'a [i64])> {
    stored.ints_without_nulls().filter(|_| key.some_nulls().is_none()).map(|stored| (stored, key.ints()))
}

pub(crate) struct GroupTable {
    /// A group's number plus one, or 0. The length is a power of two.
    slots: Vec<u32>,
    /// The hash that each group is filed under.
    hashes: Vec<u64>,
    keys: Vec<VectorBuilder>,
}

impl GroupTable {
    /// The group of a row that has none.
    pub const ABSENT: u32 = u32::MAX;

    pub fn new(kinds: impl Iterator<Item = Kind>, expected_groups: usize) -> Self {
        let slots = vec![0; (expected_groups * SPARSENESS).next_power_of_two()];
        Self { slots, hashes: Vec::with_capacity(expected_groups), keys: kinds.map(VectorBuilder::new).collect() }
    }

    pub fn groups(&self) -> usize {
        self.hashes.len()
    }

    pub fn key_bytes(&self) -> usize {
        self.keys.iter().map(VectorBuilder::bytes).sum()
    }

    pub fn bytes(&self) -> usize {
        self.key_bytes() + 4 * self.slots.len() + 8 * self.hashes.len()
    }

    pub fn into_keys(self) -> Vec<Vector> {
        self.keys.into_iter().map(VectorBuilder::finish).collect()
    }

    /// The group of each row.
    pub fn find_or_insert(&mut self, keys: &[Vector], rows: usize) -> Vec<u32> {
        if let [key @ Vector { values: Values::Bytes(strings), .. }] = keys
            && let Some(codes) = strings.shared_codes().filter(|_| key.some_nulls().is_none())
        {
            let entries = Strings { entries: strings.entries.clone(), codes: None };
            let mut groups = vec![Self::ABSENT; entries.rows()];
            codes.iter().for_each(|&code| groups[code as usize] = 0);
            let used = mask::positions(&mask::of(&groups, |group| group == 0));
            let keys = [Vector { values: Values::Bytes(entries.take(&used)), nulls: None }];
            let found = self.resolve(&keys, &hash_rows(&keys, used.len()));
            used.iter().zip(found).for_each(|(&entry, group)| groups[entry as usize] = group);
            return simd::gather(&groups, codes);
        }
        self.resolve(keys, &hash_rows(keys, rows))
    }

    /// The group of each row that has one.
    pub fn find(&self, keys: &[Vector], rows: usize) -> Vec<u32> {
        self.look_up(keys, &hash_rows(keys, rows))
    }

    fn look_up(&self, keys: &[Vector], hashes: &[u64]) -> Vec<u32> {
        let wrap = self.slots.len() - 1;
        let group_of = |(row, &hash): (usize, &u64)| {
            hashes.get(row + PREFETCH_DISTANCE).inspect(|&&ahead| simd::prefetch(&self.slots[ahead as usize & wrap]));
            let mut at = hash as usize & wrap;
            while self.slots[at] != 0 && self.hashes[self.slots[at] as usize - 1] != hash {
                at = (at + 1) & wrap;
            }
            self.slots[at].wrapping_sub(1)
        };
        let mut groups: Vec<u32> = hashes.iter().enumerate().map(group_of).collect();
        let absent = || mask::positions(&mask::of(&groups, |group| group == Self::ABSENT));
        let strays =
            if self.is_hash_key(keys) { Vec::new() } else { self.rows_unlike_their_groups(keys, &groups, &absent()) };
        if !strays.is_empty() {
            let (keys, hashes) = Self::try_again(keys, hashes, &strays);
            strays.iter().zip(self.look_up(&keys, &hashes)).for_each(|(&row, group)| groups[row as usize] = group);
        }
        groups
    }

    /// The keys of the rows whose hashes belong to other keys, and their next hashes.
    fn try_again(keys: &[Vector], hashes: &[u64], strays: &[u32]) -> (Vec<Vector>, Vec<u64>) {
        let hashes = strays.iter().map(|&row| mix(hashes[row as usize].wrapping_add(1))).collect();
        (keys.iter().map(|key| key.take(strays)).collect(), hashes)
    }

    fn is_hash_key(&self, keys: &[Vector]) -> bool {
        matches!((&self.keys[..], keys), ([stored], [key]) if plain(stored, key).is_some())
    }

    fn resolve(&mut self, keys: &[Vector], hashes: &[u64]) -> Vec<u32> {
        let (mut groups, new_rows) = self.probe(hashes);
        for (stored, key) in self.keys.iter_mut().zip(keys) {
            stored.append(&key.take(&new_rows));
        }
        let strays = self.rows_unlike_their_groups(keys, &groups, &new_rows);
        if !strays.is_empty() {
            let (keys, hashes) = Self::try_again(keys, hashes, &strays);
            strays.iter().zip(self.resolve(&keys, &hashes)).for_each(|(&row, group)| groups[row as usize] = group);
        }
        groups
    }

    fn make_room(&mut self, groups: usize) {
        if groups * SPARSENESS > self.slots.len() {
            self.slots = vec![0; (groups * SPARSENESS).next_power_of_two().max(self.slots.len() * 2)];
            let wrap = self.slots.len() - 1;
            for (number, &hash) in (1..).zip(&self.hashes) {
                let mut at = hash as usize & wrap;
                while self.slots[at] != 0 {
                    at = (at + 1) & wrap;
                }
                self.slots[at] = number;
            }
        }
    }

    /// The group of each hash, and the rows that started new groups.
    fn probe(&mut self, hashes: &[u64]) -> (Vec<u32>, Vec<u32>) {
        const STEP: usize = 1024;
        let (mut groups, mut new_rows) = (vec![0; hashes.len()], vec![0; hashes.len() + 1]);
        let before = self.groups();
        for (start, groups) in (0..).step_by(STEP).zip(groups.chunks_mut(STEP)) {
            let mut count = self.groups();
            self.make_room(count + groups.len());
            self.hashes.resize(count + groups.len(), 0);
            let (slots, filed) = (&mut self.slots[..], &mut self.hashes[..]);
            let wrap = slots.len() - 1;
            for (row, group) in (start..).zip(groups) {
                if let Some(&ahead) = hashes.get(row + PREFETCH_DISTANCE) {
                    simd::prefetch(&slots[ahead as usize & wrap]);
                }
                // The next group is written as if the row were new, so that new and known rows take the same branch.
                let hash = hashes[row];
                (filed[count], new_rows[count - before]) = (hash, row as u32);
                let mut at = hash as usize & wrap;
                loop {
                    let is_new = slots[at] == 0;
                    let number = std::hint::select_unpredictable(is_new, count as u32 + 1, slots[at]);
                    if filed[number as usize - 1] == hash {
                        (slots[at], *group) = (number, number - 1);
                        count += usize::from(is_new);
                        break;
                    }
                    at = (at + 1) & wrap;
                }
            }
            self.hashes.truncate(count);
        }
        new_rows.truncate(self.groups() - before);
        (groups, new_rows)
    }

    /// `exempt` rows are not compared.
    fn rows_unlike_their_groups(&self, keys: &[Vector], groups: &[u32], exempt: &[u32]) -> Vec<u32> {
        if self.is_hash_key(keys) || exempt.len() == groups.len() {
            return Vec::new();
        }
        let mut suspects = vec![true; groups.len()];
        exempt.iter().for_each(|&row| suspects[row as usize] = false);
        let suspects = mask::positions(&mask::of(&suspects, |suspect| suspect));
        let mut strays = Vec::new();
        for (stored, key) in self.keys.iter().zip(keys) {
            let group = |row: u32| groups[row as usize] as usize;
            match plain(stored, key) {
                Some((stored, values)) => {
                    strays.extend(suspects.iter().filter(|&&row| stored[group(row)] != values[row as usize]))
                }
                None => strays.extend(suspects.iter().filter(|&&row| stored.get(group(row)) != key.get(row as usize))),
            }
        }
        strays.sort_unstable();
        strays.dedup();
        strays
    }
}

#[cfg(test)]
mod tests {
    use doric_columns::Value;

    use super::*;

    #[test]
    fn keys_with_one_hash_stay_apart() {
        let values = [Value::Bytes(b"a"), Value::Null, Value::Bytes(b""), Value::Bytes(b"a"), Value::Bytes(b"")];
        let keys = [Vector::from_values(Kind::Bytes, values)];
        let mut table = GroupTable::new([Kind::Bytes].into_iter(), 0);
        assert_eq!(table.resolve(&keys, &[7; 5]), [0, 1, 2, 0, 2]);
        table.make_room(10_000);
        assert_eq!(table.resolve(&keys, &[7; 5]), [0, 1, 2, 0, 2]);
    }

    #[test]
    fn null_is_not_the_integer_that_hashes_like_it() {
        let mut table = GroupTable::new([Kind::Int].into_iter(), 0);
        let mut group = |value| table.find_or_insert(&[Vector::from_values(Kind::Int, [value])], 1)[0];
        let twin = Value::Int(NULL_HASH.cast_signed());
        assert_eq!([Value::Null, twin, twin, Value::Null].map(&mut group), [0, 1, 1, 0]);
    }
}
