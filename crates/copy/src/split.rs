//! Finds the lines and fields of text and CSV, 64 bytes at a time, with a bit for each byte.

use multiversion::multiversion;
use wide::u8x16;

use crate::{Line, Quoting, Syntax};

/// Set on a field's end if it is more than plain bytes, in quotes or not.
pub const ESCAPED: u32 = 1 << 31;

struct Block([u8x16; 4]);

impl Block {
    /// The last block is padded with zeros, which are never syntax.
    #[inline(always)]
    fn at(bytes: &[u8], start: usize) -> Self {
        let block = bytes[start..].first_chunk::<64>().copied().unwrap_or_else(|| {
            let mut padded = [0; 64];
            padded[..bytes.len() - start].copy_from_slice(&bytes[start..]);
            padded
        });
        let lanes = block.as_chunks::<16>().0;
        Self([lanes[0], lanes[1], lanes[2], lanes[3]].map(u8x16::from_array))
    }

    #[inline(always)]
    fn find(&self, byte: u8) -> u64 {
        let lane = |lane: usize| u64::from(self.0[lane].simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * lane);
        lane(0) | lane(1) | lane(2) | lane(3)
    }
}

/// Each set bit by itself, lowest first.
#[inline(always)]
fn each_bit(mut mask: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || {
        let bit = mask & mask.wrapping_neg();
        mask ^= bit;
        (bit != 0).then_some(bit)
    })
}

/// Moves masks on by one byte, across blocks.
#[derive(Default)]
struct Following(u64);

impl Following {
    #[inline(always)]
    fn of(&mut self, mask: u64) -> u64 {
        mask << 1 | std::mem::replace(&mut self.0, mask >> 63)
    }
}

/// What quotes and escapes do in one block.
struct Shield {
    /// The bytes that separate nothing. They include an opening quote, but not a closing one.
    hidden: u64,
    quotes: u64,
    escapes: u64,
}

#[derive(Default)]
struct Shields {
    /// All ones inside quotes.
    inside: u64,
    /// One if the next block starts with an escaped byte.
    escaped: u64,
}

impl Shields {
    #[inline(always)]
    fn next(&mut self, block: &Block, quoting: Option<Quoting>) -> Shield {
        let (mut quotes, marks) = match quoting {
            None => (0, block.find(b'\\')),
            Some(Quoting { quote, escape }) => {
                (block.find(quote), if escape == quote { 0 } else { block.find(escape) })
            }
        };
        let (mut escaped, mut escapes) = (std::mem::take(&mut self.escaped), 0);
        for mark in each_bit(marks) {
            let is_inside = || ((quotes & !escaped & (mark - 1)).count_ones() as u64 ^ self.inside) & 1 == 1;
            if mark & escaped == 0 && (quoting.is_none() || is_inside()) {
                (escapes, escaped, self.escaped) = (escapes | mark, escaped | mark << 1, mark >> 63);
            }
        }
        if quoting.is_none() {
            return Shield { hidden: escaped, quotes, escapes };
        }
        quotes &= !escaped;
        let hidden = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |parity, shift| parity ^ parity << shift) ^ self.inside;
        self.inside = (hidden >> 63).wrapping_neg();
        Shield { hidden, quotes, escapes }
    }
}

#[multiversion(targets = "simd")]
pub fn whole_lines(syntax: &Syntax, bytes: &[u8]) -> usize {
    let (mut shields, mut length) = (Shields::default(), 0);
    for start in (0..bytes.len()).step_by(64) {
        let block = Block::at(bytes, start);
        let ends = block.find(b'\n') & !shields.next(&block, syntax.quoting).hidden;
        length = if ends == 0 { length } else { start + 64 - ends.leading_zeros() as usize };
    }
    length
}

pub struct Split {
    /// Zero, and the position after each field's separator.
    pub bounds: Vec<u32>,
    /// Those that have a row are well formed.
    pub lines: Vec<Line>,
    /// The first of `bounds` for each row.
    pub rows: Vec<u32>,
}

/// Splits whole lines. One has no row unless it has so many fields, the right end, and no end-of-data marker.
#[multiversion(targets = "simd")]
pub fn split(syntax: &Syntax, bytes: &[u8], columns: usize) -> Split {
    let (mut bounds, mut lines, mut rows) = (Vec::with_capacity(bytes.len() / 4), Vec::new(), Vec::new());
    let (mut shields, mut escaped_fields) = (Shields::default(), Vec::new());
    let (mut after_separator, mut after_quote, mut after_return) = (Following(1), Following(0), Following(0));
    let (mut first_bound, mut breaks_before, mut is_faulty) = (0, 0, false);
    bounds.push(0);
    for start in (0..bytes.len()).step_by(64) {
        let block = Block::at(bytes, start);
        let Shield { hidden, quotes, escapes } = shields.next(&block, syntax.quoting);
        let (feeds, returns) = (block.find(b'\n'), block.find(b'\r'));
        let (ends, bare_returns) = (feeds & !hidden, returns & !hidden);
        let separators = ends | block.find(syntax.delimiter) & !hidden;
        let (breaks, markers) = match syntax.quoting {
            Some(_) => (if syntax.ends_with_crlf { returns } else { feeds }, 0),
            None => (ends, if hidden == 0 { 0 } else { hidden & block.find(b'.') }),
        };
        let mut faults =
            markers | if syntax.ends_with_crlf { after_return.of(bare_returns) ^ ends } else { bare_returns };
        let stray_quotes = quotes & hidden & !after_separator.of(separators)
            | after_quote.of(quotes & !hidden) & !(separators | bare_returns);

        let (known, mut rest) = (bounds.len() as u32, separators);
        let bound_of = |bit: u64| known + (separators & (bit - 1)).count_ones();
        bounds.extend((0..separators.count_ones()).map(|_| {
            let position = start as u32 + rest.trailing_zeros();
            rest &= rest.wrapping_sub(1);
            position + 1
        }));
        escaped_fields.extend(each_bit(escapes | stray_quotes).map(bound_of));
        for end in each_bit(ends) {
            let (so_far, last_bound) = (end | (end - 1), bound_of(end));
            let is_formed = !is_faulty && faults & so_far == 0 && (last_bound - first_bound) as usize == columns;
            let (number, row) =
                (breaks_before + (breaks & so_far).count_ones(), is_formed.then_some(rows.len() as u32));
            lines.push(Line { end: start as u32 + end.trailing_zeros() + 1, number, row });
            rows.extend(is_formed.then_some(first_bound));
            (first_bound, faults, is_faulty) = (last_bound, faults & !so_far, false);
        }
        (breaks_before, is_faulty) = (breaks_before + breaks.count_ones(), is_faulty || faults != 0);
    }
    escaped_fields.into_iter().for_each(|field| bounds[field as usize] |= ESCAPED);
    Split { bounds, lines, rows }
}
