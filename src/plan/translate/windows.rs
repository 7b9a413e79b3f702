//! Translates a WindowAgg.

use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Expr, Kernel, Operator};
use doric_exec::window::{Bound, Frame, Function, Window};
use pgrx::pg_sys::{self, FLOAT4OID, INT2OID, INT4OID};

use super::aggregates::{exact_mean, extreme, is_exact, only_where};
use super::grouping::equality_key;
use super::{Outcome, Translated, Translator};
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};
use crate::plan::compile::{Row, Typed};
use crate::plan::tree::{EqualColumn, PlanNode, equal_columns};

const DAY: i64 = 86_400_000_000;

/// The value of an integer literal that is not NULL.
fn literal(node: Node) -> Option<i64> {
    let constant = node.cast::<pg_sys::Const>().filter(|own| !own.constisnull)?;
    let bits = constant.constvalue.value() as i64;
    match constant.consttype {
        INT2OID => Some((bits as i16).into()),
        INT4OID => Some((bits as i32).into()),
        other => (other == pg_sys::INT8OID).then_some(bits),
    }
}

/// A RANGE offset as a difference of stored values of the order key's type, if it is always the same.
fn distance(offset: Node, key: pg_sys::Oid) -> Option<i64> {
    let Some(constant) =
        offset.cast::<pg_sys::Const>().filter(|own| own.consttype == pg_sys::INTERVALOID && !own.constisnull)
    else {
        return literal(offset);
    };
    // SAFETY: the constant is an interval.
    let pg_sys::Interval { time, day, month } =
        unsafe { constant.constvalue.cast_mut_ptr::<pg_sys::Interval>().read_unaligned() };
    // A longer one could take an ordinary time out of range, which is an error.
    (month == 0 && (0..100_000).contains(&day) && (0..100_000 * DAY).contains(&time)).then_some(())?;
    match key {
        pg_sys::DATEOID if time == 0 => Some(day.into()),
        pg_sys::TIMESTAMPOID => Some(i64::from(day) * DAY + time),
        pg_sys::TIMESTAMPTZOID if day == 0 => Some(time),
        _ => None,
    }
}

/// `key` is the type of the first order key.
fn frame(window: &pg_sys::WindowAgg, key: Option<pg_sys::Oid>) -> Option<Frame> {
    let has = |option: u32| window.frameOptions.cast_unsigned() & option != 0;
    let bound = |current: u32, preceding: u32, following: u32, offset: *mut pg_sys::Node| {
        let signed =
            |size: Option<i64>| size.filter(|&own| own >= 0).map(|own| if has(preceding) { -own } else { own });
        match has(pg_sys::FRAMEOPTION_ROWS) {
            is_rows if has(current) => Some(if is_rows { Bound::Rows(0) } else { Bound::Peers }),
            _ if !has(preceding | following) => Some(Bound::Partition),
            true => signed(literal(Node::of(offset))).map(Bound::Rows),
            false if has(pg_sys::FRAMEOPTION_GROUPS) => signed(literal(Node::of(offset))).map(Bound::Groups),
            false => signed(distance(Node::of(offset), key?)).map(Bound::Distance),
        }
    };
    let start = bound(
        pg_sys::FRAMEOPTION_START_CURRENT_ROW,
        pg_sys::FRAMEOPTION_START_OFFSET_PRECEDING,
        pg_sys::FRAMEOPTION_START_OFFSET_FOLLOWING,
        window.startOffset,
    );
    let end = bound(
        pg_sys::FRAMEOPTION_END_CURRENT_ROW,
        pg_sys::FRAMEOPTION_END_OFFSET_PRECEDING,
        pg_sys::FRAMEOPTION_END_OFFSET_FOLLOWING,
        window.endOffset,
    );
    Some(Frame { start: start?, end: end?, descending: !window.inRangeAsc })
        .filter(|_| !has(pg_sys::FRAMEOPTION_EXCLUSION))
}

