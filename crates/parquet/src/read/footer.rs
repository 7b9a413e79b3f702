//! Reads a file's metadata. The library builds the schema by recursion, so its depth is checked first.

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
const CHILDREN_FIELD: i64 = 5;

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
    if schema_depth(&mut Cursor(&footer)).ok_or_else(|| Error::damaged("its footer is malformed"))? > MAX_DEPTH {
        return Err(Error::unsupported(format_args!("a Parquet schema of more than {MAX_DEPTH} levels")));
    }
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

/// The schema is a list of its nodes, parents first, each with the number of its children.
fn schema_depth(cursor: &mut Cursor) -> Option<usize> {
    let mut deepest = 0;
    each_field(cursor, |cursor, id, kind| {
        if id != SCHEMA_FIELD {
            return skip(cursor, kind, 0);
        }
        let mut children_left: Vec<i32> = Vec::new();
        for _ in 0..list_header(cursor).filter(|own| (kind, own.1) == (LIST, STRUCT))?.0 {
            let mut children = 0;
            each_field(cursor, |cursor, id, kind| match id {
                CHILDREN_FIELD => cursor.signed().filter(|_| kind == I32).map(|count| children = count as i32),
                _ => skip(cursor, kind, 0),
            })?;
            while children_left.pop_if(|left| *left <= 0).is_some() {}
            children_left.last_mut().into_iter().for_each(|left| *left -= 1);
            children_left.push(children);
            deepest = deepest.max(children_left.len());
        }
        Some(())
    })?;
    Some(deepest)
}
