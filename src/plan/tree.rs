//! The nodes of a finished plan, each with its state once the executor has started it.

use pgrx::pg_sys::{self, NodeTag};

use crate::pg::node::{self, Node, Tagged};

/// Valid for as long as the plan, and the executor's state, are.
#[derive(Clone, Copy)]
pub struct PlanNode {
    plan: *mut pg_sys::Plan,
    /// Null while planning.
    state: *mut pg_sys::PlanState,
}

/// One key of a Sort.
#[derive(Clone, Copy)]
pub struct SortColumn {
    /// Its place in the target list.
    pub at: usize,
    pub operator: pg_sys::Oid,
    pub collation: pg_sys::Oid,
    pub nulls_first: bool,
}

/// One key of a node that compares rows for equality.
#[derive(Clone, Copy)]
pub struct EqualColumn {
    pub at: usize,
    pub operator: pg_sys::Oid,
    pub collation: pg_sys::Oid,
}

/// A node's array, which has the length that the node gives for it.
fn array<T: Copy>(items: *mut T, count: i32) -> Vec<T> {
    // SAFETY: the invariant of `pg::node`.
    (0..count as usize).map(|at| unsafe { *items.add(at) }).collect()
}

pub fn equal_columns(
    count: i32,
    numbers: *mut i16,
    operators: *mut pg_sys::Oid,
    collations: *mut pg_sys::Oid,
) -> Vec<EqualColumn> {
    let all = array(numbers, count).into_iter().zip(array(operators, count)).zip(array(collations, count));
    all.map(|((number, operator), collation)| EqualColumn { at: number as usize - 1, operator, collation }).collect()
}

pub fn sort_columns(sort: &pg_sys::Sort) -> Vec<SortColumn> {
    let keys = equal_columns(sort.numCols, sort.sortColIdx, sort.sortOperators, sort.collations).into_iter();
    let column =
        |(EqualColumn { at, operator, collation }, nulls_first)| SortColumn { at, operator, collation, nulls_first };
    keys.zip(array(sort.nullsFirst, sort.numCols)).map(column).collect()
}

impl PlanNode {
    /// # Safety
    /// `plan` is a node of a plan, which outlives the result.
    pub unsafe fn planned(plan: *mut pg_sys::Plan) -> Self {
        Self { plan, state: std::ptr::null_mut() }
    }

    /// # Safety
    /// `state` is an initialised node of the executor, which outlives the result.
    pub unsafe fn started(state: *mut pg_sys::PlanState) -> Self {
        // SAFETY: the caller's promise.
        Self { plan: unsafe { (*state).plan }, state }
    }

    pub fn without_state(self) -> Self {
        Self { state: std::ptr::null_mut(), ..self }
    }

