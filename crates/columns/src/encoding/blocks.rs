//! A sequence of separately compressed blocks in a chunk's body.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::error::ensure;
use crate::page::SegmentBytes;
use crate::{Compression, Error, Result, simd};

const ZSTD_LEVEL: i32 = 1;
/// No value is longer than 1 GB, and a block of many values is far shorter.
const MAX_BLOCK_BYTES: usize = 1 << 31;

/// The processor goes on by itself from there.
const PREFETCHED_LINES: usize = 10;

/// Reading one row is a chain of cache misses in each column. Going through all columns once for each link lets the
/// misses overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Encodings,
    Descriptions,
    Values,
}

#[derive(Clone, Copy)]
pub struct Body<'a> {
    pub bytes: &'a SegmentBytes<'a>,
    pub start: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    None,
    Lz4,
    Zstd,
}

impl Codec {
    /// The codec that the user chose. `auto` leaves bit-packed data alone: scans matter more than the last bytes.
    pub fn asked_for(compression: Compression) -> Self {
        match compression {
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
            Compression::Auto | Compression::None => Self::None,
        }
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Lz4 => Some("lz4"),
            Self::Zstd => Some("zstd"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Blocks {
    pub codec: Codec,
    /// Where each block starts in the body, and where the last ends.
    offsets: Vec<u64>,
}

impl Blocks {
    pub fn new(codec: Codec, body: &mut Vec<u8>) -> Self {
        body.resize(body.len().next_multiple_of(8), 0);
        Self { codec, offsets: vec![body.len() as u64] }
    }

    /// Appends a block. One that does not shrink is stored as it is, which its length then tells the reader.
    pub fn push(&mut self, raw: &[u8], body: &mut Vec<u8>) {
        let compressed = match self.codec {
            Codec::None => None,
            Codec::Lz4 => Some(lz4_flex::block::compress(raw)),
            Codec::Zstd => zstd::bulk::compress(raw, ZSTD_LEVEL).ok(),
        };
        body.extend_from_slice(compressed.as_deref().filter(|small| small.len() < raw.len()).unwrap_or(raw));
        self.offsets.push(body.len() as u64);
    }

    /// A block as it is stored.
    pub fn read_stored<'a>(&self, body: Body<'a>, block: usize) -> Result<Cow<'a, [u8]>> {
        match self.offsets.get(block..block + 2) {
            Some(&[start, end]) if start <= end => {
                body.bytes.read(body.start.saturating_add(start), (end - start) as usize)
            }
            _ => Err(Error::Malformed("a block is missing")),
        }
    }

    pub fn prefetch(&self, body: Body, block: usize, stage: Stage) {
        match (stage, self.offsets.get(block..block + 2)) {
            (Stage::Descriptions, Some(offsets)) => simd::prefetch(&offsets[0]),
            (Stage::Values, Some(&[start, end])) => {
                let lines = (start..end).step_by(64).take(PREFETCHED_LINES);
                lines.for_each(|at| body.bytes.prefetch(body.start.saturating_add(at)));
            }
            _ => {}
        }
    }

    /// Where a block starts in the segment, if it is stored as the `length` bytes that were pushed.
    pub fn raw_start(&self, body: Body, block: usize, length: usize) -> Option<u64> {
        let &[start, end] = self.offsets.get(block..block + 2)? else { return None };
        (end.wrapping_sub(start) == length as u64).then(|| body.start.saturating_add(start))
    }

    /// A block as it was pushed, which had `length` bytes.
    pub fn read<'a>(&self, body: Body<'a>, block: usize, length: usize) -> Result<Cow<'a, [u8]>> {
        let stored = self.read_stored(body, block)?;
        if stored.len() == length {
            return Ok(stored);
        }
        ensure(length < MAX_BLOCK_BYTES, "a block is too long")?;
        let raw = match self.codec {
            Codec::None => None,
            Codec::Lz4 => lz4_flex::block::decompress(&stored, length).ok(),
            Codec::Zstd => zstd::bulk::decompress(&stored, length).ok(),
        };
        raw.filter(|raw| raw.len() == length).map(Cow::Owned).ok_or(Error::Malformed("a block cannot be decompressed"))
    }
}
