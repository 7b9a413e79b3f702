//! Translates a join, whichever method PostgreSQL chose for it.

use doric_columns::Scalar;
use doric_exec::expr::Expr;
use doric_exec::join::JoinKind;
use pgrx::pg_sys::JoinType::*;

use super::{Outcome, Translated, Translator};
use crate::pg::node::{self, Node};
use crate::plan::compile::{Row, Typed};
use crate::plan::tree::PlanNode;

/// A semi join passes on a column of its hidden side only to be compared, so the key that it equals can stand in.
fn stand_in(hidden: Typed, keys: &[Expr]) -> Option<Typed> {
    let other_side = |key: &Expr| {
        let Expr::Compare { operands, .. } = key else { return None };
        let at = operands.iter().position(|own| own.as_column() == Some(hidden.column()))?;
        Some(operands[1 - at].clone())
    };
    Some(Typed { expr: keys.iter().find_map(other_side)?, ..hidden })
}

impl Translator<'_> {
    pub(super) fn join(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        let join = node.as_join().expect("the operator stands for a join");
        if is_ordered {
            return Err("the order of its rows must be kept".into());
        }
        let (kind, is_reversed) = match join.jointype {
            JOIN_INNER => (JoinKind::Inner, false),
            JOIN_FULL => (JoinKind::Full, false),
            JOIN_LEFT | JOIN_RIGHT => (JoinKind::Left, join.jointype == JOIN_RIGHT),
            JOIN_SEMI | JOIN_RIGHT_SEMI => (JoinKind::Semi, join.jointype == JOIN_RIGHT_SEMI),
            JOIN_ANTI | JOIN_RIGHT_ANTI => (JoinKind::Anti, join.jointype == JOIN_RIGHT_ANTI),
            _ => return Err("a kind of join that is not known".into()),
        };
        let children = node.children();
        let (outer, inner) = (self.input(children[0], false)?, self.input(children[1], false)?);
        let mut row = Row { inner: inner.columns.into_iter().map(Some).collect(), ..Row::of(outer.columns) };

        // In an inner join, a condition with a subquery can wait until after it.
        let waits = |own: &Node| matches!(kind, JoinKind::Inner) && own.has_subquery();
        let (later, now): (Vec<Node>, Vec<Node>) =
            [node.join_keys(), node::nodes(join.joinqual)].concat().into_iter().partition(waits);
        let conditions: Vec<Expr> =
            now.into_iter().map(|own| self.compile(&row, own).map(|own| own.expr)).collect::<Outcome<_>>()?;
        let keys = node.join_keys().iter().filter(|own| !waits(own)).count();
        if !node.join_keys().is_empty() && conditions[..keys].iter().all(|own| own.as_equality().is_none()) {
            return Err("no kernel compares its keys".into());
        }
        let absent = if is_reversed { &mut row.outer } else { &mut row.inner };
        match kind {
            JoinKind::Semi => {
                absent.iter_mut().for_each(|own| *own = own.take().and_then(|own| stand_in(own, &conditions[..keys])))
            }
            JoinKind::Anti => {
                absent.iter_mut().flatten().for_each(|own| *own = Typed::constant(own.clone(), Scalar::Null))
            }
            _ => {}
        }
        let (left, right) = if is_reversed { (inner.plan, outer.plan) } else { (outer.plan, inner.plan) };
        let plan = left.join(kind, right, conditions, &self.compiler.kinds);
        let plan = self.filtered(plan, &mut row, later)?;
        self.finish(node, plan, row)
    }
}
