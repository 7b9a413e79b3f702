//! Offers the planner our paths, with their costs, and turns the chosen ones into plan nodes.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::methods::Methods;
use super::query::TableQuery;
use super::spec::Spec;
use crate::pg::guard;
use crate::pg::node::{self, Node};

/// What vectorized work on one value costs, beside an operator call of PostgreSQL's.
const VECTORIZED_SHARE: f64 = 0.02;

static PATH: Methods<pg_sys::CustomPathMethods> = Methods(pg_sys::CustomPathMethods {
    CustomName: c"Doric".as_ptr(),
    PlanCustomPath: Some(plan),
    ReparameterizeCustomPathByChild: None,
});

/// Makes a path for `spec` the only one of `output`. It returns `rows` rows, which must still pass `left`.
fn offer(
    query: &TableQuery,
    output: &mut pg_sys::RelOptInfo,
    target: *mut pg_sys::PathTarget,
    rows: f64,
    (spec, left): (Spec, Vec<Node>),
) {
    let (scanned, left) = (query.scanned(), node::node_list(&left));
    let mut left_cost = pg_sys::QualCost::default();
    // SAFETY: the list, the target and the planner's state are valid.
    let (operator, tuple, projection) = unsafe {
        pg_sys::cost_qual_eval(&raw mut left_cost, left, query.root);
        (pg_sys::cpu_operator_cost, pg_sys::cpu_tuple_cost, (*target).cost)
    };
    let values = scanned.tuples * (1 + spec.filters.len()) as f64
        + scanned.rows * (spec.keys.len() + spec.aggregates.len()) as f64;
    let work = values * operator * VECTORIZED_SHARE;
    let checked = if spec.is_grouped { rows } else { scanned.tuples };

    let path = node::new::<pg_sys::CustomPath>();
    (path.path.pathtype, path.path.parent, path.path.pathtarget) =
        (pg_sys::NodeTag::T_CustomScan, &raw mut *output, target);
    (path.path.rows, path.path.startup_cost) =
        (rows, left_cost.startup + projection.startup + if spec.is_grouped { work } else { 0.0 });
    path.path.total_cost = left_cost.startup
        + projection.startup
        + work
        + checked * left_cost.per_tuple
        + rows * (tuple + projection.per_tuple);
    let (expressions, rest) = spec.to_lists();
    path.custom_private = node::list([expressions, rest, left, node::int_list([scanned.relid as i32])]);
    (path.flags, path.methods) = (pg_sys::CUSTOMPATH_SUPPORT_PROJECTION, &raw const PATH.0);
    output.pathlist = node::list([&raw mut path.path]);
}

pub fn offer_scan(query: &TableQuery) {
    // SAFETY: the planner lets this hook change the relation and its paths.
    let relation = unsafe {
        // Worker processes could not see the rows that the leader has buffered. Threads do that work instead.
        node::pointers::<pg_sys::Path>((*query.relation).pathlist)
            .into_iter()
            .for_each(|path| (*path).parallel_safe = false);
        ((*query.relation).consider_parallel, (*query.relation).partial_pathlist) = (false, null_mut());
        &mut *query.relation
    };
    if query.can_vectorize() {
        offer(query, relation, relation.reltarget, relation.rows, query.scan());
    }
}

pub fn offer_grouping(query: &TableQuery, output: &mut pg_sys::RelOptInfo) {
    // PostgreSQL's own paths say what the result's columns are, and how many rows it expects.
    let Some(&own) = node::items::<pg_sys::Path>(output.pathlist).first().filter(|_| query.can_vectorize()) else {
        return;
    };
    if let Ok(grouping) = query.grouping() {
        offer(query, output, own.pathtarget, own.rows, grouping);
    }
}

unsafe extern "C-unwind" fn plan(
    _root: *mut pg_sys::PlannerInfo,
    _relation: *mut pg_sys::RelOptInfo,
    path: *mut pg_sys::CustomPath,
    targets: *mut pg_sys::List,
    _conditions: *mut pg_sys::List,
    _children: *mut pg_sys::List,
) -> *mut pg_sys::Plan {
    guard(|| {
        // SAFETY: the path is one that `offer` made.
        let path = unsafe { &*path };
        let private = node::pointers::<pg_sys::List>(Node::of(path.custom_private).copy().pointer());
        let (spec, plan) = (Spec::from_lists(private[0], private[1]), node::new::<pg_sys::CustomScan>());
        (plan.scan.plan.targetlist, plan.scan.plan.qual) = (targets, private[2]);
        (plan.scan.scanrelid, plan.flags, plan.methods) =
            (node::ints(private[3])[0] as u32, path.flags, super::node::methods(spec.is_grouped));
        spec.write(plan);
        std::ptr::from_mut(plan).cast()
    })
}
