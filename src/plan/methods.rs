//! Tables of callbacks for custom plan nodes.

use pgrx::pg_sys;

/// Lets a table of callbacks, which points to its name, be a `static`.
pub struct Methods<T>(pub T);

// SAFETY: the table and its name are never written.
unsafe impl<T> Sync for Methods<T> {}

// SAFETY: null pointers and absent callbacks are all zeros.
pub const NO_EXECUTION: pg_sys::CustomExecMethods = unsafe { std::mem::zeroed() };
