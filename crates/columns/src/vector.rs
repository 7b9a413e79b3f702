//! Columns in memory, on Arrow's shared buffers: cloning and slicing copy no values.

use std::ops::Range;

use arrow::array::{Array, LargeBinaryArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use crate::{Kind, Value, VectorBuilder, simd};

/// A column of values. The slot of a NULL holds an arbitrary but readable value.
#[derive(Debug, Clone)]
pub struct Vector {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
}

#[derive(Debug, Clone)]
pub enum Values {
    Int(ScalarBuffer<i64>),
    Bytes(Strings),
}

/// Byte strings. With `codes`, row `i` is `entries[codes[i]]`; entries may repeat or go unused.
#[derive(Debug, Clone)]
pub struct Strings {
    pub entries: LargeBinaryArray,
    pub codes: Option<ScalarBuffer<u32>>,
}

/// Columns of equal length.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub rows: usize,
    pub columns: Vec<Vector>,
}

impl Strings {
    pub fn new(offsets: Vec<i64>, bytes: Vec<u8>) -> Self {
        Self { entries: LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), None), codes: None }
    }

    pub fn rows(&self) -> usize {
        self.codes.as_ref().map_or(self.entries.len(), |codes| codes.len())
    }

    #[inline(always)]
    pub fn entry(&self, index: usize) -> &[u8] {
        let offsets = self.entries.value_offsets();
        &self.entries.value_data()[offsets[index] as usize..offsets[index + 1] as usize]
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> &[u8] {
        self.entry(self.codes.as_ref().map_or(row, |codes| codes[row] as usize))
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        let codes = self.codes.as_ref().map_or_else(|| rows.to_vec(), |codes| simd::gather(codes, rows));
        Self { entries: self.entries.clone(), codes: Some(codes.into()) }
    }

    /// The codes, if working on the entries is less work than working on the rows.
    pub fn shared_codes(&self) -> Option<&[u32]> {
        self.codes.as_deref().filter(|codes| self.entries.len() <= codes.len())
    }

    /// `function` of each row, computed once per entry where rows share entries.
    pub fn map<T: Copy>(&self, mut function: impl FnMut(&[u8]) -> T) -> Vec<T> {
        match self.shared_codes() {
            Some(codes) => {
                let results: Vec<T> = (0..self.entries.len()).map(|entry| function(self.entry(entry))).collect();
                simd::gather(&results, codes)
            }
            None => (0..self.rows()).map(|row| function(self.get(row))).collect(),
        }
    }
}

impl Vector {
    pub fn from_ints(values: Vec<i64>, nulls: Option<NullBuffer>) -> Self {
        Self { values: Values::Int(values.into()), nulls }
    }

