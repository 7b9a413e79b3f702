//! Functions of strings. None can fail, so each runs once per dictionary entry.

use doric_columns::{Strings, Values, numeric, simd};

use crate::trim_padding;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextKernel {
    ByteLength,
    Utf8Length,
    /// Drops trailing spaces, which do not count in `char(n)`.
    TrimPadding,
    /// Bytes that are the same for just the `numeric`s of equal value.
    NumericCanonical,
    AsciiLower,
    AsciiUpper,
    /// At most `take` UTF-8 characters after the first `skip`.
    Utf8Slice {
        skip: usize,
        take: usize,
    },
}

#[inline(always)]
pub fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

/// The bytes in the first `count` characters.
fn characters(string: &[u8], count: usize) -> usize {
    (0..string.len()).filter(|&at| starts_character(string[at])).nth(count).unwrap_or(string.len())
}

fn utf8_lengths(strings: &Strings) -> Vec<i64> {
    let offsets = strings.entries.value_offsets();
    if offsets.len() > strings.rows() + 1 {
        return strings.map(|string| string.iter().filter(|&&byte| starts_character(byte)).count() as i64);
    }
    // One pass over all the bytes marks the characters. An entry's length is then a difference of two counts.
    let bytes = &strings.entries.value_data()[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
    let mut words = vec![u64::MAX; bytes.len() / 64 + 1];
    simd::keep(&mut words, bytes, starts_character);
    let counts =
        words.iter().scan(0, |count, word| Some(std::mem::replace(count, *count + i64::from(word.count_ones()))));
    let before_word: Vec<i64> = counts.collect();
    let before = simd::map(offsets, |offset| {
        let at = (offset - offsets[0]) as usize;
        before_word[at / 64] + i64::from((words[at / 64] & ((1 << (at % 64)) - 1)).count_ones())
    });
    let lengths = simd::zip(&before[1..], &before, |end, start| end - start);
    strings.codes.as_ref().map(|codes| simd::gather(&lengths, codes)).unwrap_or(lengths)
}

/// New strings, with the same codes if rows share entries.
fn rewrite(strings: &Strings, function: impl Fn(&[u8], &mut Vec<u8>)) -> Values {
    let shared = strings.shared_codes().is_some();
    let count = if shared { strings.entries.value_offsets().len() - 1 } else { strings.rows() };
    let (mut offsets, mut bytes) = (vec![0], Vec::new());
    offsets.extend((0..count).map(|index| {
        function(if shared { strings.entry(index) } else { strings.get(index) }, &mut bytes);
        bytes.len() as i64
    }));
    Values::Bytes(Strings { codes: strings.codes.clone().filter(|_| shared), ..Strings::new(offsets, bytes) })
}

impl TextKernel {
    pub(super) fn apply(self, strings: &Strings) -> Values {
        match self {
            Self::ByteLength => Values::Int(strings.map(|string| string.len() as i64).into()),
            Self::Utf8Length => Values::Int(utf8_lengths(strings).into()),
            Self::TrimPadding => rewrite(strings, |string, out| out.extend_from_slice(trim_padding(string))),
            Self::NumericCanonical => rewrite(strings, numeric::write_canonical),
            Self::AsciiLower => rewrite(strings, |string, out| out.extend(string.iter().map(u8::to_ascii_lowercase))),
            Self::AsciiUpper => rewrite(strings, |string, out| out.extend(string.iter().map(u8::to_ascii_uppercase))),
            Self::Utf8Slice { skip, take } => rewrite(strings, |string, out| {
                let rest = &string[characters(string, skip)..];
                out.extend_from_slice(if take >= rest.len() { rest } else { &rest[..characters(rest, take)] });
            }),
        }
    }
}
