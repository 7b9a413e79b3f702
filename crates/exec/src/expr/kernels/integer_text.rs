//! Casts between integers and text.

use std::num::IntErrorKind;

use doric_columns::Vector;

use super::Width;
use super::strings::write_each;
use crate::{Error, Fault, Result};

pub(super) fn print(values: &[i64]) -> Result<Vector> {
    write_each(values.len(), |row, out| {
        out.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes());
        Ok(true)
    })
}

/// What follows the white space at the start, as C defines it.
pub(super) fn after_spaces(string: &[u8]) -> &[u8] {
    &string[string.iter().take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r')).count()..]
}

/// Takes spaces around, a sign, a prefix for the base, and single underscores before digits.
fn parse(string: &[u8], width: Width) -> std::result::Result<i64, IntErrorKind> {
    let (sign, unsigned) = match after_spaces(string) {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    };
    let (base, digits) = match unsigned {
        [b'0', b'x' | b'X', rest @ ..] => (16, rest),
        [b'0', b'o' | b'O', rest @ ..] => (8, rest),
        [b'0', b'b' | b'B', rest @ ..] => (2, rest),
        [b'_', ..] => return Err(IntErrorKind::InvalidDigit),
        _ => (10, unsigned),
    };
    let (mut rest, mut magnitude, limit) = (digits, 0u64, width.min().unsigned_abs() / u64::from(base));
    while let [b'_', byte, after @ ..] | [byte, after @ ..] = rest
        && let Some(digit) = char::from(*byte).to_digit(base)
    {
        // A number that is far too long is reported as such, whatever follows it.
        if magnitude > limit {
            return Err(IntErrorKind::PosOverflow);
        }
        (rest, magnitude) = (after, magnitude * u64::from(base) + u64::from(digit));
    }
    if rest.len() == digits.len() || !after_spaces(rest).is_empty() {
        return Err(IntErrorKind::InvalidDigit);
    }
    i64::try_from(sign * i128::from(magnitude))
        .ok()
        .filter(|&value| width.holds(value))
        .ok_or(IntErrorKind::PosOverflow)
}

fn refusal(kind: IntErrorKind, string: &[u8], width: Width) -> Error {
    let name = match width {
        Width::Int2 => "smallint",
        Width::Int4 => "integer",
        Width::Int8 => "bigint",
    };
    let text = String::from_utf8_lossy(string);
    match kind {
        IntErrorKind::InvalidDigit => {
            Fault::InvalidText.saying(format!("invalid input syntax for type {name}: \"{text}\""))
        }
        _ => Fault::NumberOutOfRange.saying(format!("value \"{text}\" is out of range for type {name}")),
    }
}

pub(super) fn parse_all(argument: &Vector, width: Width) -> Result<Vec<i64>> {
    let strings = argument.strings();
    // An entry that is no number is an error only if a row has it.
    let value = |(row, parsed): (usize, std::result::Result<i64, IntErrorKind>)| {
        parsed.or_else(|kind| if argument.is_null(row) { Ok(0) } else { Err(refusal(kind, strings.get(row), width)) })
    };
    strings.map(|string| parse(string, width)).into_iter().enumerate().map(value).collect()
}
