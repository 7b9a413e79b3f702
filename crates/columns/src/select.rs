//! Picks many of a column's rows at once, with the permutations of AVX-512 where the processor has them.

use bytemuck::Pod;

use crate::BLOCK_ROWS;

/// Appends `convert` of the values of `rows`, which ascend within one block.
#[inline]
pub fn gather<L: Pod + Into<u64>, T>(
    values: &[L; BLOCK_ROWS],
    rows: &[u32],
    convert: impl Fn(u64) -> T + Copy,
    out: &mut Vec<T>,
) {
    let before = out.len();
    #[cfg(target_arch = "x86_64")]
    if size_of::<L>() <= size_of::<u32>() && rows.len() > BLOCK_ROWS / 4 && avx512::is_available() {
        let wide = (size_of::<L>() < size_of::<u32>()).then(|| crate::simd::map(values, |value| value.into() as u32));
        // SAFETY: the processor has the instructions.
        let picked = unsafe { avx512::gather(wide.as_deref().unwrap_or_else(|| bytemuck::cast_slice(values)), rows) };
        crate::simd::extend(out, &picked, |value| convert(value.into()));
    }
    let rest = &rows[out.len() - before..];
    out.extend(rest.iter().map(|&row| convert(values[row as usize % BLOCK_ROWS].into())));
}

/// The positions of the `count` set bits of `words`, if there is a fast way.
#[allow(unused_variables, reason = "only x86-64 has one")]
pub fn positions(words: &[u64], count: usize) -> Option<Vec<u32>> {
    #[cfg(target_arch = "x86_64")]
    if count > 4 * words.len() && avx512::is_available() {
        // SAFETY: the processor has the instructions.
        return Some(unsafe { avx512::positions(words, count) });
    }
    None
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;

    use bytemuck::must_cast as cast;

    use crate::BLOCK_ROWS;

    /// The rows that one instruction picks.
    const WIDTH: usize = 16;

    pub fn is_available() -> bool {
        is_x86_feature_detected!("avx512f")
    }

    /// Takes whole groups of rows from a block's values, and leaves the rest.
    #[target_feature(enable = "avx512f")]
    pub fn gather(values: &[u32], rows: &[u32]) -> Vec<u32> {
        let (values, groups) = (&values[..BLOCK_ROWS], rows.as_chunks::<WIDTH>().0);
        let mut out = Vec::with_capacity(rows.len());
        for (rows, out) in groups.iter().zip(out.spare_capacity_mut().as_chunks_mut::<WIDTH>().0) {
            let start = (rows[0] as usize % BLOCK_ROWS).min(BLOCK_ROWS - 4 * WIDTH);
            if rows[WIDTH - 1] as usize % BLOCK_ROWS >= start + 4 * WIDTH {
                out.iter_mut().zip(rows).for_each(|(out, &row)| _ = out.write(values[row as usize % BLOCK_ROWS]));
                continue;
            }
            // Only the low six bits of each offset count, and the block's own start has none of them.
            let offsets = _mm512_sub_epi32(cast(*rows), _mm512_set1_epi32(start as i32));
            let near = values[start..start + 4 * WIDTH].as_chunks::<WIDTH>().0;
            let low = _mm512_permutex2var_epi32(cast(near[0]), offsets, cast(near[1]));
            let high = _mm512_permutex2var_epi32(cast(near[2]), offsets, cast(near[3]));
            let is_high = _mm512_test_epi32_mask(offsets, _mm512_set1_epi32(2 * WIDTH as i32));
            out.write_copy_of_slice(&cast::<_, [u32; WIDTH]>(_mm512_mask_blend_epi32(is_high, low, high)));
        }
        // SAFETY: each group has been written.
        unsafe { out.set_len(groups.len() * WIDTH) };
        out
    }

    #[target_feature(enable = "avx512f,popcnt")]
    pub fn positions(words: &[u64], count: usize) -> Vec<u32> {
        let (mut out, mut filled) = (Vec::with_capacity(count + WIDTH), 0);
        let mut next: __m512i = cast(std::array::from_fn::<u32, WIDTH, _>(|lane| lane as u32));
        let spare = out.spare_capacity_mut();
        for &bits in bytemuck::cast_slice::<u64, u16>(words) {
            spare[filled..filled + WIDTH]
                .write_copy_of_slice(&cast::<_, [u32; WIDTH]>(_mm512_maskz_compress_epi32(bits, next)));
            (filled, next) =
                (filled + bits.count_ones() as usize, _mm512_add_epi32(next, _mm512_set1_epi32(WIDTH as i32)));
        }
        // SAFETY: each step wrote at least as many positions as it counted.
        unsafe { out.set_len(filled) };
        out
    }
}
