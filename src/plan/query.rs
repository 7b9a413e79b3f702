//! Reads from the planner what a query asks of one doric table, and decides how much of it can be vectorized.

use pgrx::pg_sys;

use super::compile::Compiler;
use super::grouping::Grouping;
use super::spec::{SortKey, Spec};
use crate::pg::catalog;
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
    ordinary && !expr.is_volatile_or_subquery() && expr.find_all::<pg_sys::PlaceHolderVar>().is_empty()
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

    pub fn is_grouped(&self) -> bool {
        self.query.hasAggs
            || !self.query.groupClause.is_null()
            || !self.query.groupingSets.is_null()
            || self.planner().hasHavingQual
    }

    fn is_only_table(&self) -> bool {
        // SAFETY: both sets are the planner's.
        unsafe { pg_sys::bms_equal(self.planner().all_query_rels, self.scanned().relids) }
    }

    /// Whether anything may need a row's id: a system column, or a cursor's WHERE CURRENT OF.
    fn needs_ids(&self) -> bool {
        let scanned = self.scanned();
        // SAFETY: a scan has a target.
        let mentioned = node::nodes(unsafe { (*scanned.reltarget).exprs }).into_iter().chain(self.conditions(false));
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
        let is_current_of = self.conditions(false).iter().any(|condition| condition.is::<pg_sys::CurrentOfExpr>());
        crate::settings::vectorize() && self.takes_own_paths() && !is_current_of
    }

    /// The table's conditions in PostgreSQL's order: row security first, then the cheapest.
    fn conditions(&self, with_constant: bool) -> Vec<Node> {
        let all = node::items::<pg_sys::RestrictInfo>(self.scanned().baserestrictinfo).into_iter();
        let ranked = all.filter(|condition| with_constant || !condition.pseudoconstant).map(|condition| {
            let mut cost = pg_sys::QualCost::default();
            // SAFETY: the clause and the planner's state are valid.
            let cheap = unsafe {
                pg_sys::cost_qual_eval_node(&raw mut cost, condition.clause.cast(), self.root);
                cost.per_tuple < 10.0 * pg_sys::cpu_operator_cost
            };
            let level = if condition.leakproof && cheap { 0 } else { condition.security_level };
            ((!condition.pseudoconstant, level), cost.per_tuple, Node::of(condition.clause))
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        ranked.into_iter().map(|condition| condition.2).collect()
    }

    /// The expression of each member of a GROUP BY, DISTINCT or ORDER BY list.
    fn members(&self, clauses: *mut pg_sys::List) -> Vec<(&pg_sys::SortGroupClause, Node)> {
        let targets = node::items::<pg_sys::TargetEntry>(self.planner().processed_tlist);
        let expr = |clause: &pg_sys::SortGroupClause| {
            targets.iter().find(|target| target.ressortgroupref == clause.tleSortGroupRef)
        };
        node::items(clauses)
            .into_iter()
            .map(|clause| (clause, Node::of(expr(clause).expect("a clause has a target").expr)))
            .collect()
    }

    /// Adds the ORDER BY and LIMIT, if they apply to just the rows that `spec` returns.
    fn add_top_n(&self, spec: &mut Spec) {
        let query = self.query;
        let limit: Vec<Node> = Node::at(query.limitCount).into_iter().chain(Node::at(query.limitOffset)).collect();
        let members = self.members(query.sortClause);
        let reshapes = query.hasWindowFuncs
            || query.hasTargetSRFs
            || !query.rowMarks.is_null()
            || (self.is_grouped() && !query.distinctClause.is_null());
        let portable = limit.iter().chain(members.iter().map(|member| &member.1)).all(|&expr| is_portable(expr));
        if query.limitCount.is_null() || reshapes || !portable {
            return;
        }
        let key = |&(clause, expr): &(&pg_sys::SortGroupClause, Node)| {
            let operators = expr.result_type().base().operators();
            let key = SortKey { expr, descending: clause.sortop == operators.greater, nulls_first: clause.nulls_first };
            (key.descending || clause.sortop == operators.less).then_some(key)
        };
        spec.sort = members.iter().map_while(key).collect();
        spec.keeps_ties =
            spec.sort.len() < members.len() || query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
        spec.limit = limit;
    }

    /// The scan, and the conditions that PostgreSQL must apply to its rows.
    pub fn scan(&self) -> (Spec, Vec<Node>) {
        let mut filters = self.conditions(false);
        let left = filters.split_off(filters.iter().take_while(|&&filter| is_portable(filter)).count());
        let mut spec = Spec { filters, gives_ids: self.needs_ids(), ..Spec::default() };
        if self.is_grouped() || !self.query.distinctClause.is_null() {
            spec.declined = self.grouping().err().map(|reason| Node::string(&reason));
        } else if self.is_only_table() && left.is_empty() {
            self.add_top_n(&mut spec);
        }
        (spec, left)
    }

    /// The grouping or DISTINCT and the HAVING conditions that PostgreSQL must apply, or why it cannot be vectorized.
    pub fn grouping(&self) -> Result<(Spec, Vec<Node>), String> {
        let query = self.query;
        let is_plain_distinct = !query.hasDistinctOn && !query.hasWindowFuncs && !query.hasTargetSRFs;
        let obstacles = [
            (!self.is_only_table(), "grouping over a join or over partitions"),
            (!query.groupingSets.is_null(), "grouping sets"),
            (
                !self.is_grouped() && !is_plain_distinct,
                "DISTINCT ON, or DISTINCT after window or set-returning functions",
            ),
        ];
        if let Some((_, obstacle)) = obstacles.iter().find(|obstacle| obstacle.0) {
            return Err((*obstacle).into());
        }
        let mut spec = Spec { filters: self.conditions(true), is_grouped: true, ..Spec::default() };
        for (clause, key) in self.members(if self.is_grouped() { query.groupClause } else { query.distinctClause }) {
            let is_bare_parameter = key.find_all::<pg_sys::Var>().is_empty() && !key.is::<pg_sys::Const>();
            if clause.eqop != key.result_type().base().operators().equal || is_bare_parameter {
                return Err("a group key with a special equality, or with no column".into());
            }
            spec.keys.push(key);
        }
        let having = node::nodes(query.havingQual.cast());
        let targets = node::items::<pg_sys::TargetEntry>(self.planner().processed_tlist)
            .into_iter()
            .map(|target| Node::of(target.expr));
        let mut reads_other_columns = false;
        for expr in targets.chain(having.iter().copied()) {
            expr.walk(|node| {
                if node.is::<pg_sys::Aggref>() && !spec.aggregates.iter().any(|known| known.equals(node)) {
                    spec.aggregates.push(node);
                }
                let is_output = node.is::<pg_sys::Aggref>() || spec.keys.iter().any(|key| key.equals(node));
                reads_other_columns |= !is_output && (node.is::<pg_sys::Var>() || node.is::<pg_sys::GroupingFunc>());
                !is_output
            });
        }
        if reads_other_columns || !spec.expressions().into_iter().flatten().all(is_portable) {
            return Err("a volatile or set-returning function, a subquery, or a system or whole-row column".into());
        }

        let mut compiler = Compiler::new(self.table.descriptor(), None);
        let mut grouping = Grouping::new(&mut compiler, &spec)?;
        if !having
            .iter()
            .all(|&condition| is_portable(condition) && grouping.condition(&mut compiler, condition).is_some())
        {
            return Ok((spec, having));
        }
        spec.having = having;
        self.add_top_n(&mut spec);
        Ok((spec, Vec::new()))
    }
}

/// Raises an error unless the user may run every function that the vectorized executor will run in its stead.
pub fn require_privileges(spec: &Spec) {
    spec.expressions().into_iter().flatten().for_each(catalog::require_execute);
}
