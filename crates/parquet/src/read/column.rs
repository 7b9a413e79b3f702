//! One of a file's columns on its way to a table's.

use std::ops::Range;
use std::sync::Arc;

use doric_columns::{Kind, Value, Vector, VectorBuilder};
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::SchemaDescriptor;

use super::budget::{Budget, Charge};
use super::leaf::{Leaf, Place, inconsistent};
use super::scalar::Scalar;
use super::shape::{Item, Shape};
use super::source::Source;
use super::target::Target;
use super::text::Text;
use crate::{Error, Fault, Result};

/// PostgreSQL's limit, less room for a header.
const MAX_VALUE_BYTES: usize = (1 << 30) - 16;
const CHARGE_STEP: usize = 1 << 20;

pub struct Column {
    pub name: String,
    /// Whether its values are given as text.
    pub is_parsed: bool,
    target: Target,
    shape: Shape,
    /// The place of the first leaf among the file's.
    first_leaf: usize,
    leaves: Vec<Leaf>,
    places: Vec<Place>,
    converted: Charge,
}

impl Column {
    pub fn new(schema: &SchemaDescriptor, place: usize, target: Target, budget: &Arc<Budget>) -> Result<Self> {
        let node = &schema.root_schema().get_fields()[place];
        let named = |error: Error| error.in_column(node.name());
        let own: Vec<usize> =
            (0..schema.num_columns()).filter(|&leaf| schema.get_column_root_idx(leaf) == place).collect();
        let leaves =
            own.iter().map(|&leaf| Leaf::new(schema.column(leaf))).collect::<Result<Vec<_>>>().map_err(named)?;
        let shape = Shape::of(node).map_err(named)?;
        let is_parsed = !shape.is_leaf() || target.parses(&leaves[0]);
        let (name, converted) = (node.name().into(), Charge::new(budget));
        Ok(Self { name, is_parsed, target, shape, first_leaf: own[0], leaves, places: Vec::new(), converted })
    }

    pub fn leaves(&self) -> Range<usize> {
        self.first_leaf..self.first_leaf + self.leaves.len()
    }

    pub fn start_group(&mut self, source: &Source, group: &RowGroupMetaData) -> Result<()> {
        let chunks = group.columns().get(self.leaves()).ok_or_else(|| Error::damaged("a row group lacks a column"))?;
        self.leaves
            .iter_mut()
            .zip(chunks)
            .try_for_each(|(leaf, chunk)| leaf.start(source, chunk, &self.converted.budget))
    }

    /// Returns the bytes of the rows' values.
    pub fn decode(&mut self, rows: usize, is_last: bool) -> Result<u64> {
        self.places = vec![Place::default(); self.leaves.len()];
        self.leaves.iter_mut().map(|leaf| leaf.decode(rows, is_last)).sum()
    }

    /// Takes the next decoded rows, which have these numbers in the file.
    pub fn convert(&mut self, rows: Range<u64>) -> Result<Vector> {
        let mut values = VectorBuilder::new(if self.is_parsed { Kind::Bytes } else { self.target.kind });
        let mut text = Text::new(self.converted.budget.limit.min(MAX_VALUE_BYTES));
        self.converted.reduce_to(0);
        for row in rows {
            self.convert_one(&mut text, &mut values).map_err(|error| error.in_row(row))?;
        }
        Ok(values.finish())
    }

    #[inline(always)]
    fn convert_one(&mut self, text: &mut Text, values: &mut VectorBuilder) -> Result<()> {
        text.bytes.clear();
        let value = if self.is_parsed {
            let item = self.shape.take(&self.leaves, &mut self.places)?;
            if self.leaves.iter().zip(&self.places).any(|(leaf, &place)| leaf.repetition(place) != 0) {
                return Err(inconsistent());
            }
            match item {
                Item::Scalar(Scalar::Null) => Value::Null,
                _ => text.write_column(&self.target, &item).map(|()| Value::Bytes(&text.bytes))?,
            }
        } else {
            self.target.store(self.leaves[0].take(&mut self.places[0])?, &mut text.bytes)?
        };
        if let Value::Bytes(bytes) = value {
            if bytes.len() > MAX_VALUE_BYTES {
                return Err(Error::new(Fault::TooLong, "value is longer than 1 GB"));
            }
            if values.bytes() + bytes.len() > self.converted.bytes() + CHARGE_STEP {
                self.converted.add(values.bytes() + bytes.len() - self.converted.bytes())?;
            }
        }
        values.push(value);
        Ok(())
    }
}
