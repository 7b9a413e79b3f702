//! Translates part of a finished plan into the executor's operators. Where a node has no translation, PostgreSQL runs
//! it and its rows are fetched.
//!
//! A plan is translated each time that it runs, so parameters and settings are always current. While it is planned,
//! each node is only tried out by itself.

mod aggregates;
mod grouping;
mod joins;
mod rollups;
mod scans;
mod sorting;
mod subqueries;
mod windows;

use std::sync::Arc;

use doric_exec::expr::Expr;
use doric_exec::{Counters, Plan};
use pgrx::pg_sys::{self, NodeTag::*};

pub use self::grouping::{bare_columns, keys_of};
use super::compile::{Compiler, Row, Typed};
use super::links::Links;
use super::notes::Notes;
use super::tree::PlanNode;
use super::{operator, scan};
use crate::pg::node::{self, Node};

/// A failure has the reason, for EXPLAIN.
pub type Outcome<T> = Result<T, String>;

/// Rows, with a column for each target of the node that they are from.
pub struct Translated {
    pub plan: Plan,
    pub columns: Vec<Typed>,
}

pub struct Translator<'a> {
    statement: &'a pg_sys::PlannedStmt,
    pub compiler: Compiler,
    pub links: Links,
    /// Whether the faster form of decimals is tried, where all work comes before the first row anyway.
    may_hope: bool,
    /// The subqueries that are being turned into joins, around the node at hand.
    subquery_depth: usize,
    consumer: rollups::Consumer,
}

/// Whether an expression can be evaluated at any time, and for equal arguments just once.
pub fn is_portable(expr: Node) -> bool {
    !expr.is_volatile_or_set()
}

/// Whether a node's targets and conditions need nothing but the ordinary columns of its input.
pub fn is_plain(node: PlanNode) -> bool {
    let is_plain = |expr: Node| match expr.cast::<pg_sys::Var>() {
        Some(var) => var.varattno > 0,
        None => {
            is_portable(expr)
                && !expr.has_subquery()
                && expr.find_all::<pg_sys::Var>().iter().all(|var| var.varattno > 0)
        }
    };
    node.targets().into_iter().chain(node.conditions()).all(is_plain)
}

impl Typed {
    /// # Panics
    /// Unless it is a column, as all of [`Translated`]'s are.
    pub fn column(&self) -> usize {
        self.expr.as_column().expect("a node's output is a column")
    }
}

impl<'a> Translator<'a> {
    /// `context` is absent while planning.
    pub fn new(statement: &'a pg_sys::PlannedStmt, context: Option<*mut pg_sys::ExprContext>, may_hope: bool) -> Self {
        let (compiler, links) = (Compiler::new(context), Links::default());
        Self { statement, compiler, links, may_hope, subquery_depth: 0, consumer: rollups::Consumer::default() }
    }

    /// Whether one of our nodes can be translated. If so, the expressions in it that PostgreSQL would evaluate.
    pub fn try_out(statement: &'a pg_sys::PlannedStmt, node: PlanNode) -> Outcome<Vec<Node>> {
        let mut translator = Self::new(statement, None, true);
        let node = node.without_state();
        if scan::is_scan(node) { translator.scan(node, &[], false) } else { translator.root(node) }?;
        Ok(translator.compiler.hosts.expressions())
    }

    /// The rows that an operator returns or, unless it is whole, those that its own expressions read.
    pub fn root(&mut self, operator: PlanNode) -> Outcome<Translated> {
        let notes = Notes::of(operator.cast().expect("an operator is a CustomScan"));
        self.operator(operator, &notes, true)
    }

    fn operator(&mut self, operator: PlanNode, notes: &Notes, is_ordered: bool) -> Outcome<Translated> {
        let (inner, is_ordered) = (operator.unwrapped(), is_ordered && notes.is_ordered);
        inner.refresh();
        let rows = match operator::Operator::of(operator) {
            Some(operator::Operator::TopN) => return self.top_n(inner, notes),
            Some(operator::Operator::Subquery) => self.input(inner, is_ordered)?,
            Some(operator::Operator::Join) => self.join(inner, is_ordered)?,
            Some(operator::Operator::Aggregate) => self.grouping(inner, is_ordered)?,
            Some(operator::Operator::Sort) => self.sort(inner, is_ordered)?,
            _ => self.window(inner)?,
        };
        if notes.is_whole { self.finish(operator, rows.plan, Row::of(rows.columns)) } else { Ok(rows) }
    }

    /// The rows of a child: vectorized if they can be, and else fetched.
    fn input(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        // SAFETY: it only reads backend state.
        unsafe { pg_sys::check_stack_depth() };
        if node.state().is_none() && self.subquery_depth == 0 {
            return self.fetched(node);
        }
        node.refresh();
        let operator = node.cast().filter(|_| operator::is_operator(node)).map(Notes::of);
        if self.subquery_depth > 0 && !node.plan().initPlan.is_null() {
            return Err("the subquery has another that PostgreSQL runs".into());
        }
        let rows = match node.tag() {
            _ if let Some(notes) = operator.filter(|own| own.is_whole) => self.operator(node, &notes, is_ordered)?,
            T_Hash | T_Material => self.input(node.children()[0], is_ordered)?,
            T_Sort | T_IncrementalSort if !is_ordered => self.input(node.children()[0], false)?,
            T_Append if node.cast::<pg_sys::Append>().is_some_and(|own| own.nasyncplans == 0) => {
                self.union(node, is_ordered)?
            }
            T_MergeAppend if !is_ordered => self.union(node, false)?,
            T_SubqueryScan | T_Result if !node.children().is_empty() && is_plain(node) => {
                self.projection(node, is_ordered)?
            }
            _ if scan::is_whole(node) => self.scan_with_targets(node)?,
            _ => return self.fetched(node),
        };
        Ok(self.counted(node, rows))
    }

