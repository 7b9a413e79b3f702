//! Compiles group keys and aggregates.

use std::cmp::Ordering;

use doric_columns::{Kind, Scalar};
use doric_exec::Order;
use doric_exec::aggregate::{Aggregation, Argument, Output, Rank, Statistic};
use doric_exec::expr::{Expr, NumericKernel, Operator, Rounding};
use pgrx::pg_sys::{self, BPCHAROID, FLOAT4OID, INT2OID, INT4OID, INT8OID, NUMERICOID};

use super::Outcome;
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};
use crate::plan::compile::{Compiler, Row, Shortcuts, Typed, without_padding};

/// A percentile keeps all of a group's values, and copies them as it goes.
const BYTES_PER_RANKED_VALUE: f64 = 32.0;

#[derive(Default)]
pub struct Aggregates {
    pub aggregation: Aggregation,
    /// What each of the aggregation's arguments was compiled from, and its FILTER.
    sources: Vec<Option<(Option<Node>, Option<Node>)>>,
}

/// The value that stands for all values equal to `value`, if storage equality can then tell groups apart.
pub fn canonical(value: &Typed) -> Option<Expr> {
    match value.codec.kind {
        Kind::Float => Some(value.expr.clone().canonical(&Order::Float)),
        _ if Aggregates::is_own_key(value) => Some(value.expr.clone()),
        _ if value.data_type.base().oid == BPCHAROID => canonical(&without_padding(value.clone())),
        _ if value.data_type.base().oid == NUMERICOID => Some(value.expr.clone().canonical(&Order::Numeric)),
        _ => None,
    }
}

pub fn only_where(condition: Expr, value: Expr, kind: Kind) -> Expr {
    Expr::Case { arms: vec![(condition, value)], otherwise: Box::new(Expr::Const(kind, Scalar::Null)) }
}

/// Whether sums of a value are `numeric`s.
pub fn is_exact(value: &Typed) -> bool {
    [INT2OID, INT4OID, INT8OID, NUMERICOID].contains(&value.data_type.base().oid)
}

/// The mean of exact values, from their sum and their count.
pub fn exact_mean(sum: Expr, count: Expr) -> Expr {
    Expr::Numeric(
        NumericKernel::Arithmetic(Operator::Divide),
        vec![sum, Expr::Numeric(NumericKernel::Widen(None), vec![count])],
    )
}

/// Whether an aggregate keeps the least value or the greatest, if it is of that kind.
pub fn extreme(name: &str) -> Option<Ordering> {
    match name {
        "min" | "bool_and" | "every" => Some(Ordering::Less),
        "max" | "bool_or" => Some(Ordering::Greater),
        _ => None,
    }
}

fn statistic(name: &str) -> Option<Statistic> {
    Some(match name {
        "variance" | "var_samp" | "var_pop" | "stddev" | "stddev_samp" | "stddev_pop" => {
            Statistic::Variance { sample: !name.ends_with("pop"), root: name.starts_with("stddev") }
        }
        "covar_samp" | "covar_pop" => Statistic::Covariance { sample: name == "covar_samp" },
        "corr" => Statistic::Correlation,
        "regr_r2" => Statistic::Determination,
        "regr_slope" => Statistic::Slope,
        "regr_intercept" => Statistic::Intercept,
        "regr_avgx" => Statistic::Mean(0),
        "regr_avgy" => Statistic::Mean(1),
        "regr_sxx" => Statistic::Products(0),
        "regr_syy" => Statistic::Products(1),
        "regr_sxy" => Statistic::Products(2),
        _ => return None,
    })
}

fn rank(compiler: &mut Compiler, row: &Row, name: &str, call: &pg_sys::Aggref) -> Option<Rank> {
    let Some(&fraction) = node::nodes(call.aggdirectargs).first() else {
        return (name == "mode").then_some(Rank::Mode);
    };
    let is_plain = fraction.is::<pg_sys::Const>()
        && fraction.result_type().oid == pg_sys::FLOAT8OID
        && name.starts_with("percentile");
    let Expr::Const(_, Scalar::Int(fraction)) = compiler.compile(row, fraction).filter(|_| is_plain)?.expr else {
        return None;
    };
    let fraction = Some(doric_columns::float::from_ordered(fraction)).filter(|own| (0.0..=1.0).contains(own))?;
    Some(Rank::Percentile { fraction, is_continuous: name == "percentile_cont" })
}

impl Aggregates {
    /// Whether values of a type are equal only when they are the same in storage.
    pub fn is_own_key(value: &Typed) -> bool {
        matches!(value.codec.kind, Kind::Decimal { .. }) || value.data_type.equals_by_bytes()
    }

