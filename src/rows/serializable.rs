//! Predicate locks for SERIALIZABLE. They are taken on the user's table, never on its directory.
//!
//! A reader locks before it reads and a writer checks after it writes, so one of them notices the other. A key that is
//! looked up without an index is locked as a page, chosen by its hash.

use std::ptr::null;

use pgrx::pg_sys;

use crate::pg::relation::Relation;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::is_serializable;
use crate::pg::version;
use crate::store::tid::tid_of;

fn key_page(hash: u64) -> u32 {
    (hash >> 34) as u32 | 1 << 31
}

pub fn reading_row(table: Relation, id: u64, snapshot: &Snapshot) {
    if is_serializable() && !snapshot.is_ours() {
        // SAFETY: the table is open and the snapshot valid.
        unsafe { version::PredicateLockTID(table.raw(), &tid_of(id), snapshot.raw(), pg_sys::InvalidTransactionId) };
    }
}

pub fn reading_key(table: Relation, hash: impl FnOnce() -> u64, snapshot: &Snapshot) {
    if is_serializable() {
        // SAFETY: the table is open and the snapshot valid.
        unsafe { version::PredicateLockPage(table.raw(), key_page(hash()), snapshot.raw()) };
    }
}

/// After rows have been ended, or added. `keys` are the hashes of all keys that are affected.
pub fn wrote(table: Relation, ended: impl Iterator<Item = u64>, keys: impl Iterator<Item = u64>) {
    if is_serializable() {
        // SAFETY: the table is open.
        let check = |tid, block| unsafe { version::CheckForSerializableConflictIn(table.raw(), tid, block) };
        check(null(), pg_sys::InvalidBlockNumber);
        for tid in ended.map(tid_of) {
            check(&raw const tid, pgrx::itemptr::item_pointer_get_both(tid).0);
        }
        keys.for_each(|hash| check(null(), key_page(hash)));
    }
}
