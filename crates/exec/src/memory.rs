//! The memory budget, and the temporary file that takes what exceeds it.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use arrow::buffer::{BooleanBuffer, NullBuffer};
use doric_columns::{Batch, Kind, Strings, Value, Values, Vector};
use once_cell::sync::OnceCell;

use crate::{Error, Result};

#[derive(Debug)]
pub struct Memory {
    limit: usize,
    /// Shared by all queries that count against the limit.
    reserved: Arc<AtomicUsize>,
    peak: AtomicUsize,
    path: PathBuf,
    file: OnceCell<File>,
    file_bytes: AtomicU64,
    file_limit: u64,
}

/// Bytes that count against the budget until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation(Arc<AtomicUsize>, usize);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// Rows that wait in memory or in the file, in pieces that can be read apart.
#[derive(Debug)]
pub(crate) struct Stash {
    /// The first row of each piece, and the end of the last.
    starts: Vec<u32>,
    pub bytes: usize,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Held { batch: Batch, _memory: Reservation },
    Spilled { kinds: Vec<Kind>, offsets: Vec<u64> },
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::System(format!("could not use a temporary file: {error}"))
}

/// Appends the validity, words and bytes of some rows of a vector that has no codes.
fn write_rows(vector: &Vector, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
    let validity = vector.some_nulls().map(|nulls| nulls.inner().slice(rows.start, rows.len()).sliced());
    let (words, bytes) = match &vector.values {
        Values::Int(values) => (&values[rows], &[][..]),
        Values::Bytes(strings) => {
            let offsets = &strings.entries.value_offsets()[rows.start..=rows.end];
            (offsets, &strings.entries.value_data()[offsets[0] as usize..offsets[rows.len()] as usize])
        }
    };
    let parts = [validity.as_deref().unwrap_or_default(), bytemuck::cast_slice(words), bytes];
    postcard::to_io(&parts.map(Value::Bytes), out).map(drop).map_err(failed)
}

fn read_rows(kind: Kind, rows: usize, stored: &mut &[u8]) -> Result<Vector> {
    let parts: [Value; 3];
    (parts, *stored) = postcard::take_from_bytes(stored).map_err(failed)?;
    let [Value::Bytes(validity), Value::Bytes(words), Value::Bytes(bytes)] = parts else {
        return Err(failed("it has changed"));
    };
    let words = doric_columns::simd::map(words.as_chunks().0, i64::from_le_bytes);
    let values = match kind {
        Kind::Bytes => Values::Bytes(Strings::new(words.iter().map(|end| end - words[0]).collect(), bytes.to_vec())),
        _ => Values::Int(words.into()),
    };
    let nulls = (!validity.is_empty()).then(|| NullBuffer::new(BooleanBuffer::new(validity.into(), 0, rows)));
    Ok(Vector { values, nulls })
}

impl Memory {
    /// The file at `path` is made when needed and unlinked at once, so nothing can leave it behind.
    pub fn new(limit: usize, reserved: Arc<AtomicUsize>, path: PathBuf, file_limit: u64) -> Arc<Self> {
        let (peak, file, file_bytes) = Default::default();
        Arc::new(Self { limit, reserved, peak, path, file, file_bytes, file_limit })
    }

    pub fn peak_bytes(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub fn spilled_bytes(&self) -> usize {
        self.file_bytes.load(Relaxed) as usize
    }

    /// One of `count` equal shares of the budget, but enough to work with.
    pub(crate) fn share(&self, count: usize) -> usize {
        (self.limit / count).max(256 << 10)
    }

    /// Fails for `reason` if rows that cannot be spilled need more than the budget, and more than any server can spare.
    pub(crate) fn require_room(&self, bytes: usize, reason: &'static str) -> Result<()> {
        if bytes <= self.limit.max(32 << 20) { Ok(()) } else { Err(Error::Unsuited(reason)) }
    }

    /// For what cannot be spilled. It leaves less for what can.
    pub(crate) fn take(&self, bytes: usize) -> Reservation {
        self.peak.fetch_max(self.reserved.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Reservation(self.reserved.clone(), bytes)
    }

    /// A quarter of the budget stays free for what operators hold briefly, or cannot spill.
    pub(crate) fn reserve(&self, bytes: usize) -> Option<Reservation> {
        (self.reserved.load(Relaxed).saturating_add(bytes) <= self.limit / 4 * 3).then(|| self.take(bytes))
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

    /// Keeps `batch`, whose pieces start at the rows `starts`, in memory if there is room.
    pub(crate) fn stash(&self, batch: Batch, starts: Vec<u32>) -> Result<Stash> {
        let batch = batch.map(Vector::compacted);
        let bytes = batch.bytes();
        match self.reserve(bytes) {
            Some(_memory) => Ok(Stash { starts, bytes, place: Place::Held { batch, _memory } }),
            None => self.spill(batch, starts),
        }
    }

    pub(crate) fn spill(&self, batch: Batch, starts: Vec<u32>) -> Result<Stash> {
        let batch = batch.map(Vector::owned);
        let (mut bytes, mut offsets) = (Vec::with_capacity(batch.bytes() + batch.rows), vec![0]);
        for rows in starts.windows(2).map(|rows| rows[0] as usize..rows[1] as usize) {
            for column in batch.columns.iter().filter(|_| !rows.is_empty()) {
                write_rows(column, rows.clone(), &mut bytes)?;
            }
            offsets.push(bytes.len() as u64);
        }
        let start = self.file_bytes.fetch_add(bytes.len() as u64, Relaxed);
        if start + bytes.len() as u64 > self.file_limit {
            return Err(Error::SpillLimit(self.file_limit));
        }
        self.file()?.write_all_at(&bytes, start).map_err(failed)?;
        offsets.iter_mut().for_each(|offset| *offset += start);
        let kinds = batch.columns.iter().map(Vector::storage_kind).collect();
        Ok(Stash { starts, bytes: batch.bytes(), place: Place::Spilled { kinds, offsets } })
    }
}

impl Stash {
    pub fn pieces(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn rows_of(&self, pieces: &Range<usize>) -> Range<usize> {
        self.starts[pieces.start] as usize..self.starts[pieces.end] as usize
    }

    pub fn is_spilled(&self) -> bool {
        matches!(self.place, Place::Spilled { .. })
    }

    /// Shows `visit` the rows of some pieces, as ranges of batches.
    pub fn read(
        &self,
        pieces: &Range<usize>,
        memory: &Memory,
        mut visit: impl FnMut(&Batch, Range<usize>),
    ) -> Result<()> {
        match &self.place {
            _ if self.rows_of(pieces).is_empty() => {}
            Place::Held { batch, .. } => visit(batch, self.rows_of(pieces)),
            Place::Spilled { kinds, offsets } => {
                let mut bytes = vec![0; (offsets[pieces.end] - offsets[pieces.start]) as usize];
                memory.file()?.read_exact_at(&mut bytes, offsets[pieces.start]).map_err(failed)?;
                let mut rest = &bytes[..];
                for rows in pieces.clone().map(|at| self.rows_of(&(at..at + 1)).len()).filter(|&rows| rows > 0) {
                    let columns = kinds.iter().map(|&kind| read_rows(kind, rows, &mut rest)).collect::<Result<_>>()?;
                    visit(&Batch { rows, columns }, 0..rows);
                }
            }
        }
        Ok(())
    }

    /// One piece, which has rows.
    pub fn piece(&self, piece: usize, memory: &Memory) -> Result<Batch> {
        let mut found = Batch::default();
        self.read(&(piece..piece + 1), memory, |batch, rows| found = batch.slice(rows))?;
        Ok(found)
    }
}
