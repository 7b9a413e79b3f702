//! Derives an index's piece from the rows of a segment.

use std::sync::atomic::AtomicBool;

use doric_columns::index::bloom;
use doric_columns::segment::{self, Encoded};
use doric_columns::{Batch, Field, Layout, Vector, key};

use crate::Result;
use crate::aggregate::Measure;
use crate::expr::{Expr, Input};
use crate::threads::Worker;

#[derive(Debug, Clone)]
pub enum Form {
    Bloom(bloom::Shape),
    /// The rows in key order, each with its position in the segment.
    Prefix,
    /// The rows in key order, and a map from positions in the segment to them.
    Copy,
    /// As `Copy`, but rows with the same keys become one: any of them, with these subtotals. Whatever depends on the
    /// keys alone can be computed from that row. Keys repeat where a sum would not fit its column's kind.
    Groups(Vec<Measure>),
}

#[derive(Debug, Clone)]
pub struct Recipe {
    pub form: Form,
    /// The table's columns that a piece holds.
    pub fields: Vec<Field>,
    /// They refer to fields by their places, and need no server.
    pub keys: Vec<Expr>,
}

impl Form {
    pub fn measures(&self) -> &[Measure] {
        if let Self::Groups(measures) = self { measures } else { &[] }
    }
}

fn positions(positions: &[u32]) -> Vector {
    Vector::from_ints(doric_columns::simd::map(positions, i64::from), None)
}

/// Whether each of the sorted rows starts a group.
fn group_starts(keys: &[Vector], order: &[u32], mut weights: Vec<(Vec<u64>, u64)>) -> Vec<bool> {
    let mut used = vec![0u64; weights.len()];
    let starts_group = |(at, &row): (usize, &u32)| {
        let row = row as usize;
        used.iter_mut().zip(&weights).for_each(|(used, own)| *used = used.saturating_add(own.0[row]));
        let is_full = used.iter().zip(&weights).any(|(&used, own)| used > own.1);
        let is_first = at == 0 || is_full || key::compare(keys, order[at - 1] as usize, keys, row).is_ne();
        used.iter_mut().zip(&mut weights).filter(|_| is_first).for_each(|(used, own)| *used = own.0[row]);
        is_first
    };
    order.iter().enumerate().map(starts_group).collect()
}

impl Recipe {
    /// The columns that [`Self::derive`] needs.
    pub fn sources(&self) -> Vec<Field> {
        let mut sources = self.fields.clone();
        for source in self.form.measures().iter().filter_map(|own| own.source.as_ref()) {
            sources.extend((!sources.contains(source)).then(|| source.clone()));
        }
        sources
    }

    /// The keys of rows whose first columns are its fields.
    pub fn keys_of(&self, batch: &Batch) -> Result<Batch> {
        let (places, never) = (Vec::from_iter(0..self.fields.len()), AtomicBool::new(false));
        Input::of_batch(&places, batch, Worker::Helper(&never), |rows| Expr::evaluate_all(&self.keys, rows))
    }

    /// A piece's body and its map, as segments with consecutive ids from `id`, which must be random.
    pub fn derive(&self, batch: &Batch, id: u64) -> Result<Vec<Encoded>> {
        if let Form::Bloom(shape) = self.form {
            return Ok(vec![shape.encode(&self.fields, batch, id)]);
        }
        let keys = self.keys_of(batch)?;
        let order = key::sort_order(&keys.columns, batch.rows);

        let (sources, measures) = (self.sources(), self.form.measures());
        let read = |field: &Field| Ok(batch.columns[sources.iter().take_while(|own| *own != field).count()].clone());
        let shares: Vec<Vector> = measures.iter().map(|own| own.shares(batch.rows, read)).collect::<Result<_>>()?;
        let weights = measures.iter().zip(&shares).filter_map(|(measure, own)| measure.weights(own)).collect();
        let starts =
            if measures.is_empty() { vec![true; batch.rows] } else { group_starts(&keys.columns, &order, weights) };
        let (mut firsts, mut groups) = (Vec::new(), vec![0; batch.rows]);
        for (&row, is_first) in order.iter().zip(starts) {
            firsts.extend(is_first.then_some(row));
            groups[row as usize] = firsts.len() as u32 - 1;
        }

        let mut body: Vec<_> = self.fields.iter().cloned().zip(batch.take(&firsts).columns).collect();
        for (measure, shares) in measures.iter().zip(&shares) {
            body.push((measure.field(), measure.fold(shares, &groups, firsts.len())?));
        }
        let encode = |columns: Vec<(Field, Vector)>, order: Vec<usize>, id| {
            let (fields, columns): (_, Vec<Vector>) = columns.into_iter().unzip();
            let (layout, rows) = (Layout { fields, order, ..Layout::default() }, columns[0].rows());
            segment::encode(&layout, &Batch { rows, columns }, &Vec::from_iter(0..rows as u32), id)
        };
        let sorted_by = self.keys.iter().map_while(Expr::as_column).collect();
        if let Form::Prefix = self.form {
            body.push((Field::POSITION, positions(&firsts)));
            return Ok(vec![encode(body, sorted_by, id)]);
        }
        let map = vec![(Field::POSITION, positions(&groups))];
        Ok(vec![encode(body, sorted_by, id), encode(map, Vec::new(), id.wrapping_add(1))])
    }
}
