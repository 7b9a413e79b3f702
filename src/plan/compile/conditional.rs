//! AND, OR, NOT, tests for NULL and truth, CASE and COALESCE.

use doric_columns::{Kind, Scalar};
use doric_exec::expr::Expr;
use pgrx::pg_sys::{self, BoolExprType, BoolTestType};

use super::{Compiler, Scope, Typed};
use crate::pg::node::{self, Node};

pub(super) fn not(expr: Expr) -> Expr {
    if let Expr::Not(inner) = expr { *inner } else { Expr::Not(Box::new(expr)) }
}

pub(super) fn is_null(expr: Expr) -> Expr {
    Expr::IsNull(Box::new(expr))
}

/// A CASE, or a COALESCE if there are no conditions.
pub(super) struct Choice {
    conditions: Vec<Expr>,
    pub results: Vec<Node>,
}

impl Choice {
    /// The choice among `results`, one for each of `self.results`.
    pub fn among(&self, mut results: Vec<Expr>) -> Expr {
        match results.pop_if(|_| !self.conditions.is_empty()) {
            Some(otherwise) => Expr::Case {
                arms: self.conditions.iter().cloned().zip(results).collect(),
                otherwise: Box::new(otherwise),
            },
            None => Expr::Coalesce(results),
        }
    }
}

impl Compiler {
    pub(super) fn choice(&mut self, scope: Scope, node: Node) -> Option<Choice> {
        if let Some(coalesce) = node.cast::<pg_sys::CoalesceExpr>() {
            return Some(Choice { conditions: Vec::new(), results: node::nodes(coalesce.args) });
        }
        let case = node.cast::<pg_sys::CaseExpr>()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for arm in node::items::<pg_sys::CaseWhen>(case.args) {
            let mut condition = Node::of(arm.expr);
            if let Some(subject) = Node::at(case.arg) {
                // `CASE subject WHEN` compares with a placeholder. More than one means that they are nested.
                (condition.find_all::<pg_sys::CaseTestExpr>().len() == 1).then_some(())?;
                condition = condition.rewrite(|own| own.is::<pg_sys::CaseTestExpr>().then_some(subject));
            }
            conditions.push(self.compile(scope, condition)?.expr);
            results.push(Node::of(arm.result));
        }
        results.push(Node::of(case.defresult));
        Some(Choice { conditions, results })
    }

    pub(super) fn conditional(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        if let Some(logic) = node.cast::<pg_sys::BoolExpr>() {
            let mut terms: Vec<Expr> = self.compile_all(scope, logic.args)?.into_iter().map(|term| term.expr).collect();
            return Some(Typed::boolean(match logic.boolop {
                BoolExprType::AND_EXPR => Expr::And(terms),
                BoolExprType::OR_EXPR => Expr::Or(terms),
                _ => not(terms.pop()?),
            }));
        }
        if let Some(test) = node.cast::<pg_sys::NullTest>().filter(|test| !test.argisrow) {
            let null = is_null(self.compile(scope, Node::of(test.arg))?.expr);
            return Some(Typed::boolean(if test.nulltesttype == pg_sys::NullTestType::IS_NULL {
                null
            } else {
                not(null)
            }));
        }
        if let Some(test) = node.cast::<pg_sys::BooleanTest>() {
            let value = self.compile(scope, Node::of(test.arg))?.expr;
            let or_false = |expr| Expr::Coalesce(vec![expr, Expr::Const(Kind::Int, Scalar::Int(0))]);
            return Some(Typed::boolean(match test.booltesttype {
                BoolTestType::IS_TRUE => or_false(value),
                BoolTestType::IS_NOT_TRUE => not(or_false(value)),
                BoolTestType::IS_FALSE => or_false(not(value)),
                BoolTestType::IS_NOT_FALSE => not(or_false(not(value))),
                BoolTestType::IS_UNKNOWN => is_null(value),
                _ => not(is_null(value)),
            }));
        }
        let (choice, data_type) = (self.choice(scope, node)?, node.result_type());
        if data_type.oid == pg_sys::NUMERICOID {
            return self.decimal_choice(scope, &choice);
        }
        let results: Vec<Typed> =
            choice.results.iter().map(|&result| self.compile(scope, result)).collect::<Option<_>>()?;
        let own = Typed::of_type(data_type);
        results
            .iter()
            .all(|result| result.codec == own.codec)
            .then(|| Typed { expr: choice.among(results.into_iter().map(|result| result.expr).collect()), ..own })
    }
}
