//! Snapshots that also see all that this transaction has written, in any command.

use pgrx::pg_sys;

pub struct Snapshot {
    raw: pg_sys::Snapshot,
    registered: bool,
}

impl Snapshot {
    /// # Safety
    /// `raw` stays valid while the result is used.
    pub unsafe fn borrowed(raw: pg_sys::Snapshot) -> Self {
        Self { raw, registered: false }
    }

    /// Sees every tuple that is still there.
    pub fn any() -> Self {
        Self { raw: &raw mut pg_sys::SnapshotAnyData, registered: false }
    }

    /// Sees what is committed at the moment that each tuple is looked at. That is no consistent state.
    pub fn committed() -> Self {
        Self { raw: &raw mut pg_sys::SnapshotSelfData, registered: false }
    }

    /// What is committed now.
    pub fn latest() -> Self {
        // SAFETY: we are inside a transaction. Parallel mode forbids new snapshots, but there only a table that
        // this transaction created is written, which nobody else can change.
        unsafe {
            if pg_sys::IsInParallelMode() {
                Self::committed()
            } else {
                Self::with_own_writes(pg_sys::GetLatestSnapshot())
            }
        }
    }

    /// The transaction's snapshot, if its isolation level keeps one throughout.
    pub fn of_transaction() -> Option<Self> {
        // SAFETY: we are inside a transaction.
        unsafe {
            let keeps_one = pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 && !pg_sys::IsInParallelMode();
            keeps_one.then(|| Self::with_own_writes(pg_sys::GetTransactionSnapshot()))
        }
    }

    /// The running statement's snapshot.
    pub fn of_statement() -> Option<Self> {
        // SAFETY: an active snapshot is valid.
        unsafe { pg_sys::ActiveSnapshotSet().then(|| Self::with_own_writes(pg_sys::GetActiveSnapshot())) }
    }

    unsafe fn with_own_writes(base: pg_sys::Snapshot) -> Self {
        // SAFETY: the caller passes a valid snapshot. The copy is ours alone, so changing it affects nobody.
        unsafe {
            pg_sys::PushCopiedSnapshot(base);
            let raw = pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot());
            pg_sys::PopActiveSnapshot();
            (*raw).curcid = pg_sys::CommandId::MAX;
            Self { raw, registered: true }
        }
    }

    pub fn raw(&self) -> pg_sys::Snapshot {
        self.raw
    }

    pub fn is_mvcc(&self) -> bool {
        // SAFETY: the snapshot is valid.
        unsafe { (*self.raw).snapshot_type == pg_sys::SnapshotType::SNAPSHOT_MVCC }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if self.registered {
            // SAFETY: we registered it, under the same resource owner.
            super::unless_unwinding(|| unsafe { pg_sys::UnregisterSnapshot(self.raw) });
        }
    }
}
