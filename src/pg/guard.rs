//! The boundary between PostgreSQL and our callbacks.
//!
//! pgrx turns a PostgreSQL error into a panic, so that Rust frames unwind, and then raises a new error from a few of
//! its fields. That loses the constraint, the column, the position, the context and any SQLSTATE that pgrx does not
//! know. Our hooks enclose every statement in the server, so we keep a copy of the error and raise that instead.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, panic::CaughtError};

use super::memory::Context;

// Unguarded: each is called where an error must go straight to PostgreSQL, and no frame owns anything.
unsafe extern "C-unwind" {
    fn CopyErrorData() -> *mut pg_sys::ErrorData;
    fn ThrowErrorData(error: *mut pg_sys::ErrorData);
}

/// An exception handler may raise an earlier error again, after it has caught others.
const KEPT_ERRORS: usize = 4;

/// The latest errors that were reported inside a guard, newest first, each with its memory. The last place is for
/// the report at hand.
struct Kept {
    parent: pg_sys::MemoryContext,
    errors: [(pg_sys::MemoryContext, *mut pg_sys::ErrorData); KEPT_ERRORS + 1],
}

/// Called for each report, after the callbacks inside the guard have added their context.
unsafe extern "C-unwind" fn keep(kept: *mut c_void) {
    // SAFETY: the argument is the guard's `Kept`, which outlives its place on the callback stack. The contexts are
    // valid, and nothing is allocated in a critical section.
    unsafe {
        let kept = &mut *kept.cast::<Kept>();
        if pg_sys::CritSectionCount == 0 {
            let (memory, report) = &mut kept.errors[KEPT_ERRORS];
            if memory.is_null() {
                *memory = Context::from_raw(kept.parent).run(Context::new).raw();
            }
            Context::from_raw(*memory).reset();
            *report = Context::from_raw(*memory).run(|| CopyErrorData());
            if (**report).elevel == pg_sys::PGERROR as i32 {
                kept.errors.rotate_right(1);
            }
        }
    }
}

/// Runs the body of a function that PostgreSQL calls. The function must own nothing outside `work`.
#[inline]
pub fn guard<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the callback is removed before this frame ends. When an error leaves it, the frame owns nothing, and
    // the copy stays in the caller's memory until the abort.
    unsafe {
        let mut kept =
            Kept { parent: pg_sys::CurrentMemoryContext, errors: [(null_mut(), null_mut()); KEPT_ERRORS + 1] };
        let outer = pg_sys::error_context_stack;
        let mut callback =
            pg_sys::ErrorContextCallback { previous: outer, callback: Some(keep), arg: (&raw mut kept).cast() };
        pg_sys::error_context_stack = &raw mut callback;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        pg_sys::error_context_stack = outer;
        match outcome {
            Ok(result) => {
                kept.errors.iter().filter(|own| !own.0.is_null()).for_each(|own| pg_sys::MemoryContextDelete(own.0));
                result
            }
            Err(panic) => {
                let is_same = |kept: &*mut pg_sys::ErrorData| match (kept.as_ref(), panic.downcast_ref()) {
                    (Some(kept), Some(CaughtError::PostgresError(caught))) => {
                        super::c_text(kept.message) == caught.message()
                    }
                    _ => false,
                };
                let Some(error) = kept.errors[..KEPT_ERRORS].iter().map(|own| own.1).find(is_same) else {
                    return pgrx::pgrx_extern_c_guard(|| resume_unwind(panic));
                };
                drop(panic);
                ThrowErrorData(error);
                unreachable!("an error does not return")
            }
        }
    }
}
