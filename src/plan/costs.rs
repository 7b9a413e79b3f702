//! Has the planner cost joins of doric tables as they will be run.

use pgrx::pg_sys;

use crate::pg::node::{self, Node};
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

fn relations(root: &pg_sys::PlannerInfo) -> impl Iterator<Item = &pg_sys::RelOptInfo> {
    // SAFETY: the array has that size, and holds relations or null.
    (1..root.simple_rel_array_size as usize).filter_map(|at| unsafe { (*root.simple_rel_array.add(at)).as_ref() })
}

fn scans_doric(root: &pg_sys::PlannerInfo) -> bool {
    // SAFETY: a subquery's planner lasts as long as its parent's.
    let in_subquery = |relation: &pg_sys::RelOptInfo| unsafe { relation.subroot.as_ref() }.is_some_and(scans_doric);
    relations(root).any(|own| in_subquery(own) || node::nodes(own.pathlist).into_iter().any(super::paths::is_scan_path))
}

/// Whether a query has an equality by which rows can be merged but not hashed.
fn needs_merge_join(root: &pg_sys::PlannerInfo) -> bool {
    let classes = node::items::<pg_sys::EquivalenceClass>(root.eq_classes).into_iter().map(|own| own.ec_sources);
    let lists = classes.chain(relations(root).map(|own| own.joininfo));
    let is_unhashable = |own: &pg_sys::RestrictInfo| {
        let call =
            Node::of(own.clause).cast::<pg_sys::OpExpr>().filter(|_| own.can_join && !own.mergeopfamilies.is_null());
        // SAFETY: a catalog look-up.
        call.is_some_and(|call| unsafe {
            !pg_sys::op_hashjoinable(call.opno, node::nodes(call.args)[0].result_type().oid)
        })
    };
    lists.flat_map(|list| node::items(list)).any(is_unhashable)
}

impl JoinCosts {
    /// The paths for single tables have been costed by now. So a nested loop wins only where an index or a key finds
    /// so few rows that this beats a scan. A merge join would make the plan rely on an order.
    pub fn vectorized(root: &pg_sys::PlannerInfo) -> Option<Self> {
        (scans_doric(root) && !super::may_recheck(root)).then_some(())?;
        // SAFETY: these are settings of this backend.
        unsafe {
            let (operator, tuple) =
                (pg_sys::cpu_operator_cost * VECTORIZED_SHARE, pg_sys::cpu_tuple_cost * VECTORIZED_SHARE);
            let work_mem = pg_sys::work_mem.max((settings::work_mem() / 1024) as i32);
            let merge_join = pg_sys::enable_mergejoin && (!pg_sys::enable_hashjoin || needs_merge_join(root));
            Some(
                Self { operator, tuple, work_mem, merge_join, memoize: pg_sys::enable_memoize && root.hasLateralRTEs }
                    .exchanged(),
            )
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
