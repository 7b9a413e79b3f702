//! Reads a file in batches. Each column is decoded and converted on a thread.
//!
//! The library gives physical values and levels. Logical types and nesting are interpreted here, because its Arrow
//! reader drops an interval's months, wraps INT96 timestamps, and expands dictionaries without a bound.

mod budget;
mod column;
mod delta;
mod footer;
mod leaf;
mod names;
mod pages;
mod panics;
mod scalar;
mod shape;
mod source;
mod target;
mod text;

use std::sync::Arc;

use doric_columns::Batch;
use doric_exec::{Server, threads};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use self::budget::Budget;
use self::column::Column;
pub use self::names::{Mismatch, match_names};
use self::panics::contain;
use self::source::Source;
pub use self::target::Target;
use crate::{Error, Result};

const BATCH_ROWS: u64 = 16 << 10;
const BATCH_BYTES: u64 = 16 << 20;

pub struct Reader {
    source: Source,
    metadata: ParquetMetaData,
    budget: Arc<Budget>,
    columns: Vec<Column>,
    next_group: usize,
    /// The rows of the current group that have not been decoded, and how many are decoded at a time.
    undecoded: u64,
    step: u64,
    /// The rows that have been decoded but not converted, and how many are converted at a time.
    unconverted: u64,
    slice: u64,
    converted: u64,
}

/// How many of `rows` rows, which take `bytes` in all, make a batch.
fn batch_rows(rows: u64, bytes: u64) -> u64 {
    (rows.saturating_mul(BATCH_BYTES) / bytes.max(1)).clamp(1, BATCH_ROWS)
}

impl Reader {
    /// It will hold up to about `memory` bytes.
    pub fn open(file: std::fs::File, memory: usize) -> Result<Self> {
        let source = Source::new(file, memory)?;
        Ok(Self {
            metadata: contain(|| footer::read(&source, memory))?,
            source,
            budget: Budget::new(memory),
            columns: Vec::new(),
            next_group: 0,
            undecoded: 0,
            step: 0,
            unconverted: 0,
            slice: 0,
            converted: 0,
        })
    }

    pub fn names(&self) -> Vec<&str> {
        self.metadata.file_metadata().schema().get_fields().iter().map(|field| field.name()).collect()
    }

    /// Adds the file's column at `place` to the batches. Returns whether they will have its values as text, in UTF-8,
    /// for the type's input function.
    pub fn select(&mut self, place: usize, target: Target) -> Result<bool> {
        let column = Column::new(self.metadata.file_metadata().schema_descr(), place, target, &self.budget)?;
        Ok(self.columns.push_mut(column).is_parsed)
    }

    /// The rows that have been returned.
    pub fn rows(&self) -> u64 {
        self.converted
    }

    /// The bytes that have been read from the file.
    pub fn bytes(&self) -> u64 {
        self.source.bytes_read()
    }

    fn each_column<T: Send>(
        &mut self,
        server: &dyn Server,
        work: impl Fn(&mut Column) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work = |column: &mut Column| Ok(contain(|| work(column)).map_err(|error| error.in_column(&column.name)));
        Error::earliest(threads::map(server, server.threads(), &mut self.columns, work))
    }

    fn start_group(&mut self, server: &dyn Server, group: &RowGroupMetaData) -> Result<()> {
        self.undecoded = u64::try_from(group.num_rows()).map_err(|_| Error::damaged("a row count is negative"))?;
        let chunks = self.columns.iter().flat_map(Column::leaves).filter_map(|leaf| group.columns().get(leaf));
        let bytes =
            chunks.map(|own| own.uncompressed_size().saturating_add(own.num_values().saturating_mul(8)).unsigned_abs());
        self.step = batch_rows(self.undecoded, bytes.fold(0, u64::saturating_add));
        let source = self.source.clone();
        self.each_column(server, |column| column.start_group(&source, group)).map(drop)
    }

    pub fn next(&mut self, server: &dyn Server) -> Result<Option<Batch>> {
        if self.columns.is_empty() {
            return Err(Error::unsupported("loading no column of a Parquet file"));
        }
        if self.unconverted == 0 {
            while self.undecoded == 0 {
                let Some(group) = self.metadata.row_groups().get(self.next_group).cloned() else { return Ok(None) };
                self.next_group += 1;
                self.start_group(server, &group)?;
            }
            let rows = self.step.min(self.undecoded);
            let is_last = rows == self.undecoded;
            // Values from a dictionary take their memory only when they are converted.
            let bytes: u64 = self.each_column(server, |column| column.decode(rows as usize, is_last))?.iter().sum();
            (self.undecoded, self.unconverted, self.slice) = (self.undecoded - rows, rows, batch_rows(rows, bytes / 2));
        }
        let rows = self.converted..self.converted + self.slice.min(self.unconverted);
        let count = rows.end - rows.start;
        (self.converted, self.unconverted) = (rows.end, self.unconverted - count);
        let columns = self.each_column(server, |column| column.convert(rows.clone()))?;
        Ok(Some(Batch { rows: count as usize, columns }))
    }
}
