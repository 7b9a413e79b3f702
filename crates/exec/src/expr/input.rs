//! The rows that an expression is evaluated on.

use std::cell::RefCell;

use doric_columns::{Batch, Rows, Vector};

use super::Expr;
use crate::Result;
use crate::pipeline::Next;
use crate::threads::Worker;

/// Produces a column for any of its rows.
pub(crate) type Columns<'a> = &'a dyn Fn(usize, &Rows) -> Result<Vector>;

/// Some rows of a source. A column is made when it is first used, and for these rows only.
pub struct Input<'a> {
    source: Columns<'a>,
    positions: Rows<'a>,
    pub(crate) worker: Worker<'a>,
    made: RefCell<Vec<(usize, Vector)>>,
}

impl<'a> Input<'a> {
    pub(crate) fn new(source: Columns<'a>, positions: Rows<'a>, worker: Worker<'a>) -> Self {
        Self { source, positions, worker, made: RefCell::default() }
    }

    /// Calls `work` with the rows of a batch, whose columns have the given numbers.
    pub(crate) fn of_batch<R>(columns: &[usize], batch: &Batch, worker: Worker, work: impl FnOnce(&Input) -> R) -> R {
        let source = |column, rows: &Rows| {
            let at = columns.iter().position(|&own| own == column).expect("a batch has the columns that are wanted");
            Ok(rows.of(&batch.columns[at]))
        };
        work(&Input::new(&source, Rows::Range(0..batch.rows), worker))
    }

    pub fn rows(&self) -> usize {
        self.positions.count()
    }

    fn known(&self, column: usize) -> Option<Vector> {
        self.made.borrow().iter().find(|made| made.0 == column).map(|made| made.1.clone())
    }

    pub fn column(&self, column: usize) -> Result<Vector> {
        if let Some(vector) = self.known(column) {
            return Ok(vector);
        }
        let vector = (self.source)(column, &self.positions)?;
        self.made.borrow_mut().push((column, vector.clone()));
        Ok(vector)
    }

    pub(crate) fn batch(&self, columns: &[usize]) -> Result<Batch> {
        Ok(Batch { rows: self.rows(), columns: columns.iter().map(|&own| self.column(own)).collect::<Result<_>>()? })
    }

    /// A column for some of the rows.
    pub(crate) fn column_at(&self, column: usize, rows: &Rows) -> Result<Vector> {
        match (self.known(column), &self.positions) {
            _ if rows.count() == self.rows() => self.column(column),
            (Some(vector), _) => Ok(rows.of(&vector)),
            (None, Rows::Listed(own)) => (self.source)(column, &Rows::Listed(&rows.pick(own))),
            (None, Rows::Range(own)) => match rows {
                Rows::Range(range) => (self.source)(column, &self.positions.slice(range.clone())),
                _ if own.start == 0 => (self.source)(column, rows),
                Rows::Listed(rows) => {
                    (self.source)(column, &Rows::Listed(&doric_columns::simd::map(rows, |row| row + own.start as u32)))
                }
            },
        }
    }

    pub(crate) fn with<R>(&self, rows: Rows, work: impl FnOnce(&Input) -> R) -> R {
        if rows.count() == self.rows() {
            return work(self);
        }
        work(&Input::new(&|column, rows| self.column_at(column, rows), rows, self.worker))
    }

    /// Calls `work` with the given ascending rows of this input.
    pub fn with_rows<R>(&self, rows: &[u32], work: impl FnOnce(&Input) -> R) -> R {
        self.with(Rows::Listed(rows), work)
    }

    /// Passes on the rows with more columns. `make` is given the place in `columns` of the one that is wanted.
    pub(crate) fn extended(&self, columns: &[usize], make: Columns, next: Next) -> Result<()> {
        let source = |column, rows: &Rows| match columns.iter().position(|&own| own == column) {
            Some(at) => make(at, rows),
            None => self.column_at(column, rows),
        };
        next(&Input::new(&source, Rows::Range(0..self.rows()), self.worker))
    }

    /// Passes on the rows that pass every filter, if any does. Each filter sees only what passed the last.
    pub(crate) fn filtered<'e>(&self, mut filters: impl Iterator<Item = &'e Expr>, next: Next) -> Result<()> {
        if self.rows() == 0 {
            return Ok(());
        }
        let Some(filter) = filters.next() else { return next(self) };
        let passed = doric_columns::mask::positions(&filter.test(self)?.is_true());
        self.with_rows(&passed, |rest| rest.filtered(filters, next))
    }

    /// Passes on consecutive pieces of at most `rows` rows.
    pub(crate) fn for_each_piece(&self, rows: usize, next: Next) -> Result<()> {
        let pieces = self.rows().div_ceil(rows).max(1);
        let all = Rows::Range(0..self.rows());
        all.chunks(self.rows().div_ceil(pieces).next_multiple_of(1024).max(1))
            .try_for_each(|piece| self.worker.poll().and_then(|()| self.with(piece, &mut *next)))
    }
}
