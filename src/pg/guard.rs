//! The boundary between PostgreSQL and our callbacks.
//!
//! pgrx turns a PostgreSQL error into a panic, so that Rust frames unwind, and then raises a new error from a few of
//! its fields. That loses the constraint, the column, the position, the context and any SQLSTATE that pgrx does not
//! know. Our hooks enclose every statement in the server, so we keep a copy of the error and raise that instead.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, panic::CaughtError};

// Unguarded: each is called where an error must go straight to PostgreSQL, and no frame owns anything.
unsafe extern "C-unwind" {
    fn CopyErrorData() -> *mut pg_sys::ErrorData;
    fn ThrowErrorData(error: *mut pg_sys::ErrorData);
}

/// The latest report that was made inside a guard.
struct Kept {
    parent: pg_sys::MemoryContext,
    memory: pg_sys::MemoryContext,
    report: *mut pg_sys::ErrorData,
}

/// Called for each report, after the callbacks inside the guard have added their context.
unsafe extern "C-unwind" fn keep(kept: *mut c_void) {
    // SAFETY: the argument is the guard's `Kept`, which outlives its place on the callback stack. The contexts are
    // valid, and nothing is allocated in a critical section.
    unsafe {
        let kept = &mut *kept.cast::<Kept>();
        kept.report = null_mut();
        if pg_sys::CritSectionCount == 0 {
            if kept.memory.is_null() {
                kept.memory = super::memory::Context::from_raw(kept.parent).run(super::memory::Context::new).raw();
            }
            let memory = super::memory::Context::from_raw(kept.memory);
            memory.reset();
            kept.report = memory.run(|| CopyErrorData());
        }
    }
}

/// Runs the body of a function that PostgreSQL calls. The function must own nothing outside `work`.
#[inline]
pub fn guard<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the callback is removed before this frame ends. When an error leaves it, the frame owns nothing, and
    // the copy stays in the caller's memory until the abort.
    unsafe {
        let mut kept = Kept { parent: pg_sys::CurrentMemoryContext, memory: null_mut(), report: null_mut() };
        let outer = pg_sys::error_context_stack;
        let mut callback =
            pg_sys::ErrorContextCallback { previous: outer, callback: Some(keep), arg: (&raw mut kept).cast() };
        pg_sys::error_context_stack = &raw mut callback;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        pg_sys::error_context_stack = outer;
        match outcome {
            Ok(result) => {
                if !kept.memory.is_null() {
                    pg_sys::MemoryContextDelete(kept.memory);
                }
                result
            }
            Err(panic) => {
                let is_kept = kept.report.as_ref().is_some_and(|report| report.elevel == pg_sys::PGERROR as i32);
                if !is_kept || !matches!(panic.downcast_ref(), Some(CaughtError::PostgresError(_))) {
                    return pgrx::pgrx_extern_c_guard(|| resume_unwind(panic));
                }
                drop(panic);
                ThrowErrorData(kept.report);
                unreachable!("an error does not return")
            }
        }
    }
}
