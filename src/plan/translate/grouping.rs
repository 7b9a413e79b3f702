//! Translates GROUP BY, grouping sets and DISTINCT.

use doric_columns::{Kind, Scalar};
use doric_exec::aggregate::Output;
use doric_exec::expr::Expr;
use pgrx::pg_sys::{self, AggStrategy};

use super::aggregates::{Aggregates, canonical, only_where};
use super::rollups::Consumer;
use super::{Outcome, Translated, Translator};
use crate::pg::catalog::Type;
use crate::pg::node::{self, Node};
use crate::plan::compile::{Row, Typed};
use crate::plan::tree::{EqualColumn, PlanNode, equal_columns, sort_columns};

/// The keys of a node, and for grouping sets the places in the child's targets that each set groups by.
pub fn keys_of(node: PlanNode) -> (Vec<EqualColumn>, Option<Vec<Vec<usize>>>) {
    if let Some(own) = node.cast::<pg_sys::Unique>() {
        return (equal_columns(own.numCols, own.uniqColIdx, own.uniqOperators, own.uniqCollations), None);
    }
    if let Some(own) = node.cast::<pg_sys::Group>() {
        return (equal_columns(own.numCols, own.grpColIdx, own.grpOperators, own.grpCollations), None);
    }
    let first = node.cast::<pg_sys::Agg>().expect("the operator stands for a grouping");
    let (mut keys, mut sets) = (Vec::<EqualColumn>::new(), Vec::new());
    // The sets of each member of the chain are prefixes of its keys.
    for own in [first].into_iter().chain(node::items::<pg_sys::Agg>(first.chain)) {
        let columns = equal_columns(own.numCols, own.grpColIdx, own.grpOperators, own.grpCollations);
        let set = |set: *mut pg_sys::List| columns[..node::ints(set).len()].iter().map(|key| key.at).collect();
        sets.extend(node::pointers(own.groupingSets).into_iter().map(set));
        columns.iter().for_each(|key| keys.extend(keys.iter().all(|known| known.at != key.at).then_some(*key)));
    }
    (keys, (!sets.is_empty()).then_some(sets))
}

/// The value that is equal in storage for the rows that a key calls equal.
pub(super) fn equality_key(key: EqualColumn, value: &Typed) -> Outcome<Expr> {
    let collated = Typed { data_type: Type { collation: key.collation, ..value.data_type }, ..value.clone() };
    let own = canonical(&collated).filter(|_| key.operator == value.data_type.base().operators().equal);
    own.ok_or_else(|| format!("no kernel groups by type {}", value.data_type.name()))
}

/// The places in the child's targets of the columns that a node reads outside aggregates.
pub fn bare_columns(node: PlanNode) -> Vec<usize> {
    let mut places = Vec::new();
    for expr in [node.targets(), node.conditions()].concat() {
        expr.walk(|own| {
            places.extend(own.cast::<pg_sys::Var>().map(|var| var.varattno as usize - 1));
            !own.is::<pg_sys::Aggref>() && !own.is::<pg_sys::GroupingFunc>()
        });
    }
    places.sort_unstable();
    places.dedup();
    places
}

/// The condition that a group is of one of the sets that pass a test.
fn in_sets(set_number: &Expr, sets: &[Vec<usize>], test: impl Fn(&[usize]) -> bool) -> Expr {
    let set = (0..).zip(sets).filter(|own| test(own.1)).map(|own| Scalar::Int(own.0)).collect();
    Expr::InSet { value: Box::new(set_number.clone()), set }
}

fn grouping_function(call: &pg_sys::GroupingFunc, set_number: &Expr, sets: &[Vec<usize>]) -> Expr {
    let bits = |set: &[usize]| {
        node::ints(call.cols).iter().fold(0, |bits, &own| bits << 1 | i64::from(!set.contains(&(own as usize - 1))))
    };
    let mut values: Vec<i64> = sets.iter().map(|set| bits(set)).filter(|&own| own != 0).collect();
    values.sort_unstable();
    values.dedup();
    let constant = |value| Expr::Const(Kind::Int, Scalar::Int(value));
    let arms = values
        .into_iter()
        .map(|value| (in_sets(set_number, sets, |set| bits(set) == value), constant(value)))
        .collect();
    Expr::Case { arms, otherwise: Box::new(constant(0)) }
}

