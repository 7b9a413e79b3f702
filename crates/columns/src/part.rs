//! Reads the unit that scans work on: one segment, or some small runs.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use crate::encoding::{ChunkReader, decode_row_ids};
use crate::page::{self, Pages, SegmentBytes};
use crate::segment::{Address, Header};
use crate::small_run::SmallRuns;
use crate::{BLOCK_ROWS, Batch, Error, Field, Kind, Result, Value, Vector, VectorBuilder, numeric};

pub enum Part {
    Segment { address: Address, header: Arc<Header>, first_id: u64, pages: Box<dyn Pages> },
    Small(SmallRuns),
}

/// Ascending positions in a part.
#[derive(Debug, Clone)]
pub enum Rows<'a> {
    Range(Range<usize>),
    Listed(&'a [u32]),
}

/// A filter on one column that can run on encoded data. NULL passes only `IsNull`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Test<'a> {
    IsNull,
    IsNotNull,
    Range { low: i64, high: i64, inside: bool },
    Bytes { value: &'a [u8], equal: bool },
}

impl<'a> Rows<'a> {
    /// The given ascending positions, as a range if they leave no gap.
    pub fn of_positions(positions: &'a [u32]) -> Self {
        match *positions {
            [first, .., last] if (last - first) as usize + 1 == positions.len() => {
                Self::Range(first as usize..last as usize + 1)
            }
            _ => Self::Listed(positions),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    /// One past the last position.
    pub fn end(&self) -> usize {
        match self {
            Self::Range(range) => range.end,
            Self::Listed(rows) => rows.last().map_or(0, |&row| row as usize + 1),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::Listed(rows) => rows[index] as usize,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(|index| self.get(index))
    }

    pub fn slice(&self, indexes: Range<usize>) -> Self {
        match self {
            Self::Range(range) => Self::Range(range.start + indexes.start..range.start + indexes.end),
            Self::Listed(rows) => Self::Listed(&rows[indexes]),
        }
    }

    pub fn chunks(&self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.count()).step_by(size).map(move |start| self.slice(start..self.count().min(start + size)))
    }

    /// Each block that has some of the rows, with those rows.
    pub(crate) fn by_block(&self) -> impl Iterator<Item = (usize, Self)> {
        let mut start = 0;
        std::iter::from_fn(move || {
            let block = (start < self.count()).then(|| self.get(start) / BLOCK_ROWS)?;
            let limit = self.count().min(start + BLOCK_ROWS);
            let end = crate::key::partition_point(start..limit, |index| self.get(index) / BLOCK_ROWS == block);
            Some((block, self.slice(std::mem::replace(&mut start, end)..end)))
        })
    }

    /// These rows of `vector`.
    pub fn of(&self, vector: &Vector) -> Vector {
        match self {
            Self::Range(range) => vector.slice(range.clone()),
            Self::Listed(rows) => vector.take(rows),
        }
    }
}

/// A stored value as the kind that its column has now. Widening a `numeric` changes the kind but rewrites nothing.
pub(crate) fn convert<'a>(value: Value<'a>, from: Kind, to: Kind, scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
    match (value, from, to) {
        (Value::Null, ..) | (Value::Bytes(_), Kind::Bytes, Kind::Bytes) => Ok(value),
        (Value::Int(_), ..) if from == to && to != Kind::Bytes => Ok(value),
        (Value::Int(scaled), Kind::Decimal { scale: scale @ ..=numeric::MAX_PRECISION }, Kind::Bytes) => {
            scratch.clear();
            numeric::write(scaled, scale, scratch);
            Ok(Value::Bytes(scratch))
        }
        _ => Err(Error::Malformed("a stored column does not match the column's type")),
    }
}

impl Part {
    pub fn rows(&self) -> usize {
        match self {
            Self::Segment { header, .. } => header.rows as usize,
            Self::Small(runs) => runs.rows(),
        }
    }

    /// Fetches the pages of `fields`, so that another thread can read them.
    pub fn fetch<'a>(&self, fields: impl Iterator<Item = &'a Field>) {
        if let Self::Segment { header, pages, .. } = self {
            let chunks = fields.filter_map(|field| header.column(field.id));
            chunks.for_each(|column| pages.fetch(page::covering(&column.chunk)));
        }
    }

