//! Has the planner cost joins of doric tables as they will be run.

use pgrx::pg_sys;

use crate::settings;

/// What vectorized work on one row or value costs, beside PostgreSQL's own.
pub const VECTORIZED_SHARE: f64 = 0.05;

/// The planner's settings from before a search for joins. They come back when this is dropped.
pub struct JoinCosts {
    operator: f64,
    tuple: f64,
    work_mem: i32,
    merge_join: bool,
    memoize: bool,
}

impl JoinCosts {
    /// The paths for single tables have been costed by now. So a nested loop wins only where an index or a key finds
    /// so few rows that this beats a scan. A merge join would make the plan rely on an order.
    pub fn vectorized() -> Self {
        // SAFETY: these are settings of this backend.
        unsafe {
            let (operator, tuple) =
                (pg_sys::cpu_operator_cost * VECTORIZED_SHARE, pg_sys::cpu_tuple_cost * VECTORIZED_SHARE);
            let work_mem = pg_sys::work_mem.max((settings::work_mem() / 1024) as i32);
            Self {
                operator,
                tuple,
                work_mem,
                merge_join: pg_sys::enable_mergejoin && !pg_sys::enable_hashjoin,
                memoize: false,
            }
            .exchanged()
        }
    }

    fn exchange(&mut self) {
        // SAFETY: these are settings of this backend.
        unsafe {
            std::ptr::swap(&raw mut self.operator, &raw mut pg_sys::cpu_operator_cost);
            std::ptr::swap(&raw mut self.tuple, &raw mut pg_sys::cpu_tuple_cost);
            std::ptr::swap(&raw mut self.work_mem, &raw mut pg_sys::work_mem);
            std::ptr::swap(&raw mut self.merge_join, &raw mut pg_sys::enable_mergejoin);
            std::ptr::swap(&raw mut self.memoize, &raw mut pg_sys::enable_memoize);
        }
    }

    fn exchanged(mut self) -> Self {
        self.exchange();
        self
    }
}

impl Drop for JoinCosts {
    fn drop(&mut self) {
        self.exchange();
    }
}
