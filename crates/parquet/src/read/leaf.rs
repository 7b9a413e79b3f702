//! Decodes some rows of a primitive column, and then steps through their levels and values.

use std::sync::Arc;

use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::budget::Budget;
use super::pages::{Held, Pages};
use super::scalar::{Meaning, Scalar};
use super::source::Source;
use crate::{Error, Result};

enum Values {
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Bytes(Vec<ByteArray>),
    Fixed(Vec<FixedLenByteArray>),
}

pub struct Leaf {
    pub descriptor: ColumnDescPtr,
    pub meaning: Meaning,
    reader: Option<(ColumnReader, Arc<Held>)>,
    /// Each is empty if the column has no such levels.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Values,
}

/// The next level and value of a leaf.
#[derive(Clone, Copy, Default)]
pub struct Place {
    level: usize,
    value: usize,
}

pub fn inconsistent() -> Error {
    Error::damaged("a column's levels and values do not agree")
}

impl Leaf {
    pub fn new(descriptor: ColumnDescPtr) -> Result<Self> {
        let (meaning, values) = (Meaning::of(&descriptor)?, Values::Bool(Vec::new()));
        Ok(Self { descriptor, meaning, reader: None, definitions: Vec::new(), repetitions: Vec::new(), values })
    }

    pub fn start(&mut self, source: &Source, chunk: &ColumnChunkMetaData, budget: &Arc<Budget>) -> Result<()> {
        let held = Held::new(budget);
        let pages = Box::new(Pages::open(source, chunk, held.clone())?);
        self.reader = Some((get_column_reader(self.descriptor.clone(), pages), held));
        Ok(())
    }

    /// Replaces the last rows with the next, which may have to be the chunk's last. Returns the bytes of their values.
    pub fn decode(&mut self, rows: usize, is_last: bool) -> Result<u64> {
        let (reader, held) = self.reader.as_mut().expect("a row group has been started");
        self.values = Values::Bool(Vec::new());
        self.definitions.clear();
        self.repetitions.clear();
        held.release_values();
        let (definitions, repetitions, asked) =
            (Some(&mut self.definitions), Some(&mut self.repetitions), rows + usize::from(is_last));
        macro_rules! read {
            ($($reader:ident => $values:ident),*) => {
                match reader {$(
                    ColumnReader::$reader(reader) => {
                        let mut values = Vec::with_capacity(rows);
                        (reader.read_records(asked, definitions, repetitions, &mut values)?, Values::$values(values))
                    }
                )*}
            };
        }
        let ((found, _, levels), values) = read!(
            BoolColumnReader => Bool, Int32ColumnReader => Int32, Int64ColumnReader => Int64, Int96ColumnReader => Int96,
            FloatColumnReader => Float, DoubleColumnReader => Double, ByteArrayColumnReader => Bytes,
            FixedLenByteArrayColumnReader => Fixed
        );
        if found != rows {
            return Err(Error::damaged("a column does not have as many rows as its row group"));
        }
        let starts = self.repetitions.iter().filter(|&&level| level == 0).count();
        let is_defined = |level: &i16| (0..=self.descriptor.max_def_level()).contains(level);
        if !self.definitions.iter().all(is_defined) || (!self.repetitions.is_empty() && starts != rows) {
            return Err(inconsistent());
        }
        let strings = match &values {
            Values::Bytes(values) => values.iter().map(ByteArray::len).sum(),
            Values::Fixed(values) => values.iter().map(|value| value.len()).sum(),
            _ => 0,
        };
        self.values = values;
        Ok((8 * levels + strings) as u64)
    }

    #[inline(always)]
    pub fn definition(&self, place: Place) -> i16 {
        self.definitions.get(place.level).copied().unwrap_or(0)
    }

    /// It is 0 where a row starts, and after the last.
    #[inline(always)]
    pub fn repetition(&self, place: Place) -> i16 {
        self.repetitions.get(place.level).copied().unwrap_or(0)
    }

    /// Takes a level, and its value if it has one.
    #[inline(always)]
    pub fn take(&self, place: &mut Place) -> Result<Scalar<'_>> {
        let (has_value, at) = (self.definition(*place) == self.descriptor.max_def_level(), place.value);
        *place = Place { level: place.level + 1, value: at + usize::from(has_value) };
        let scalar = match &self.values {
            _ if !has_value => Some(Scalar::Null),
            Values::Bool(values) => values.get(at).map(|&own| Scalar::Bool(own)),
            Values::Int32(values) => values.get(at).map(|&own| self.meaning.int32(own)),
            Values::Int64(values) => values.get(at).map(|&own| self.meaning.int64(own)),
            Values::Int96(values) => values.get(at).map(Meaning::int96),
            Values::Float(values) => values.get(at).map(|&own| Scalar::Float { value: own.into(), single: true }),
            Values::Double(values) => values.get(at).map(|&value| Scalar::Float { value, single: false }),
            Values::Bytes(values) => values.get(at).map(|own| self.meaning.bytes(own.data())).transpose()?,
            Values::Fixed(values) => values.get(at).map(|own| self.meaning.bytes(own.data())).transpose()?,
        };
        scalar.ok_or_else(inconsistent)
    }
}
