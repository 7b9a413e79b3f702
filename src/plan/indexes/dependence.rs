//! Proves that an expression has one value for all rows with the same keys of a rollup.

use doric_columns::{Scalar, Value};
use pgrx::pg_sys::{self, DATEOID, TIMESTAMPOID};

use crate::pg::catalog;
use crate::pg::node::{self, Node};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Spans of time, each of which is made of whole earlier ones, except that none is made of weeks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    /// The span that `date_trunc` tells by this name.
    fn named(name: &[u8]) -> Option<Self> {
        let names = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"];
        let all =
            [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Quarter, Self::Year];
        names.iter().position(|own| own.as_bytes() == name.strip_suffix(b"s").unwrap_or(name)).map(|at| all[at])
    }

    /// A span in which `date_trunc` or `extract` with this name is constant.
    fn constant_for(name: &[u8], is_extracted: bool) -> Option<Self> {
        match name {
            b"dow" | b"isodow" | b"doy" => Some(Self::Day),
            b"isoyear" => Some(Self::Week),
            b"decade" | b"century" | b"millennium" => Some(Self::Year),
            // Extracted seconds have a fraction.
            _ => Self::named(name).filter(|&own| own != Self::Second || !is_extracted),
        }
    }

    fn is_within(self, other: Self) -> bool {
        self == other || (self < other && self != Self::Week)
    }

    /// Whether one of these spans starts at a time.
    fn starts_at(self, time: i64) -> bool {
        let (julian, [mut year, mut month, mut day]) =
            ((time / DAY) as i32 + pg_sys::POSTGRES_EPOCH_JDATE as i32, [0; 3]);
        // SAFETY: it only computes.
        unsafe { pg_sys::j2date(julian, &raw mut year, &raw mut month, &raw mut day) };
        let is_first_day = match self {
            Self::Week => julian % 7 == 0,
            Self::Month => day == 1,
            Self::Quarter => day == 1 && month % 3 == 1,
            Self::Year => day == 1 && month == 1,
            _ => true,
        };
        is_first_day && time % [SECOND, 60 * SECOND, 3600 * SECOND].get(self as usize).unwrap_or(&DAY) == 0
    }
}

/// If an expression is a function of the span that a `timestamp` is in: that timestamp, the span, and whether the
/// expression tells the span.
fn span_of(expr: Node) -> Option<(Node, Unit, bool)> {
    let call = expr.cast::<pg_sys::FuncExpr>()?;
    let (name, arguments) = (catalog::built_in_function(call.funcid)?, node::nodes(call.args));
    let time = arguments.last().copied().filter(|own| own.result_type().oid == TIMESTAMPOID)?;
    match (name.as_str(), &arguments[..]) {
        ("date", [_]) => Some((time, Unit::Day, true)),
        ("date_trunc" | "extract" | "date_part", &[unit, _]) => {
            let Scalar::Bytes(unit) = unit.with_constant(|own| own.to_scalar())? else { return None };
            let (unit, is_extracted) = (unit.to_ascii_lowercase(), name != "date_trunc");
            Some((time, Unit::constant_for(&unit, is_extracted)?, !is_extracted && Unit::named(&unit).is_some()))
        }
        _ => None,
    }
}

/// If a condition only asks whether a `timestamp` is before a constant: the two.
fn cut_of(expr: Node) -> Option<(Node, i64)> {
    let call = expr.cast::<pg_sys::OpExpr>()?;
    let (time, limit) = match (catalog::built_in_operator(call.opno)?.as_str(), &node::nodes(call.args)[..]) {
        ("<" | ">=", &[time, limit]) | (">" | "<=", &[limit, time]) => (time, limit),
        _ => return None,
    };
    let value = limit.with_constant(|own| if let Value::Int(value) = own { Some(value) } else { None })??;
    match (time.result_type().oid, limit.result_type().oid) {
        (TIMESTAMPOID, TIMESTAMPOID) => Some((time, value)),
        (TIMESTAMPOID, DATEOID) => Some((time, value.checked_mul(DAY)?)),
        _ => None,
    }
}

/// A column of `expr` that makes it vary among rows with the same keys, if there is one. Columns are those of
/// [`Node::var`].
pub fn loose_column(expr: Node, keys: &[Node]) -> Option<i16> {
    let spans: Vec<_> = keys.iter().filter_map(|&key| span_of(key).filter(|own| own.2)).collect();
    let has_span = |time: Node, test: &dyn Fn(Unit) -> bool| spans.iter().any(|own| own.0.equals(time) && test(own.1));
    let mut loose = None;
    expr.walk(|own| {
        let is_fixed = keys.iter().any(|key| key.equals(own))
            || span_of(own).is_some_and(|(time, unit, _)| has_span(time, &|key| key.is_within(unit)))
            || cut_of(own).is_some_and(|(time, limit)| has_span(time, &|key| key.starts_at(limit)));
        loose = loose.or(own.cast::<pg_sys::Var>().filter(|_| !is_fixed).map(|var| var.varattno));
        !is_fixed
    });
    loose
}
