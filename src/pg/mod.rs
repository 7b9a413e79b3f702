//! Thin, safe wrappers over the parts of PostgreSQL that doric uses.
//!
//! Everything here runs on the backend thread, inside a transaction. A PostgreSQL error arrives as a panic, and the
//! abort that follows releases pins, locks and relations; so no `Drop` here calls PostgreSQL while unwinding.

pub mod attempt;
pub mod catalog;
pub mod collation;
pub mod ctype;
pub mod error;
pub mod evaluator;
mod guard;
mod icu;
pub mod locks;
pub mod memory;
pub mod node;
pub mod relation;
pub mod slot;
pub mod snapshot;
pub mod sql;
pub mod transaction;
pub mod version;
pub mod zone;

use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

pub use self::guard::guard;

thread_local! {
    static IS_ABANDONING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Runs a destructor's call into PostgreSQL, unless an error is unwinding.
pub fn unless_unwinding(release: impl FnOnce()) {
    if !std::thread::panicking() && !IS_ABANDONING.get() {
        release();
    }
}

/// Drops a value as an error would, for when an abort has already released what it held of PostgreSQL's.
pub fn abandon<T>(value: T) {
    IS_ABANDONING.set(true);
    drop(value);
    IS_ABANDONING.set(false);
}

pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}

/// A C string's bytes; empty for a null pointer.
///
/// # Safety
/// `text` is null or a C string that outlives `'a`.
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// A C string, for a message.
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn c_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { c_bytes(text) }).into_owned()
}

/// A copy in the current memory context, as a C string.
pub fn c_string(text: impl AsRef<[u8]>) -> *mut c_char {
    let text = text.as_ref();
    // SAFETY: `pnstrdup` reads at most the given length.
    unsafe { pg_sys::pnstrdup(if text.is_empty() { c"".as_ptr() } else { text.as_ptr().cast() }, text.len()) }
}

/// Makes this transaction's changes so far visible to its later commands.
pub fn next_command() {
    // SAFETY: we are inside a transaction.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// The id of the current command, which is about to write.
pub fn writing_command() -> pg_sys::CommandId {
    // SAFETY: we are inside a transaction.
    unsafe { pg_sys::GetCurrentCommandId(true) }
}

pub fn current_user() -> pg_sys::Oid {
    // SAFETY: a backend always has a user.
    unsafe { pg_sys::GetUserId() }
}

pub fn current_subtransaction() -> pg_sys::SubTransactionId {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

pub fn current_database() -> pg_sys::Oid {
    // SAFETY: it only reads backend state.
    unsafe { pg_sys::MyDatabaseId }
}

/// Microseconds, as in a `timestamptz`.
pub fn now() -> i64 {
    // SAFETY: it only reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// Sleeps until woken, and then heeds a cancel.
pub fn sleep(time: std::time::Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, time.as_millis() as _, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    check_for_interrupts();
}