impl Translator<'_> {
    /// A call's result, in terms of the `functions` that this adds.
    fn window_function(
        &mut self,
        row: &Row,
        call: &pg_sys::WindowFunc,
        functions: &mut Vec<(usize, Function)>,
    ) -> Option<Typed> {
        let (name, sources) = (catalog::built_in_function(call.winfnoid)?, node::nodes(call.args));
        let mut arguments: Vec<Typed> =
            sources.iter().map(|&own| self.compile(row, own).ok()).collect::<Option<_>>()?;
        let filter = Node::at(call.aggfilter).map(|own| self.compile(row, own)).transpose().ok()?;
        if call.winstar {
            arguments.push(Typed::new(Expr::Const(Kind::Int, Scalar::Int(1)), Type::plain(INT4OID)));
        }
        let result = Typed::of_type(Node::of(call).result_type());
        let mut add = |function: Function, kind: Kind| {
            functions.push((self.compiler.kinds.add(kind), function));
            Expr::Column(self.compiler.kinds.next() - 1)
        };
        let positive = |at: usize| literal(sources[at]).and_then(|own| u32::try_from(own).ok()).filter(|&own| own > 0);
        let Some(mut value) = arguments.first().cloned() else {
            let function = match name.as_str() {
                "row_number" => Function::RowNumber,
                "rank" => Function::Rank,
                "dense_rank" => Function::DenseRank,
                "percent_rank" => Function::PercentRank,
                "cume_dist" => Function::CumulativeDistribution,
                _ => return None,
            };
            return Some(Typed { expr: add(function, result.codec.kind), ..result });
        };
        // PostgreSQL evaluates an argument only on the rows that are asked for.
        arguments.iter().chain(&filter).all(|own| !own.expr.needs_host()).then_some(())?;
        let (kind, base) = (value.codec.kind, value.data_type.base().oid);
        if let Some(filter) = filter {
            value.expr = only_where(filter.expr, value.expr, kind);
        }
        let (own, as_value) = (value.expr.clone(), Typed { data_type: result.data_type, ..value.clone() });
        let (function, result) = match name.as_str() {
            "ntile" => (Function::Tile(positive(0)?), result),
            "lag" | "lead" => {
                let rows = sources.get(1).map_or(Some(1), |&own| literal(own))?;
                let default = arguments.get(2).cloned().unwrap_or_else(|| value.clone().constant(Scalar::Null));
                let [value, default] = <[Typed; 2]>::try_from(Typed::in_one_form(vec![value, default])?).ok()?;
                let result = Typed {
                    data_type: result.data_type,
                    precision: value.precision.max(default.precision),
                    ..value.clone()
                };
                (
                    Function::Shifted {
                        value: value.expr,
                        rows: if name == "lag" { -rows } else { rows },
                        default: default.expr,
                    },
                    result,
                )
            }
            "first_value" => (Function::InFrame(own, 0), as_value),
            "nth_value" => (Function::InFrame(own, positive(1)? - 1), as_value),
            "last_value" => (Function::LastInFrame(own), as_value),
            "count" => (Function::Count(own), result),
            "sum" if [INT2OID, INT4OID].contains(&base) => (Function::IntSum(own), result),
            "sum" if kind == Kind::Float => (Function::FloatSum { value: own, single: base == FLOAT4OID }, result),
            "sum" if is_exact(&value) => (Function::ExactSum(own, kind), result),
            "avg" if is_exact(&value) => {
                let sum = add(Function::ExactSum(own.clone(), kind), Kind::Bytes);
                return Some(Typed { expr: exact_mean(sum, add(Function::Count(own), Kind::Int)), ..result });
            }
            "avg" if kind == Kind::Float => {
                let sum = Expr::Call(
                    Kernel::FloatCanonical,
                    vec![add(Function::FloatSum { value: own.clone(), single: false }, kind)],
                );
                let count =
                    Expr::Call(Kernel::IntToFloat { single: false }, vec![add(Function::Count(own), Kind::Int)]);
                let kernel = Kernel::Float { operator: Operator::Divide, single: false };
                return Some(Typed { expr: Expr::Call(kernel, vec![sum, count]), ..result });
            }
            name => (
                Function::Extreme { wanted: extreme(name)?, order: self.compiler.order(&value)?, value: own },
                as_value,
            ),
        };
        Some(Typed { expr: add(function, result.codec.kind), ..result })
    }

    pub(super) fn window(&mut self, node: PlanNode) -> Outcome<Translated> {
        let (window, child) =
            (node.cast::<pg_sys::WindowAgg>().expect("the operator stands for a window"), node.children()[0]);
        let rows = self.blocking(|own| own.input(child, true))?;
        let declared = child.targets().into_iter().zip(rows.columns);
        let columns: Vec<Typed> =
            declared.map(|(target, own)| Typed { data_type: target.result_type(), ..own }).collect();
        let keys = |keys: &[EqualColumn]| {
            keys.iter().map(|&key| equality_key(key, &columns[key.at])).collect::<Outcome<Vec<_>>>()
        };
        let partition =
            equal_columns(window.partNumCols, window.partColIdx, window.partOperators, window.partCollations);
        let order = equal_columns(window.ordNumCols, window.ordColIdx, window.ordOperators, window.ordCollations);
        let key = order.first().map(|key| &columns[key.at]).filter(|key| key.codec.kind == Kind::Int);
        let frame = frame(window, key.map(|key| key.data_type.base().oid)).ok_or("no kernel for its frame")?;
        let order = keys(&order)?;
        let (partition_columns, partition) =
            (partition.iter().map(|key| columns[key.at].column()).collect(), keys(&partition)?);

        // A condition that lets PostgreSQL stop early is not among the node's others, if the node is the last window.
        let stop = if window.topWindow { node::nodes(window.runConditionOrig) } else { Vec::new() };
        let (mut row, mut functions) = (Row::of(columns), Vec::new());
        let stopping = stop.iter().flat_map(|own| own.find_all::<pg_sys::WindowFunc>());
        for call in node.mentioned::<pg_sys::WindowFunc>().into_iter().chain(stopping) {
            let result = self.blocking(|own| own.window_function(&row, call, &mut functions));
            let result = result.ok_or_else(|| {
                format!("no kernel for window function {} with these arguments", catalog::function_name(call.winfnoid))
            })?;
            row.known.push((Node::of(call), result));
        }
        self.compiler.risks.is_eager = true;
        let plan = rows.plan.window(Window { partition_columns, partition, order, frame, functions });
        let plan = self.filtered(plan, &mut row, stop)?;
        self.finish(node, plan, row)
    }
}
