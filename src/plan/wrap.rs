//! Puts one of our operators above each node of a finished plan that reads doric tables and can be vectorized.
//!
//! The node itself stays, as the operator's child. It says what to compute, and takes over if the operator cannot.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag::*};

use super::notes::Notes;
use super::operator::{self, Operator};
use super::scan;
use super::translate::{Translator, is_portable};
use super::tree::PlanNode;
use crate::pg::node::{self, Node};

struct Wrapper<'a> {
    statement: &'a pg_sys::PlannedStmt,
    may_rerun: bool,
    is_cursor: bool,
    has_rollup: bool,
    has_wrapped: bool,
}

/// What the nodes above one expect of it.
#[derive(Clone, Copy, Default)]
struct Demands {
    order: bool,
    /// Rows that are locked or changed may be checked again, one at a time, through the nodes that gave them.
    rechecks: bool,
    /// Whether its later rows may never be asked for, and the LIMIT if that is right above it.
    stops_early: bool,
    limit: Option<&'static pg_sys::Limit>,
}

/// Whether a node gives batches, when the node above it can take them.
fn is_vectorized(node: PlanNode) -> bool {
    match node.tag() {
        T_Append | T_MergeAppend | T_SubqueryScan | T_Result | T_Hash | T_Material | T_Sort | T_IncrementalSort => {
            node.children().into_iter().any(is_vectorized)
        }
        _ => scan::is_scan(node) || operator::is_operator(node),
    }
}

/// Whether the planner may have counted on the order of a node's rows.
fn may_be_ordered(node: PlanNode) -> bool {
    match node.tag() {
        T_SeqScan | T_BitmapHeapScan | T_ValuesScan | T_HashJoin => false,
        T_Agg => node.cast::<pg_sys::Agg>().is_some_and(|own| own.aggstrategy == pg_sys::AggStrategy::AGG_SORTED),
        T_NestLoop => may_be_ordered(node.children()[0]),
        T_Append | T_SubqueryScan | T_Result | T_Material => node.children().into_iter().any(may_be_ordered),
        _ if operator::is_operator(node) => may_be_ordered(node.unwrapped()),
        _ => !scan::is_scan(node),
    }
}

fn is_parameterized(node: PlanNode) -> bool {
    node.cast::<pg_sys::NestLoop>().is_some_and(|own| !own.nestParams.is_null())
}

/// The numbers of the subplans that an EXISTS runs once, for a single row.
fn existence_tests(node: PlanNode) -> Vec<i32> {
    let own = node::items::<pg_sys::SubPlan>(node.plan().initPlan).into_iter();
    let own = own.filter(|own| own.subLinkType == pg_sys::SubLinkType::EXISTS_SUBLINK).map(|own| own.plan_id);
    own.chain(node.children().into_iter().flat_map(existence_tests)).collect()
}

/// The numbers of the tables that a plan scans.
fn scanned_tables(node: PlanNode) -> *mut pg_sys::Bitmapset {
    let own = node.cast::<pg_sys::CustomScan>().map_or(null_mut(), |own| own.custom_relids);
    // SAFETY: the sets are the plan's, and the result is a new one.
    node.children().into_iter().fold(own, |all, child| unsafe { pg_sys::bms_union(all, scanned_tables(child)) })
}

fn column(source: i32, number: i16, like: Node) -> Node {
    let of = like.result_type();
    // SAFETY: it only allocates.
    Node::of(unsafe { pg_sys::makeVar(source, number, of.oid, of.modifier, of.collation, 0) })
}

/// A copy of a target list with other expressions.
fn retargeted(list: *mut pg_sys::List, mut replace: impl FnMut(i16, Node) -> Node) -> *mut pg_sys::List {
    node::list(node::pointers::<pg_sys::TargetEntry>(list).into_iter().map(|entry| {
        // SAFETY: the entry is valid, and the copy ours.
        unsafe {
            let copy = pg_sys::flatCopyTargetEntry(entry);
            (*copy).expr = replace((*entry).resno, Node::of((*entry).expr)).pointer();
            copy
        }
    }))
}

fn is_leaf(node: Node) -> bool {
    node.is::<pg_sys::Var>()
        || node.is::<pg_sys::Aggref>()
        || node.is::<pg_sys::WindowFunc>()
        || node.is::<pg_sys::GroupingFunc>()
}

