//! The vectorised executor: scans, joins, grouping, sorting and windows, on threads.
//!
//! A [`Plan`] is opened into pipelines, each of which pushes the rows of a source through some steps to a sink. Every
//! column of a query has one number, and is read or computed only for the rows that need it.
//!
//! Nothing here links PostgreSQL. What only PostgreSQL can do is behind [`Server`], which is never `Sync`, so only
//! the thread that started a query can call it.

pub mod aggregate;
mod buffer;
pub mod derive;
pub mod encode;
mod error;
pub mod export;
pub mod expr;
pub mod find;
pub mod join;
mod memory;
mod order;
mod pipeline;
mod plan;
pub mod scan;
mod sieve;
pub mod sort;
mod stream;
pub mod threads;
pub mod top_n;
pub mod window;

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use doric_columns::mask::Mask;
use doric_columns::segment::Header;
use doric_columns::{Batch, Chunks, Kind, Part, Vector};

pub use error::{Error, Fault, Result};
pub use memory::Memory;
pub use order::{Collator, Order, trim_padding};
pub use plan::{Plan, Subquery};
pub use stream::Stream;

/// A table as one snapshot sees it.
pub trait Table {
    fn parts(&self) -> usize;

    /// What is known of a part without reading its rows.
    fn outline(&self, part: usize) -> Outline;

    fn open(&self, part: usize) -> Part;

    /// Lends a part to the calling thread, for so few rows that parsing its columns' descriptions again would show.
    fn with_few(&self, part: usize, work: FewRows) -> Result<()> {
        work(&self.open(part), &Chunks::default())
    }
}

pub type FewRows<'a> = &'a mut dyn FnMut(&Part, &Chunks) -> Result<()>;

#[derive(Debug, Clone)]
pub struct Outline {
    pub rows: usize,
    /// Absent for small runs.
    pub header: Option<Arc<Header>>,
    /// A set bit for each deleted row, if there is one.
    pub deleted: Option<Arc<Mask>>,
}

/// What a query needs of PostgreSQL. Any call may unwind with one of its errors.
pub trait Server {
    fn table(&self, table: usize) -> &dyn Table;

    /// Some columns of up to `rows` more rows of an input, and whether those are its last.
    fn fetch(&self, input: usize, columns: &[usize], rows: usize) -> (Batch, bool);

    /// Expression number `id`, which has no kernel, on each of `rows` rows.
    fn evaluate(&self, id: usize, arguments: &[Vector], rows: usize) -> Vector;

    /// Lets the server cancel the query, and take back the pages of finished parts.
    fn poll(&self);

    /// How many threads the query may use at the moment.
    fn threads(&self) -> usize;
}

/// Numbers a query's columns, and knows their kinds.
#[derive(Debug, Default)]
pub struct Kinds(RefCell<Vec<Kind>>);

impl Kinds {
    pub fn add(&self, kind: Kind) -> usize {
        self.0.borrow_mut().push(kind);
        self.next() - 1
    }

    /// The number that the next column will get.
    pub fn next(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn of(&self, column: usize) -> Kind {
        self.0.borrow()[column]
    }
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn take(&self) -> u64 {
        self.0.swap(0, Relaxed)
    }

    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Relaxed);
    }

    pub fn raise_to(&self, count: usize) {
        self.0.fetch_max(count as u64, Relaxed);
    }
}

/// What an operator or a whole query did, for EXPLAIN ANALYZE.
#[derive(Debug, Default)]
pub struct Counters {
    pub openings: Counter,
    pub rows: Counter,
    pub segments_read: Counter,
    pub segments_skipped: Counter,
    pub segments_summarized: Counter,
    pub segments_from_rollup: Counter,
    pub rows_skipped_by_prefix: Counter,
    pub rows_sieved: Counter,
    /// The most that the query has held in memory.
    pub memory_bytes: Counter,
    pub spilled_bytes: Counter,
    pub threads: Counter,
    /// Each table that a join has built: its rows, and how they are found.
    pub builds: Mutex<Vec<(usize, &'static str)>>,
}

impl Counters {
    /// A partitioned join, or one that is run again and again, builds more tables than anyone would read.
    const NOTED_BUILDS: usize = 16;

    fn note_build(&self, rows: usize, method: &'static str) {
        let mut builds = threads::lock(&self.builds);
        if builds.len() < Self::NOTED_BUILDS {
            builds.push((rows, method));
        }
    }
}

/// What a query may use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub server: &'a dyn Server,
    pub memory: &'a Arc<Memory>,
    pub kinds: &'a Kinds,
    pub counters: &'a Counters,
}
