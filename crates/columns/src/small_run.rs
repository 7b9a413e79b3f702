//! Small runs: the rows of a small statement in row form, stored inside a directory tuple.

use serde::{Deserialize, Serialize};

use crate::error::{ensure, serialize};
use crate::part::convert;
use crate::{Batch, ColumnId, Field, Kind, Result, Value, Vector, VectorBuilder};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SmallRun<'a> {
    /// The rows have consecutive ids.
    pub first_id: u64,
    pub rows: u32,
    /// The id and kind of each column, then each row's values.
    #[serde(serialize_with = "crate::value::as_bytes")]
    pub content: &'a [u8],
}

/// The start of the content of every small run with these fields.
pub fn describe(fields: &[Field]) -> Vec<u8> {
    let mut content = Vec::new();
    serialize(&fields.iter().map(|field| (field.id, field.kind)).collect::<Vec<_>>(), &mut content);
    content
}

pub fn append_row(batch: &Batch, row: usize, content: &mut Vec<u8>) {
    batch.columns.iter().for_each(|column| serialize(&column.get(row), content));
}

/// Small runs that are read together, copied out of their tuples.
#[derive(Debug, Clone, Default)]
pub struct SmallRuns {
    contents: Vec<u8>,
    /// Each run's first id, its rows, and where its content ends.
    runs: Vec<(u64, u32, usize)>,
    rows: usize,
}

/// Whether a small run's content has the column that tombstones need.
pub fn may_have_tombstones(content: &[u8]) -> bool {
    let mut description = postcard::Deserializer::from_bytes(content);
    let columns = usize::deserialize(&mut description).unwrap_or_default();
    let last = (0..columns).map_while(|_| <(ColumnId, Kind)>::deserialize(&mut description).ok()).last();
    last.is_some_and(|column| column.0 == ColumnId::TOMBSTONE)
}

impl SmallRun<'_> {
    pub fn ids(&self) -> std::ops::Range<u64> {
        self.first_id..self.first_id + u64::from(self.rows)
    }
}

impl SmallRuns {
    pub fn of(run: &SmallRun) -> Self {
        let mut runs = Self::default();
        runs.push(run);
        runs
    }

    pub fn push(&mut self, run: &SmallRun) {
        self.contents.extend_from_slice(run.content);
        self.runs.push((run.first_id, run.rows, self.contents.len()));
        self.rows += run.rows as usize;
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn may_have_tombstones(&self) -> bool {
        let starts = [0].into_iter().chain(self.runs.iter().map(|run| run.2));
        starts.take(self.runs.len()).any(|start| may_have_tombstones(&self.contents[start..]))
    }

    pub fn row_ids(&self) -> Vec<i64> {
        self.runs
            .iter()
            .flat_map(|&(first, rows, _)| first.cast_signed()..first.cast_signed() + i64::from(rows))
            .collect()
    }

    pub(crate) fn decode(&self, fields: &[Field]) -> Result<Vec<Vector>> {
        let mut builders: Vec<_> = fields.iter().map(|field| VectorBuilder::new(field.kind)).collect();
        // For each stored column, its kind and the fields that want it. Neighbouring runs rarely differ in this.
        let (mut description, mut targets): (&[u8], Vec<(Kind, Vec<usize>)>) = (&[], Vec::new());
        let (mut start, mut decoded, mut scratch) = (0, 0, Vec::new());
        for &(_, rows, end) in &self.runs {
            let content = &self.contents[std::mem::replace(&mut start, end)..end];
            if description.is_empty() || !content.starts_with(description) {
                let (columns, rest) = postcard::take_from_bytes::<Vec<(ColumnId, Kind)>>(content)?;
                description = &content[..content.len() - rest.len()];
                ensure(columns.is_sorted_by(|a, b| a.0 < b.0), "a small run's columns are out of order")?;
                targets = columns.iter().map(|column| (column.1, Vec::new())).collect();
                for (index, field) in fields.iter().enumerate() {
                    if let Ok(column) = columns.binary_search_by_key(&field.id, |column| column.0) {
                        targets[column].1.push(index);
                    }
                }
            }
            let mut values = postcard::Deserializer::from_bytes(&content[description.len()..]);
            for _ in 0..rows {
                for (kind, wanted) in &targets {
                    let value = Value::deserialize(&mut values)?;
                    for &field in wanted {
                        builders[field].push(convert(value, *kind, fields[field].kind, &mut scratch)?);
                    }
                }
            }
            decoded += rows as usize;
            for (builder, field) in builders.iter_mut().zip(fields) {
                (builder.rows()..decoded).for_each(|_| builder.push(field.missing.as_value()));
            }
        }
        Ok(builders.into_iter().map(VectorBuilder::finish).collect())
    }
}
