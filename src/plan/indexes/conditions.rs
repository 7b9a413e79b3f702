//! Which of a scan's conditions an index could serve. Their values are not known yet, so it goes by their forms.

use doric_columns::Value;
use doric_exec::Order;
use pgrx::pg_sys;

use crate::index::Index;
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};
use crate::plan::kernels;
use crate::plan::query::TableQuery;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Equal,
    Range,
    /// A pattern that may start with fixed text, and one that does not.
    Prefix,
    Substring,
}

pub struct Tests {
    /// Each with its condition, unless it stands for a join.
    all: Vec<(Test, Option<Node>)>,
    root: *mut pg_sys::PlannerInfo,
}

enum Test {
    Column(i16, Shape),
    All(Vec<Test>),
    Any(Vec<Test>),
}

/// A call that compares a column with a value.
fn comparison(name: &str, arguments: *mut pg_sys::List, collation: pg_sys::Oid) -> Option<Test> {
    let [left, right] = <[Node; 2]>::try_from(node::nodes(arguments)).ok()?;
    let is_value = |own: Node| own.find_all::<pg_sys::Var>().is_empty();
    let (column, value) =
        if is_value(right) { (left, right) } else { (right, Some(left).filter(|&own| is_value(own))?) };
    let number = column.relabeled().cast::<pg_sys::Var>()?.varattno;
    let is_stored_order =
        || matches!(kernels::order(Type { collation, ..column.result_type() }), Some(Order::Storage | Order::Float));
    let starts_open = || value.with_constant(|text| matches!(text, Value::Bytes([b'%' | b'_', ..]))) == Some(true);
    let shape = match name {
        "=" => Shape::Equal,
        "<" | "<=" | ">" | ">=" if is_stored_order() => Shape::Range,
        "~~" if !starts_open() => Shape::Prefix,
        "^@" | "starts_with" => Shape::Prefix,
        "~~" | "~~*" => Shape::Substring,
        _ => return None,
    };
    Some(Test::Column(number, shape))
}

impl Test {
    fn of(condition: Node) -> Option<Self> {
        if let Some(both) = condition.cast::<pg_sys::BoolExpr>() {
            let terms = node::nodes(both.args).into_iter().map(Self::of);
            return match both.boolop {
                pg_sys::BoolExprType::AND_EXPR => Some(Self::All(terms.flatten().collect())),
                pg_sys::BoolExprType::OR_EXPR => terms.collect::<Option<_>>().map(Self::Any),
                _ => None,
            };
        }
        if let Some(test) =
            condition.cast::<pg_sys::NullTest>().filter(|own| own.nulltesttype == pg_sys::NullTestType::IS_NULL)
        {
            return Some(Self::Column(Node::of(test.arg).cast::<pg_sys::Var>()?.varattno, Shape::Equal));
        }
        if let Some(call) = condition.cast::<pg_sys::ScalarArrayOpExpr>().filter(|call| call.useOr) {
            return comparison(
                &catalog::built_in_operator(call.opno).filter(|name| name == "=")?,
                call.args,
                call.inputcollid,
            );
        }
        if let Some(call) = condition.cast::<pg_sys::FuncExpr>() {
            return comparison(&catalog::built_in_function(call.funcid)?, call.args, call.inputcollid);
        }
        let call = condition.cast::<pg_sys::OpExpr>()?;
        comparison(&catalog::built_in_operator(call.opno)?, call.args, call.inputcollid)
    }

    fn is_served(&self, serves: &impl Fn(i16, Shape) -> bool, with_alternatives: bool) -> bool {
        match self {
            Self::Column(number, shape) => serves(*number, *shape),
            Self::All(terms) => terms.iter().any(|own| own.is_served(serves, with_alternatives)),
            Self::Any(terms) => with_alternatives && terms.iter().all(|own| own.is_served(serves, true)),
        }
    }
}

/// Whether a join equates a column with something.
fn is_join_key(query: &TableQuery, number: i16) -> bool {
    let column = (query.scanned().relid.cast_signed(), number);
    let is_column =
        |own: Node| own.relabeled().cast::<pg_sys::Var>().is_some_and(|var| (var.varno, var.varattno) == column);
    let equalities = query.joins(&[number]).into_iter().filter(|join| join.can_join && !join.mergeopfamilies.is_null());
    equalities
        .filter_map(|join| Node::of(join.clause).cast::<pg_sys::OpExpr>())
        .flat_map(|own| node::nodes(own.args))
        .any(is_column)
}

impl Tests {
    /// A join passes its keys to the scan if they are few, so it counts as a condition that may rule nothing out.
    pub fn of(query: &TableQuery, indexes: &[Index]) -> Self {
        let mut all: Vec<_> =
            query.filters().0.into_iter().filter_map(|own| Some((Test::of(own)?, Some(own)))).collect();
        let mut columns = query.columns();
        columns.retain(|&number| indexes.iter().any(|index| index.holds(number)) && is_join_key(query, number));
        all.extend(columns.into_iter().map(|number| (Test::Column(number, Shape::Equal), None)));
        Self { all, root: query.root }
    }

    /// The share of rows that pass the conditions that an index `serves`, if there is one.
    pub fn on(&self, serves: impl Fn(i16, Shape) -> bool, with_alternatives: bool) -> Option<f64> {
        let served: Vec<Option<Node>> =
            self.all.iter().filter(|own| own.0.is_served(&serves, with_alternatives)).map(|own| own.1).collect();
        let conditions = node::node_list(&served.iter().copied().flatten().collect::<Vec<_>>());
        // SAFETY: the conditions and the planner's state are valid.
        let share = || unsafe {
            pg_sys::clauselist_selectivity(self.root, conditions, 0, pg_sys::JoinType::JOIN_INNER, std::ptr::null_mut())
        };
        (!served.is_empty()).then(share)
    }
}
