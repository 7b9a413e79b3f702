//! How COPY's formats frame, escape and quote values.

use doric_columns::Batch;

use super::{Lines, Printer};

#[derive(Debug, Clone)]
pub enum Dialect {
    Binary,
    Text { delimiter: u8, null: Vec<u8> },
    Csv { delimiter: u8, null: Vec<u8>, quote: u8, escape: u8 },
}

#[derive(Debug, Clone)]
pub struct Column {
    pub printer: Printer,
    pub is_always_quoted: bool,
}

/// The bytes that a format cannot write as they are: those listed, and all below a limit.
#[derive(Clone, Copy)]
struct Specials([u8; 4], u8);

impl Specials {
    /// It has no branch, so a chunk of a known length is tested at once.
    #[inline(always)]
    fn in_chunk(self, chunk: &[u8]) -> bool {
        let (Self([a, b, c, d], limit), mut found) = (self, false);
        for &byte in chunk {
            found |= (byte == a) | (byte == b) | (byte == c) | (byte == d) | (byte < limit);
        }
        found
    }

    #[inline(always)]
    fn are_in(self, bytes: &[u8]) -> bool {
        let Some(last) = bytes.last_chunk::<16>() else { return self.in_chunk(bytes) };
        let mut found = self.in_chunk(last);
        for chunk in bytes.as_chunks::<16>().0 {
            found |= self.in_chunk(chunk);
        }
        found
    }
}

fn write_escaped(value: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    for &byte in value {
        match byte {
            8..=13 => out.extend_from_slice(&[b'\\', b"btnvfr"[usize::from(byte - 8)]]),
            _ if byte == b'\\' || byte == delimiter => out.extend_from_slice(&[b'\\', byte]),
            _ => out.push(byte),
        }
    }
}

fn write_quoted(value: &[u8], quote: u8, escape: u8, out: &mut Vec<u8>) {
    out.push(quote);
    let mut written = 0;
    for at in memchr::memchr2_iter(quote, escape, value) {
        out.extend_from_slice(&value[std::mem::replace(&mut written, at)..at]);
        out.push(escape);
    }
    out.extend_from_slice(&value[written..]);
    out.push(quote);
}

impl Dialect {
    /// Whether a column's values can be written without being looked at.
    fn leaves_alone(&self, column: &Column) -> bool {
        let is_unambiguous = match self {
            Self::Binary => true,
            Self::Text { delimiter, .. } => !Printer::is_plain(*delimiter),
            Self::Csv { delimiter, null, quote, .. } => {
                let could_be_null = !null.is_empty() && null.iter().copied().all(Printer::is_plain);
                !(Printer::is_plain(*delimiter)
                    || Printer::is_plain(*quote)
                    || could_be_null
                    || column.is_always_quoted)
            }
        };
        is_unambiguous && column.printer.prints_plainly()
    }

    #[inline(always)]
    fn write_value(&self, value: &[u8], column: &Column, is_alone: bool, out: &mut Vec<u8>) {
        match *self {
            Self::Text { delimiter, .. } if Specials([delimiter, b'\\', 0, 0], b' ').are_in(value) => {
                write_escaped(value, delimiter, out);
            }
            Self::Csv { delimiter, ref null, quote, escape }
                if column.is_always_quoted
                    || (value.len() == null.len() && value.iter().eq(null))
                    || (is_alone && value == b"\\.")
                    || Specials([delimiter, quote, b'\n', b'\r'], 0).are_in(value) =>
            {
                write_quoted(value, quote, escape, out);
            }
            _ => out.extend_from_slice(value),
        }
    }

    /// Adds the rows of a batch. `None` if a value is not of its column's type.
    pub(super) fn write(&self, columns: &[Column], batch: &Batch, lines: &mut Lines) -> Option<()> {
        let (Self::Text { delimiter, null } | Self::Csv { delimiter, null, .. }) = self else {
            return write_binary(columns, batch, lines);
        };
        let columns: Vec<_> =
            columns.iter().zip(&batch.columns).map(|own| (own.0, own.1, self.leaves_alone(own.0))).collect();
        let (out, mut printed, is_alone) = (&mut lines.bytes, Vec::new(), columns.len() == 1);
        for row in 0..batch.rows {
            for &(column, vector, is_left_alone) in &columns {
                if vector.is_null(row) {
                    null.iter().for_each(|&byte| out.push(byte));
                } else if is_left_alone {
                    column.printer.write(vector.get(row), out)?;
                } else {
                    let value = match column.printer {
                        Printer::Raw => vector.strings().get(row),
                        _ => {
                            printed.clear();
                            column.printer.write(vector.get(row), &mut printed)?;
                            &printed
                        }
                    };
                    self.write_value(value, column, is_alone, out);
                }
                out.push(*delimiter);
            }
            out.truncate(out.len() - usize::from(!columns.is_empty()));
            out.push(b'\n');
            lines.ends.push(out.len());
        }
        Some(())
    }
}

fn write_binary(columns: &[Column], batch: &Batch, lines: &mut Lines) -> Option<()> {
    let out = &mut lines.bytes;
    for row in 0..batch.rows {
        out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
        for (column, vector) in columns.iter().zip(&batch.columns) {
            out.extend_from_slice(&(-1i32).to_be_bytes());
            if !vector.is_null(row) {
                let start = out.len();
                column.printer.write(vector.get(row), out)?;
                let length = (out.len() - start) as u32;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        lines.ends.push(out.len());
    }
    Some(())
}