    /// Under EXPLAIN ANALYZE, counts rows for a node that will not run by itself.
    fn counted(&mut self, node: PlanNode, rows: Translated) -> Translated {
        if node.state().is_none_or(|state| state.instrument.is_null()) {
            return rows;
        }
        let counters = Arc::<Counters>::default();
        self.links.counted.push((node, counters.clone()));
        Translated { plan: rows.plan.counted(counters), ..rows }
    }

    /// A new column of the same type as a value.
    fn column_like(&self, value: Typed) -> Typed {
        Typed { expr: Expr::Column(self.compiler.kinds.add(value.codec.kind)), ..value }
    }

    /// A column for each of a node's targets, as their types have them stored.
    fn declared_columns(&self, node: PlanNode) -> Vec<Typed> {
        node.targets().into_iter().map(|own| self.column_like(Typed::of_type(own.result_type()))).collect()
    }

    fn fetched(&mut self, node: PlanNode) -> Outcome<Translated> {
        self.require_harmless(node)?;
        let columns = self.declared_columns(node);
        let input = self.links.add_input(node, columns.iter().map(|own| own.codec).collect(), self.subquery_depth > 0);
        Ok(Translated {
            plan: Plan::fetch(input, columns.iter().map(Typed::column).collect(), node.plan().plan_rows),
            columns,
        })
    }

    fn compile(&mut self, row: &Row, expr: Node) -> Outcome<Typed> {
        let typed = is_portable(expr).then(|| self.compiler.compile(row, expr)).flatten();
        typed.ok_or_else(|| "a volatile function, a subquery, or a column that it cannot have".into())
    }

    /// Runs `work` for an operator that reads all its rows before it gives one.
    fn blocking<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let before = std::mem::replace(&mut self.compiler.may_hope, self.may_hope);
        let result = work(self);
        self.compiler.may_hope = before;
        result
    }

    /// Makes a column of each value that is not one yet.
    fn computed(&self, plan: Plan, values: Vec<Typed>) -> Translated {
        let mut added = Vec::new();
        let column = |value: Typed| {
            if value.expr.as_column().is_some() {
                return value;
            }
            let column = self.column_like(value.clone());
            added.push((column.column(), value.expr));
            column
        };
        let columns = values.into_iter().map(column).collect();
        Translated { plan: plan.compute(added), columns }
    }

    fn filtered(&mut self, mut plan: Plan, row: &mut Row, conditions: Vec<Node>) -> Outcome<Plan> {
        let mut waiting = Vec::new();
        for condition in conditions {
            if condition.has_subquery() {
                plan = self.with_subqueries(plan.filter(std::mem::take(&mut waiting)), row, condition, true)?;
            }
            waiting.push(self.compile(row, condition)?.expr);
        }
        Ok(plan.filter(waiting))
    }

    /// Applies a node's conditions, and computes its targets.
    fn finish(&mut self, node: PlanNode, plan: Plan, mut row: Row) -> Outcome<Translated> {
        let (mut plan, mut values) = (self.filtered(plan, &mut row, node.conditions())?, Vec::new());
        for target in node.targets() {
            plan = self.with_subqueries(plan, &mut row, target, false)?;
            values.push(self.compile(&row, target)?);
        }
        Ok(self.computed(plan, values))
    }

    /// A SubqueryScan or a Result.
    fn projection(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        if let Some(gate) = node.cast::<pg_sys::Result>().and_then(|own| Node::at(own.resconstantqual)) {
            if self.subquery_depth > 0 || gate.has_subquery() {
                return self.fetched(node);
            }
            // A closed gate may be all that hides the rows below it, so nothing may be evaluated on them.
            let is_open = |own: Node| self.compiler.evaluate_now(own) == doric_columns::Scalar::Int(1);
            if node.state().is_some() && !node::nodes(gate.pointer()).into_iter().all(is_open) {
                let columns = self.declared_columns(node);
                return Ok(Translated {
                    plan: Plan::union(columns.iter().map(Typed::column).collect(), Vec::new()),
                    columns,
                });
            }
        }
        let rows = self.input(node.children()[0], is_ordered)?;
        self.finish(node, rows.plan, Row::of(rows.columns))
    }

    fn union(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        // In a subquery, the parameters that would prune are columns.
        let children = if self.subquery_depth == 0 { node.unpruned_children() } else { node.children() };
        let (earlier, mut branches, mut subtotals) = (self.consumer.subtotals.take(), Vec::new(), Vec::new());
        for child in children {
            branches.push(self.input(child, is_ordered)?);
            subtotals.push(self.consumer.subtotals.take());
        }
        self.consumer.subtotals = earlier;
        let (mut columns, mut values) = (Vec::new(), vec![Vec::new(); branches.len()]);
        for (at, target) in node.targets().into_iter().enumerate() {
            let own = Typed::in_one_form(branches.iter().map(|branch| branch.columns[at].clone()).collect());
            let own = own.ok_or("a column has different types in the branches")?;
            let widest = own.iter().max_by_key(|own| own.precision).cloned();
            let data_type = target.result_type();
            columns.push(self.column_like(Typed { data_type, ..widest.unwrap_or_else(|| Typed::of_type(data_type)) }));
            values.iter_mut().zip(own).for_each(|(values, own)| values.push(own.expr));
        }
        let numbers = columns.iter().map(Typed::column).chain(self.unite_subtotals(subtotals, &mut values)?).collect();
        Ok(Translated {
            plan: Plan::union(numbers, branches.into_iter().map(|own| own.plan).zip(values).collect()),
            columns,
        })
    }
}
