//! AND, OR, NOT, tests for NULL and truth, CASE, COALESCE, and the choices that compare: NULLIF, GREATEST and LEAST.

use std::cmp::Ordering;

use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Expr, Kernel};
use pgrx::pg_sys::{self, BoolExprType, BoolTestType};

use super::call::of_all;
use super::{Compiler, Scope, Typed};
use crate::pg::catalog::Type;
use crate::pg::node::{self, Node, Tagged};

#[derive(Default)]
#[repr(transparent)]
struct IsDistinct(pg_sys::DistinctExpr);

impl Tagged for IsDistinct {
    const TAG: pg_sys::NodeTag = pg_sys::NodeTag::T_DistinctExpr;
}

#[derive(Default)]
#[repr(transparent)]
struct NullIf(pg_sys::NullIfExpr);

impl Tagged for NullIf {
    const TAG: pg_sys::NodeTag = pg_sys::NodeTag::T_NullIfExpr;
}

/// Whether a node's operands may be compiled more than once. Under each such node the work multiplies again.
pub(super) fn may_repeat_operands(node: Node) -> bool {
    node.find_all::<IsDistinct>().len() + node.find_all::<NullIf>().len() <= 4
}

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

    /// Whether the two operands are equal, and the operands.
    fn equality(&mut self, scope: Scope, call: &pg_sys::OpExpr) -> Option<(Expr, [Typed; 2])> {
        may_repeat_operands(Node::of(call)).then_some(())?;
        Some((self.comparison(scope, call)?, self.compile_all(scope, call.args)?.try_into().ok()?))
    }

    fn extreme(&mut self, scope: Scope, call: &pg_sys::MinMaxExpr) -> Option<Typed> {
        let (own, arguments) = (Typed::of_type(Node::of(call).result_type()), self.compile_all(scope, call.args)?);
        let order = self.order(&Typed::of_type(Type { collation: call.inputcollid, ..own.data_type }))?;
        let wanted = if call.op == pg_sys::MinMaxOp::IS_GREATEST { Ordering::Greater } else { Ordering::Less };
        let has_one_form = arguments.iter().all(|argument| argument.codec == own.codec);
        has_one_form.then(|| Typed { expr: of_all(Kernel::Extreme(wanted, order), &arguments), ..own })
    }

    pub(super) fn conditional(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        if let Some(IsDistinct(call)) = node.cast() {
            let (equal, operands) = self.equality(scope, call)?;
            let both_null = Expr::And(operands.map(|operand| is_null(operand.expr)).into());
            return Some(Typed::boolean(not(Expr::Coalesce(vec![equal, both_null]))));
        }
        if let Some(NullIf(call)) = node.cast() {
            let (own, (equal, [value, _])) = (Typed::of_type(node.result_type()), self.equality(scope, call)?);
            let expr = Expr::Case { arms: vec![(equal, own.expr.clone())], otherwise: Box::new(value.expr) };
            return (value.codec == own.codec).then_some(Typed { expr, ..own });
        }
        if let Some(call) = node.cast() {
            return self.extreme(scope, call);
        }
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
