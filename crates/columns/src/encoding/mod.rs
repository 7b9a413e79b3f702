//! Encodes one column of one segment as a chunk, and reads it back.
//!
//! A chunk is the length of its description (8 bytes), the description, and a body of blocks. Every encoding can
//! read a few rows without decoding the rest.

mod blocks;
mod dictionary;
mod ints;
mod packed;
mod row_ids;
mod sequence;
mod strings;

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::blocks::Stage;
use self::blocks::{Blocks, Body, Codec};
use self::ints::IntEncoding;
pub(crate) use self::row_ids::{IdChunk, encode_row_ids};
use self::strings::StringEncoding;
use crate::error::{ensure, serialize};
use crate::page::SegmentBytes;
use crate::segment::Summary;
use crate::{Compression, Kind, Result, Rows, Scalar, Test, Values, Vector, simd, take_bits};

#[derive(Serialize, Deserialize)]
struct Description {
    /// A set bit per row that is not NULL; absent when no row is.
    validity: Option<Blocks>,
    values: Encoding,
}

#[derive(Serialize, Deserialize)]
enum Encoding {
    Ints(Box<IntEncoding>),
    Strings(Box<StringEncoding>),
}

/// Appends a chunk to `out`, whose length is a multiple of 8 before and after.
fn write_chunk(description: &impl Serialize, body: &[u8], out: &mut Vec<u8>) -> Range<u64> {
    let start = out.len();
    out.extend([0; 8]);
    serialize(description, out);
    out.resize(out.len().next_multiple_of(8), 0);
    let length = (out.len() - start - 8) as u64;
    out[start..start + 8].copy_from_slice(&length.to_le_bytes());
    out.extend_from_slice(body);
    out.resize(out.len().next_multiple_of(8), 0);
    start as u64..out.len() as u64
}

fn open_chunk<'a, T: DeserializeOwned>(bytes: &'a SegmentBytes<'a>, chunk: &Range<u64>) -> Result<(T, Body<'a>)> {
    let length: u64 = bytemuck::pod_read_unaligned(&bytes.read(chunk.start, 8)?);
    let description = postcard::from_bytes(&bytes.read(chunk.start + 8, length as usize)?)?;
    Ok((description, Body { bytes, start: chunk.start + 8 + length }))
}

/// Appends the chunk for `vector`, which has at least one value that is not NULL.
pub(crate) fn encode(
    vector: &Vector,
    kind: Kind,
    compression: Compression,
    out: &mut Vec<u8>,
) -> (Range<u64>, Summary) {
    let mut body = Vec::new();
    let validity = vector.some_nulls().map(|nulls| {
        let words: Vec<u64> = nulls.inner().bit_chunks().iter_padded().take(nulls.len().div_ceil(64)).collect();
        let mut blocks = Blocks::new(Codec::asked_for(compression), &mut body);
        blocks.push(bytemuck::cast_slice(&words), &mut body);
        blocks
    });
    let (values, summary) = match &vector.values {
        Values::Int(_) => {
            let encoding = IntEncoding::encode(vector, kind, Codec::asked_for(compression), &mut body);
            (Encoding::Ints(encoding.into()), Summary::of_ints(vector))
        }
        Values::Bytes(_) => {
            let (encoding, summary) = StringEncoding::encode(vector, compression, &mut body);
            (Encoding::Strings(encoding.into()), summary)
        }
    };
    (write_chunk(&Description { validity, values }, &body, out), summary)
}

/// A chunk's parsed description.
pub(crate) struct Chunk {
    body_start: u64,
    validity: Option<BooleanBuffer>,
    values: Encoding,
}

#[derive(Clone, Copy)]
pub(crate) struct ChunkReader<'a> {
    body: Body<'a>,
    validity: Option<&'a BooleanBuffer>,
    values: &'a Encoding,
}

