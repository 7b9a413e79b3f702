//! What a COPY FROM takes its rows from.

use std::rc::Rc;

use doric_columns::Batch;
use pgrx::pg_sys;

use crate::pg::slot::Slot;

pub enum Rows {
    /// Values of [`Source::columns`], in the named table's codecs. They fit their types, but domains are not checked.
    Batch(Batch),
    /// One row, which is in the slot with its defaults.
    InSlot,
    /// A row that ON_ERROR has dropped.
    Skipped,
}

/// Rows for the table that the statement names. Everything is called with [`Self::position`] in force, and in the
/// memory of one row.
pub trait Source {
    /// The numbers of the columns in a batch. It is first asked once there is a batch.
    fn columns(&self) -> Vec<i16>;

    /// The columns that [`Self::complete`] fills. All that are in neither list get their defaults.
    fn late_columns(&self) -> Vec<i16> {
        Vec::new()
    }

    /// Adds a line of CONTEXT to the report that is being made. It runs inside the other methods too.
    fn position(&self) -> Rc<dyn Fn()>;

    /// `slot` is a virtual slot of the table, and `context` is for evaluating defaults.
    fn next(&mut self, slot: Slot, context: *mut pg_sys::ExprContext) -> Option<Rows>;

    /// Makes the position that of a row of the last batch, or of one of its values.
    fn locate(&mut self, row: usize, column: Option<i16>);

    /// Puts the late columns of a row of the last batch in the slot. With `false`, it takes back that row and those
    /// after it.
    fn complete(&mut self, _row: usize, _slot: Slot) -> bool {
        true
    }

    /// Comes after the last row, outside the position, and before AFTER triggers.
    fn report(&self) {}

    /// Comes last, outside the position, unless there has been an error.
    fn close(self: Box<Self>);
}
