//! A set of integers that is quick to test: a bitmap of its range if that is small enough, and else a Bloom filter.

use multiversion::multiversion;

use crate::simd;

const BLOOM_BITS_PER_MEMBER: usize = 16;
/// Over a longer stretch of the bitmap, looking for a member costs more than it is likely to save.
const SEARCHED_WORDS: usize = 1 << 12;
const SEARCHED_FIRST: usize = 8;
/// With fewer rows left in a word, only those are tested.
const FEW_ROWS: u32 = 28;

#[derive(Debug, PartialEq, Eq)]
pub struct Members {
    least: i64,
    greatest: i64,
    /// In a bitmap, the last word is zero and stands for all values out of range.
    words: Vec<u64>,
    is_exact: bool,
}

/// The word and the three bits of a value in a Bloom filter.
#[inline(always)]
fn bloom_place(value: i64, words: usize) -> (usize, u64) {
    let hash = (value.cast_unsigned() ^ value.cast_unsigned() >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (
        (((hash >> 32) * words as u64) >> 32) as usize,
        1 << (hash >> 26 & 63) | 1 << (hash >> 20 & 63) | 1 << (hash >> 14 & 63),
    )
}

impl Members {
    /// An empty set, for up to `count` values within the bounds, that takes at most about `bytes`.
    pub fn new(least: i64, greatest: i64, count: usize, bytes: usize) -> Self {
        let span = if least <= greatest { greatest.abs_diff(least) } else { 0 };
        let is_exact = span / 8 < bytes as u64;
        let words =
            if is_exact { span as usize / 64 + 2 } else { (count * BLOOM_BITS_PER_MEMBER / 64).min(bytes / 8) + 1 };
        Self { least, greatest, words: vec![0; words], is_exact }
    }

    /// The places of the values that pass a test.
    pub(crate) fn of_flags(values: &[i64], test: impl Fn(i64) -> bool) -> Self {
        let mut words = vec![u64::MAX; values.len() / 64 + 1];
        simd::keep(&mut words, values, test);
        words.push(0);
        Self { least: 0, greatest: values.len() as i64, words, is_exact: true }
    }

    /// The values are within the bounds.
    pub fn insert(&mut self, values: &[i64]) {
        for &value in values {
            let (word, bits) = if self.is_exact { self.place(value) } else { bloom_place(value, self.words.len()) };
            self.words[word] |= bits;
        }
    }

    pub fn bounds(&self) -> (i64, i64) {
        (self.least, self.greatest)
    }

    pub fn span(&self) -> u64 {
        self.greatest.abs_diff(self.least)
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn bytes(&self) -> usize {
        8 * self.words.len()
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// The number of members; for a Bloom filter, an estimate.
    pub fn count(&self) -> usize {
        let set = simd::fold(&self.words, 0, |count, word| count + word.count_ones() as usize);
        let bits = (64 * self.words.len()) as f64;
        if self.is_exact { set } else { (-bits / 3.0 * (1.0 - set as f64 / (bits + 1.0)).ln()).ceil() as usize }
    }

    /// The word and the bit of any value in a bitmap.
    #[inline(always)]
    pub fn place(&self, value: i64) -> (usize, u64) {
        let offset = value.wrapping_sub(self.least).cast_unsigned();
        (((offset / 64) as usize).min(self.words.len() - 1), 1 << (offset % 64))
    }

    #[inline(always)]
    pub fn may_contain(&self, value: i64) -> bool {
        let (word, bits) = if self.is_exact { self.place(value) } else { bloom_place(value, self.words.len()) };
        self.words[word] & bits == bits
    }

    /// Whether a member may lie in `low..=high`.
    pub fn may_overlap(&self, low: i64, high: i64) -> bool {
        let (low, high) = (low.max(self.least), high.min(self.greatest));
        if low > high || !self.is_exact {
            return low <= high;
        }
        let words = &self.words[self.place(low).0..=self.place(high).0];
        let has_any = |words: &[u64]| words.iter().any(|&word| word != 0);
        words.len() > SEARCHED_WORDS
            || has_any(&words[..words.len().min(SEARCHED_FIRST)])
            || simd::contains(words, |word| word != 0)
    }

    /// Clears the bit of each lane whose value, `base` plus the lane, is certainly no member.
    pub(crate) fn keep<L: Copy + Into<u64>>(&self, words: &mut [u64], base: i64, lanes: &[L]) {
        if !self.is_exact {
            return keep_where(words, lanes, |lane| self.may_contain(base.wrapping_add_unsigned(lane.into())));
        }
        let (start, bitmap) = (base.wrapping_sub(self.least).cast_unsigned(), &self.words[..]);
        let Some(last) = bitmap.len().checked_sub(1) else { return };
        keep_where(words, lanes, |lane| {
            let offset = start.wrapping_add(lane.into());
            bitmap[((offset / 64) as usize).min(last)] >> (offset % 64) & 1 == 1
        });
    }
}

#[multiversion(targets = "simd")]
fn keep_where<L: Copy>(words: &mut [u64], lanes: &[L], test: impl Fn(L) -> bool) {
    for (word, lanes) in words.iter_mut().zip(lanes.chunks(64)) {
        if let (Ok(lanes), FEW_ROWS..) = (<&[L; 64]>::try_from(lanes), word.count_ones()) {
            *word &= (0..64).fold(0, |bits, at| bits | u64::from(test(lanes[at])) << at);
            continue;
        }
        let mut rest = *word & u64::MAX >> (64 - lanes.len());
        *word = 0;
        while rest != 0 {
            *word |= u64::from(test(lanes[rest.trailing_zeros() as usize])) << rest.trailing_zeros();
            rest &= rest - 1;
        }
    }
}
