//! Builds the results of kernels that give byte strings.

use arrow::array::NullBufferBuilder;
use doric_columns::{Strings, Values, Vector};

use crate::{Fault, Result};

/// The longest value that PostgreSQL can hold. Like a lack of memory, a longer one may fail any kernel.
pub(super) const MAX_BYTES: usize = (1 << 30) - 5;

/// `write` appends the string of a row, or says with `false` that it is NULL.
pub(super) fn write_each(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool>) -> Result<Vector> {
    let (mut offsets, mut bytes, mut nulls) = (Vec::with_capacity(rows + 1), Vec::new(), NullBufferBuilder::new(rows));
    offsets.push(0);
    for row in 0..rows {
        let start = bytes.len();
        nulls.append(write(row, &mut bytes)?);
        if bytes.len() - start > MAX_BYTES {
            return Err(Fault::TooLong.saying("string is too long"));
        }
        offsets.push(bytes.len() as i64);
    }
    Ok(Vector { values: Values::Bytes(Strings::new(offsets, bytes)), nulls: nulls.finish() })
}

/// New strings or NULLs, with the same codes if rows share entries.
pub(super) fn rewrite_some(strings: &Strings, write: impl Fn(&[u8], &mut Vec<u8>) -> bool) -> Result<Vector> {
    let entries = strings.entries.value_offsets().len() - 1;
    match strings.shared_codes() {
        Some(codes) => Ok(write_each(entries, |entry, out| Ok(write(strings.entry(entry), out)))?.take(codes)),
        None => write_each(strings.rows(), |row, out| Ok(write(strings.get(row), out))),
    }
}

pub(super) fn rewrite(strings: &Strings, write: impl Fn(&[u8], &mut Vec<u8>)) -> Result<Vector> {
    rewrite_some(strings, |string, out| {
        write(string, out);
        true
    })
}
