//! Shows in EXPLAIN what a vectorized node does, and what it leaves to PostgreSQL.

use std::ffi::CStr;

use doric_exec::Counters;
use doric_exec::threads::lock;
use doric_options::index::Method;
use pgrx::pg_sys::{self, JoinType::*, NodeTag::*};

use super::notes::Notes;
use super::operator::{Operator, Running};
use super::scan::{self, TableScan};
use super::translate::{Translator, keys_of};
use super::tree::{PlanNode, SortColumn, equal_columns, sort_columns};
use crate::pg::node::{self, Node};
use crate::pg::{c_bytes, c_string};

pub struct Explain<'a> {
    output: &'a mut pg_sys::ExplainState,
    /// The node that is being shown, and those above it.
    own: PlanNode,
    ancestors: *mut pg_sys::List,
}

fn is_inner_join(node: PlanNode) -> bool {
    node.as_join().is_some_and(|join| join.jointype == JOIN_INNER)
}

/// The nodes that an operator stands for, and those that are shown as its children. Inner joins are shown as one,
/// since their order is chosen as they run.
pub fn parts(operator: PlanNode) -> (Vec<PlanNode>, Vec<PlanNode>) {
    let own = operator.unwrapped();
    if matches!(Operator::of(operator), Some(Operator::Subquery | Operator::TopN)) {
        return (Vec::new(), vec![own]);
    }
    let (mut hidden, mut shown, mut pending) = (vec![own], Vec::new(), own.children());
    pending.reverse();
    while let Some(child) = pending.pop() {
        let inner = child.unwrapped();
        let is_plain = child.plan().initPlan.is_null() && child.state().is_none_or(|state| state.subPlan.is_null());
        let is_hidden = match Operator::of(child) {
            Some(Operator::Join) => {
                is_inner_join(own) && is_inner_join(inner) && child.cast().is_some_and(|own| Notes::of(own).is_whole)
            }
            None | Some(Operator::Sort) if inner.as_sort().is_some() => own.tag() != T_WindowAgg,
            None => [T_Hash, T_Material].contains(&child.tag()),
            _ => false,
        };
        if is_plain && is_hidden {
            hidden.push(inner);
            pending.extend(inner.children().into_iter().rev());
        } else {
            shown.push(child);
        }
    }
    (hidden, shown)
}

/// Has EXPLAIN show the subqueries of the nodes that an operator stands for as the operator's own.
fn adopt_subqueries(operator: PlanNode) {
    let state = operator.raw_state();
    // SAFETY: the states are initialised. The copies only serve to be shown.
    unsafe {
        for place in
            (*state).subPlan.as_ref().iter().flat_map(|own| (0..own.length as usize).map(|at| own.elements.add(at)))
        {
            let call = &*(*place).ptr_value.cast::<pg_sys::SubPlanState>();
            if call.parent != state {
                let (copy, plan) = (
                    node::new::<pg_sys::SubPlanState>(),
                    PlanNode::started(call.parent).resolved(Node::of(call.subplan)),
                );
                *copy = pg_sys::SubPlanState { subplan: plan.pointer(), ..*call };
                (*place).ptr_value = std::ptr::from_mut(copy).cast();
            }
        }
    }
}