    pub fn from_values<'a>(kind: Kind, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut builder = VectorBuilder::new(kind);
        values.into_iter().for_each(|value| builder.push(value));
        builder.finish()
    }

    pub fn constant(kind: Kind, value: Value, rows: usize) -> Self {
        let nulls = (value == Value::Null).then(|| NullBuffer::new_null(rows));
        let values = match Self::from_values(kind, [value]).values {
            Values::Int(single) => Values::Int(vec![single[0]; rows].into()),
            Values::Bytes(single) => Values::Bytes(Strings { codes: Some(vec![0; rows].into()), ..single }),
        };
        Self { values, nulls }
    }

    pub fn concat<'a>(kind: Kind, vectors: impl IntoIterator<Item = &'a Self>) -> Self {
        let vectors: Vec<&Self> = vectors.into_iter().collect();
        let own_bytes = |vector: &&Self| match &vector.values {
            Values::Bytes(Strings { codes: None, .. }) => vector.bytes() - 8 * vector.rows(),
            _ => 0,
        };
        let (rows, bytes) = (vectors.iter().map(|vector| vector.rows()).sum(), vectors.iter().map(own_bytes).sum());
        let mut builder = VectorBuilder::with_capacity(kind, rows, bytes);
        vectors.into_iter().for_each(|vector| builder.append(vector));
        builder.finish()
    }

    pub fn rows(&self) -> usize {
        match &self.values {
            Values::Int(values) => values.len(),
            Values::Bytes(strings) => strings.rows(),
        }
    }

    /// `Bytes` or `Int`: all that a builder needs to know.
    pub fn storage_kind(&self) -> Kind {
        match self.values {
            Values::Int(_) => Kind::Int,
            Values::Bytes(_) => Kind::Bytes,
        }
    }

    /// # Panics
    /// If the vector holds bytes.
    #[inline]
    pub fn ints(&self) -> &[i64] {
        match &self.values {
            Values::Int(values) => values,
            Values::Bytes(_) => panic!("expected a vector of integers"),
        }
    }

    /// # Panics
    /// If the vector holds integers.
    #[inline]
    pub fn strings(&self) -> &Strings {
        match &self.values {
            Values::Bytes(strings) => strings,
            Values::Int(_) => panic!("expected a vector of bytes"),
        }
    }

    /// The NULL bitmap, if it has any NULL.
    #[inline]
    pub fn some_nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref().filter(|nulls| nulls.null_count() > 0)
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        match &self.values {
            _ if self.is_null(row) => Value::Null,
            Values::Int(values) => Value::Int(values[row]),
            Values::Bytes(strings) => Value::Bytes(strings.get(row)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Value<'_>> {
        (0..self.rows()).map(|row| self.get(row))
    }

    /// The integers, with `filler` in the place of each NULL.
    pub fn ints_or(&self, filler: i64) -> ScalarBuffer<i64> {
        match (self.some_nulls(), &self.values) {
            (None, Values::Int(values)) => values.clone(),
            (nulls, _) => fill_nulls(self.ints().to_vec(), nulls, filler).into(),
        }
    }

    /// Makes each row NULL that is true in `rows`.
    pub fn set_nulls(&mut self, rows: &[bool]) {
        let kept: NullBuffer = rows.iter().map(|is_null| !is_null).collect();
        self.nulls = NullBuffer::union(self.nulls.as_ref(), Some(&kept));
    }

    /// The given rows. Byte strings are not copied, so the result keeps all of them alive; see [`Self::owned`].
    pub fn take(&self, rows: &[u32]) -> Self {
        let values = match &self.values {
            Values::Int(values) => Values::Int(simd::gather(values, rows).into()),
            Values::Bytes(strings) => Values::Bytes(strings.take(rows)),
        };
        Self { values, nulls: self.some_nulls().map(|nulls| NullBuffer::new(take_bits(nulls.inner(), rows))) }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let values = match &self.values {
            Values::Int(values) => Values::Int(values.slice(rows.start, rows.len())),
            Values::Bytes(Strings { entries, codes: None }) => {
                Values::Bytes(Strings { entries: entries.slice(rows.start, rows.len()), codes: None })
            }
            Values::Bytes(Strings { entries, codes: Some(codes) }) => {
                Values::Bytes(Strings { entries: entries.clone(), codes: Some(codes.slice(rows.start, rows.len())) })
            }
        };
        Self { values, nulls: self.nulls.as_ref().map(|nulls| nulls.slice(rows.start, rows.len())) }
    }

    /// The same rows, without codes, so that it holds no byte string that it does not use.
    pub fn owned(self) -> Self {
        match &self.values {
            Values::Bytes(Strings { codes: Some(_), .. }) => Self::concat(Kind::Bytes, [&self]),
            _ => self,
        }
    }

    /// The same rows, holding no more byte strings than they are.
    pub fn compacted(self) -> Self {
        if matches!(&self.values, Values::Bytes(strings) if strings.shared_codes().is_none()) {
            self.owned()
        } else {
            self
        }
    }

    /// The bytes in the longest string that it holds.
    pub fn longest(&self) -> usize {
        let Values::Bytes(strings) = &self.values else { return 0 };
        strings.entries.value_offsets().windows(2).map(|ends| (ends[1] - ends[0]) as usize).max().unwrap_or(0)
    }

    /// The memory that the rows would need with no strings shared, roughly.
    pub fn owned_bytes(&self) -> usize {
        match &self.values {
            Values::Bytes(strings @ Strings { codes: Some(codes), .. }) => {
                codes.iter().map(|&code| 8 + strings.entry(code as usize).len()).sum()
            }
            _ => self.bytes(),
        }
    }

    /// The memory that the rows need, roughly.
    pub fn bytes(&self) -> usize {
        let strings = match &self.values {
            Values::Int(_) => 0,
            Values::Bytes(strings) => {
                let offsets = strings.entries.value_offsets();
                (offsets[offsets.len() - 1] - offsets[0]) as usize
            }
        };
        strings + 8 * self.rows()
    }
}

/// Overwrites the slot of each NULL.
pub fn fill_nulls<T: Copy>(mut values: Vec<T>, nulls: Option<&NullBuffer>, filler: T) -> Vec<T> {
    if let Some(nulls) = nulls {
        fill_where_unset(&mut values, nulls.inner(), filler);
    }
    values
}

#[multiversion::multiversion(targets = "simd")]
fn fill_where_unset<T: Copy>(values: &mut [T], bits: &BooleanBuffer, filler: T) {
    for (values, word) in values.chunks_mut(64).zip(bits.bit_chunks().iter_padded()) {
        for (bit, value) in values.iter_mut().enumerate() {
            *value = if word >> bit & 1 == 1 { *value } else { filler };
        }
    }
}

pub fn take_bits(bits: &BooleanBuffer, rows: &[u32]) -> BooleanBuffer {
    BooleanBuffer::collect_bool(rows.len(), |index| bits.value(rows[index] as usize))
}

impl Batch {
    pub fn map(self, change: impl FnMut(Vector) -> Vector) -> Self {
        Self { rows: self.rows, columns: self.columns.into_iter().map(change).collect() }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        Self { rows: rows.len(), columns: self.columns.iter().map(|column| column.take(rows)).collect() }
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self { rows: rows.len(), columns: self.columns.iter().map(|column| column.slice(rows.clone())).collect() }
    }

    /// The rows of all `batches`, which have the same columns.
    pub fn concat(batches: &[Self]) -> Self {
        let columns = batches.first().map_or(&[][..], |first| &first.columns).iter().enumerate();
        let joined = |(index, first): (usize, &Vector)| {
            Vector::concat(first.storage_kind(), batches.iter().map(|batch| &batch.columns[index]))
        };
        Self { rows: batches.iter().map(|batch| batch.rows).sum(), columns: columns.map(joined).collect() }
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(Vector::bytes).sum()
    }
}
