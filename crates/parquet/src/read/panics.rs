//! The library panics on some damage. That is the file's fault, so it becomes an error and stays out of the log.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::{Error, Result};

thread_local!(static IS_CONTAINED: Cell<bool> = const { Cell::new(false) });

/// `work` must not call the server, whose errors are panics too.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_CONTAINED.get() {
                earlier(about);
            }
        }));
    });
    IS_CONTAINED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(false);
    outcome.unwrap_or_else(|_| Err(Error::damaged("it cannot be decoded")))
}