impl Explain<'_> {
    /// # Safety
    /// The arguments are those of a running EXPLAIN.
    pub unsafe fn new(own: PlanNode, ancestors: *mut pg_sys::List, output: *mut pg_sys::ExplainState) -> Self {
        // SAFETY: the caller's promise.
        Self { output: unsafe { &mut *output }, own, ancestors }
    }

    /// An expression of one of the plan's nodes.
    fn shown(&self, node: PlanNode, expr: Node) -> Vec<u8> {
        let is_qualified = self.output.verbose || (self.output.rtable_size > 1 && !scan::is_scan(node));
        // SAFETY: the names are set for the node that the expression belongs to.
        unsafe {
            let ancestors = match node.raw_plan() == self.own.raw_plan() {
                true => self.ancestors,
                false => pg_sys::lcons(self.own.raw_plan().cast(), pg_sys::list_copy(self.ancestors)),
            };
            let names = pg_sys::set_deparse_context_plan(self.output.deparse_cxt, node.raw_plan(), ancestors);
            c_bytes(pg_sys::deparse_expression(expr.pointer(), names, is_qualified, false)).to_vec()
        }
    }

    fn list(&mut self, label: &CStr, items: Vec<Vec<u8>>) {
        if !items.is_empty() {
            // SAFETY: the list holds C strings.
            unsafe { pg_sys::ExplainPropertyList(label.as_ptr(), node::list(items.iter().map(c_string)), self.output) };
        }
    }

    fn expressions(&mut self, label: &CStr, node: PlanNode, exprs: impl IntoIterator<Item = Node>) {
        self.list(label, exprs.into_iter().map(|expr| self.shown(node, expr)).collect());
    }

    /// Some of the targets of a node.
    fn targets(&mut self, label: &CStr, node: PlanNode, places: impl IntoIterator<Item = usize>) {
        let targets = node.targets();
        self.expressions(label, node, places.into_iter().map(|at| targets[at]));
    }

    fn sort_keys(&mut self, label: &CStr, node: PlanNode, sort: &pg_sys::Sort) {
        let key = |key: SortColumn| {
            let target = node.targets()[key.at];
            let descending = key.operator == target.result_type().base().operators().greater;
            let nulls: &[u8] = match key.nulls_first {
                first if first == descending => b"",
                true => b" NULLS FIRST",
                false => b" NULLS LAST",
            };
            [&self.shown(node, target)[..], if descending { b" DESC" } else { b"" }, nulls].concat()
        };
        self.list(label, sort_columns(sort).into_iter().map(key).collect());
    }

    fn counts(&mut self, counts: &[(&CStr, u64)], unit: Option<&CStr>) {
        for (label, count) in counts.iter().filter(|_| self.output.analyze).collect::<Vec<_>>() {
            // SAFETY: the label is a C string, and the unit one or null.
            unsafe {
                pg_sys::ExplainPropertyUInteger(
                    label.as_ptr(),
                    unit.map_or(std::ptr::null(), CStr::as_ptr),
                    *count,
                    self.output,
                )
            };
        }
    }

    /// What any of our nodes may have to say. Only one that has run by itself has used threads and memory.
    fn common(&mut self, node: PlanNode, counters: &Counters) {
        // SAFETY: EXPLAIN has the statement.
        let hosted = Translator::try_out(unsafe { &*self.output.pstmt }, node).unwrap_or_default();
        // Those of an operator's own expressions refer to its scan slot, and the others to the wrapped node's children.
        let is_own = |expr: Node| expr.find_all::<pg_sys::Var>().iter().any(|var| var.varno == pg_sys::INDEX_VAR);
        let shown =
            hosted.into_iter().map(|own| self.shown(if is_own(own) { node } else { node.unwrapped() }, own)).collect();
        self.list(c"Evaluated by PostgreSQL (no kernel)", shown);
        // SAFETY: a string node holds a C string.
        let text = |own: &Node| own.cast::<pg_sys::String>().map(|own| unsafe { CStr::from_ptr(own.sval) });
        let declined: Vec<&CStr> =
            node.cast().map(Notes::of).unwrap_or_default().declined.iter().filter_map(text).collect();
        let mut labels: Vec<&CStr> = declined.iter().copied().step_by(2).collect();
        labels.sort_unstable();
        labels.dedup();
        for label in labels {
            self.list(
                label,
                declined.chunks(2).filter(|own| own[0] == label).map(|own| own[1].to_bytes().to_vec()).collect(),
            );
        }
        let used = |label, count: u64| (count > 0).then_some((label, count));
        self.counts(used(c"Threads", counters.threads.get()).as_slice(), None);
        let sizes = [(c"Peak Memory", &counters.memory_bytes), (c"Spilled", &counters.spilled_bytes)];
        self.counts(
            &sizes.into_iter().filter_map(|own| used(own.0, own.1.get().div_ceil(1024))).collect::<Vec<_>>(),
            Some(c"kB"),
        );
    }

    fn indexes(&mut self, scan: &TableScan) {
        // SAFETY: a catalog look-up, which gives a C string or null.
        let name = |index| unsafe { c_bytes(pg_sys::get_rel_name(index)) }.to_vec();
        let noted = |index, note: &[u8]| [&name(index)[..], b" (", note, b")"].concat();
        self.list(c"Indexes", scan.choice.skippers.iter().copied().map(name).collect());
        if let Some(rollup) = scan.choice.rollup {
            // SAFETY: both are C strings.
            unsafe { pg_sys::ExplainPropertyText(c"Rollup".as_ptr(), c_string(name(rollup)), self.output) };
            self.counts(&[(c"Segments Read from Rollup", scan.counters.segments_from_rollup.get())], None);
        }
        // SAFETY: a string node holds a C string.
        let reason = |own: &(_, Node)| Some(noted(own.0, unsafe { c_bytes(own.1.cast::<pg_sys::String>()?.sval) }));
        let passed_over = scan.choice.passed_over.iter().filter(|_| self.output.verbose).filter_map(reason).collect();
        self.list(c"Rollups Passed Over", passed_over);
        let skippers = scan.indexes.iter().filter(|own| self.output.analyze && own.index.method != Method::Rollup);
        let skipped = skippers.map(|own| {
            let (segments, rows) = (own.counters.segments_skipped.get(), own.counters.rows.get());
            noted(own.index.relation.oid(), format!("{segments} segments, {rows} rows").as_bytes())
        });
        self.list(c"Skipped by Indexes", skipped.collect());
    }

    pub fn scan(&mut self) {
        let node = self.own;
        self.expressions(c"Vector Filter", node, scan::filters(node));
        let scan = TableScan::of(node).expect("the scan has been started");
        let counters = &scan.counters;
        self.indexes(scan);
        self.common(node, counters);
        let counts = [
            (c"Segments Read", counters.segments_read.get()),
            (c"Segments Skipped", counters.segments_skipped.get()),
            (c"Segments Summarized", counters.segments_summarized.get()),
            (c"Rows Skipped by Prefix Index", counters.rows_skipped_by_prefix.get()),
            (c"Rows Removed by Join Keys", counters.rows_sieved.get()),
        ];
        self.counts(&counts[..if counts[4].1 > 0 { 5 } else { 4 }], None);
    }

    fn join(&mut self, operator: PlanNode, join: &pg_sys::Join) {
        let kind = match join.jointype {
            JOIN_INNER => "Inner",
            JOIN_LEFT => "Left",
            JOIN_RIGHT => "Right",
            JOIN_FULL => "Full",
            JOIN_SEMI => "Semi",
            JOIN_RIGHT_SEMI => "Right Semi",
            JOIN_ANTI => "Anti",
            _ => "Right Anti",
        };
        // SAFETY: both are C strings.
        unsafe { pg_sys::ExplainPropertyText(c"Join Type".as_ptr(), c_string(kind), self.output) };
        let conditions = |node: PlanNode| {
            let own = node.as_join().map(|own| [node.join_keys(), node::nodes(own.joinqual)].concat());
            own.unwrap_or_default().into_iter().map(move |condition| (node, condition))
        };
        let all = parts(operator).0.into_iter().flat_map(conditions);
        self.list(c"Join Condition", all.map(|(node, condition)| self.shown(node, condition)).collect());
    }

    pub fn operator(&mut self, running: &Running) {
        let (node, inner) = (self.own, self.own.unwrapped());
        match (Operator::of(node), inner.children().first().copied()) {
            (Some(Operator::TopN), _) => {
                running
                    .notes
                    .sort
                    .and_then(Node::cast)
                    .into_iter()
                    .for_each(|sort| self.sort_keys(c"Top-N", inner, sort));
            }
            (Some(Operator::Subquery), _) | (_, None) => {}
            (Some(Operator::Aggregate), Some(child)) => {
                let (keys, sets) = keys_of(inner);
                self.targets(c"Group Key", child, keys.iter().map(|key| key.at));
                let set = |set: &Vec<usize>| {
                    let keys: Vec<_> = set.iter().map(|&at| self.shown(child, child.targets()[at])).collect();
                    [b"(", &keys.join(&b", "[..])[..], b")"].concat()
                };
                self.list(c"Grouping Sets", sets.iter().flatten().map(set).collect());
                self.expressions(
                    c"Aggregates",
                    inner,
                    inner.mentioned::<pg_sys::Aggref>().into_iter().map(|own| Node::of(own)),
                );
                self.expressions(c"Group Filter", inner, inner.conditions());
            }
            (_, Some(child)) => {
                inner.as_join().inspect(|join| self.join(node, join));
                inner.as_sort().inspect(|sort| self.sort_keys(c"Sort Key", child, sort));
                let window = inner.cast::<pg_sys::WindowAgg>().inspect(|own| {
                    let partition =
                        equal_columns(own.partNumCols, own.partColIdx, own.partOperators, own.partCollations);
                    self.targets(c"Partition Key", child, partition.iter().map(|key| key.at));
                    let order = equal_columns(own.ordNumCols, own.ordColIdx, own.ordOperators, own.ordCollations);
                    self.targets(c"Order Key", child, order.iter().map(|key| key.at));
                    self.expressions(
                        c"Window Functions",
                        inner,
                        inner.mentioned::<pg_sys::WindowFunc>().into_iter().map(|own| Node::of(own)),
                    );
                });
                let stop = window.map_or_else(Vec::new, |own| node::nodes(own.runConditionOrig));
                self.expressions(c"Vector Filter", inner, [stop, inner.conditions()].concat());
            }
        }
        let calls =
            node.state().map_or_else(Vec::new, |own| node::items::<pg_sys::SubPlanState>(own.subPlan)).into_iter();
        let is_joined = |call: &&pg_sys::SubPlanState| running.notes.is_whole || call.parent != node.raw_state();
        // SAFETY: a subplan has a name.
        let mut joined: Vec<_> =
            calls.filter(is_joined).map(|own| unsafe { c_bytes((*own.subplan).plan_name) }.to_vec()).collect();
        joined.sort();
        joined.dedup();
        self.list(c"Joined Subqueries", joined);
        node.in_query_memory(|| adopt_subqueries(node));
        let builds = lock(&running.counters.builds)
            .iter()
            .map(|(rows, method)| format!("{rows} rows {method}").into())
            .collect();
        self.list(c"Tables Built", builds);
        self.list(c"Not Vectorized", running.fallback.iter().map(|reason| reason.clone().into()).collect());
        self.common(node, &running.counters);
    }
}
