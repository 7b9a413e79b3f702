//! Transaction ids, and what has become of them.

use pgrx::pg_sys::{self, CommandId, TransactionId};

/// What has become of the transaction that made something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is ours, from this command.
    Own(CommandId),
    Running,
    Committed,
    Aborted,
}

/// The id of the current subtransaction, which is about to write.
pub fn current_xid() -> TransactionId {
    // SAFETY: we are inside a transaction.
    unsafe { pg_sys::GetCurrentTransactionId() }
}

pub fn top_full_xid() -> u64 {
    // SAFETY: we are inside a transaction.
    unsafe { pg_sys::GetTopFullTransactionId() }.value
}

pub fn is_own(xid: TransactionId) -> bool {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid) }
}

pub fn is_running(xid: TransactionId) -> bool {
    // SAFETY: it only reads shared state.
    unsafe { pg_sys::TransactionIdIsInProgress(xid) }
}

pub fn precedes(earlier: TransactionId, later: TransactionId) -> bool {
    // SAFETY: arithmetic.
    unsafe { pg_sys::TransactionIdPrecedes(earlier, later) }
}

fn next_full_xid() -> u64 {
    // SAFETY: it only reads shared state.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value
}

/// The 64-bit form of an id that has not yet been frozen away.
pub fn widen(xid: TransactionId) -> u64 {
    let next = next_full_xid();
    next - u64::from((next as u32).wrapping_sub(xid.into_inner()))
}

/// The 32-bit form of an id, if that can still be compared with others.
pub fn if_recent(full_xid: u64) -> Option<TransactionId> {
    (next_full_xid().wrapping_sub(full_xid) < 1 << 31).then(|| TransactionId::from(full_xid as u32))
}

/// The 32-bit form of an id, if its transaction is ours or is running.
pub fn if_unfinished(full_xid: u64) -> Option<TransactionId> {
    if_recent(full_xid).filter(|&xid| is_own(xid) || is_running(xid))
}

/// Whether every snapshot, now and later, follows a transaction that has committed.
pub fn all_snapshots_follow(table: super::relation::Relation, xid: TransactionId) -> bool {
    // SAFETY: the table is open.
    xid == pg_sys::FrozenTransactionId
        || unsafe { pg_sys::GlobalVisTestIsRemovableXid(pg_sys::GlobalVisTestFor(table.raw()), xid) }
}

/// The oldest transaction whose changes some snapshot may not see.
pub fn horizon(table: super::relation::Relation) -> TransactionId {
    // SAFETY: the table is open.
    unsafe { pg_sys::GetOldestNonRemovableTransactionId(table.raw()) }
}

pub fn keeps_one_snapshot() -> bool {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

pub fn is_parallel() -> bool {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::IsInParallelMode() }
}

pub fn is_serializable() -> bool {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

/// Changes this process's status flags, which say how others treat it.
pub fn change_status(change: impl FnOnce(u8) -> u8) {
    /// `ProcArrayLock`'s place among the main locks.
    const PROCESS_ARRAY: usize = 4;
    // SAFETY: the process is in the process array, whose lock guards both copies of its flags.
    unsafe {
        let (lock, own) = (&raw mut (*pg_sys::MainLWLockArray.add(PROCESS_ARRAY)).lock, &mut *pg_sys::MyProc);
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        own.statusFlags = change(own.statusFlags);
        *(*pg_sys::ProcGlobal).statusFlags.add(own.pgxactoff as usize) = own.statusFlags;
        pg_sys::LWLockRelease(lock);
    }
}

/// The id before one that is in use.
pub fn before(xid: TransactionId) -> TransactionId {
    let earlier = TransactionId::from(xid.into_inner().wrapping_sub(1));
    if earlier.into_inner() < pg_sys::FirstNormalTransactionId.into_inner() {
        pg_sys::MaxTransactionId
    } else {
        earlier
    }
}

/// Runs `work` in a transaction of its own, in a background process.
pub fn run<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: no transaction is open. After an error, the process aborts this one.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        pg_sys::CommitTransactionCommand();
        result
    }
}
