//! A query's memory budget, and the temporary file that takes what exceeds it.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use doric_columns::{Batch, Kind, Value, Vector, VectorBuilder};
use once_cell::sync::OnceCell;
use serde::Deserialize;

use crate::{Error, Result};

#[derive(Debug)]
pub struct Memory {
    limit: usize,
    reserved: AtomicUsize,
    path: PathBuf,
    file: OnceCell<File>,
    file_bytes: AtomicU64,
    file_limit: u64,
}

/// Rows in the file, a value at a time.
pub(super) struct Spilled {
    kinds: Vec<Kind>,
    /// Where each partition starts in the file, and where the last ends.
    offsets: Vec<u64>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::System(format!("could not use a temporary file: {error}"))
}

impl Memory {
    /// The file at `path` is made when needed and unlinked at once, so nothing can leave it behind.
    pub fn new(bytes: usize, path: PathBuf, file_limit: u64) -> Self {
        Self {
            limit: bytes,
            reserved: AtomicUsize::new(0),
            path,
            file: OnceCell::new(),
            file_bytes: AtomicU64::new(0),
            file_limit,
        }
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.reserved.load(Relaxed) as u64
    }

    pub(super) fn spilled_bytes(&self) -> u64 {
        self.file_bytes.load(Relaxed)
    }

    pub(super) fn reserve(&self, bytes: usize) -> bool {
        self.reserved
            .fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&used| used <= self.limit))
            .is_ok()
    }

    fn file(&self) -> Result<&File> {
        let create = || -> io::Result<File> {
            if let Some(directory) = self.path.parent() {
                DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            }
            let file =
                OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(&self.path)?;
            std::fs::remove_file(&self.path).map(|()| file)
        };
        self.file.get_or_try_init(create).map_err(failed)
    }

    /// Writes `batch`, whose partitions start at the rows `starts`.
    pub(super) fn spill(&self, batch: &Batch, starts: &[u32]) -> Result<Spilled> {
        let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
        for rows in starts.windows(2) {
            for row in rows[0] as usize..rows[1] as usize {
                for column in &batch.columns {
                    postcard::to_io(&column.get(row), &mut bytes).map_err(failed)?;
                }
            }
            offsets.push(bytes.len() as u64);
        }
        let start = self.file_bytes.fetch_add(bytes.len() as u64, Relaxed);
        if start + bytes.len() as u64 > self.file_limit {
            return Err(Error::SpillLimit(self.file_limit));
        }
        self.file()?.write_all_at(&bytes, start).map_err(failed)?;
        offsets.iter_mut().for_each(|offset| *offset += start);
        Ok(Spilled { kinds: batch.columns.iter().map(Vector::storage_kind).collect(), offsets })
    }

    /// Reads back the `rows` rows of some partitions.
    pub(super) fn load(&self, spilled: &Spilled, partitions: &Range<usize>, rows: usize) -> Result<Batch> {
        let start = spilled.offsets[partitions.start];
        let mut bytes = vec![0; (spilled.offsets[partitions.end] - start) as usize];
        self.file()?.read_exact_at(&mut bytes, start).map_err(failed)?;
        let mut values = postcard::Deserializer::from_bytes(&bytes);
        let mut columns: Vec<_> = spilled.kinds.iter().map(|&kind| VectorBuilder::new(kind)).collect();
        for _ in 0..rows {
            for column in &mut columns {
                column.push(Value::deserialize(&mut values).map_err(failed)?);
            }
        }
        Ok(Batch { rows, columns: columns.into_iter().map(VectorBuilder::finish).collect() })
    }
}
