//! The tokens of the rows that ON CONFLICT may still take back. Others wait for a token, not its whole transaction.
//!
//! Heap's way of putting the token into the tuple is closed to us: it logs a confirmation, on which logical decoding
//! fails when it has been told to skip the insert.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use pgrx::pg_sys::TransactionId;

use super::memory;

/// A transaction id above its token. One that is overwritten is waited for as a whole.
pub(super) type Tokens = [AtomicU64; 4096];

fn place(xid: TransactionId) -> &'static AtomicU64 {
    let tokens = &memory().tokens;
    &tokens[xid.into_inner() as usize % tokens.len()]
}

pub fn begin(xid: TransactionId, token: u32) {
    place(xid).store(u64::from(xid.into_inner()) << 32 | u64::from(token), SeqCst);
}

/// A row that is taken back must have its mark by now.
pub fn end(xid: TransactionId) {
    let _ = place(xid).try_update(SeqCst, SeqCst, |own| ((own >> 32) as u32 == xid.into_inner()).then_some(0));
}

pub fn token_of(xid: TransactionId) -> Option<u32> {
    let own = place(xid).load(SeqCst);
    ((own >> 32) as u32 == xid.into_inner()).then_some(own as u32)
}
