//! A sequence of integers: bit-packed, and with each run of equal neighbours stored once where that pays.

use std::cell::OnceCell;

use serde::{Deserialize, Serialize};

use super::blocks::{Blocks, Body, Codec, Stage};
use super::packed::Packed;
use crate::error::ensure;
use crate::mask::Mask;
use crate::{Members, Result, Rows, mask, simd};

/// Runs are slower to read, so they must save a third, and this many bits a row.
const MIN_SAVED_BITS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Sequence {
    /// One value per row, or per run.
    packed: Packed,
    runs: Option<Runs>,
}

#[derive(Serialize, Deserialize)]
struct Runs {
    rows: u32,
    /// A set bit for each row that starts a run.
    starts: Blocks,
    #[serde(skip)]
    words: OnceCell<Vec<Word>>,
}

/// The bits of 64 rows, and the number of runs that start before them.
#[derive(Clone, Copy)]
struct Word {
    starts: u64,
    before: usize,
}

fn run_of(words: &[Word], row: usize) -> usize {
    let word = words[row / 64];
    word.before + (word.starts << (63 - row % 64)).count_ones() as usize - 1
}

impl Runs {
    fn words(&self, body: Body, runs: usize) -> Result<&[Word]> {
        if let Some(words) = self.words.get() {
            return Ok(words);
        }
        let (bytes, mut count) = (self.starts.read(body, 0, (self.rows as usize).div_ceil(64) * 8)?, 0);
        let word = |bytes: &[u8; 8]| {
            let word = Word { starts: u64::from_le_bytes(*bytes), before: count };
            count += word.starts.count_ones() as usize;
            word
        };
        let words: Vec<Word> = bytes.as_chunks().0.iter().map(word).collect();
        ensure(
            count == runs && words.first().is_some_and(|first| first.starts & 1 == 1),
            "runs differ from their values",
        )?;
        Ok(self.words.get_or_init(|| words))
    }
}

impl Sequence {
    pub fn encode(values: &[i64], codec: Codec, body: &mut Vec<u8>) -> Self {
        let start = body.len();
        let packed = Packed::encode(values, codec, body);
        let (rows, bits) = (values.len(), (body.len() - start) * 8);
        let mut is_start = vec![true; rows];
        is_start.iter_mut().skip(1).zip(values.windows(2)).for_each(|(is_start, pair)| *is_start = pair[0] != pair[1]);
        let mut starts = Mask::repeat(true, rows);
        simd::keep(starts.as_raw_mut_slice(), &is_start, |is_start| is_start);
        let saved = (bits - bits * starts.count_ones() / rows).saturating_sub(rows);
        if saved < (bits / 3).max(MIN_SAVED_BITS * rows) {
            return Self { packed, runs: None };
        }
        body.truncate(start);
        let packed = Packed::encode(&simd::gather(values, &mask::positions_in(starts.as_raw_slice())), codec, body);
        let mut blocks = Blocks::new(codec, body);
        blocks.push(bytemuck::cast_slice(starts.as_raw_slice()), body);
        Self { packed, runs: Some(Runs { rows: rows as u32, starts: blocks, words: OnceCell::new() }) }
    }

    pub fn rows(&self) -> usize {
        self.runs.as_ref().map_or(self.packed.rows(), |runs| runs.rows as usize)
    }

    /// How it is stored, for people.
    pub fn steps(&self) -> [Option<&'static str>; 3] {
        [self.runs.as_ref().map(|_| "runs"), Some("bitpack"), self.packed.codec().name()]
    }

    /// The given rows, where `read` gives those of the packed values.
    fn expand<T: Copy>(&self, body: Body, rows: &Rows, read: impl FnOnce(&Rows) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let Some(runs) = self.runs.as_ref().filter(|_| rows.count() > 0) else { return read(rows) };
        ensure(rows.end() <= self.rows(), "a row is past the end of its column")?;
        let words = runs.words(body, self.packed.rows())?;
        let Rows::Range(range) = rows else {
            return read(&Rows::Listed(&rows.iter().map(|row| run_of(words, row) as u32).collect::<Vec<_>>()));
        };
        let values = read(&Rows::Range(run_of(words, range.start)..run_of(words, range.end - 1) + 1))?;
        let (mut out, mut run) = (vec![values[0]; range.len()], 0);
        let mut row = range.start + 1;
        while row < range.end {
            let (mut starts, end) = (words[row / 64].starts >> (row % 64), range.end.min(row / 64 * 64 + 64));
            for slot in &mut out[row - range.start..end - range.start] {
                run += starts as usize & 1;
                starts >>= 1;
                *slot = values[run];
            }
            row = end;
        }
        Ok(out)
    }

    pub fn prefetch(&self, body: Body, row: usize, stage: Stage) {
        self.runs.is_none().then(|| self.packed.prefetch(body, row, false, stage));
    }

    pub fn get(&self, body: Body, row: usize) -> Result<i64> {
        ensure(row < self.rows(), "a row is past the end of its column")?;
        let words = self.runs.as_ref().map(|runs| runs.words(body, self.packed.rows())).transpose()?;
        self.packed.get(body, words.map_or(row, |words| run_of(words, row)))
    }

    pub fn read(&self, body: Body, rows: &Rows) -> Result<Vec<i64>> {
        self.expand(body, rows, |rows| self.packed.read(body, rows, |value| value))
    }

    /// The codes of the given rows, each below `limit`.
    pub fn read_codes(&self, body: Body, rows: &Rows, limit: usize) -> Result<Vec<u32>> {
        self.expand(body, rows, |rows| self.packed.read_codes(body, rows, limit))
    }

    /// As [`Packed::keep`].
    pub fn keep(&self, body: Body, low: i64, high: i64, inside: bool, kept: &mut [u64]) -> Result<()> {
        self.keep_with(body, kept, |words| self.packed.keep(body, low, high, inside, words))
    }

    pub fn keep_among(&self, body: Body, members: &Members, kept: &mut [u64]) -> Result<()> {
        self.keep_with(body, kept, |words| self.packed.keep_among(body, members, words))
    }

    /// `test` clears the bits of the packed values that fail, so each run is tested once.
    fn keep_with(&self, body: Body, kept: &mut [u64], test: impl FnOnce(&mut [u64]) -> Result<()>) -> Result<()> {
        let Some(runs) = &self.runs else { return test(kept) };
        let words = runs.words(body, self.packed.rows())?;
        let (first, last) = (kept.iter().position(|&word| word != 0), kept.iter().rposition(|&word| word != 0));
        let Some((first, last)) = first.zip(last) else { return Ok(()) };
        let mut passing = Mask::repeat(false, self.packed.rows());
        passing[run_of(words, first * 64)..=run_of(words, last * 64 + 63)].fill(true);
        test(passing.as_raw_mut_slice())?;

        let passing = passing.as_raw_slice();
        for index in first..=last {
            // The outcomes of the runs in this word, and the start of each but the first.
            let (run, mut starts) = (run_of(words, index * 64), words[index].starts & !1);
            let pair =
                u128::from(passing[run / 64]) | u128::from(passing.get(run / 64 + 1).copied().unwrap_or(0)) << 64;
            let outcomes = (pair >> (run % 64)) as u64;
            let mut changes = (outcomes ^ outcomes >> 1) & ((1 << starts.count_ones()) - 1);
            let mut bits = (outcomes & 1).wrapping_neg();
            while changes != 0 {
                bits ^= (changes & 1).wrapping_neg() << starts.trailing_zeros();
                (changes, starts) = (changes >> 1, starts & (starts - 1));
            }
            kept[index] &= bits;
        }
        Ok(())
    }
}