impl Translator<'_> {
    pub(super) fn grouping(&mut self, node: PlanNode, is_ordered: bool) -> Outcome<Translated> {
        let (own, child) = (node.cast::<pg_sys::Agg>(), node.children()[0]);
        if own.is_some_and(|own| own.aggsplit != pg_sys::AggSplit::AGGSPLIT_SIMPLE) {
            return Err("partial aggregation".into());
        }
        let calls = node.mentioned::<pg_sys::Aggref>();
        let outer = std::mem::replace(&mut self.consumer, Consumer::new(node.plan().plan_node_id, &calls));
        let rows = self.blocking(|own| own.input(child, false))?;
        let subtotals = std::mem::replace(&mut self.consumer, outer).subtotals;
        let declared = child.targets().into_iter().zip(rows.columns);
        let columns: Vec<Typed> =
            declared.map(|(target, own)| Typed { data_type: target.result_type(), ..own }).collect();
        let ((keys, sets), mut input) = (keys_of(node), Row::of(columns.clone()));

        let (mut aggregates, mut values) = (Aggregates::default(), Vec::<(usize, Typed)>::new());
        aggregates.aggregation.weight = subtotals.as_ref().map(|own| Expr::Column(own.weight));
        let set_number = aggregates.output(&self.compiler, Output::Set, Kind::Int);
        for &key in &keys {
            let mut value = aggregates.key(&self.compiler, equality_key(key, &columns[key.at])?, &columns[key.at]);
            if let Some(sets) = sets.as_ref().filter(|_| !Aggregates::is_own_key(&value)) {
                value.expr =
                    only_where(in_sets(&set_number, sets, |set| set.contains(&key.at)), value.expr, value.codec.kind);
            }
            values.push((key.at, value));
        }
        // With aggregates, the other columns depend on the keys. Without, they must all be from the same row.
        let others: Vec<usize> =
            bare_columns(node).into_iter().filter(|&at| keys.iter().all(|key| key.at != at)).collect();
        if !others.is_empty() && (node.tag() == pg_sys::NodeTag::T_Unique || (calls.is_empty() && others.len() > 1)) {
            return Err("it returns columns of each group's first row".into());
        }
        for at in others {
            let is_key = !calls.is_empty() && sets.is_none() && Aggregates::is_own_key(&columns[at]);
            let (column, compiler) = (&columns[at], &self.compiler);
            values.push((
                at,
                if is_key {
                    aggregates.key(compiler, column.expr.clone(), column)
                } else {
                    aggregates.any_value(compiler, column)
                },
            ));
        }
        // PostgreSQL leaves out keys that are constant, but then there is still no group of no rows.
        if aggregates.aggregation.keys.is_empty()
            && sets.is_none()
            && own.is_none_or(|own| own.aggstrategy != AggStrategy::AGG_PLAIN)
        {
            aggregates.aggregation.keys.push((Expr::Const(Kind::Int, Scalar::Int(0)), Kind::Int));
        }
        let (mut plan, mut results) = (rows.plan, Vec::new());
        for (at, &call) in calls.iter().enumerate() {
            let subtotal = subtotals.as_ref().and_then(|own| own.of_calls[at]);
            if !super::is_portable(Node::of(call)) {
                return Err("a volatile function in an aggregate".into());
            }
            plan = self.with_subqueries(plan, &mut input, Node::of(call), false)?;
            results.push(self.blocking(|own| {
                aggregates.aggregate(&mut own.compiler, &input, call, subtotal, child.plan().plan_rows)
            })?);
        }
        let place = |at: &usize| keys.iter().position(|key| key.at == *at);
        aggregates.aggregation.sets =
            sets.as_ref().map(|sets| sets.iter().map(|set| set.iter().filter_map(place).collect()).collect());

        let (places, values): (Vec<usize>, Vec<Typed>) = values.into_iter().unzip();
        let (results, shortcuts): (Vec<Typed>, Vec<_>) = results.into_iter().unzip();
        let mut groups = self.computed(plan.aggregate(aggregates.aggregation), [values, results].concat());
        let mut row = Row { outer: vec![None; columns.len()], ..Row::default() };
        for ((call, result), shortcuts) in calls.into_iter().zip(groups.columns.split_off(places.len())).zip(shortcuts)
        {
            self.compiler.shortcuts.extend(shortcuts.map(|own| (result.column(), own)));
            row.known.push((Node::of(call), result));
        }
        places.into_iter().zip(groups.columns).for_each(|(at, value)| row.outer[at] = Some(value));
        for call in node.mentioned::<pg_sys::GroupingFunc>() {
            let expr = grouping_function(call, &set_number, sets.as_deref().unwrap_or_default());
            row.known.push((Node::of(call), Typed::new(expr, Type::plain(pg_sys::INT4OID))));
        }

        // Groups that PostgreSQL would have formed from sorted rows are sorted afterwards.
        let mut order = Vec::new();
        if is_ordered && !keys.is_empty() && own.is_none_or(|own| own.aggstrategy == AggStrategy::AGG_SORTED) {
            let sort = child.unwrapped().as_sort().ok_or("the order of its rows must be kept")?;
            for key in sort_columns(sort).into_iter().take_while(|own| keys.iter().any(|key| key.at == own.at)) {
                let key = row.outer[key.at].as_ref().and_then(|value| self.sort_key(key, value));
                order.push(key.ok_or("no kernel sorts its keys")?);
            }
            // The rows may have been sorted by other columns, which equal the keys.
            (order.len() >= keys.len()).then_some(()).ok_or("the order of its rows must be kept")?;
        }
        let rows = self.finish(node, groups.plan, row)?;
        Ok(Translated { plan: if order.is_empty() { rows.plan } else { rows.plan.sort(order) }, ..rows })
    }
}