/// An operator that returns the rows of `node`. With `is_split`, it takes over the node's targets and conditions, and
/// the node is left to return the columns and aggregates that those read.
fn operator_above(node: PlanNode, kind: Operator, is_split: bool) -> &'static mut pg_sys::CustomScan {
    // SAFETY: the plan is still the planner's to change.
    let (operator, inner) = (node::new::<pg_sys::CustomScan>(), unsafe { &mut *node.raw_plan() });
    let own = &mut operator.scan.plan;
    *own = pg_sys::Plan { type_: T_CustomScan, lefttree: inner, righttree: null_mut(), qual: null_mut(), ..*inner };
    (own.parallel_safe, own.async_capable, inner.initPlan) = (false, false, null_mut());
    if is_split {
        let mut leaves: Vec<Node> = Vec::new();
        let mut lifted = |expr: Node| {
            expr.rewrite(|own| {
                let known = is_leaf(own).then(|| leaves.iter().position(|leaf| leaf.equals(own)))?;
                leaves.extend(known.is_none().then_some(own));
                Some(column(pg_sys::INDEX_VAR, known.map_or(leaves.len(), |at| at + 1) as i16, own))
            })
        };
        own.targetlist = retargeted(inner.targetlist, |_, expr| lifted(expr));
        own.qual = node::list(node.conditions().into_iter().map(|condition| lifted(condition).pointer::<()>()));
        // SAFETY: it only allocates.
        let entry =
            |(number, leaf): (i16, Node)| unsafe { pg_sys::makeTargetEntry(leaf.pointer(), number, null_mut(), false) };
        (inner.targetlist, inner.qual) = (node::list((1..).zip(leaves).map(entry)), null_mut());
    } else {
        // An INSERT expects constants in the place of dropped columns.
        let passed_on = |number, expr: Node| {
            if expr.is::<pg_sys::Const>() { expr } else { column(pg_sys::INDEX_VAR, number, expr) }
        };
        own.targetlist = retargeted(inner.targetlist, passed_on);
    }
    operator.custom_scan_tlist = retargeted(inner.targetlist, |number, expr| column(pg_sys::OUTER_VAR, number, expr));
    // SAFETY: the node is valid.
    let goes_back = unsafe { pg_sys::ExecSupportsBackwardScan(inner) };
    operator.flags = if goes_back { pg_sys::CUSTOMPATH_SUPPORT_BACKWARD_SCAN } else { 0 };
    (operator.custom_relids, operator.methods) = (scanned_tables(node), kind.methods());
    operator
}

/// Has the nearest node of ours below `node` show why that stays with PostgreSQL.
fn note_declined(node: PlanNode, label: &str, reason: &str) -> bool {
    if !scan::is_scan(node) && !operator::is_operator(node) {
        return node.children().into_iter().any(|child| note_declined(child, label, reason));
    }
    Notes::change(node, |notes| notes.declined.extend([label, reason].map(Node::string)));
    true
}

fn limit_counts(limit: &pg_sys::Limit) -> Option<Vec<Node>> {
    let counts: Vec<Node> = [Node::at(limit.limitCount)?].into_iter().chain(Node::at(limit.limitOffset)).collect();
    let is_fixed = |count: &Node| {
        is_portable(*count)
            && !count.has_subquery()
            && count.find_all::<pg_sys::Param>().iter().all(|own| own.paramkind == pg_sys::ParamKind::PARAM_EXTERN)
    };
    counts.iter().all(is_fixed).then_some(counts)
}