    /// Calls `work` with a reader of `fields`.
    pub fn read<R>(&self, fields: &[Field], work: impl FnOnce(&PartReader) -> R) -> R {
        match self {
            Self::Segment { address, header, first_id, pages } => {
                let (bytes, chunks) =
                    (&address.bytes(pages.as_ref()), fields.iter().map(|_| OnceCell::new()).collect());
                work(&PartReader { fields, source: Source::Segment { header, first_id: *first_id, bytes, chunks } })
            }
            Self::Small(runs) => work(&PartReader { fields, source: Source::Small { runs, columns: OnceCell::new() } }),
        }
    }
}

/// Decodes columns on demand, and remembers what it had to decode whole.
pub struct PartReader<'a> {
    fields: &'a [Field],
    source: Source<'a>,
}

enum Source<'a> {
    Segment { header: &'a Header, first_id: u64, bytes: &'a SegmentBytes<'a>, chunks: Vec<OnceCell<ChunkReader<'a>>> },
    Small { runs: &'a SmallRuns, columns: OnceCell<Result<Vec<Vector>>> },
}

impl<'a> PartReader<'a> {
    /// The chunk of a field and its stored kind, if the part is a segment with values for it.
    fn chunk(&self, field: usize) -> Result<Option<(&ChunkReader<'a>, Kind)>> {
        let Source::Segment { header, bytes, chunks, .. } = &self.source else { return Ok(None) };
        let Some(column) = header.column(self.fields[field].id).filter(|column| !column.chunk.is_empty()) else {
            return Ok(None);
        };
        if chunks[field].get().is_none() {
            let reader = ChunkReader::open(bytes, &column.chunk, column.kind, header.rows as usize)?;
            chunks[field].get_or_init(|| reader);
        }
        Ok(chunks[field].get().map(|reader| (reader, column.kind)))
    }

    pub fn column(&self, field: usize, rows: &Rows) -> Result<Vector> {
        let Field { id, kind, missing } = &self.fields[field];
        match (self.chunk(field)?, &self.source) {
            (Some((chunk, stored)), _) if stored == *kind => chunk.read(rows),
            (Some((chunk, stored)), _) => {
                let (mut converted, mut scratch) = (VectorBuilder::new(*kind), Vec::new());
                for value in chunk.read(rows)?.iter() {
                    converted.push(convert(value, stored, *kind, &mut scratch)?);
                }
                Ok(converted.finish())
            }
            (None, Source::Segment { header, .. }) => {
                let value = header.column(*id).map_or(missing.as_value(), |_| Value::Null);
                Ok(Vector::constant(*kind, value, rows.count()))
            }
            (None, Source::Small { runs, columns }) => {
                Ok(rows.of(&columns.get_or_init(|| runs.decode(self.fields)).as_ref().map_err(Error::clone)?[field]))
            }
        }
    }

    /// Every field.
    pub fn batch(&self, rows: &Rows) -> Result<Batch> {
        let columns = (0..self.fields.len()).map(|field| self.column(field, rows)).collect::<Result<_>>()?;
        Ok(Batch { rows: rows.count(), columns })
    }

    pub fn row_ids(&self, rows: &Rows) -> Result<Vec<i64>> {
        let all = match &self.source {
            Source::Small { runs, .. } => runs.row_ids(),
            Source::Segment { header, first_id, bytes, .. } => match &header.row_ids {
                Some(chunk) => decode_row_ids(bytes, chunk, header.rows as usize)?,
                None => return Ok(rows.iter().map(|row| first_id.cast_signed() + row as i64).collect()),
            },
        };
        Ok(rows.iter().map(|row| all[row]).collect())
    }

    /// Clears the bit of each row that fails `test`, without decoding. Returns false if it cannot; it may then
    /// have cleared some of them.
    pub fn keep(&self, field: usize, test: Test, words: &mut [u64]) -> Result<bool> {
        match self.chunk(field)? {
            Some((chunk, stored)) if stored == self.fields[field].kind => chunk.keep(test, words),
            _ => Ok(false),
        }
    }

    /// The number of distinct byte strings that the rows share, or 0.
    pub fn dictionary_entries(&self, field: usize) -> Result<usize> {
        Ok(self.chunk(field)?.map_or(0, |(chunk, _)| chunk.dictionary_entries()))
    }

    /// The field's encoding, for people.
    pub fn encoding(&self, field: usize) -> Result<Option<String>> {
        Ok(self.chunk(field)?.map(|(chunk, _)| chunk.name()))
    }
}
