//! Stores rows under new ids: those of a small statement inside directory tuples, so that it writes no segment.

use doric_columns::directory::{Entry, MAX_CONTENT_BYTES, WINDOW};
use doric_columns::small_run::{self, SmallRun};
use doric_columns::{BLOCK_ROWS, Batch, Value, Vector, key, segment};

use super::definition::Definition;
use crate::store::{Directory, RunEnd, Stamp, random_id};

/// A batch with fewer rows is small.
pub const SMALL_ROWS: usize = BLOCK_ROWS;

/// Rows in their stored form.
pub struct SmallRows {
    bytes: Vec<u8>,
    /// Where the description of the columns ends, and then each row.
    ends: Vec<usize>,
}

impl SmallRows {
    /// `None` if there are too many rows, or one does not fit a tuple.
    pub fn encode(definition: &Definition, batch: &Batch) -> Option<Self> {
        let mut bytes = (batch.rows < SMALL_ROWS).then(|| Vec::with_capacity(512))?;
        bytes.extend_from_slice(&definition.description);
        let mut ends = vec![bytes.len()];
        for row in 0..batch.rows {
            let length = |column: &Vector| if let Value::Bytes(bytes) = column.get(row) { bytes.len() } else { 0 };
            (batch.columns.iter().map(length).sum::<usize>() < MAX_CONTENT_BYTES).then_some(())?;
            small_run::append_row(batch, row, &mut bytes);
            (ends[0] + bytes.len() - ends[row] <= MAX_CONTENT_BYTES).then(|| ends.push(bytes.len()))?;
        }
        Some(Self { bytes, ends })
    }

    /// Writes the rows that pass `keeps`. Row `i` has the id `first + i`.
    pub fn write(&self, directory: &Directory, stamp: Stamp, first: u64, keeps: impl Fn(usize) -> bool) {
        let (rows, mut start) = (self.ends.len() - 1, 0);
        while let Some(kept) = (start..rows).find(|&row| keeps(row)) {
            let joins = |&row: &usize| {
                keeps(row)
                    && self.ends[0] + self.ends[row + 1] - self.ends[kept] <= MAX_CONTENT_BYTES
                    && !(first + row as u64).is_multiple_of(WINDOW)
            };
            start = kept + 1 + (kept + 1..rows).take_while(joins).count();
            let content = [&self.bytes[..self.ends[0]], &self.bytes[self.ends[kept]..self.ends[start]]].concat();
            let run = SmallRun { first_id: first + kept as u64, rows: (start - kept) as u32, content: &content };
            directory.insert(&Entry::SmallRun(run), stamp);
        }
    }
}

/// Writes one row, which has its hidden columns. The caller makes its key's entry.
pub fn write_row(directory: &Directory, definition: &Definition, stamp: Stamp, row: &Batch, id: u64) {
    match SmallRows::encode(definition, row) {
        Some(small) => small.write(directory, stamp, id, |_| true),
        None => {
            let encoded = segment::encode(&definition.layout, row, &[0], random_id());
            directory.append_segments(&mut RunEnd { run: id, next_ordinal: 0 }, &[encoded], stamp)
        }
    }
}

/// Writes rows whose keys this transaction has, and returns each one's id.
pub fn write_rows(directory: &Directory, definition: &Definition, stamp: Stamp, rows: &Batch) -> Vec<u64> {
    let (first, keys) = (directory.store.take_row_ids(rows.rows as u64), definition.layout.keys(rows));
    let mut ids: Vec<u64> = (first..).take(rows.rows).collect();
    if let Some(small) = SmallRows::encode(definition, rows) {
        small.write(directory, stamp, first, |_| true);
        for (row, &id) in ids.iter().enumerate().filter(|_| definition.model.merges()) {
            directory.insert(&Entry::Key { hash: key::stored_hash(&keys, row), id }, stamp);
        }
    } else {
        definition.layout.arrange(rows).rows.into_iter().zip(first..).for_each(|(row, id)| ids[row as usize] = id);
        let segments = super::finish_job(super::start_job(&definition.layout, rows.clone(), false));
        directory.append_segments(&mut RunEnd { run: first, next_ordinal: 0 }, &segments, stamp);
    }
    ids
}
