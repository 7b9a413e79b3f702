//! Background compaction: writers report their deltas, a launcher starts workers where they are needed, and where
//! none can come or keep up, a writer compacts at its own commit.

mod compactor;
mod launcher;
pub mod process;
mod upkeep;

use std::cell::RefCell;

use pgrx::pg_sys;

use crate::pg;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::settings;
use crate::shared::backlog::{self, Phase};
use crate::store::Store;
use crate::store::generation::{self, Tally};

/// A writer folds for itself when others have left this many deltas waiting.
const OVERDUE_DELTAS: u64 = 100_000;
/// And for a table that no worker knows of, when it has written this many.
const UNREPORTED_DELTAS: u64 = 4_000;
const ENDED_ROWS_PER_DELTA: u64 = 16;
const MAX_UNREPORTED_TABLES: usize = 10_000;

thread_local!(static UNREPORTED: RefCell<foldhash::HashMap<pg_sys::Oid, u64>> = RefCell::default());

pub fn install() {
    // SAFETY: this runs in the postmaster, while libraries are preloaded.
    unsafe { pg_sys::RegisterBackgroundWorker(&mut process::describe("doric launcher", "doric_launcher", Some(5))) };
}

/// Shows in `doric.compactions` until it is dropped. A worker then comes to see what is left to do.
pub struct Work;

impl Work {
    pub fn begin(table: Relation, phase: Phase) -> Option<Self> {
        (!table.is_temporary()).then(|| {
            process::give_up_at_exit();
            backlog::begin(table.oid(), phase);
            Self
        })
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if std::thread::panicking() { backlog::give_up() } else { backlog::end(Some(backlog::PATIENCE)) }
    }
}

/// Has a worker look at a table soon, or at the table that this is the new file of.
pub fn look_at(table: Relation) {
    if !table.is_temporary() {
        backlog::add(table.owner_oid(), 0);
    }
}

/// Just before a transaction ends. Nothing reads after that, so it may compact under any isolation level.
pub fn report_writes(may_compact: bool) {
    for (oid, Tally { deltas, ended_rows }) in generation::tallies() {
        // The lock of a subtransaction that aborted is gone, and the new file of a rewrite is by now its table's.
        let Some(table) = OpenRelation::open_if_free(oid, Lock::Write).filter(|table| table.is_doric()) else {
            continue;
        };
        let is_overdue = match (!table.is_temporary()).then(|| backlog::add(oid, deltas)).flatten() {
            Some(waiting) => waiting - deltas >= OVERDUE_DELTAS,
            None => UNREPORTED.with_borrow_mut(|tables| {
                // Dropped tables are not heard of, so now and then all start again.
                (tables.len() > MAX_UNREPORTED_TABLES).then(|| tables.clear());
                let count = tables.entry(oid).or_default();
                *count += deltas + ended_rows / ENDED_ROWS_PER_DELTA;
                *count >= UNREPORTED_DELTAS && tables.remove(&oid).is_some()
            }),
        };
        if is_overdue && may_compact && settings::autocompact() && crate::store::compaction::lock(oid, false) {
            let _work = Work::begin(*table, Phase::Folding);
            pg::memory::with_scratch(|| upkeep::catch_up(Store::of(*table), ended_rows));
        }
    }
}
