//! Takes a row, waiting for those who have it as heap does.

use doric_columns::directory::{Act, Mode, Place, RowChange};
use pgrx::pg_sys::{self, TransactionId, XLTW_Oper};

use super::{Hold, Marker, Pending, Verdict};
use crate::pg::error::{Code, report};
use crate::pg::relation::Relation;
use crate::pg::transaction::Standing;
use crate::store::tid::tid_of;
use crate::store::{Directory, Stamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Wait,
    Skip,
    Fail,
}

#[derive(Debug, Clone, Copy)]
pub enum Outcome {
    Taken { was_locked: bool },
    Ended(Hold),
    WouldBlock,
}

/// Waits for a transaction that has a key, or a row that will be looked up again.
pub fn wait_for(xid: TransactionId) {
    // SAFETY: with no operation named, it uses no relation.
    unsafe { pg_sys::XactLockTableWait(xid, std::ptr::null_mut(), std::ptr::null_mut(), XLTW_Oper::XLTW_None) };
}

/// A place in the line for one row, so that waiters are served in turn.
struct Turn {
    table: Relation,
    tid: pg_sys::ItemPointerData,
    mode: pg_sys::LOCKMODE,
    is_taken: bool,
}

impl Turn {
    fn new(table: Relation, row: RowChange) -> Self {
        let mode = match row.act.mode() {
            Mode::KeyShare => pg_sys::AccessShareLock,
            Mode::Share => pg_sys::RowShareLock,
            Mode::NoKeyUpdate => pg_sys::ExclusiveLock,
            Mode::Update => pg_sys::AccessExclusiveLock,
        };
        Self { table, tid: tid_of(row.place.id), mode: mode as i32, is_taken: false }
    }

    /// Returns false if it would have had to wait. One who has a lock already skips the line, which may wait for it.
    fn wait(&mut self, xid: TransactionId, act: Act, has_lock: bool, patience: Patience) -> bool {
        let (table, tid) = (self.table.raw(), &raw mut self.tid);
        let operation = match act {
            Act::Lock(_) => XLTW_Oper::XLTW_Lock,
            Act::Update { .. } => XLTW_Oper::XLTW_Update,
            Act::Delete | Act::Move => XLTW_Oper::XLTW_Delete,
        };
        // SAFETY: the table is open.
        unsafe {
            if patience != Patience::Wait {
                return pg_sys::ConditionalXactLockTableWait(xid, false);
            }
            if !has_lock && !std::mem::replace(&mut self.is_taken, true) {
                pg_sys::LockTuple(table, tid, self.mode);
            }
            pg_sys::XactLockTableWait(xid, table, tid, operation);
        }
        true
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_taken {
            // SAFETY: we hold the lock.
            crate::pg::unless_unwinding(|| unsafe {
                pg_sys::UnlockTuple(self.table.raw(), &raw mut self.tid, self.mode)
            });
        }
    }
}

impl Marker {
    pub fn take(
        &mut self,
        directory: &Directory,
        stamp: Stamp,
        mut row: RowChange,
        mut pending: Option<&mut Pending>,
        patience: Patience,
    ) -> Outcome {
        let (table, first) = (directory.store.table, row.place.id);
        let mut turn = Turn::new(table, row);
        loop {
            match self.try_one(directory, stamp, row, pending.as_deref_mut().filter(|_| row.place.id == first)) {
                Verdict::Free { update: Some(Hold { successor: Some(id), .. }), .. } => {
                    row.place = Place { id, position: None }
                }
                Verdict::Free { held, .. } => return Outcome::Taken { was_locked: held.is_some() },
                Verdict::Ended(Hold { standing: Standing::Own(_), .. }) if row.place.id != first => {
                    return Outcome::Taken { was_locked: true };
                }
                Verdict::Ended(hold) => return Outcome::Ended(hold),
                Verdict::Wait { xid, held }
                    if turn.wait(xid, row.act, held.is_some() || row.place.id != first, patience) =>
                {
                    // The version that a key-share lock had gone on to may have been rolled back.
                    row.place = if row.place.id == first { row.place } else { Place { id: first, position: None } };
                }
                Verdict::Wait { .. } if patience == Patience::Skip => return Outcome::WouldBlock,
                Verdict::Wait { .. } => report(
                    Code::ERRCODE_LOCK_NOT_AVAILABLE,
                    format!("could not obtain lock on row in relation \"{}\"", table.name()),
                )
                .raise(),
            }
            crate::pg::check_for_interrupts();
        }
    }
}
