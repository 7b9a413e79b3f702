//! Turns the fields of text and CSV into columns, one column at a time.

use doric_columns::{Value, VectorBuilder};

use crate::split::{self, ESCAPED, Split};
use crate::types::Fields;
use crate::{Column, Format, Parsed, Quoting, Syntax};

pub fn parse(format: &Format, syntax: &Syntax, bytes: &[u8]) -> Parsed {
    let mut split = split::split(syntax, bytes, format.columns.len());
    let valid = format.valid_length(bytes);
    split.lines.iter_mut().rev().take_while(|line| line.end as usize > valid).for_each(|line| line.row = None);
    let mut is_sure = vec![true; split.rows.len()];
    let read = |(index, column): (usize, &Column)| {
        let is_last = index + 1 == format.columns.len();
        let separator = 1 + usize::from(is_last && syntax.ends_with_crlf);
        let fields = Delimited { syntax, bytes, split: &split, column, index, separator, is_sure: &mut is_sure };
        column.data_type.read_text(fields, format.is_utf8, bytes.len() / format.columns.len())
    };
    let columns = format.columns.iter().enumerate().map(read).collect();
    Parsed::new(split.lines, columns, &is_sure)
}

struct Delimited<'a> {
    syntax: &'a Syntax,
    bytes: &'a [u8],
    split: &'a Split,
    column: &'a Column,
    index: usize,
    /// The bytes that follow each field.
    separator: usize,
    is_sure: &'a mut [bool],
}

/// Most fields differ from a marker in length, and most markers are too short to be worth a call.
#[inline(always)]
fn is_marker(field: &[u8], marker: &[u8]) -> bool {
    field.len() == marker.len() && field.iter().zip(marker).all(|(own, other)| own == other)
}

impl Fields for Delimited<'_> {
    fn rows(&self) -> usize {
        self.split.rows.len()
    }

    #[inline(always)]
    fn fill(self, out: &mut VectorBuilder, mut push: impl FnMut(&[u8], &mut VectorBuilder) -> Option<()>) {
        let (Syntax { quoting, null, default, .. }, mut plain) = (self.syntax, Vec::new());
        let (bounds, quote) = (self.split.bounds.get(self.index..).unwrap_or_default(), quoting.map(|own| own.quote));
        for (&first, is_sure) in self.split.rows.iter().zip(self.is_sure) {
            let (start, end) = (bounds[first as usize] & !ESCAPED, bounds[first as usize + 1]);
            let field = &self.bytes[start as usize..(end & !ESCAPED) as usize - self.separator];
            // A marker has no quote in it, so a quoted field never matches one.
            let text = match field {
                _ if is_marker(field, null) && !self.column.force_not_null => {
                    out.push(Value::Null);
                    continue;
                }
                _ if default.as_ref().is_some_and(|default| is_marker(field, default)) => None,
                _ if end & ESCAPED != 0 => unescape(field, *quoting, &mut plain),
                [first, inner @ .., _] if Some(*first) == quote => Some(inner),
                _ => Some(field),
            };
            if self.column.force_null && text == Some(null) && field != null {
                out.push(Value::Null);
            } else if text.and_then(|text| push(text, out)).is_none() {
                out.push(Value::Null);
                *is_sure = false;
            }
        }
    }
}

/// `None` for a byte that is given by its number, since the result may not be a character.
fn unescape<'a>(field: &[u8], quoting: Option<Quoting>, plain: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    plain.clear();
    let (mut rest, mut is_inside) = (field, false);
    let (quote, escape) = quoting.map_or((b'\\', b'\\'), |own| (own.quote, own.escape));
    while let Some(at) = memchr::memchr2(quote, escape, rest) {
        plain.extend_from_slice(&rest[..at]);
        let (mark, next) = (rest[at], rest.get(at + 1).copied());
        let (byte, length) = match next {
            _ if quoting.is_none() => (Some(after_backslash(next?)?), 2),
            Some(next) if is_inside && mark == escape && [quote, escape].contains(&next) => (Some(next), 2),
            _ => ((mark != quote).then_some(mark), 1),
        };
        is_inside ^= byte.is_none();
        plain.extend(byte);
        rest = &rest[at + length..];
    }
    plain.extend_from_slice(rest);
    Some(plain)
}

fn after_backslash(letter: u8) -> Option<u8> {
    Some(match letter {
        b'0'..=b'7' | b'x' => return None,
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0B,
        b'f' => 0x0C,
        b'r' => b'\r',
        _ => letter,
    })
}
