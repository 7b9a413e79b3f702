//! A file that several threads read at once.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parquet::errors::Result as LibraryResult;
use parquet::file::reader::{ChunkReader, Length};

use super::budget::too_large;
use super::delta::Cursor;
use crate::{Error, Fault, Result};

const HEADER_BUFFER: usize = 256;

#[derive(Clone)]
pub struct Source {
    file: Arc<(File, AtomicU64)>,
    length: u64,
    /// The most that one read or one page may take.
    limit: usize,
}

/// Reads a page's header. It is also made, and then not read, for a header that has been peeked at.
pub struct Header {
    source: Source,
    offset: u64,
    is_checked: bool,
}

fn failed(error: &io::Error) -> Error {
    Error::new(Fault::Io, format_args!("could not read from COPY file: {error}"))
}

impl Source {
    pub fn new(file: File, limit: usize) -> Result<Self> {
        let length = file.metadata().map_err(|error| failed(&error))?.len();
        Ok(Self { file: Arc::new((file, AtomicU64::new(0))), length, limit })
    }

    pub fn bytes_read(&self) -> u64 {
        self.file.1.load(Relaxed)
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Source {
    type T = BufReader<Header>;

    fn get_read(&self, offset: u64) -> LibraryResult<Self::T> {
        Ok(BufReader::with_capacity(HEADER_BUFFER, Header { source: self.clone(), offset, is_checked: false }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> LibraryResult<Bytes> {
        if offset.saturating_add(length as u64) > self.length {
            return Err(Error::damaged("it ends too early").into());
        }
        if length > self.limit {
            return Err(too_large(self.limit).into());
        }
        let mut bytes = vec![0; length];
        self.file.0.read_exact_at(&mut bytes, offset).map_err(|error| failed(&error))?;
        self.file.1.fetch_add(length as u64, Relaxed);
        Ok(bytes.into())
    }
}

/// A header's first two fields are the page's type and its size once it is decompressed.
fn page_size(header: &[u8]) -> Option<i64> {
    const NEXT_FIELD_IS_I32: u8 = 0x15;
    let mut cursor = Cursor(header);
    let mut field = || (cursor.byte()? == NEXT_FIELD_IS_I32).then(|| cursor.signed())?;
    field().and_then(|_| field())
}

impl Read for Header {
    /// The library allocates whatever size a header claims.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.source.file.0.read_at(buffer, self.offset).map_err(|error| io::Error::other(failed(&error)))?;
        if !std::mem::replace(&mut self.is_checked, true)
            && page_size(&buffer[..count]) > Some(self.source.limit as i64)
        {
            return Err(io::Error::other(too_large(self.source.limit)));
        }
        self.offset += count as u64;
        Ok(count)
    }
}
