//! Loops over slices, compiled once per instruction set and chosen at run time.

use multiversion::multiversion;

#[multiversion(targets = "simd")]
pub fn map<A: Copy, R>(values: &[A], function: impl Fn(A) -> R) -> Vec<R> {
    let mut out = Vec::with_capacity(values.len());
    extend_inline(&mut out, values.iter().map(|&value| function(value)));
    out
}

#[multiversion(targets = "simd")]
pub fn extend<A: Copy, R>(out: &mut Vec<R>, values: &[A], function: impl Fn(A) -> R) {
    extend_inline(out, values.iter().map(|&value| function(value)));
}

#[multiversion(targets = "simd")]
pub fn zip<A: Copy, B: Copy, R>(left: &[A], right: &[B], function: impl Fn(A, B) -> R) -> Vec<R> {
    let mut out = Vec::with_capacity(left.len());
    extend_inline(&mut out, left.iter().zip(right).map(|(&left, &right)| function(left, right)));
    out
}

/// `Vec::extend`, but certain to be inlined into the caller's instruction set.
#[inline(always)]
fn extend_inline<R>(out: &mut Vec<R>, items: impl ExactSizeIterator<Item = R>) {
    out.reserve(items.len());
    let mut filled = out.len();
    for (slot, item) in out.spare_capacity_mut().iter_mut().zip(items) {
        slot.write(item);
        filled += 1;
    }
    // SAFETY: the loop initialised every element below `filled`.
    unsafe { out.set_len(filled) };
}

#[multiversion(targets = "simd")]
pub fn update<A: Copy, B: Copy>(values: &mut [A], others: &[B], function: impl Fn(A, B) -> A) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = function(*value, other);
    }
}

#[multiversion(targets = "simd")]
pub fn fold<A: Copy, R>(values: &[A], initial: R, function: impl Fn(R, A) -> R) -> R {
    let mut state = initial;
    for &value in values {
        state = function(state, value);
    }
    state
}

/// Whether any pair satisfies `test`. It does not stop early, which lets it use vectors.
#[multiversion(targets = "simd")]
pub fn any<A: Copy, B: Copy>(left: &[A], right: &[B], test: impl Fn(A, B) -> bool) -> bool {
    let mut found = false;
    for (&left, &right) in left.iter().zip(right) {
        found |= test(left, right);
    }
    found
}

/// Whether any value satisfies `test`.
pub fn contains<A: Copy>(values: &[A], test: impl Fn(A) -> bool) -> bool {
    any(values, values, |value, _| test(value))
}

/// The least and greatest value; `(MAX, MIN)` for none.
pub fn bounds(values: &[i64]) -> (i64, i64) {
    fold(values, (i64::MAX, i64::MIN), |(min, max), value| (min.min(value), max.max(value)))
}

/// The exact sum of fewer than 2^31 values.
pub fn wide_sum(values: &[i64]) -> i128 {
    let (high, low) = fold(values, (0i64, 0i64), |(high, low), value| {
        (high.wrapping_add(value >> 32), low.wrapping_add(value & 0xFFFF_FFFF))
    });
    (i128::from(high) << 32) + i128::from(low)
}

pub fn gather<T: Copy>(values: &[T], indices: &[u32]) -> Vec<T> {
    indices.iter().map(|&index| values[index as usize]).collect()
}

/// Clears the bit of each value that fails `test`. Bits past the last value are cleared too.
#[multiversion(targets = "simd")]
pub fn keep<A: Copy>(words: &mut [u64], values: &[A], test: impl Fn(A) -> bool) {
    let (whole, rest) = values.as_chunks::<64>();
    for (word, values) in words.iter_mut().zip(whole) {
        let mut flags = [0u8; 64];
        for (flag, &value) in flags.iter_mut().zip(values) {
            *flag = u8::from(test(value)) << 7;
        }
        *word &= top_bits(&flags);
    }
    if let Some(word) = words.get_mut(whole.len()) {
        *word &= rest.iter().rev().fold(0, |bits, &value| bits << 1 | u64::from(test(value)));
    }
}

/// The top bit of each byte, first byte lowest.
#[inline(always)]
fn top_bits(flags: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    return flags.as_chunks::<16>().0.iter().rev().fold(0, |bits, flags| {
        // SAFETY: every x86-64 processor has SSE2.
        bits << 16 | unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(*flags)) } as u64
    });
    #[cfg(not(target_arch = "x86_64"))]
    flags
        .as_chunks::<8>()
        .0
        .iter()
        .rev()
        .fold(0, |bits, flags| bits << 8 | (u64::from_le_bytes(*flags) >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56)
}

/// Asks the processor to start loading `value`.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect on the program's state, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(value.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

pub fn prefetch_all<T: ?Sized>(value: &T) {
    (0..size_of_val(value))
        .step_by(64)
        .for_each(|at| prefetch(std::ptr::from_ref(value).cast::<u8>().wrapping_add(at)));
}