impl Wrapper<'_> {
    fn visit_children(&mut self, node: PlanNode, demands: Demands) {
        let inherited = Demands { limit: None, ..demands };
        for (at, place) in node.child_places().into_iter().enumerate() {
            let own = match node.tag() {
                T_Gather | T_GatherMerge | T_ForeignScan | T_CustomScan => return,
                T_ModifyTable => {
                    let is_insert = node
                        .cast::<pg_sys::ModifyTable>()
                        .is_some_and(|own| own.operation == pg_sys::CmdType::CMD_INSERT);
                    Demands { rechecks: !is_insert, order: true, ..Demands::default() }
                }
                T_LockRows => Demands { rechecks: true, ..inherited },
                T_Limit => Demands { limit: node.cast(), order: true, stops_early: true, ..demands },
                T_Sort | T_Hash => Demands { order: false, stops_early: false, ..inherited },
                T_HashJoin => Demands { order: false, ..inherited },
                T_NestLoop => Demands { order: demands.order && (at == 0 || is_parameterized(node)), ..inherited },
                T_Append | T_SubqueryScan | T_Result | T_Material => inherited,
                T_Agg | T_Group | T_WindowAgg | T_SetOp => Demands { order: true, ..Demands::default() },
                _ => Demands { order: true, ..inherited },
            };
            // SAFETY: the place holds a plan.
            unsafe { self.visit(place, own) };
        }
    }

    /// Puts an operator in `place` if the translator accepts it, and else restores the node that it stands for.
    fn try_operator(
        &mut self,
        place: *mut *mut pg_sys::Plan,
        kind: Operator,
        is_split: bool,
        may_host: bool,
        notes: &Notes,
    ) -> Result<(), String> {
        // SAFETY: the place holds a plan, which is still the planner's to change.
        unsafe {
            let (node, before) = (PlanNode::planned(*place), **place);
            let operator = operator_above(node, kind, is_split);
            operator.custom_private = Notes { may_rerun: self.may_rerun, ..notes.clone() }.to_list();
            let operator = &raw mut operator.scan.plan;
            let hosted = Translator::try_out(self.statement, PlanNode::planned(operator));
            let outcome = hosted.and_then(|own| {
                (may_host || own.is_empty()).then_some(()).ok_or("an expression with no kernel".into())
            });
            outcome.inspect_err(|_| **place = before)?;
            // PostgreSQL's own table is seldom needed, and would be cleared at this size for each run.
            if let Some(own) = node.cast::<pg_sys::Agg>() {
                let all = node::pointers::<pg_sys::Agg>(own.chain).into_iter().chain([node.raw_plan().cast()]);
                all.for_each(|own| (*own).numGroups = (*own).numGroups.min(64));
            }
            (*place, self.has_wrapped) = (operator, true);
        }
        Ok(())
    }

    /// Has the child of a Sort under a LIMIT drop the rows that cannot be among the first.
    fn narrow(&mut self, sort: PlanNode, limit: &pg_sys::Limit) {
        let Some(counts) = limit_counts(limit).filter(|_| sort.tag() == T_Sort && is_vectorized(sort)) else { return };
        let keys = node::new::<pg_sys::Sort>();
        *keys = pg_sys::Sort { plan: keys.plan, ..*sort.as_sort().expect("it is a Sort") };
        let keeps_ties = limit.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
        let notes = Notes { limit: counts, sort: Some(Node::of(keys)), keeps_ties, is_whole: true, ..Notes::default() };
        _ = self.try_operator(sort.child_places()[0], Operator::TopN, false, true, &notes);
    }

    /// # Safety
    /// `place` holds a plan.
    unsafe fn visit(&mut self, place: *mut *mut pg_sys::Plan, demands: Demands) {
        // SAFETY: the caller's promise; the other call only reads backend state.
        let node = unsafe {
            pg_sys::check_stack_depth();
            PlanNode::planned(*place)
        };
        self.visit_children(node, demands);
        let is_ordered = demands.order && may_be_ordered(node);
        let (kind, label) = match (node.tag(), demands.limit) {
            (T_Sort | T_IncrementalSort, Some(limit)) if !demands.rechecks && !limit.limitCount.is_null() => {
                return self.narrow(node, limit);
            }
            (T_Agg | T_Group, _) => (Operator::Aggregate, "Grouping"),
            _ if demands.rechecks => return,
            (T_Unique, _) => (Operator::Aggregate, "Grouping"),
            (T_Sort | T_IncrementalSort, _) => (Operator::Sort, "Sort"),
            (T_WindowAgg, _) => (Operator::Window, "Window"),
            // The planner has found it cheaper to look each row's matches up, or the query is LATERAL.
            _ if is_parameterized(node) => return,
            (T_HashJoin | T_MergeJoin | T_NestLoop, _) => (Operator::Join, "Join"),
            _ => (Operator::Subquery, "Subquery"),
        };
        let limit = demands.limit.filter(|own| own.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES);
        let notes = Notes { is_ordered, limit: limit.and_then(limit_counts).unwrap_or_default(), ..Notes::default() };
        let subqueries = node.mentioned::<pg_sys::SubPlan>();
        let reads_doric =
            |own: &&pg_sys::SubPlan| Translator::subplan(self.statement, None, own).is_some_and(is_vectorized);
        let is_fed = subqueries.iter().any(reads_doric)
            || if kind == Operator::Subquery {
                is_vectorized(node) && !subqueries.is_empty()
            } else {
                node.children().into_iter().any(is_vectorized)
            };
        // WHERE CURRENT OF looks for a cursor's scan.
        let is_plain = (scan::is_scan(node)
            || [T_SeqScan, T_BitmapHeapScan, T_SubqueryScan, T_Result].contains(&node.tag()))
            && !self.is_cursor;
        if !is_fed || (kind == Operator::Subquery && !is_plain) {
            return;
        }
        // A subquery's join gives rows in no order, and only when it has all. And ordered rows that are not asked for
        // must raise no error. What cannot be vectorized whole may still be without its own expressions.
        let is_streamed = demands.stops_early && notes.limit.is_empty() && kind != Operator::Aggregate;
        let may_join = subqueries.is_empty() || !(is_ordered || is_streamed);
        let (is_portable, may_host) = (
            [node.targets(), node.conditions()].concat().into_iter().all(is_portable),
            !(is_ordered && demands.stops_early),
        );
        let mut outcome = Err("a volatile function, or rows that are needed in order or one by one".to_string());
        if is_portable && may_join {
            outcome = self.try_operator(
                place,
                kind,
                !subqueries.is_empty(),
                may_host,
                &Notes { is_whole: true, ..notes.clone() },
            );
        }
        // A window's run condition refers to its targets by their places.
        let can_split = ![Operator::Subquery, Operator::Sort].contains(&kind)
            && node.tag() != T_Unique
            && node.cast::<pg_sys::WindowAgg>().is_none_or(|own| own.runCondition.is_null());
        if outcome.is_err() && can_split && (!is_portable || !subqueries.is_empty() || !may_host) {
            outcome = self.try_operator(place, kind, true, true, &Notes { limit: Vec::new(), ..notes });
        }
        match outcome {
            Err(reason) => _ = note_declined(node, &format!("{label} Not Vectorized"), &reason),
            Ok(()) if kind == Operator::Aggregate && self.has_rollup => {
                super::indexes::grouped::choose(self.statement, node)
            }
            Ok(()) => {}
        }
    }
}