impl Chunk {
    pub fn open(bytes: &SegmentBytes, chunk: &Range<u64>, kind: Kind, rows: usize) -> Result<Self> {
        let (Description { validity, values }, body) = open_chunk(bytes, chunk)?;
        let (stored_rows, holds_bytes) = match &values {
            Encoding::Ints(ints) => (ints.rows(), false),
            Encoding::Strings(strings) => (strings.rows(), true),
        };
        ensure(stored_rows == rows && holds_bytes == (kind == Kind::Bytes), "a column differs from its description")?;
        let validity = validity.map(|blocks| blocks.read(body, 0, rows.div_ceil(64) * 8)).transpose()?;
        let validity = validity.map(|bits| BooleanBuffer::new(Buffer::from_slice_ref(&bits), 0, rows));
        Ok(Self { body_start: body.start, validity, values })
    }

    /// Frees the dictionary, if a read has decoded it.
    pub fn forget_values(&mut self) {
        match &mut self.values {
            Encoding::Ints(ints) => ints.forget_values(),
            Encoding::Strings(strings) => strings.forget_values(),
        }
    }

    pub fn reader<'a>(&'a self, bytes: &'a SegmentBytes<'a>) -> ChunkReader<'a> {
        let body = Body { bytes, start: self.body_start };
        ChunkReader { body, validity: self.validity.as_ref(), values: &self.values }
    }
}

impl ChunkReader<'_> {
    pub fn prefetch(&self, row: usize, stage: Stage) {
        match self.values {
            Encoding::Ints(ints) if stage == Stage::Encodings => simd::prefetch_all(&**ints),
            Encoding::Strings(strings) if stage == Stage::Encodings => simd::prefetch_all(&**strings),
            Encoding::Ints(ints) => ints.prefetch(self.body, row, stage),
            Encoding::Strings(strings) => strings.prefetch(self.body, row, stage),
        }
    }

    pub fn get(&self, row: usize) -> Result<Scalar> {
        match self.values {
            _ if self.validity.is_some_and(|validity| !validity.value(row)) => Ok(Scalar::Null),
            Encoding::Ints(ints) => ints.get(self.body, row).map(Scalar::Int),
            Encoding::Strings(strings) => strings.get(self.body, row).map(|bytes| Scalar::Bytes(bytes.into())),
        }
    }

    pub fn read(&self, rows: &Rows) -> Result<Vector> {
        let values = match self.values {
            Encoding::Ints(ints) => Values::Int(ints.read(self.body, rows)?.into()),
            Encoding::Strings(strings) => Values::Bytes(strings.read(self.body, rows)?),
        };
        let nulls = self.validity.map(|validity| match rows {
            Rows::Range(range) => NullBuffer::new(validity.slice(range.start, range.len())),
            Rows::Listed(rows) => NullBuffer::new(take_bits(validity, rows)),
        });
        Ok(Vector { values, nulls })
    }

    /// Clears the bit of each row that fails `test`, without decoding. Returns false if it cannot; it may then
    /// have cleared some of them.
    pub fn keep(&self, test: Test, words: &mut [u64]) -> Result<bool> {
        let flip = if test == Test::IsNull { u64::MAX } else { 0 };
        match self.validity {
            Some(validity) => {
                let valid = validity.bit_chunks();
                words.iter_mut().zip(valid.iter_padded()).for_each(|(word, valid)| *word &= valid ^ flip);
            }
            None if test == Test::IsNull => words.fill(0),
            None => {}
        }
        match (test, self.values) {
            (Test::IsNull | Test::IsNotNull, _) => Ok(true),
            (Test::Range { low, high, inside }, Encoding::Ints(ints)) => ints.keep(self.body, low, high, inside, words),
            (Test::Among(members), Encoding::Ints(ints)) => ints.keep_among(self.body, members, words),
            (Test::Bytes { value, equal }, Encoding::Strings(strings)) => strings.keep(self.body, value, equal, words),
            _ => Ok(false),
        }
    }

    /// The number of distinct byte strings that the rows share, or 0.
    pub fn dictionary_entries(&self) -> usize {
        match self.values {
            Encoding::Ints(_) => 0,
            Encoding::Strings(strings) => strings.dictionary_entries(),
        }
    }

    /// The encoding, for people.
    pub fn name(&self) -> String {
        let steps = match self.values {
            Encoding::Ints(ints) => ints.steps(),
            Encoding::Strings(strings) => strings.steps(),
        };
        steps.join("+")
    }
}
