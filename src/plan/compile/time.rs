//! The date and time functions that have kernels.

use doric_exec::expr::{Epoch, Expr, Interval, Kernel, TimeArithmetic, TimeField, TimeFormat, TimeKernel};
use pgrx::pg_sys::{self, DATEOID, INTERVALOID, TEXTOID, TIMESTAMPOID, TIMESTAMPTZOID};

use super::call::{Call, of_all};
use super::{Compiler, Scope, Typed};
use crate::pg::node::{self, Node};
use crate::pg::zone;

/// The digits of the widest field, the year, and those after the point in seconds.
const FIELD_DIGITS: u8 = 8;
const SECOND_SCALE: u8 = 6;
/// The digits of the last date's seconds since 1970.
const EPOCH_DIGITS: u8 = 15;

fn field(name: &Typed) -> Option<TimeField> {
    Some(match &name.bytes()?.to_ascii_lowercase()[..] {
        b"second" | b"seconds" => TimeField::Second,
        b"minute" | b"minutes" => TimeField::Minute,
        b"hour" | b"hours" => TimeField::Hour,
        b"day" | b"days" => TimeField::Day,
        b"dow" => TimeField::DayOfWeek,
        b"isodow" => TimeField::IsoDayOfWeek,
        b"doy" => TimeField::DayOfYear,
        b"week" | b"weeks" => TimeField::Week,
        b"month" | b"months" => TimeField::Month,
        b"quarter" => TimeField::Quarter,
        b"year" | b"years" => TimeField::Year,
        b"isoyear" => TimeField::IsoYear,
        _ => return None,
    })
}

fn unit(name: &Typed) -> Option<TimeField> {
    use TimeField::{DayOfWeek, DayOfYear, IsoDayOfWeek, IsoYear};
    field(name).filter(|field| ![DayOfWeek, IsoDayOfWeek, DayOfYear, IsoYear].contains(field))
}

fn is_epoch(name: &Typed) -> bool {
    name.bytes().is_some_and(|name| name.eq_ignore_ascii_case(b"epoch"))
}

fn is_timestamp(value: &Typed) -> bool {
    [TIMESTAMPOID, TIMESTAMPTZOID].contains(&value.oid())
}

fn interval(constant: &Typed) -> Option<Interval> {
    Interval::read(constant.bytes()?)?.finite()
}

pub(super) fn compile(call: &Call) -> Option<Expr> {
    conversion(call).or_else(|| arithmetic(call))
}

fn conversion(call: &Call) -> Option<Expr> {
    let shown = |time: &Typed| is_timestamp(time).then(|| zone::of_type(time.oid()))?;
    let named = |name: &Typed| zone::named(name.bytes().filter(|_| name.oid() == TEXTOID)?);
    let (time, kernel) = match (call.name, call.arguments) {
        ("date", [time]) => (time, TimeKernel::ToDate(shown(time)?)),
        ("timestamp" | "timestamptz", [date]) if date.oid() == DATEOID => {
            (date, TimeKernel::ToTimestamp(zone::of_type(call.result)?))
        }
        ("timestamp" | "timestamptz" | "timezone", [name @ .., time]) if is_timestamp(time) => {
            let zone = name.first().map_or_else(|| zone::of_type(TIMESTAMPTZOID), named)?;
            (time, if call.result == TIMESTAMPOID { TimeKernel::ToLocal(zone) } else { TimeKernel::ToUtc(zone) })
        }
        ("date_trunc", [name, time]) => (time, TimeKernel::Truncate(unit(name)?, shown(time)?)),
        ("date_trunc", [name, time, zone]) => (time, TimeKernel::Truncate(unit(name)?, named(zone)?)),
        ("date_part" | "extract", [name, value]) if is_epoch(name) => {
            let as_float = call.name == "date_part";
            return Some(value.through(Kernel::Epoch(match value.oid() {
                TIMESTAMPOID | TIMESTAMPTZOID => Epoch::OfTimestamp { as_float },
                INTERVALOID => Epoch::OfInterval { as_float },
                _ => return None,
            })));
        }
        ("date_part", [name, time]) => match field(name)? {
            TimeField::Second => (time, TimeKernel::FloatSeconds(shown(time)?)),
            field => {
                let decimal = time.through(Kernel::Time(TimeKernel::Extract(field, shown(time)?)));
                return Some(Expr::Call(Kernel::DecimalToFloat { scale: 0 }, vec![decimal]));
            }
        },
        ("to_char", [time, format]) => {
            return Some(time.through(Kernel::TimeFormat(TimeFormat::parse(format.bytes()?, shown(time)?)?)));
        }
        _ => return None,
    };
    Some(time.through(Kernel::Time(kernel)))
}

fn arithmetic(call: &Call) -> Option<Expr> {
    let of_both = |kernel| Some(of_all(Kernel::TimeArithmetic(kernel), call.arguments));
    match (call.name.split_once('_')?, call.arguments) {
        (("date", "pli"), _) => of_both(TimeArithmetic::AddDays(1)),
        (("date", "mii"), _) => of_both(TimeArithmetic::AddDays(-1)),
        (("date", "mi"), _) => of_both(TimeArithmetic::DateDifference),
        (("timestamp" | "timestamptz", "mi"), _) => of_both(TimeArithmetic::Difference),
        (("date" | "timestamp" | "timestamptz", sign @ ("pl_interval" | "mi_interval")), [time, span]) => {
            let span = if sign == "pl_interval" { interval(span)? } else { interval(span)?.negated()? };
            let zone = zone::of_type(call.result)?;
            let start = match time.oid() {
                DATEOID => time.through(Kernel::Time(TimeKernel::ToTimestamp(zone.clone()))),
                _ => time.expr.clone(),
            };
            Some(Expr::Call(Kernel::TimeArithmetic(TimeArithmetic::Add(span, zone)), vec![start]))
        }
        (("date", "bin"), [stride, time, origin]) => {
            let stride = interval(stride)?.length().filter(|&stride| stride > 0)?;
            let origin = origin.int().filter(|origin| ![i64::MIN, i64::MAX].contains(origin))?;
            Some(time.through(Kernel::TimeArithmetic(TimeArithmetic::Bin { stride, origin })))
        }
        _ => None,
    }
}

impl Compiler {
    /// `extract`, where it gives a decimal. That depends on the field, which must therefore be a literal.
    pub(super) fn extract(
        &mut self,
        scope: Scope,
        call: &pg_sys::FuncExpr,
        name: &Typed,
        time: &Typed,
    ) -> Option<Typed> {
        node::nodes(call.args)[0].is::<pg_sys::Const>().then_some(())?;
        if time.oid() == DATEOID && is_epoch(name) {
            return Typed::decimal(time.through(Kernel::Epoch(Epoch::OfDate)), EPOCH_DIGITS, 0);
        }
        let field = field(name)?;
        let kernel = match time.oid() {
            DATEOID if field >= TimeField::Day => Some(TimeKernel::ExtractFromDate(field)),
            TIMESTAMPOID | TIMESTAMPTZOID => zone::of_type(time.oid()).map(|zone| TimeKernel::Extract(field, zone)),
            _ => return None,
        };
        let scale = if field == TimeField::Second { SECOND_SCALE } else { 0 };
        let result = Typed::decimal(time.expr.clone(), FIELD_DIGITS, scale)?;
        match kernel {
            Some(kernel) => Some(Typed { expr: time.through(Kernel::Time(kernel)), ..result }),
            // Still a decimal, so that the plan does not depend on the time zone.
            None => self.hosted(scope, Node::of(call), result),
        }
    }
}
