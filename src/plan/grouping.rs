//! Compiles group keys and aggregates.

use std::cmp::Ordering;

use doric_columns::{Kind, Scalar};
use doric_exec::Order;
use doric_exec::aggregate::{Aggregation, Argument, Output};
use doric_exec::expr::{Expr, Kernel, TextKernel};
use pgrx::pg_sys::{self, BPCHAROID, FLOAT4OID, INT2OID, INT4OID, INT8OID, NUMERICOID};

use super::compile::{Compiler, Scope, Typed, without_padding};
use super::spec::Spec;
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};

pub struct Grouping {
    /// Without HAVING and top-N.
    pub aggregation: Aggregation,
    /// Each key and aggregate, as an expression of the aggregation's outputs.
    pub results: Vec<(Node, Typed)>,
    /// What each of the aggregation's arguments was compiled from, and its FILTER.
    sources: Vec<Option<(Option<Node>, Option<Node>)>>,
    /// The aggregates whose exact results are too slow to rank by.
    estimates: Vec<(Node, Output)>,
}

/// The value that stands for all values equal to `value`, if storage equality can then tell groups apart.
fn canonical(value: &Typed) -> Option<Expr> {
    match value.codec.kind {
        Kind::Float => Some(Expr::Call(Kernel::FloatCanonical, vec![value.expr.clone()])),
        Kind::Decimal { .. } => Some(value.expr.clone()),
        _ if value.data_type.equals_by_bytes() => Some(value.expr.clone()),
        _ if value.data_type.base().oid == BPCHAROID => canonical(&without_padding(value.clone())),
        _ if value.data_type.base().oid == NUMERICOID => {
            Some(Expr::Call(Kernel::Text(TextKernel::NumericCanonical), vec![value.expr.clone()]))
        }
        _ => None,
    }
}

fn only_where(condition: Expr, value: Expr, kind: Kind) -> Expr {
    Expr::Case { arms: vec![(condition, value)], otherwise: Box::new(Expr::Const(kind, Scalar::Null)) }
}

impl Grouping {
    /// Fails with the reason if a key or an aggregate has no vectorized form.
    pub fn new(compiler: &mut Compiler, spec: &Spec) -> Result<Self, String> {
        let aggregation = Aggregation {
            keys: Vec::new(),
            arguments: Vec::new(),
            outputs: Vec::new(),
            returned: 0,
            having: Vec::new(),
            top_n: None,
        };
        let mut grouping = Self { aggregation, results: Vec::new(), sources: Vec::new(), estimates: Vec::new() };
        for &key in &spec.keys {
            let result = grouping
                .key(compiler, key)
                .ok_or_else(|| format!("no kernel groups by type {}", key.result_type().name()))?;
            grouping.results.push((key, result));
        }
        for &aggregate in &spec.aggregates {
            let call = aggregate.cast::<pg_sys::Aggref>().expect("an aggregate is an Aggref");
            let result = grouping.aggregate(compiler, call);
            let result = result.ok_or_else(|| {
                format!("no kernel for aggregate {} with these arguments", catalog::function_name(call.aggfnoid))
            })?;
            grouping.results.push((aggregate, result));
        }
        grouping.aggregation.returned = grouping.aggregation.outputs.len();
        Ok(grouping)
    }

    fn output(&mut self, output: Output) -> Expr {
        self.aggregation.outputs.push(output);
        Expr::Column(self.aggregation.outputs.len() - 1)
    }

