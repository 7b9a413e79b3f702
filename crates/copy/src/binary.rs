//! Finds the rows and fields of binary COPY, after its header.

use doric_columns::{Value, VectorBuilder};

use crate::types::Fields;
use crate::{Column, Format, Line, Parsed};

/// The field that `bytes` start with, `None` inside for NULL, and the bytes after it.
#[inline(always)]
fn field(bytes: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    match i32::from_be_bytes(*length) {
        -1 => Some((None, rest)),
        length => rest.split_at_checked(usize::try_from(length).ok()?).map(|(value, rest)| (Some(value), rest)),
    }
}

/// Where each row ends, up to the first that is incomplete or has another number of fields, as the trailer does.
fn row_ends(bytes: &[u8], columns: usize) -> impl Iterator<Item = usize> {
    let next = move |&start: &usize| {
        let (count, fields) = bytes[start..].split_first_chunk()?;
        (usize::from(u16::from_be_bytes(*count)) == columns).then_some(())?;
        (0..columns).try_fold(fields, |rest, _| Some(field(rest)?.1)).map(|rest| bytes.len() - rest.len())
    };
    std::iter::successors(Some(0), next).skip(1)
}

pub fn whole_rows(bytes: &[u8], columns: usize) -> usize {
    row_ends(bytes, columns).last().unwrap_or(0)
}

pub fn parse(format: &Format, bytes: &[u8]) -> Parsed {
    let line = |(row, end): (u32, usize)| Line { end: end as u32, number: row + 1, row: Some(row) };
    let lines: Vec<Line> = (0..).zip(row_ends(bytes, format.columns.len())).map(line).collect();
    let starts = [0].into_iter().chain(lines.iter().map(|line| line.end as usize)).take(lines.len());
    let mut rests: Vec<&[u8]> = starts.map(|start| &bytes[start + size_of::<u16>()..]).collect();
    let mut is_sure = vec![true; lines.len()];
    let read = |column: &Column| {
        let fields = Binary { rests: &mut rests, is_sure: &mut is_sure };
        column.data_type.read_binary(fields, format, bytes.len() / format.columns.len())
    };
    let columns = format.columns.iter().map(read).collect();
    Parsed::new(lines, columns, &is_sure)
}

struct Binary<'a, 'b> {
    /// For each row, the bytes from its next field on.
    rests: &'a mut [&'b [u8]],
    is_sure: &'a mut [bool],
}

impl Fields for Binary<'_, '_> {
    fn rows(&self) -> usize {
        self.rests.len()
    }

    #[inline(always)]
    fn fill(self, out: &mut VectorBuilder, mut push: impl FnMut(&[u8], &mut VectorBuilder) -> Option<()>) {
        for (rest, is_sure) in self.rests.iter_mut().zip(self.is_sure) {
            let value;
            (value, *rest) = field(rest).expect("the row is whole");
            if value.and_then(|value| push(value, out)).is_none() {
                out.push(Value::Null);
                *is_sure &= value.is_none();
            }
        }
    }
}
