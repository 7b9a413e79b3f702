//! What a backend remembers of a table between statements. It goes when PostgreSQL invalidates the table.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use pgrx::pg_sys::{self, Oid, TransactionId};

use super::Store;
use super::row::Recent;
use super::view::{Latest, View};
use crate::pg::transaction::Standing;
use crate::plan::statistics::{Figures, Subject};
use crate::write::definition::Definition;

#[derive(Default)]
pub struct Cached {
    pub definition: RefCell<Option<Rc<Definition>>>,
    pub(super) has_metapage: Cell<bool>,
    pub(super) latest: RefCell<Option<Rc<Latest>>>,
    /// The most recently loaded is last.
    pub(super) views: RefCell<Vec<Rc<View>>>,
    pub(super) recent: RefCell<Recent>,
    /// Rows that no snapshot sees if it follows the given transaction. A busy row leaves many behind in an index.
    pub ended: RefCell<HashMap<u64, (TransactionId, Standing)>>,
    /// When the planner last asked, the table's blocks then, and its rows.
    pub estimate: Cell<Option<(i64, u32, f64)>>,
    pub statistics: RefCell<HashMap<Subject, Rc<Figures>>>,
    /// For a partitioned table, whether all its partitions were doric tables when that was first asked.
    pub has_doric_partitions: OnceCell<bool>,
    /// The transaction in which it got its files from a job.
    pub last_exchange: OnceCell<Option<u64>>,
}

thread_local! {
    static TABLES: RefCell<HashMap<Oid, Rc<Cached>>> = RefCell::default();
    /// Those whose recent rows take memory.
    static HOLDING_ROWS: RefCell<Vec<Rc<Cached>>> = RefCell::default();
}

pub fn install() {
    unsafe extern "C-unwind" fn invalidate(_: pg_sys::Datum, table: Oid) {
        forget(table);
    }
    // SAFETY: the callback is static.
    unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(invalidate), pg_sys::Datum::null()) };
}

/// What is remembered of a table, if anything is.
pub fn peek(table: Oid) -> Option<Rc<Cached>> {
    TABLES.with_borrow(|tables| tables.get(&table).cloned())
}

/// Forgets one table, or all for an invalid OID.
pub fn forget(table: Oid) {
    TABLES
        .with_borrow_mut(|tables| if table == pg_sys::InvalidOid { tables.clear() } else { _ = tables.remove(&table) });
}

pub(super) fn note_holding_rows(cached: &Rc<Cached>) {
    HOLDING_ROWS.with_borrow_mut(|all| all.push(cached.clone()));
}

pub fn end_transaction() {
    HOLDING_ROWS.with_borrow_mut(|all| all.drain(..).for_each(|cached| _ = cached.recent.take()));
}

impl Store {
    pub fn cached(self) -> Rc<Cached> {
        TABLES.with_borrow_mut(|tables| tables.entry(self.table.oid()).or_default().clone())
    }
}
