//! Compares, sorts and hashes rows by their key columns, in storage order.
//!
//! Storage order is doric's own: see [`Value`]. It depends on no collation library, so an upgrade of one cannot
//! unsort a file.

use std::cmp::Ordering;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Value, Values, Vector, simd};

#[inline]
pub fn compare(left: &[Vector], left_row: usize, right: &[Vector], right_row: usize) -> Ordering {
    for (left, right) in left.iter().zip(right) {
        let ordering = left.get(left_row).cmp(&right.get(right_row));
        if ordering.is_ne() {
            return ordering;
        }
    }
    Ordering::Equal
}

/// A column's values, if they are all integers.
pub fn plain_ints(column: &Vector) -> Option<&[i64]> {
    if let (Values::Int(values), None) = (&column.values, column.some_nulls()) { Some(values) } else { None }
}

/// The first index in `range` at which `before` is false. It is true up to some index and false from there.
pub fn partition_point(mut range: Range<usize>, before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        range = if before(middle) { middle + 1..range.end } else { range.start..middle };
    }
    range.start
}

/// [`partition_point`], in time logarithmic in the distance from the start.
pub fn gallop(mut range: Range<usize>, before: impl Fn(usize) -> bool) -> usize {
    let mut stride = 1;
    while stride <= range.len() && before(range.start + stride - 1) {
        range.start += stride;
        stride *= 2;
    }
    partition_point(range.start..range.end.min(range.start + stride - 1), before)
}

/// The hash that small runs are found by, and that buckets divide. It is part of the storage format.
pub fn stored_hash(keys: &[Vector], row: usize) -> u64 {
    keys.iter().fold(0, |hash, key| hash_on(hash, key.get(row)))
}

/// Continues a [`stored_hash`], which starts at zero, with one more column's value.
#[inline]
pub fn hash_on(hash: u64, value: Value) -> u64 {
    match value {
        Value::Int(value) => xxh3_64_with_seed(&value.to_le_bytes(), hash),
        Value::Bytes(bytes) => xxh3_64_with_seed(bytes, hash),
        Value::Null => xxh3_64_with_seed(&[], !hash),
    }
}

/// The rows in key order. Equal keys keep their order of arrival.
///
/// As many leading bits of the key as fit are packed above the row number, so most of the work is a sort of integers.
pub fn sort_order(keys: &[Vector], rows: usize) -> Vec<u32> {
    if keys.is_empty() || rows < 2 {
        return (0..rows as u32).collect();
    }
    if let [only] = keys
        && plain_ints(only).is_some_and(<[i64]>::is_sorted)
    {
        return (0..rows as u32).collect();
    }
    let row_bits = usize::BITS - rows.leading_zeros();
    let mut packed: Vec<u128> = (0..rows as u128).collect();
    let mut free = u128::BITS - row_bits;
    let exact = keys.iter().all(|key| pack(key, &mut packed, &mut free, row_bits));
    if exact && free >= u64::BITS {
        let mut narrow: Vec<u64> = packed.into_iter().map(|own| (own >> u64::BITS) as u64 | own as u64).collect();
        narrow.sort_unstable();
        return narrow.iter().map(|own| (own & ((1 << row_bits) - 1)) as u32).collect();
    }
    packed.sort_unstable();

    let row_of = |packed: &u128| (packed & ((1 << row_bits) - 1)) as u32;
    let mut order: Vec<u32> = packed.iter().map(row_of).collect();
    if !exact {
        let mut start = 0;
        for tied in packed.chunk_by(|a, b| a >> row_bits == b >> row_bits) {
            order[start..start + tied.len()].sort_by(|&a, &b| compare(keys, a as usize, keys, b as usize));
            start += tied.len();
        }
    }
    order
}

/// Writes `key` into the highest of the `free` bits above the row number. Returns whether all of it fitted.
fn pack(key: &Vector, packed: &mut [u128], free: &mut u32, row_bits: u32) -> bool {
    let (width, form): (u32, Box<dyn Fn(usize) -> u128>) = match &key.values {
        Values::Int(values) => {
            let (min, max) = simd::bounds(values);
            let null = u128::from(max.abs_diff(min)) + u128::from(key.some_nulls().is_some());
            let form = move |row: usize| if key.is_null(row) { null } else { values[row].abs_diff(min).into() };
            (u128::BITS - null.leading_zeros(), Box::new(form))
        }
        Values::Bytes(strings) => {
            let present = (0..packed.len()).filter(|&row| !key.is_null(row)).map(|row| strings.get(row));
            let shared = present.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
            let skipped = shared.map_or(0, <[u8]>::len);
            let form = move |row: usize| {
                let Value::Bytes(string) = key.get(row) else { return u128::MAX };
                let (mut first, count) = ([0; 16], (string.len() - skipped).min(16));
                first[..count].copy_from_slice(&string[skipped..skipped + count]);
                u128::from_be_bytes(first)
            };
            (u128::BITS, Box::new(form))
        }
    };
    let kept = width.min(*free);
    *free -= kept;
    if kept > 0 {
        let (cut, shift) = (width - kept, *free + row_bits);
        packed.iter_mut().enumerate().for_each(|(row, packed)| *packed |= form(row) >> cut << shift);
    }
    kept == width
}