/// What planning has shown of a statement.
#[derive(Clone, Copy)]
pub struct Traits {
    pub is_ordered: bool,
    pub is_volatile: bool,
    pub is_cursor: bool,
    pub has_rollup: bool,
}

pub fn wrap(statement: &mut pg_sys::PlannedStmt, traits: Traits) {
    let (top, subplans) = (&raw mut statement.planTree, statement.subplans);
    let mut wrapper = Wrapper {
        statement,
        may_rerun: !traits.is_volatile,
        is_cursor: traits.is_cursor,
        has_rollup: traits.has_rollup,
        has_wrapped: false,
    };
    // SAFETY: the statement is the planner's. A subplan comes after those that it uses, and an unused one is null.
    unsafe {
        let plans = node::pointers::<pg_sys::Plan>(subplans);
        let used = plans.iter().chain([&*top]).filter(|own| !own.is_null() && !plans.is_empty());
        let tests: Vec<i32> = used.flat_map(|&own| existence_tests(PlanNode::planned(own))).collect();
        for (at, _) in plans.iter().enumerate().filter(|own| !own.1.is_null()) {
            let demands = Demands { order: true, stops_early: tests.contains(&(at as i32 + 1)), ..Demands::default() };
            wrapper.visit((*subplans).elements.add(at).cast(), demands);
        }
        wrapper.visit(top, Demands { order: traits.is_ordered, stops_early: traits.is_cursor, ..Demands::default() });
    }
    // Compiling the expressions of nodes that will not run would take longer than the query.
    if wrapper.has_wrapped {
        statement.jitFlags = 0;
    }
}
