//! The vectorised executor: scans, expressions, grouping and top-N over one table, on threads.
//!
//! Nothing here links PostgreSQL. What only PostgreSQL can do is behind [`Table`], which is never `Sync`, so only
//! the thread that started a query can call it.

pub mod aggregate;
pub mod encode;
mod error;
pub mod expr;
mod order;
pub mod scan;
pub mod threads;
pub mod top_n;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use doric_columns::mask::Mask;
use doric_columns::segment::Header;
use doric_columns::{Batch, Part, Vector};

pub use error::{Error, Fault, Result};
pub use order::{Collator, Order, trim_padding};

/// A table as one snapshot sees it, and the server around it.
pub trait Table {
    fn parts(&self) -> usize;

    /// What is known of a part without reading its rows.
    fn outline(&self, part: usize) -> Outline;

    fn open(&self, part: usize) -> Part;

    /// Lets the server cancel the query, by unwinding, and take back the pages of finished parts.
    fn poll(&self);
}

#[derive(Debug, Clone)]
pub struct Outline {
    pub rows: usize,
    /// Absent for small runs.
    pub header: Option<Arc<Header>>,
    /// A set bit for each deleted row, if there is one.
    pub deleted: Option<Arc<Mask>>,
}

/// Evaluates the expressions that have no kernel.
pub trait Host {
    /// Expression number `id` on each of `rows` rows.
    fn evaluate(&self, id: usize, arguments: &[Vector], rows: usize) -> Vector;
}

/// What a query may use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub table: &'a dyn Table,
    pub host: &'a dyn Host,
    pub threads: usize,
    pub counters: &'a scan::Counters,
}

/// A query's result, a batch at a time. No thread runs and no page is pinned between calls.
pub trait Stream {
    fn next(&mut self, context: Context) -> Result<Option<Batch>>;
}
