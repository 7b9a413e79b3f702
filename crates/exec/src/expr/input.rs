//! The rows that an expression is evaluated on.

use std::cell::RefCell;

use doric_columns::{Batch, PartReader, Rows, Vector};

use super::Expr;
use crate::{Host, Result};

/// Produces any rows of any of its columns.
pub trait Columns {
    fn column(&self, column: usize, rows: &Rows) -> Result<Vector>;
}

impl Columns for PartReader<'_> {
    fn column(&self, column: usize, rows: &Rows) -> Result<Vector> {
        Ok(PartReader::column(self, column, rows)?)
    }
}

impl Columns for Batch {
    fn column(&self, column: usize, rows: &Rows) -> Result<Vector> {
        Ok(rows.of(&self.columns[column]))
    }
}

/// Some rows of a source. A column is decoded when it is first used, and for these rows only.
pub struct Input<'a> {
    source: &'a dyn Columns,
    pub positions: Rows<'a>,
    /// Present only on the backend thread.
    pub(super) host: Option<&'a dyn Host>,
    decoded: RefCell<Vec<(usize, Vector)>>,
}

impl<'a> Input<'a> {
    pub fn new(source: &'a dyn Columns, positions: Rows<'a>, host: Option<&'a dyn Host>) -> Self {
        Self { source, positions, host, decoded: RefCell::default() }
    }

    pub fn rows(&self) -> usize {
        self.positions.count()
    }

    pub fn column(&self, column: usize) -> Result<Vector> {
        if let Some((_, vector)) = self.decoded.borrow().iter().find(|decoded| decoded.0 == column) {
            return Ok(vector.clone());
        }
        let vector = self.source.column(column, &self.positions)?;
        self.decoded.borrow_mut().push((column, vector.clone()));
        Ok(vector)
    }

    /// Calls `work` with the given ascending rows of this input.
    pub fn with_rows<R>(&self, rows: &[u32], work: impl FnOnce(&Input) -> R) -> R {
        if rows.len() == self.rows() {
            return work(self);
        }
        let positions: Vec<u32> = rows.iter().map(|&row| self.positions.get(row as usize) as u32).collect();
        work(&Input::new(self.source, Rows::Listed(&positions), self.host))
    }

    /// Calls `work` with the rows that pass every filter, if any does. Each filter sees only what passed the last.
    pub fn filtered<'e>(
        &self,
        mut filters: impl Iterator<Item = &'e Expr>,
        work: &mut dyn FnMut(&Input) -> Result<()>,
    ) -> Result<()> {
        if self.rows() == 0 {
            return Ok(());
        }
        let Some(filter) = filters.next() else { return work(self) };
        let passed = doric_columns::mask::positions(&filter.test(self)?.is_true());
        self.with_rows(&passed, |rest| rest.filtered(filters, work))
    }

    /// Calls `work` with consecutive pieces of at most `rows` rows.
    pub fn for_each_piece(&self, rows: usize, mut work: impl FnMut(&Input) -> Result<()>) -> Result<()> {
        if self.rows() <= rows {
            return work(self);
        }
        self.positions.chunks(rows).try_for_each(|piece| work(&Input::new(self.source, piece, self.host)))
    }
}
