//! The generations that this transaction writes into.
//!
//! A transaction joins a table's current generation at its first write and stays in it. Its shared lock keeps
//! compaction from closing the generation, so every state that anyone can see until it ends lists it as open.

use std::cell::RefCell;

use doric_columns::directory::{Author, Entry};
use foldhash::HashMap;
use pgrx::pg_sys::{self, Oid, SubTransactionId};

use super::{Directory, Stamp};
use crate::pg::locks::{Purpose, TableLock};
use crate::pg::{self, transaction};

#[derive(Default)]
struct Written {
    /// There are several only if the table was truncated. A subtransaction that aborts loses its lock.
    generations: Vec<(u64, SubTransactionId)>,
    tally: Tally,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub deltas: u64,
    pub ended_rows: u64,
}

thread_local! {
    static TABLES: RefCell<HashMap<Oid, Written>> = RefCell::default();
}

pub(super) fn joined(table: Oid) -> Vec<u64> {
    TABLES.with_borrow(|tables| tables.get(&table).iter().flat_map(|own| &own.generations).map(|own| own.0).collect())
}

pub(super) fn count_delta(table: Oid, entry: &Entry) {
    TABLES.with_borrow_mut(|tables| {
        let tally = &mut tables.entry(table).or_default().tally;
        tally.deltas += 1;
        if let Entry::Change(change) = entry
            && change.act.ends_row()
        {
            tally.ended_rows += change.mark.ids.iter().count() as u64;
        }
    });
}

/// What this transaction has written to each table.
pub fn tallies() -> Vec<(Oid, Tally)> {
    TABLES.with_borrow(|tables| tables.iter().map(|(table, written)| (*table, written.tally)).collect())
}

pub fn end_transaction() {
    TABLES.with_borrow_mut(HashMap::clear);
}

pub fn abort_subtransaction(ended: SubTransactionId) {
    TABLES.with_borrow_mut(|tables| tables.values_mut().for_each(|own| own.generations.retain(|own| own.1 < ended)));
}

impl Directory {
    fn join_generation(&self) -> u64 {
        let (table, state) = (self.store.table.oid(), &self.latest().state);
        if let Some(own) = joined(table).into_iter().find(|&own| state.open_generations().any(|open| open == own)) {
            return own;
        }
        let mut generation = state.current;
        loop {
            let lock = TableLock::shared(table, Purpose::Generation(generation));
            lock.take();
            // Only a generation that a committed state has sealed can be closed.
            let current = self.latest().state.current;
            if current == generation {
                break;
            }
            lock.release();
            generation = current;
        }
        let subtransaction = pg::current_subtransaction();
        TABLES
            .with_borrow_mut(|tables| tables.entry(table).or_default().generations.push((generation, subtransaction)));
        generation
    }

    pub fn has_been_written(&self) -> bool {
        !joined(self.store.table.oid()).is_empty()
    }

    /// For what a command writes. It may wait, so no short lock may be held.
    pub fn stamp(&self, command: pg_sys::CommandId) -> Stamp {
        transaction::current_xid();
        let author = Author::Writer { full_xid: transaction::top_full_xid(), generation: self.join_generation() };
        Stamp { author, command, frozen: false }
    }
}
