//! Reads a file's metadata. It is surveyed before the library decodes it, which builds the schema by recursion.

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};

use super::budget::too_large;
use super::delta::Cursor;
use super::source::Source;
use crate::{Error, Result};

const MAX_DEPTH: usize = 64;
/// Decoded metadata is about this many times as large.
const EXPANSION: usize = 8;

/// The types of Thrift's compact protocol.
const BYTE: u8 = 3;
const I16: u8 = 4;
const I32: u8 = 5;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const STRUCT: u8 = 12;

const SCHEMA_FIELD: i64 = 2;
const ROW_GROUPS_FIELD: i64 = 4;
const ENCRYPTION_FIELD: i64 = 8;
const CHILDREN_FIELD: i64 = 5;
const CHUNKS_FIELD: i64 = 1;
const CHUNK_METADATA_FIELD: i64 = 3;
const BLOOM_LENGTH_FIELD: i64 = 15;

pub fn read(source: &Source, memory: usize) -> Result<ParquetMetaData> {
    let end = source.len().checked_sub(8).ok_or_else(|| Error::damaged("it is too short"))?;
    let tail = source.get_bytes(end, 8)?;
    let length = match *tail {
        [a, b, c, d, b'P', b'A', b'R', b'1'] => u32::from_le_bytes([a, b, c, d]) as usize,
        [.., b'P', b'A', b'R', b'E'] => return Err(Error::unsupported("Parquet encryption")),
        _ => return Err(Error::damaged("it does not end with \"PAR1\"")),
    };
    let start = end.checked_sub(length as u64).ok_or_else(|| Error::damaged("its footer is longer than it is"))?;
    if length > memory / EXPANSION {
        return Err(too_large(memory));
    }
    let footer = source.get_bytes(start, length)?;
    let survey = Survey::of(&footer).ok_or_else(|| Error::damaged("its footer is malformed"))?;
    if survey.is_encrypted {
        return Err(Error::unsupported("Parquet encryption"));
    }
    if survey.depth > MAX_DEPTH {
        return Err(Error::unsupported(format_args!("a Parquet schema of more than {MAX_DEPTH} levels")));
    }
    // The greatest step in a header gives the field an id that the library skips.
    let mut footer = Vec::from(footer);
    survey.foreign_headers.into_iter().for_each(|from_end| footer[length - from_end] |= 0xF0);
    let options = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    Ok(ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))?)
}

/// Gives `visit` the id and type of each field of a struct, whose value it must pass over.
fn each_field(cursor: &mut Cursor, mut visit: impl FnMut(&mut Cursor, i64, u8) -> Option<()>) -> Option<()> {
    let mut id = 0i64;
    while let header @ 1.. = cursor.byte()? {
        id = if header >> 4 == 0 { cursor.signed()? } else { id.checked_add(i64::from(header >> 4))? };
        visit(cursor, id, header & 15)?;
    }
    Some(())
}

/// The length of a list, and the type of its members.
fn list_header(cursor: &mut Cursor) -> Option<(u64, u8)> {
    let header = cursor.byte()?;
    Some((if header >> 4 == 15 { cursor.unsigned()? } else { (header >> 4).into() }, header & 15))
}

fn skip(cursor: &mut Cursor, kind: u8, depth: usize) -> Option<()> {
    match kind {
        _ if depth > MAX_DEPTH => None,
        // A field's boolean is in its header.
        1 | 2 => Some(()),
        BYTE => cursor.byte().map(drop),
        I16 | I32 | I64 => cursor.unsigned().map(drop),
        DOUBLE => cursor.take(8).map(drop),
        BINARY => cursor.unsigned().and_then(|length| cursor.take(length)).map(drop),
        LIST | SET => {
            let (length, member) = list_header(cursor)?;
            (0..length).try_for_each(|_| skip(cursor, member.max(BYTE), depth + 1))
        }
        STRUCT => each_field(cursor, |cursor, _, kind| skip(cursor, kind, depth + 1)),
        _ => None,
    }
}

/// Gives `visit` each struct of a list.
fn each_struct(cursor: &mut Cursor, kind: u8, mut visit: impl FnMut(&mut Cursor) -> Option<()>) -> Option<()> {
    let (length, _) =
        list_header(cursor).filter(|&(length, member)| kind == LIST && (member == STRUCT || length == 0))?;
    (0..length).try_for_each(|_| visit(cursor))
}

#[derive(Default)]
struct Survey {
    depth: usize,
    is_encrypted: bool,
    /// Dremio once put a list of its own under the id that a Bloom filter's length has now. These are such fields'
    /// headers, counted from the end.
    foreign_headers: Vec<usize>,
}

impl Survey {
    fn of(footer: &[u8]) -> Option<Self> {
        let mut survey = Self::default();
        each_field(&mut Cursor(footer), |cursor, id, kind| {
            survey.is_encrypted |= id == ENCRYPTION_FIELD;
            match id {
                SCHEMA_FIELD => survey.schema(cursor, kind),
                ROW_GROUPS_FIELD => each_struct(cursor, kind, |cursor| survey.row_group(cursor)),
                _ => skip(cursor, kind, 0),
            }
        })?;
        Some(survey)
    }

    /// The schema is a list of its nodes, parents first, each with the number of its children.
    fn schema(&mut self, cursor: &mut Cursor, kind: u8) -> Option<()> {
        let mut children_left: Vec<i32> = Vec::new();
        each_struct(cursor, kind, |cursor| {
            let mut children = 0;
            each_field(cursor, |cursor, id, kind| match id {
                CHILDREN_FIELD => cursor.signed().filter(|_| kind == I32).map(|count| children = count as i32),
                _ => skip(cursor, kind, 0),
            })?;
            while children_left.pop_if(|left| *left <= 0).is_some() {}
            children_left.last_mut().into_iter().for_each(|left| *left -= 1);
            children_left.push(children);
            self.depth = self.depth.max(children_left.len());
            Some(())
        })
    }

    fn row_group(&mut self, cursor: &mut Cursor) -> Option<()> {
        each_field(cursor, |cursor, id, kind| match id {
            CHUNKS_FIELD => each_struct(cursor, kind, |cursor| self.chunk(cursor)),
            _ => skip(cursor, kind, 0),
        })
    }

    fn chunk(&mut self, cursor: &mut Cursor) -> Option<()> {
        each_field(cursor, |cursor, id, kind| match (id, kind) {
            (CHUNK_METADATA_FIELD, STRUCT) => each_field(cursor, |cursor, id, kind| {
                self.foreign_headers.extend(((id, kind) == (BLOOM_LENGTH_FIELD, LIST)).then(|| cursor.0.len() + 1));
                skip(cursor, kind, 0)
            }),
            _ => skip(cursor, kind, 0),
        })
    }
}
