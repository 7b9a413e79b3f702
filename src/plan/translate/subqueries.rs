//! Turns the subqueries in an expression into joins, so that none runs for each row.
//!
//! A subquery then meets rows that PostgreSQL would not have given it. An error from a kernel hands the query back to
//! PostgreSQL. One from PostgreSQL itself cannot be taken back, so nothing in the subquery may raise one.

use std::ptr::NonNull;

use doric_exec::expr::Expr;
use doric_exec::{Plan, Subquery};
use pgrx::pg_sys::{self, NodeTag::*, SubLinkType::*};

use super::{Outcome, Translator};
use crate::pg::catalog::Type;
use crate::pg::node::{self, Node};
use crate::plan::compile::{Row, Typed};
use crate::plan::tree::PlanNode;

impl Translator<'_> {
    pub fn subplan(
        statement: &pg_sys::PlannedStmt,
        estate: Option<&pg_sys::EState>,
        call: &pg_sys::SubPlan,
    ) -> Option<PlanNode> {
        let at = call.plan_id as usize - 1;
        // SAFETY: both lists have a member for each subplan, which is null if it is unused.
        unsafe {
            match estate {
                Some(estate) => {
                    NonNull::new(node::pointers(estate.es_subplanstates)[at]).map(|own| PlanNode::started(own.as_ptr()))
                }
                None => NonNull::new(node::pointers(statement.subplans)[at]).map(|own| PlanNode::planned(own.as_ptr())),
            }
        }
    }

    fn depends_on_outer_rows(&self, plan: &pg_sys::Plan) -> bool {
        self.compiler.bound.iter().any(|own| node::set_contains(plan.extParam, own.0))
    }

    /// Inside a subquery, PostgreSQL may only be asked for rows that it can give once and without an error.
    pub(super) fn require_harmless(&self, node: PlanNode) -> Outcome<()> {
        let is_plain =
            || node.targets().iter().all(|own| own.relabeled().is::<pg_sys::Var>() || own.is::<pg_sys::Const>());
        // SAFETY: the conditions are the plan's.
        let cannot_fail = || unsafe { !pg_sys::contain_leaked_vars(node.plan().qual.cast()) };
        let is_fixed =
            || !self.depends_on_outer_rows(node.plan()) && node.conditions().into_iter().all(super::is_portable);
        match self.subquery_depth == 0 || (node.tag() == T_SeqScan && is_plain() && cannot_fail() && is_fixed()) {
            true => Ok(()),
            false => Err("part of the subquery stays with PostgreSQL".into()),
        }
    }

    /// Adds a column for each subquery in `expr`. In a condition, NULL may count as false.
    pub(super) fn with_subqueries(
        &mut self,
        mut plan: Plan,
        row: &mut Row,
        expr: Node,
        is_condition: bool,
    ) -> Outcome<Plan> {
        // One that is an argument of another comes first.
        for call in expr.find_all::<pg_sys::SubPlan>().into_iter().rev() {
            if !row.known.iter().any(|known| known.0.equals(Node::of(call))) {
                let is_whole_condition = is_condition && expr.pointer::<pg_sys::SubPlan>().cast_const() == call;
                let (bound, hosted) = (self.compiler.bound.len(), self.compiler.hosts.count());
                self.subquery_depth += 1;
                let joined = self.with_subquery(plan, row, call, is_whole_condition || call.unknownEqFalse);
                self.subquery_depth -= 1;
                self.compiler.bound.truncate(bound);
                let result;
                (plan, result) = joined?;
                if self.compiler.hosts.count() > hosted {
                    return Err("the subquery has an expression with no kernel".into());
                }
                row.known.push((Node::of(call), result));
            }
        }
        Ok(plan)
    }

    fn with_subquery(
        &mut self,
        plan: Plan,
        row: &Row,
        call: &pg_sys::SubPlan,
        null_is_false: bool,
    ) -> Outcome<(Plan, Typed)> {
        const UNSUITED: &str = "the subquery depends on the outer row in a way that no join can";
        let arguments = node::nodes(call.args).into_iter().map(|own| self.compile(row, own)).collect::<Outcome<_>>()?;
        let outer = self.computed(plan, arguments);
        self.compiler.bound.extend(node::ints(call.parParam).into_iter().zip(outer.columns));
        let node = Self::subplan(self.statement, self.compiler.estate(), call).ok_or(UNSUITED)?;
        let inner = self.blocking(|own| own.input(node, false))?;
        self.compiler.risks.is_eager = true;

        let flag = self.column_like(Typed::of_type(Type::plain(pg_sys::BOOLOID)));
        let column = flag.column();
        let (subquery, result) = match (call.subLinkType, Node::at(call.testexpr)) {
            (EXPR_SUBLINK, _) => {
                let result =
                    self.column_like(Typed { data_type: Node::of(call).result_type(), ..inner.columns[0].clone() });
                (Subquery::Value { column: result.column(), value: inner.columns[0].column() }, result)
            }
            (EXISTS_SUBLINK, _) => (Subquery::Exists { column, conditions: Vec::new() }, flag),
            (kind @ (ANY_SUBLINK | ALL_SUBLINK), Some(test)) => {
                self.compiler.bound.extend(node::ints(call.paramIds).into_iter().zip(inner.columns));
                let negated = |expr: Expr| if let Expr::Not(inner) = expr { *inner } else { Expr::Not(Box::new(expr)) };
                match (kind, self.compile(row, test)?.expr) {
                    (ALL_SUBLINK, test) => {
                        (Subquery::Any { column, test: negated(test) }, Typed { expr: negated(flag.expr), ..flag })
                    }
                    (_, test) if null_is_false => {
                        let conditions = if let Expr::And(all) = test { all } else { vec![test] };
                        let has_key = conditions.iter().any(|own| own.as_equality().is_some());
                        (has_key || !call.useHashTable)
                            .then_some(())
                            .ok_or("no kernel compares the subquery's keys")?;
                        (Subquery::Exists { column, conditions }, flag)
                    }
                    (_, test) => (Subquery::Any { column, test }, flag),
                }
            }
            _ => return Err("a subquery that gives an array or a row".into()),
        };
        Ok((outer.plan.with_subquery(inner.plan, subquery, &self.compiler.kinds).ok_or(UNSUITED)?, result))
    }
}
