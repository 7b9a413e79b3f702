//! Functions of strings. Those of one string and constants cannot fail, so they run once per dictionary entry.

use doric_columns::{Strings, Vector, numeric, simd};
use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::Casing;
use super::strings::{MAX_BYTES, rewrite, write_each};
use crate::{Fault, Result, trim_padding};

/// Whatever counts or trims characters takes UTF-8.
#[derive(Debug, Clone)]
pub enum TextKernel {
    ByteLength,
    Utf8Length,
    /// Drops trailing spaces, which do not count in `char(n)`.
    TrimPadding,
    /// Bytes that are the same for just the `numeric`s of equal value.
    NumericCanonical,
    ChangeCase(Casing),
    /// At most `take` UTF-8 characters after the first `skip`.
    Utf8Slice {
        skip: usize,
        take: usize,
    },
    /// The last characters.
    Utf8Last(usize),
    Utf8WithoutLast(usize),
    /// Drops these characters from the start, and those from the end.
    Trim(Vec<char>, Vec<char>),
    /// Puts one string before and one after.
    Enclose(Vec<u8>, Vec<u8>),
    /// What is sought is not empty.
    Replace(Box<Finder<'static>>, Vec<u8>),
    /// The field with this number, from 1, or from -1 at the end. The separator is not empty.
    SplitPart(Box<Finder<'static>>, i64),
    /// The number of the character at which a string first occurs, or 0.
    Position(Box<Finder<'static>>),
    Matches(Regex),
}

#[inline(always)]
pub fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

/// The bytes in the first `count` characters.
fn characters(string: &[u8], count: usize) -> usize {
    (0..string.len()).filter(|&at| starts_character(string[at])).nth(count).unwrap_or(string.len())
}

fn slice(string: &[u8], skip: usize, take: usize) -> &[u8] {
    let rest = &string[characters(string, skip)..];
    if take >= rest.len() { rest } else { &rest[..characters(rest, take)] }
}

fn utf8_length(string: &[u8]) -> usize {
    string.iter().filter(|&&byte| starts_character(byte)).count()
}

/// The string, parted before its last `count` characters.
fn part_at_last(string: &[u8], count: usize) -> (&[u8], &[u8]) {
    let starts = (0..string.len()).rev().filter(|&at| starts_character(string[at]));
    string.split_at(starts.take(count).last().unwrap_or(string.len()))
}

/// What lies between the occurrences of a separator.
fn fields<'a>(string: &'a [u8], separator: &'a Finder) -> impl Iterator<Item = &'a [u8]> {
    let ends = separator.find_iter(string).chain([string.len()]);
    ends.scan(0, |start, end| Some(&string[std::mem::replace(start, end + separator.needle().len())..end]))
}

fn field<'a>(string: &'a [u8], separator: &'a Finder, number: i64) -> Option<&'a [u8]> {
    let index = if number > 0 { number - 1 } else { fields(string, separator).count() as i64 + number };
    fields(string, separator).nth(index.try_into().ok()?)
}

fn replace(string: &[u8], sought: &Finder, with: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    for (index, field) in fields(string, sought).enumerate() {
        out.extend_from_slice(if index == 0 { &[] } else { with });
        out.extend_from_slice(field);
        if out.len() - start > MAX_BYTES {
            return;
        }
    }
}

fn utf8_lengths(strings: &Strings) -> Vec<i64> {
    let offsets = strings.entries.value_offsets();
    if offsets.len() > strings.rows() + 1 {
        return strings.map(|string| utf8_length(string) as i64);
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

pub(super) fn concat(arguments: &[Vector]) -> Result<Vector> {
    let pieces: Vec<&Strings> = arguments.iter().map(Vector::strings).collect();
    write_each(arguments[0].rows(), |row, out| {
        pieces.iter().for_each(|piece| out.extend_from_slice(piece.get(row)));
        Ok(true)
    })
}

pub(super) fn substring(arguments: &[Vector]) -> Result<Vector> {
    let (strings, starts, lengths) = (arguments[0].strings(), arguments[1].ints(), arguments.get(2).map(Vector::ints));
    write_each(strings.rows(), |row, out| {
        if arguments.iter().any(|argument| argument.is_null(row)) {
            return Ok(false);
        }
        let (start, length) = (starts[row] - 1, lengths.map_or(i64::MAX, |lengths| lengths[row]));
        if length < 0 {
            return Err(Fault::InvalidSubstring.saying("negative substring length not allowed"));
        }
        // Positions before the first character count toward the length.
        out.extend_from_slice(slice(strings.get(row), start.max(0) as usize, (length + start.min(0)).max(0) as usize));
        Ok(true)
    })
}

/// A part of each string.
fn cut(strings: &Strings, part: impl Fn(&[u8]) -> &[u8]) -> Result<Vector> {
    rewrite(strings, |string, out| out.extend_from_slice(part(string)))
}

impl TextKernel {
    pub(super) fn apply(&self, strings: &Strings) -> Result<Vector> {
        let ints = |values| Ok(Vector::from_ints(values, None));
        match self {
            Self::ByteLength => ints(strings.map(|string| string.len() as i64)),
            Self::Utf8Length => ints(utf8_lengths(strings)),
            Self::Position(sought) => {
                ints(strings.map(|string| sought.find(string).map_or(0, |at| utf8_length(&string[..at]) as i64 + 1)))
            }
            Self::Matches(regex) => ints(strings.map(|string| regex.is_match(string).into())),
            Self::TrimPadding => cut(strings, trim_padding),
            Self::NumericCanonical => rewrite(strings, numeric::write_canonical),
            Self::ChangeCase(casing) => casing.apply(strings),
            Self::Utf8Slice { skip, take } => cut(strings, |string| slice(string, *skip, *take)),
            Self::Utf8Last(count) => cut(strings, |string| part_at_last(string, *count).1),
            Self::Utf8WithoutLast(count) => cut(strings, |string| part_at_last(string, *count).0),
            Self::Trim(leading, trailing) => cut(strings, |string| {
                str::from_utf8(string).map_or(string, |text| {
                    text.trim_start_matches(&leading[..]).trim_end_matches(&trailing[..]).as_bytes()
                })
            }),
            Self::Enclose(before, after) => rewrite(strings, |string, out| {
                [before, string, after].into_iter().for_each(|piece: &[u8]| out.extend_from_slice(piece));
            }),
            Self::Replace(sought, with) => rewrite(strings, |string, out| replace(string, sought, with, out)),
            Self::SplitPart(separator, number) => rewrite(strings, |string, out| {
                out.extend_from_slice(field(string, separator, *number).unwrap_or_default());
            }),
        }
    }
}
