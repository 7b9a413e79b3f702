//! Growing columns.

use std::ops::Range;

use arrow::array::NullBufferBuilder;

use crate::{Batch, Field, Kind, Strings, Value, Values, Vector};

#[derive(Debug)]
pub struct VectorBuilder {
    /// The values, or for byte strings the offset of each and of the end.
    words: Vec<i64>,
    /// `None` for integers.
    bytes: Option<Vec<u8>>,
    nulls: NullBufferBuilder,
}

impl VectorBuilder {
    pub fn new(kind: Kind) -> Self {
        let bytes = (kind == Kind::Bytes).then(Vec::new);
        Self { words: if bytes.is_some() { vec![0] } else { Vec::new() }, bytes, nulls: NullBufferBuilder::new(0) }
    }

    /// An empty builder with room for `rows` rows, whose strings take `bytes`.
    pub fn with_capacity(kind: Kind, rows: usize, bytes: usize) -> Self {
        let mut builder = Self::new(kind);
        builder.words.reserve_exact(rows);
        builder.bytes.iter_mut().for_each(|own| own.reserve_exact(bytes));
        builder
    }

    /// An empty builder with room for `rows` rows like those of `sample`.
    pub fn with_room_for(sample: &Vector, rows: usize) -> Self {
        Self::with_capacity(sample.storage_kind(), rows, sample.bytes() / sample.rows().max(1) * rows)
    }

    /// An empty builder with room for a little more than this one holds.
    fn like(&self) -> Self {
        let room = |length: usize| length + length / 8;
        let mut words = Vec::with_capacity(room(self.words.len()));
        let bytes = self.bytes.as_ref().map(|bytes| Vec::with_capacity(room(bytes.len())));
        words.extend(bytes.is_some().then_some(0));
        Self { words, bytes, nulls: NullBufferBuilder::new(0) }
    }

    pub fn rows(&self) -> usize {
        self.words.len() - usize::from(self.bytes.is_some())
    }

    pub fn bytes(&self) -> usize {
        8 * self.words.len() + self.bytes.as_ref().map_or(0, Vec::len)
    }

    /// # Panics
    /// If `value` is not of the builder's kind.
    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        let word = match (value, &mut self.bytes) {
            (Value::Int(value), None) => value,
            (Value::Bytes(value), Some(bytes)) => {
                bytes.extend_from_slice(value);
                bytes.len() as i64
            }
            (Value::Null, bytes) => bytes.as_ref().map_or(0, |bytes| bytes.len() as i64),
            _ => panic!("a value does not match its column"),
        };
        self.words.push(word);
        self.nulls.append(value != Value::Null);
    }

    pub fn repeat(&mut self, value: Value, rows: usize) {
        match (value, &self.bytes) {
            (Value::Int(value), None) => {
                self.words.resize(self.words.len() + rows, value);
                self.nulls.append_n_non_nulls(rows);
            }
            _ => (0..rows).for_each(|_| self.push(value)),
        }
    }

    pub fn append(&mut self, vector: &Vector) {
        self.append_range(vector, 0..vector.rows());
    }

    pub fn append_range(&mut self, vector: &Vector, rows: Range<usize>) {
        match (&vector.values, &mut self.bytes) {
            (Values::Int(values), None) => self.words.extend_from_slice(&values[rows.clone()]),
            (Values::Bytes(Strings { entries, codes: None }), Some(bytes)) => {
                let offsets = &entries.value_offsets()[rows.start..=rows.end];
                let shift = bytes.len() as i64 - offsets[0];
                bytes.extend_from_slice(&entries.value_data()[offsets[0] as usize..offsets[rows.len()] as usize]);
                self.words.extend(offsets[1..].iter().map(|offset| offset + shift));
            }
            (Values::Bytes(strings), Some(bytes)) => {
                let string = |row: usize| if vector.is_null(row) { &[] } else { strings.get(row) };
                // Growing by doubling would copy the bytes again, and leave up to half the memory unused.
                bytes.reserve(rows.clone().map(|row| string(row).len()).sum());
                self.words.extend(rows.clone().map(|row| {
                    bytes.extend_from_slice(string(row));
                    bytes.len() as i64
                }));
            }
            _ => panic!("a vector does not match its column"),
        }
        match vector.some_nulls() {
            Some(nulls) => self.nulls.append_buffer(&nulls.slice(rows.start, rows.len())),
            None => self.nulls.append_n_non_nulls(rows.len()),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        match &self.bytes {
            _ if !self.nulls.is_valid(row) => Value::Null,
            None => Value::Int(self.words[row]),
            Some(bytes) => Value::Bytes(&bytes[self.words[row] as usize..self.words[row + 1] as usize]),
        }
    }

    /// The values so far, if they are all integers.
    pub fn ints_without_nulls(&self) -> Option<&[i64]> {
        (self.bytes.is_none() && self.nulls.as_slice().is_none()).then_some(&self.words)
    }

    pub fn finish(mut self) -> Vector {
        let values = match self.bytes {
            None => Values::Int(self.words.into()),
            Some(bytes) => Values::Bytes(Strings::new(self.words, bytes)),
        };
        Vector { values, nulls: self.nulls.finish() }
    }
}

/// A batch that grows a row at a time: push to every column, then count the row.
#[derive(Debug)]
pub struct BatchBuilder {
    pub rows: usize,
    pub columns: Vec<VectorBuilder>,
}

impl BatchBuilder {
    pub fn new(fields: &[Field]) -> Self {
        Self { rows: 0, columns: fields.iter().map(|field| VectorBuilder::new(field.kind)).collect() }
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(VectorBuilder::bytes).sum()
    }

    /// Takes the rows so far, and makes room for as many again, so that the next batch is not copied as it grows.
    pub fn take(&mut self) -> Batch {
        let next = Self { rows: 0, columns: self.columns.iter().map(VectorBuilder::like).collect() };
        std::mem::replace(self, next).finish()
    }

    pub fn finish(self) -> Batch {
        Batch { rows: self.rows, columns: self.columns.into_iter().map(VectorBuilder::finish).collect() }
    }
}
