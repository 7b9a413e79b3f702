//! Reads from the planner what a query asks of one doric table.

use pgrx::pg_sys;

use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation};

pub struct TableQuery<'a> {
    pub root: *mut pg_sys::PlannerInfo,
    pub relation: *mut pg_sys::RelOptInfo,
    pub query: &'a pg_sys::Query,
    entry: &'a pg_sys::RangeTblEntry,
    pub table: OpenRelation,
}

/// Whether an expression depends on nothing but one row's ordinary columns, and can be evaluated at any time.
fn is_portable(expr: Node) -> bool {
    let ordinary = expr.find_all::<pg_sys::Var>().iter().all(|var| var.varattno > 0);
    ordinary
        && !expr.is_volatile_or_set()
        && !expr.has_subquery()
        && expr.find_all::<pg_sys::PlaceHolderVar>().is_empty()
}

impl TableQuery<'_> {
    /// `None` unless `relation` is a scan of a doric table.
    ///
    /// # Safety
    /// The arguments are the planner's, and the result is used only while it plans.
    pub unsafe fn of(root: *mut pg_sys::PlannerInfo, relation: *mut pg_sys::RelOptInfo) -> Option<Self> {
        // SAFETY: the caller's promise; a relation with an index has an entry under it.
        let (query, entry) =
            unsafe { (&*(*root).parse, (*(*root).simple_rte_array.add((*relation).relid as usize)).as_ref()?) };
        let is_table = entry.rtekind == pg_sys::RTEKind::RTE_RELATION && !entry.inh;
        let table = is_table.then(|| OpenRelation::open(entry.relid, Lock::Held)).filter(|table| table.is_doric())?;
        Some(Self { root, relation, query, entry, table })
    }

    pub fn planner(&self) -> &pg_sys::PlannerInfo {
        // SAFETY: the constructor's promise.
        unsafe { &*self.root }
    }

    pub fn scanned(&self) -> &pg_sys::RelOptInfo {
        // SAFETY: the constructor's promise.
        unsafe { &*self.relation }
    }

    /// Whether the scan's rows are likely to go to a join or a grouping, in batches.
    pub fn feeds_operator(&self) -> bool {
        let query = self.query;
        // SAFETY: the set is the planner's.
        let is_joined = unsafe { pg_sys::bms_num_members(self.planner().all_baserels) } > 1;
        let is_grouped = query.hasAggs || !query.groupClause.is_null() || !query.distinctClause.is_null();
        (is_joined || is_grouped) && !super::may_recheck(self.planner())
    }

    /// Whether anything may need a row's id: a system column, or a cursor's WHERE CURRENT OF.
    pub fn needs_ids(&self) -> bool {
        let scanned = self.scanned();
        // SAFETY: a scan has a target.
        let mentioned = node::nodes(unsafe { (*scanned.reltarget).exprs }).into_iter().chain(self.conditions());
        let mut mentioned = mentioned.flat_map(Node::find_all::<pg_sys::Var>).map(|var| i32::from(var.varattno));
        // A recheck gives the node one of the table's own slots.
        let may_recheck = !self.planner().rowMarks.is_null() || self.query.resultRelation > 0;
        may_recheck
            || super::is_planning_cursor()
            || mentioned.any(|number| number < 0 && number != pg_sys::TableOidAttributeNumber)
    }

    /// Whether a path of ours may stand in for the sequential scan.
    pub fn takes_own_paths(&self) -> bool {
        // SAFETY: the relation is the planner's.
        self.entry.tablesample.is_null()
            && self.scanned().lateral_relids.is_null()
            && unsafe { !pg_sys::is_dummy_rel(self.relation) }
    }

    pub fn can_vectorize(&self) -> bool {
        let is_current_of = self.conditions().iter().any(|condition| condition.is::<pg_sys::CurrentOfExpr>());
        crate::settings::vectorize() && self.takes_own_paths() && !is_current_of
    }

    /// The table's conditions in PostgreSQL's order: row security first, then the cheapest.
    fn conditions(&self) -> Vec<Node> {
        let all = node::items::<pg_sys::RestrictInfo>(self.scanned().baserestrictinfo).into_iter();
        let ranked = all.filter(|condition| !condition.pseudoconstant).map(|condition| {
            let mut cost = pg_sys::QualCost::default();
            // SAFETY: the clause and the planner's state are valid.
            let cheap = unsafe {
                pg_sys::cost_qual_eval_node(&raw mut cost, condition.clause.cast(), self.root);
                cost.per_tuple < 10.0 * pg_sys::cpu_operator_cost
            };
            let level = if condition.leakproof && cheap { 0 } else { condition.security_level };
            (level, cost.per_tuple, Node::of(condition.clause))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        ranked.into_iter().map(|condition| condition.2).collect()
    }

    /// The conditions that are applied to batches, and those that PostgreSQL must apply to each row after them.
    pub fn filters(&self) -> (Vec<Node>, Vec<Node>) {
        let mut filters = self.conditions();
        let left = filters.split_off(filters.iter().take_while(|&&filter| is_portable(filter)).count());
        (filters, left)
    }
}
