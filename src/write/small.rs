//! Stores the rows of a small statement inside directory tuples, so that it writes no segment.

use doric_columns::directory::{Entry, MAX_SMALL_RUN_BYTES, WINDOW};
use doric_columns::small_run::{self, SmallRun};
use doric_columns::{BLOCK_ROWS, Batch, key};

use super::definition::Definition;
use crate::pg::relation::Lock;
use crate::store::{Directory, Stamp, Store};

/// A batch with fewer rows is small.
pub const SMALL_ROWS: usize = BLOCK_ROWS;

/// Rows in their stored form.
pub struct SmallRows {
    description: Vec<u8>,
    rows: Vec<Vec<u8>>,
    /// The hash of each row's key, for a table that merges.
    hashes: Option<Vec<u64>>,
}

impl SmallRows {
    /// `None` if there are too many rows, or one does not fit a tuple.
    pub fn encode(definition: &Definition, batch: &Batch) -> Option<Self> {
        let description = small_run::describe(&definition.layout.fields);
        let encode = |row: usize| {
            let length = |column: &doric_columns::Vector| {
                if let doric_columns::Value::Bytes(bytes) = column.get(row) { bytes.len() } else { 0 }
            };
            let mut bytes = (batch.columns.iter().map(length).sum::<usize>() < MAX_SMALL_RUN_BYTES).then(Vec::new)?;
            small_run::append_row(batch, row, &mut bytes);
            (description.len() + bytes.len() <= MAX_SMALL_RUN_BYTES).then_some(bytes)
        };
        let rows = (batch.rows < SMALL_ROWS).then(|| (0..batch.rows).map(encode).collect::<Option<_>>())??;
        let keys = definition.layout.keys(batch);
        let hashes =
            definition.model.merges().then(|| (0..batch.rows).map(|row| key::stored_hash(&keys, row)).collect());
        Some(Self { description, rows, hashes })
    }

    /// Returns the first row's id.
    pub fn write(&self, store: Store, stamp: Stamp) -> u64 {
        let (first, directory) = (store.take_row_ids(self.rows.len() as u64), Directory::open(store, Lock::Write));
        let mut next = 0;
        while next < self.rows.len() {
            let (start, mut content) = (next, [&self.description[..], &self.rows[next]].concat());
            next += 1;
            while self.hashes.is_none()
                && let Some(row) = self.rows.get(next)
                && content.len() + row.len() <= MAX_SMALL_RUN_BYTES
                && !(first + next as u64).is_multiple_of(WINDOW)
            {
                content.extend_from_slice(row);
                next += 1;
            }
            let run = SmallRun { first_id: first + start as u64, rows: (next - start) as u32, content: &content };
            let entry = match &self.hashes {
                Some(hashes) => Entry::KeyedRow { hash: hashes[start], run },
                None => Entry::SmallRun(run),
            };
            directory.insert(&entry, stamp);
        }
        first
    }
}