    pub fn plan(self) -> &'static pg_sys::Plan {
        // SAFETY: the constructors' promises.
        unsafe { &*self.raw_plan() }
    }

    pub fn state(self) -> Option<&'static pg_sys::PlanState> {
        // SAFETY: the constructors' promises.
        unsafe { self.raw_state().as_ref() }
    }

    pub fn raw_plan(self) -> *mut pg_sys::Plan {
        self.plan
    }

    pub fn raw_state(self) -> *mut pg_sys::PlanState {
        self.state
    }

    pub fn tag(self) -> NodeTag {
        self.plan().type_
    }

    pub fn cast<T: Tagged>(self) -> Option<&'static T> {
        Node::of(self.plan()).cast()
    }

    pub fn as_join(self) -> Option<&'static pg_sys::Join> {
        let is_join = [NodeTag::T_HashJoin, NodeTag::T_MergeJoin, NodeTag::T_NestLoop].contains(&self.tag());
        // SAFETY: each of those starts with a `Join`.
        is_join.then(|| unsafe { &*self.raw_plan().cast() })
    }

    pub fn as_sort(self) -> Option<&'static pg_sys::Sort> {
        self.cast().or_else(|| self.cast::<pg_sys::IncrementalSort>().map(|own| &own.sort))
    }

    /// The equalities that a hash or merge join matches rows by.
    pub fn join_keys(self) -> Vec<Node> {
        let hashed = self.cast::<pg_sys::HashJoin>().map(|own| own.hashclauses);
        node::nodes(hashed.or(self.cast::<pg_sys::MergeJoin>().map(|own| own.mergeclauses)).unwrap_or_default())
    }

    pub fn targets(self) -> Vec<Node> {
        node::items::<pg_sys::TargetEntry>(self.plan().targetlist).iter().map(|own| Node::of(own.expr)).collect()
    }

    pub fn conditions(self) -> Vec<Node> {
        node::nodes(self.plan().qual)
    }

    /// The nodes of one type in its targets and conditions, once each.
    pub fn mentioned<T: Tagged>(self) -> Vec<&'static T> {
        let mut found: Vec<&T> = Vec::new();
        for own in [self.targets(), self.conditions()].concat().into_iter().flat_map(Node::find_all::<T>) {
            found.extend((!found.iter().any(|known| Node::of(*known).equals(Node::of(own)))).then_some(own));
        }
        found
    }

    /// One of its expressions in terms of tables' columns, so that EXPLAIN can show it under any node.
    pub fn resolved(self, expr: Node) -> Node {
        let node = self.without_state();
        expr.rewrite(|own| {
            let var = own.cast::<pg_sys::Var>()?;
            let scanned = || {
                let custom = node.cast::<pg_sys::CustomScan>().map(|own| own.custom_scan_tlist);
                let foreign = node.cast::<pg_sys::ForeignScan>().map(|own| own.fdw_scan_tlist);
                custom.or(foreign).or(node.cast::<pg_sys::IndexOnlyScan>().map(|own| own.indextlist))
            };
            let of_child = |at: usize| node.children().get(at).map(|&child| (child, child.plan().targetlist));
            let (source, targets) = match var.varno {
                pg_sys::OUTER_VAR => of_child(0)?,
                pg_sys::INNER_VAR => of_child(1)?,
                pg_sys::INDEX_VAR => (node, scanned()?),
                _ => return None,
            };
            Some(source.resolved(Node::of(node::items::<pg_sys::TargetEntry>(targets)[var.varattno as usize - 1].expr)))
        })
    }

    /// The places that hold the plans of its children.
    pub fn child_places(self) -> Vec<*mut *mut pg_sys::Plan> {
        let listed = self.cast::<pg_sys::Append>().map(|own| own.appendplans);
        let plan = self.raw_plan();
        // SAFETY: the node has the type that its tag says, and the list holds plans.
        unsafe {
            match listed.or(self.cast::<pg_sys::MergeAppend>().map(|own| own.mergeplans)).map(|list| list.as_ref()) {
                Some(list) => {
                    list.iter().flat_map(|own| (0..own.length as usize).map(|at| own.elements.add(at).cast())).collect()
                }
                None if self.tag() == NodeTag::T_SubqueryScan => {
                    vec![&raw mut (*plan.cast::<pg_sys::SubqueryScan>()).subplan]
                }
                None => [&raw mut (*plan).lefttree, &raw mut (*plan).righttree]
                    .into_iter()
                    .filter(|own| !own.read().is_null())
                    .collect(),
            }
        }
    }

    /// The outer child first. The executor leaves out the partitions that it prunes as it starts.
    pub fn children(self) -> Vec<Self> {
        let state = self.raw_state();
        // SAFETY: a node's state has the type that goes with its tag, and its children last as long as it does.
        unsafe {
            let states = match (self.state(), self.tag()) {
                (None, _) => return self.child_places().into_iter().map(|place| Self::planned(*place)).collect(),
                (_, NodeTag::T_Append) => {
                    let own = &*state.cast::<pg_sys::AppendState>();
                    array(own.appendplans, own.as_nplans)
                }
                (_, NodeTag::T_MergeAppend) => {
                    let own = &*state.cast::<pg_sys::MergeAppendState>();
                    array(own.mergeplans, own.ms_nplans)
                }
                (_, NodeTag::T_SubqueryScan) => vec![(*state.cast::<pg_sys::SubqueryScanState>()).subplan],
                _ if super::operator::is_operator(self) => vec![super::operator::wrapped_state(state)],
                (Some(own), _) => vec![own.lefttree, own.righttree],
            };
            states.into_iter().filter(|own| !own.is_null()).map(|own| Self::started(own)).collect()
        }
    }

    /// The children of an Append that the current parameters do not rule out.
    pub fn unpruned_children(self) -> Vec<Self> {
        let mut children = self.children();
        // SAFETY: the state is an Append's. Pruning gives places among the children that were started.
        unsafe {
            let append =
                self.raw_state().cast::<pg_sys::AppendState>().as_ref().filter(|_| self.tag() == NodeTag::T_Append);
            if let Some(pruning) = append.map(|own| own.as_prune_state).filter(|own| !own.is_null()) {
                let (kept, mut places) = (crate::pg::version::prune_partitions(pruning), 0..);
                children
                    .retain(|_| places.next().is_some_and(|at| kept.is_none_or(|kept| node::set_contains(kept, at))));
            }
        }
        children
    }

    /// The node that one of our operators stands for, or else this one.
    pub fn unwrapped(self) -> Self {
        if super::operator::is_operator(self) { self.children()[0] } else { self }
    }

    /// Passes changed parameters down a level, as the executor does before it asks a node for a row.
    pub fn refresh(self) {
        if self.state().is_some_and(|state| !state.chgParam.is_null()) {
            self.rescan();
        }
    }

    pub fn rescan(self) {
        // SAFETY: the state is initialised.
        self.in_query_memory(|| unsafe { pg_sys::ExecReScan(self.raw_state()) });
    }

    /// Nodes keep what they allocate for the whole query.
    pub fn in_query_memory<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the node has been started, so the executor has that memory.
        unsafe {
            crate::pg::memory::Context::from_raw((*self.state().expect("the plan is running").state).es_query_cxt)
        }
        .run(work)
    }
}