    /// Arguments with the same `source` share their state.
    fn argument(&mut self, argument: Argument, source: Option<(Option<Node>, Option<Node>)>) -> usize {
        let same = |a: Option<Node>, b: Option<Node>| a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| a.equals(b));
        let shared = self.sources.iter().zip(&self.aggregation.arguments).position(|(known, own)| {
            own.distinct == argument.distinct
                && known.zip(source).is_some_and(|(a, b)| same(a.0, b.0) && same(a.1, b.1))
        });
        shared.unwrap_or_else(|| {
            self.aggregation.arguments.push(argument);
            self.sources.push(source);
            self.sources.len() - 1
        })
    }

    fn key(&mut self, compiler: &mut Compiler, key: Node) -> Option<Typed> {
        let value = compiler.compile(Scope::Table, key)?;
        self.aggregation.keys.push((canonical(&value)?, value.codec.kind));
        let kind = value.codec.kind;
        let output = if matches!(kind, Kind::Decimal { .. }) || value.data_type.equals_by_bytes() {
            Output::Key(self.aggregation.keys.len() - 1)
        } else {
            // Equal values can be spelled differently, and a group shows a spelling that it really has.
            let argument = self.argument(Argument { expr: value.expr.clone(), kind, distinct: false }, None);
            Output::Extreme { argument, order: Order::Storage, wanted: Ordering::Greater }
        };
        Some(Typed { expr: self.output(output), ..value })
    }

    fn aggregate(&mut self, compiler: &mut Compiler, call: &pg_sys::Aggref) -> Option<Typed> {
        let (name, result_type) = (catalog::built_in_function(call.aggfnoid)?, Node::of(call).result_type());
        let (arguments, filter) = (node::items::<pg_sys::TargetEntry>(call.args), Node::at(call.aggfilter));
        if arguments.len() > 1 || call.aggkind as u8 != b'n' {
            return None;
        }
        let source = arguments.first().map(|argument| Node::of(argument.expr));
        if source.is_none() && filter.is_none() {
            return Some(Typed::new(self.output(Output::CountRows), result_type));
        }
        let is_extreme = ["min", "max", "bool_and", "every", "bool_or"].contains(&name.as_str());
        let distinct = !call.aggdistinct.is_null() && !is_extreme;
        let (mut value, shown_scale) = match source {
            None => (Typed::new(Expr::Const(Kind::Int, Scalar::Int(1)), Type::plain(INT4OID)), None),
            Some(source) if !distinct && ["sum", "avg"].contains(&name.as_str()) => compiler.summand(source)?,
            Some(source) => (compiler.compile(Scope::Table, source)?, None),
        };
        let kind = value.codec.kind;
        // The order of a float sum's terms shows in its result, and so can which of the two zeros is the distinct one.
        if (kind == Kind::Float && name != "count" && (distinct || !call.aggorder.is_null()))
            || (distinct && source?.result_type().collation != call.inputcollid)
        {
            return None;
        }
        if distinct {
            value.expr = canonical(&value)?;
        }
        let filter_expr =
            filter.map(|filter| compiler.compile(Scope::Table, filter)).map_or(Some(None), |typed| typed.map(Some))?;
        let filtered = |expr: Expr, kind: Kind| match &filter_expr {
            Some(filter) => only_where(filter.expr.clone(), expr, kind),
            None => expr,
        };
        let shared = Some((source, filter)).filter(|_| shown_scale.is_none());
        let argument = self.argument(Argument { expr: filtered(value.expr.clone(), kind), kind, distinct }, shared);

        let base = value.data_type.base().oid;
        let is_exact = matches!(kind, Kind::Decimal { .. }) || [INT2OID, INT4OID, INT8OID].contains(&base);
        let output = match name.as_str() {
            "count" => Output::Count(argument),
            "sum" if [INT2OID, INT4OID].contains(&base) => Output::IntSum(argument),
            "sum" if kind == Kind::Float => Output::FloatSum { argument, single: base == FLOAT4OID },
            "avg" if kind == Kind::Float => Output::FloatMean(argument),
            "sum" | "avg" if is_exact => {
                let shown_scale = shown_scale.map(|scale| filtered(scale, Kind::Int));
                return Some(self.exact(compiler, Node::of(call), argument, shown_scale, name == "avg"));
            }
            _ if is_extreme => {
                let wanted =
                    if ["max", "bool_or"].contains(&name.as_str()) { Ordering::Greater } else { Ordering::Less };
                let order = compiler.order(&value)?;
                return Some(Typed {
                    expr: self.output(Output::Extreme { argument, order, wanted }),
                    data_type: result_type,
                    ..value
                });
            }
            _ => return None,
        };
        Some(Typed::new(self.output(output), result_type))
    }

    /// An exact sum or mean. PostgreSQL's own `round` and division give it the digits that they would have.
    fn exact(
        &mut self,
        compiler: &mut Compiler,
        call: Node,
        argument: usize,
        shown_scale: Option<Expr>,
        mean: bool,
    ) -> Typed {
        self.estimates.push((call, Output::Estimate { argument, mean }));
        let mut inputs = vec![Typed::new(self.output(Output::ExactSum(argument)), Type::plain(NUMERICOID))];
        let mut formula = Node::var(1, inputs[0].data_type);
        let mut input = |expr: Expr, oid| {
            inputs.push(Typed::new(expr, Type::plain(oid)));
            Node::var(inputs.len(), Type::plain(oid))
        };
        let numeric =
            |function: u32, arguments: &[Node]| Node::call(function.into(), NUMERICOID, arguments, pg_sys::InvalidOid);
        if let Some(expr) = shown_scale {
            let argument = self.argument(Argument { expr, kind: Kind::Int, distinct: false }, None);
            let greatest = self.output(Output::Extreme { argument, order: Order::Storage, wanted: Ordering::Greater });
            formula = numeric(pg_sys::F_ROUND_NUMERIC_INT4, &[formula, input(greatest, INT4OID)]);
        }
        if mean {
            let count = numeric(pg_sys::F_NUMERIC_INT8, &[input(self.output(Output::Count(argument)), INT8OID)]);
            formula = numeric(pg_sys::F_NUMERIC_DIV, &[formula, count]);
        }
        if inputs.len() == 1 {
            inputs.remove(0)
        } else {
            compiler.hosts.add(formula, inputs, Typed::of_type(Type::plain(NUMERICOID)), None)
        }
    }

    pub fn condition(&mut self, compiler: &mut Compiler, condition: Node) -> Option<Expr> {
        compiler.compile(Scope::Groups(&self.results), condition).map(|typed| typed.expr)
    }

    /// A sort key, its order, and whether it only estimates the real one.
    pub fn sort_key(&mut self, compiler: &mut Compiler, key: Node) -> Option<(Expr, Order, bool)> {
        if let Some((_, estimate)) = self.estimates.iter().find(|estimate| estimate.0.equals(key)) {
            return Some((self.output(estimate.clone()), Order::Float, true));
        }
        let typed = compiler.compile(Scope::Groups(&self.results), key)?;
        compiler.order(&typed).map(|order| (typed.expr, order, false))
    }
}
