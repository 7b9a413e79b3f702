//! IN lists, ANY and ALL.

use doric_columns::{Kind, Scalar, Value};
use doric_exec::expr::Expr;
use pgrx::pg_sys;

use super::comparison::Comparison;
use super::conditional::{may_repeat_operands, not};
use super::{Compiler, Scope, Typed};
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};

/// The most elements that are tested one after another.
const MAX_TERMS: usize = 32;

impl Typed {
    /// The element type and the elements of an array constant that is not NULL.
    pub(super) fn elements(&self) -> Option<(Type, Vec<Scalar>)> {
        catalog::array_elements(Node::constant(self.data_type, self.value()?).cast()?)
    }
}

impl Compiler {
    pub(super) fn membership(&mut self, scope: Scope, call: &pg_sys::ScalarArrayOpExpr) -> Option<Expr> {
        let [value, array] = <[Node; 2]>::try_from(node::nodes(call.args)).ok()?;
        if let Some(listed) = array.cast::<pg_sys::ArrayExpr>().filter(|listed| !listed.multidims) {
            // PostgreSQL evaluates every element, even after one has matched.
            let elements = self.compile_all(scope, listed.elements)?;
            elements.iter().all(|element| !element.expr.can_fail()).then_some(())?;
            return self
                .in_set(scope, call, value, elements)
                .or_else(|| self.in_turn(scope, call, value, &node::nodes(listed.elements)));
        }
        let array = self.compile(scope, array)?;
        let elements = if array.value()? == Value::Null { None } else { Some(array.elements()?) };
        let Some((of, members)) = elements.clone().filter(|elements| !elements.1.is_empty()) else {
            let result = elements.map_or(Scalar::Null, |_| Scalar::Int((!call.useOr).into()));
            return (!self.compile(scope, value)?.expr.can_fail()).then_some(Expr::Const(Kind::Int, result));
        };
        let element = Typed::of_type(of);
        self.in_set(scope, call, value, members.iter().map(|member| element.clone().constant(member.clone())).collect())
            .or_else(|| {
                let first = members.iter().take(MAX_TERMS + 1);
                self.in_turn(
                    scope,
                    call,
                    value,
                    &first.map(|member| Node::constant(of, member.as_value())).collect::<Vec<_>>(),
                )
            })
    }

    /// `value = ANY (constants)` and `value <> ALL (constants)`.
    fn in_set(
        &mut self,
        scope: Scope,
        call: &pg_sys::ScalarArrayOpExpr,
        value: Node,
        elements: Vec<Typed>,
    ) -> Option<Expr> {
        let mut comparison = Comparison::new(call.opno, call.inputcollid)
            .filter(|own| own.is_equality() && own.accepts.equal == call.useOr)
            .filter(|_| !elements.is_empty() && elements.iter().all(|element| element.value().is_some()))?;
        let value = self.operand(scope, value, true)?;
        comparison.keep_padding_of(&value, &elements[0]);
        let (value, mut set, mut has_null) = (comparison.prepare(value), Vec::new(), false);
        for element in elements {
            match element.value() {
                Some(Value::Null) => has_null = true,
                _ => set.extend(Comparison::members(&value, &comparison.prepare(element))?),
            }
        }
        set.sort_unstable();
        set.dedup();
        let found = Expr::InSet { value: Box::new(value.expr), set };
        let found = if has_null { Expr::Or(vec![found, Expr::Const(Kind::Int, Scalar::Null)]) } else { found };
        Some(if call.useOr { found } else { not(found) })
    }

    /// The OR or the AND of the operator on each element.
    fn in_turn(
        &mut self,
        scope: Scope,
        call: &pg_sys::ScalarArrayOpExpr,
        value: Node,
        elements: &[Node],
    ) -> Option<Expr> {
        ((1..=MAX_TERMS).contains(&elements.len()) && value.find_all::<pg_sys::ScalarArrayOpExpr>().is_empty())
            .then_some(())?;
        may_repeat_operands(Node::of(call)).then_some(())?;
        let term = |&element: &Node| {
            let own = node::new::<pg_sys::OpExpr>();
            (own.opno, own.opresulttype, own.inputcollid) = (call.opno, pg_sys::BOOLOID, call.inputcollid);
            own.args = node::node_list(&[value, element]);
            self.operator(scope, own).map(|term| term.expr)
        };
        let terms = elements.iter().map(term).collect::<Option<_>>()?;
        Some(if call.useOr { Expr::Or(terms) } else { Expr::And(terms) })
    }
}
