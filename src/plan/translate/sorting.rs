//! Translates a Sort, and the narrowing of rows for one under a LIMIT.

use doric_columns::Scalar;
use doric_exec::Order;
use doric_exec::expr::Expr;
use doric_exec::sort::SortKey;
use doric_exec::top_n::{Ties, TopN};

use super::{Outcome, Translated, Translator};
use crate::pg::catalog::Type;
use crate::pg::node::Node;
use crate::plan::compile::Typed;
use crate::plan::notes::Notes;
use crate::plan::tree::{PlanNode, SortColumn, sort_columns};

/// For a greater limit, PostgreSQL's own sort is as good.
const MAX_TOP_N: usize = 1 << 18;

impl Translator<'_> {
    /// `None` unless the key is in its type's default order, and threads can compute that.
    pub(super) fn sort_key(&self, key: SortColumn, value: &Typed) -> Option<SortKey> {
        let operators = value.data_type.base().operators();
        let descending = key.operator == operators.greater;
        let collated = Typed { data_type: Type { collation: key.collation, ..value.data_type }, ..value.clone() };
        let order = self.compiler.order(&collated).filter(|_| descending || key.operator == operators.less)?;
        Some(SortKey { expr: value.expr.clone(), order, descending, nulls_first: key.nulls_first })
    }

    pub(super) fn sort(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        let rows = self.blocking(|own| own.input(node.children()[0], false))?;
        let key = |key: SortColumn| {
            let value = &rows.columns[key.at];
            self.sort_key(key, value)
                .ok_or_else(|| format!("no kernel sorts type {} in this order", value.data_type.name()))
        };
        let keys = sort_columns(node.as_sort().expect("the operator stands for a sort"))
            .into_iter()
            .map(key)
            .collect::<Outcome<_>>()?;
        Ok(Translated { plan: if is_ordered { rows.plan.sort(keys) } else { rows.plan }, ..rows })
    }

    /// LIMIT plus OFFSET, if it is known and valid.
    pub fn limit(&mut self, counts: &[Node]) -> Option<usize> {
        let values: Vec<Scalar> = counts.iter().map(|&count| self.compiler.evaluate_now(count)).collect();
        let count = |value: &Scalar| if let Scalar::Int(count) = value { usize::try_from(*count).ok() } else { None };
        Some(count(values.first()?)?.saturating_add(values.get(1).and_then(count).unwrap_or(0)))
    }

    pub(super) fn top_n(&mut self, node: PlanNode, notes: &Notes) -> Outcome<Translated> {
        let rows = self.blocking(|own| own.input(node, false))?;
        let (mut keys, mut ties) = (Vec::new(), if notes.keeps_ties { Ties::Kept } else { Ties::Dropped });
        for own in sort_columns(notes.sort.and_then(Node::cast).expect("it is under a sort")) {
            let value = &rows.columns[own.at];
            let Some(key) = self.sort_key(own, value) else {
                ties = Ties::Kept;
                break;
            };
            if let Some(shortcuts) = self.compiler.shortcuts.get(&value.column()) {
                keys.push(SortKey { expr: Expr::Column(shortcuts.estimate), order: Order::Float, ..key });
                ties = Ties::KeptWithNear;
                break;
            }
            keys.push(key);
        }
        if keys.is_empty() {
            return Err("no kernel sorts by its first key".into());
        }
        self.compiler.risks.may_be_unsuited = true;
        Ok(match self.limit(&notes.limit).filter(|limit| (1..=MAX_TOP_N).contains(limit)) {
            Some(limit) => Translated { plan: rows.plan.top_n(TopN { keys, limit, ties }), ..rows },
            None => rows,
        })
    }
}