    pub fn output(&mut self, compiler: &Compiler, output: Output, kind: Kind) -> Expr {
        self.aggregation.outputs.push((compiler.kinds.add(kind), output));
        Expr::Column(compiler.kinds.next() - 1)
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

    fn greatest(&mut self, compiler: &Compiler, expr: Expr, kind: Kind) -> Expr {
        let argument = self.argument(Argument { expr, kind, distinct: false, count: None }, None);
        self.output(compiler, Output::Extreme { argument, order: Order::Storage, wanted: Ordering::Greater }, kind)
    }

    /// One of each group's values.
    pub fn any_value(&mut self, compiler: &Compiler, value: &Typed) -> Typed {
        Typed { expr: self.greatest(compiler, value.expr.clone(), value.codec.kind), ..value.clone() }
    }

    /// Groups by `key`, the canonical form of `value`. A group shows a spelling that it really has.
    pub fn key(&mut self, compiler: &Compiler, key: Expr, value: &Typed) -> Typed {
        self.aggregation.keys.push((key, value.codec.kind));
        if !Self::is_own_key(value) {
            return self.any_value(compiler, value);
        }
        Typed {
            expr: self.output(compiler, Output::Key(self.aggregation.keys.len() - 1), value.codec.kind),
            ..value.clone()
        }
    }

    /// `rows` is how many the planner expects in all groups. With `subtotal`, a rollup gives that column in the place of
    /// the argument, and one that counts the values in it.
    pub fn aggregate(
        &mut self,
        compiler: &mut Compiler,
        row: &Row,
        call: &pg_sys::Aggref,
        subtotal: Option<[usize; 2]>,
        rows: f64,
    ) -> Outcome<(Typed, Option<Shortcuts>)> {
        let is_ranked = call.aggkind as u8 != b'n';
        if is_ranked && !compiler.is_running() && rows * BYTES_PER_RANKED_VALUE > crate::settings::work_mem() as f64 {
            return Err("the values for a percentile may not fit in doric.work_mem".into());
        }
        let name = catalog::built_in_function(call.aggfnoid);
        let result = name.and_then(|name| self.known_aggregate(compiler, row, &name, call, subtotal));
        result.ok_or_else(|| {
            format!("no kernel for aggregate {} with these arguments", catalog::function_name(call.aggfnoid))
        })
    }

    fn known_aggregate(
        &mut self,
        compiler: &mut Compiler,
        row: &Row,
        name: &str,
        call: &pg_sys::Aggref,
        subtotal: Option<[usize; 2]>,
    ) -> Option<(Typed, Option<Shortcuts>)> {
        let (result, filter) = (Typed::of_type(Node::of(call).result_type()), Node::at(call.aggfilter));
        let entries = node::items::<pg_sys::TargetEntry>(call.args);
        let sources: Vec<Node> = entries.iter().filter(|own| !own.resjunk).map(|own| Node::of(own.expr)).collect();
        if sources.is_empty() && filter.is_none() {
            return Some((Typed { expr: self.output(compiler, Output::CountRows, Kind::Int), ..result }, None));
        }
        let (distinct, is_ranked) =
            (!call.aggdistinct.is_null() && extreme(name).is_none(), call.aggkind as u8 != b'n');
        let (mut value, shown_scale) = match sources[..] {
            [] => (Typed::new(Expr::Const(Kind::Int, Scalar::Int(1)), Type::plain(INT4OID)), None),
            [source] if !distinct && ["sum", "avg"].contains(&name) => compiler.summand(row, source)?,
            [source] => (compiler.compile(row, source)?, None),
            [y, x] if !distinct && (name == "regr_count" || statistic(name).is_some()) => {
                let both = vec![compiler.compile(row, x)?.expr, compiler.compile(row, y)?.expr];
                (Typed::new(Expr::Numeric(NumericKernel::Bundle, both), Type::plain(pg_sys::BYTEAOID)), None)
            }
            _ => return None,
        };
        if let Some([column, _]) = subtotal {
            (value.expr, value.codec.kind) = (Expr::Column(column), compiler.kinds.of(column));
        }
        let kind = value.codec.kind;
        let needs_product =
            self.aggregation.weight.is_some() && subtotal.is_none() && !distinct && ["sum", "avg"].contains(&name);
        (!needs_product || matches!(kind, Kind::Int | Kind::Decimal { .. })).then_some(())?;
        // The order of a float sum's terms shows in its result, and so does which of equal values is the distinct one.
        let shows_order = name != "count" && (kind == Kind::Float || (kind == Kind::Bytes && extreme(name).is_none()));
        if (shows_order && !is_ranked && (distinct || !call.aggorder.is_null()))
            || (distinct && sources[0].result_type().collation != call.inputcollid)
        {
            return None;
        }
        if distinct {
            value.expr = canonical(&value)?;
        }
        let condition = filter.map(|own| compiler.compile(row, own)).map_or(Some(None), |own| own.map(Some))?;
        let filtered = |expr: Expr, kind: Kind| match &condition {
            Some(condition) => only_where(condition.expr.clone(), expr, kind),
            None => expr,
        };
        let shared = Some((sources.first().copied(), filter))
            .filter(|_| shown_scale.is_none() && sources.len() < 2 && subtotal.is_none());
        let count = subtotal.map(|[_, count]| Expr::Column(count));
        let argument =
            self.argument(Argument { expr: filtered(value.expr.clone(), kind), kind, distinct, count }, shared);

        let base = value.data_type.base().oid;
        let as_value = Typed { data_type: result.data_type, ..value.clone() };
        let (output, result) = match (name, statistic(name), extreme(name)) {
            ("count" | "regr_count", ..) => (Output::Count(argument), result),
            ("sum", ..) if [INT2OID, INT4OID].contains(&base) => (Output::IntSum(argument), result),
            ("sum", ..) if kind == Kind::Float => (Output::FloatSum { argument, single: base == FLOAT4OID }, result),
            ("avg", ..) if kind == Kind::Float => (Output::FloatMean(argument), result),
            ("sum" | "avg", ..) if is_exact(&value) => {
                let shown_scale = shown_scale.map(|scale| filtered(scale, Kind::Int));
                return Some(self.exact(compiler, argument, shown_scale, name == "avg"));
            }
            (_, Some(Statistic::Variance { sample, root }), _) if is_exact(&value) && !distinct => {
                let square = compiler.square(value)?;
                let expr = filtered(square.expr, square.codec.kind);
                let squares = self.argument(Argument { expr, kind: square.codec.kind, distinct, count: None }, None);
                let parts = [
                    (Output::ExactSum(argument), Kind::Bytes),
                    (Output::ExactSum(squares), Kind::Bytes),
                    (Output::Count(argument), Kind::Int),
                ];
                let parts = parts.map(|(output, kind)| self.output(compiler, output, kind)).into();
                return Some((
                    Typed { expr: Expr::Numeric(NumericKernel::Variance { sample, root }, parts), ..result },
                    None,
                ));
            }
            (_, Some(statistic), _) if !is_exact(&value) => (Output::Statistic(argument, statistic), result),
            (.., Some(wanted)) => (Output::Extreme { argument, order: compiler.order(&value)?, wanted }, as_value),
            _ if is_ranked && kind != Kind::Bytes => {
                let (clause, operators) =
                    (node::items::<pg_sys::SortGroupClause>(call.aggorder).pop()?, value.data_type.base().operators());
                let descending = clause.sortop == operators.greater;
                let order = compiler.order(&value).filter(|_| descending || clause.sortop == operators.less)?;
                (Output::Rank { argument, rank: rank(compiler, row, name, call)?, order, descending }, as_value)
            }
            _ => return None,
        };
        Some((Typed { expr: self.output(compiler, output, result.codec.kind), ..result }, None))
    }

    /// An exact sum or mean, with the digits that PostgreSQL would show.
    fn exact(
        &mut self,
        compiler: &Compiler,
        argument: usize,
        shown_scale: Option<Expr>,
        mean: bool,
    ) -> (Typed, Option<Shortcuts>) {
        let mut expr = self.output(compiler, Output::ExactSum(argument), Kind::Bytes);
        if let Some(scale) = shown_scale {
            expr = Expr::Numeric(
                NumericKernel::Round(Rounding::Nearest),
                vec![expr, self.greatest(compiler, scale, Kind::Int)],
            );
        }
        if mean {
            expr = exact_mean(expr, self.output(compiler, Output::Count(argument), Kind::Int));
        }
        let kind = self.aggregation.arguments[argument].kind;
        let shortcuts = (kind != Kind::Bytes).then(|| {
            self.output(compiler, Output::Estimate { argument, mean }, Kind::Float);
            let (estimate, scale) =
                (compiler.kinds.next() - 1, if let Kind::Decimal { scale } = kind { scale } else { 0 });
            let clamped =
                (!mean).then(|| (self.output(compiler, Output::ClampedSum(argument), Kind::Decimal { scale }), scale));
            Shortcuts { estimate, clamped }
        });
        (Typed::new(expr, Type::plain(NUMERICOID)), shortcuts)
    }
}
