//! The table of kernels: which of PostgreSQL's built-in operators and functions each one stands for.

use doric_columns::{Kind, Scalar, Value};
use doric_exec::expr::{Expr, Kernel, Operator, Pattern, TextKernel, TimeField, TimeKernel, Width};
use pgrx::pg_sys::{
    self, BOOLOID, BPCHAROID, BYTEAOID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, TEXTOID,
    TIMESTAMPOID, TIMESTAMPTZOID,
};

use super::comparison::{accepts, is_integer, without_padding};
use super::conditional::not;
use super::{Compiler, Scope, Typed};
use crate::pg::node::{self, Node};
use crate::pg::{catalog, collation};

/// The most digits that a double holds exactly.
const FLOAT_DIGITS: u8 = 15;
/// The digits of the widest field, the year, and those after the point in seconds.
const FIELD_DIGITS: u8 = 8;
const SECOND_SCALE: u8 = 6;

fn width(oid: pg_sys::Oid) -> Option<Width> {
    [(INT2OID, Width::Int2), (INT4OID, Width::Int4), (INT8OID, Width::Int8)]
        .iter()
        .find(|own| own.0 == oid)
        .map(|own| own.1)
}

fn time_field(name: &Typed) -> Option<TimeField> {
    let Value::Bytes(name) = name.value()? else { return None };
    Some(match &name.to_ascii_lowercase()[..] {
        b"second" => TimeField::Second,
        b"minute" => TimeField::Minute,
        b"hour" => TimeField::Hour,
        b"day" => TimeField::Day,
        b"dow" => TimeField::DayOfWeek,
        b"isodow" => TimeField::IsoDayOfWeek,
        b"doy" => TimeField::DayOfYear,
        b"week" => TimeField::Week,
        b"month" => TimeField::Month,
        b"quarter" => TimeField::Quarter,
        b"year" => TimeField::Year,
        _ => return None,
    })
}

/// The offset at which a type's values are shown, if it is always the same.
fn utc_offset(oid: pg_sys::Oid) -> Option<i64> {
    if oid == TIMESTAMPTZOID { catalog::fixed_utc_offset() } else { Some(0) }
}

fn count(argument: &Typed) -> Option<usize> {
    if let Value::Int(count) = argument.value()? { usize::try_from(count).ok() } else { None }
}

impl Compiler {
    pub(super) fn operator(&mut self, scope: Scope, call: &pg_sys::OpExpr) -> Option<Typed> {
        let (name, result) = (catalog::built_in_operator(call.opno)?, Typed::of_type(Node::of(call).result_type()));
        let operator = match name.as_str() {
            name if accepts(name).is_some() => return self.comparison(scope, call).map(Typed::boolean),
            "~~" => return self.like(scope, call).map(Typed::boolean),
            "!~~" => return self.like(scope, call).map(not).map(Typed::boolean),
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Remainder,
            _ => return None,
        };
        let operands = self.compile_all(scope, call.args)?;
        let are_integers = operands.iter().all(|operand| is_integer(operand.oid()));
        let are_floats = operands.iter().all(|operand| operand.codec.kind == Kind::Float);
        let mut operands: Vec<Expr> = operands.into_iter().map(|operand| operand.expr).collect();
        let kernel = match (operands.len(), operator) {
            (2, _) if are_integers => Kernel::Int(operator, width(call.opresulttype)?),
            (2, _) if are_floats => Kernel::Float { operator, single: call.opresulttype == FLOAT4OID },
            (1, Operator::Subtract) if are_floats => Kernel::FloatNegate,
            (1, Operator::Subtract) if are_integers => {
                operands.insert(0, Expr::Const(Kind::Int, Scalar::Int(0)));
                Kernel::Int(operator, width(call.opresulttype)?)
            }
            _ => return None,
        };
        Some(Typed { expr: Expr::Call(kernel, operands), ..result })
    }

    fn like(&mut self, scope: Scope, call: &pg_sys::OpExpr) -> Option<Expr> {
        let is_text = [TEXTOID, BPCHAROID].contains(&catalog::operator_inputs(call.opno).0);
        (is_text && collation::is_deterministic(call.inputcollid) && (catalog::is_utf8() || catalog::is_single_byte()))
            .then_some(())?;
        let [value, pattern] = <[Typed; 2]>::try_from(self.compile_all(scope, call.args)?).ok()?;
        match pattern.value()? {
            Value::Bytes(pattern) => {
                Some(Expr::Like { value: Box::new(value.expr), pattern: Pattern::parse(pattern, catalog::is_utf8())? })
            }
            _ => (!value.expr.can_fail()).then_some(Expr::Const(Kind::Int, Scalar::Null)),
        }
    }

    pub(super) fn function(&mut self, scope: Scope, call: &pg_sys::FuncExpr) -> Option<Typed> {
        let (name, result) = (catalog::built_in_function(call.funcid)?, Typed::of_type(Node::of(call).result_type()));
        let arguments = self.compile_all(scope, call.args)?;
        if let ("extract" | "date_part" | "date_trunc", [field, time]) = (name.as_str(), &arguments[..]) {
            let field = time_field(field).filter(|_| node::nodes(call.args)[0].is::<pg_sys::Const>())?;
            return self.time_function(scope, call, &name, field, time);
        }
        let (value, rest) = arguments.split_first()?;
        let (from, to, utf8) = (value.oid(), call.funcresulttype, catalog::is_utf8());
        let is_text = [TEXTOID, pg_sys::VARCHAROID].contains(&from);
        let text = |kernel| Some(Kernel::Text(kernel));
        let kernel = match (name.as_str(), rest) {
            ("int2" | "int4" | "int8", [])
                if from == BOOLOID || width(from).is_some_and(|from| Some(from) < width(to)) =>
            {
                None
            }
            ("int2" | "int4", []) if is_integer(from) => Some(Kernel::Narrow(width(to)?)),
            ("float4" | "float8", []) if is_integer(from) => Some(Kernel::IntToFloat { single: to == FLOAT4OID }),
            ("float8", []) if from == FLOAT4OID => None,
            ("float8", []) if value.precision <= FLOAT_DIGITS => Some(Kernel::DecimalToFloat { scale: value.scale()? }),
            ("numeric", []) if from == INT2OID => return Typed::decimal(value.expr.clone(), 5, 0),
            ("numeric", []) if from == INT4OID => return Typed::decimal(value.expr.clone(), 10, 0),
            ("abs", []) if value.codec.kind == Kind::Float => Some(Kernel::FloatAbs),
            ("abs", []) => Some(Kernel::IntAbs(width(from)?)),
            ("date", []) if [TIMESTAMPOID, TIMESTAMPTZOID].contains(&from) => {
                Some(Kernel::Time(TimeKernel::ToDate { offset: utc_offset(from)? }))
            }
            ("timestamp" | "timestamptz", []) if from == DATEOID => {
                Some(Kernel::Time(TimeKernel::ToTimestamp { offset: utc_offset(to)? }))
            }
            ("text", []) if from == BPCHAROID => {
                return Some(Typed { expr: without_padding(value.clone()).expr, ..result });
            }
            ("octet_length" | "length", []) if from == BYTEAOID => text(TextKernel::ByteLength),
            ("octet_length", []) if is_text => text(TextKernel::ByteLength),
            ("length" | "char_length" | "character_length", []) if is_text && utf8 => text(TextKernel::Utf8Length),
            ("lower", []) if is_text && collation::has_ascii_case(call.inputcollid) && utf8 => {
                text(TextKernel::AsciiLower)
            }
            ("upper", []) if is_text && collation::has_ascii_case(call.inputcollid) && utf8 => {
                text(TextKernel::AsciiUpper)
            }
            ("left", [take]) if is_text && utf8 => text(TextKernel::Utf8Slice { skip: 0, take: count(take)? }),
            ("substr" | "substring", [start, take @ ..]) if is_text && utf8 && start.oid() == INT4OID => {
                text(TextKernel::Utf8Slice {
                    skip: count(start)?.checked_sub(1)?,
                    take: take.first().map_or(Some(usize::MAX), count)?,
                })
            }
            _ => return None,
        };
        Some(Typed {
            expr: kernel.map_or_else(|| value.expr.clone(), |kernel| Expr::Call(kernel, vec![value.expr.clone()])),
            ..result
        })
    }

    fn time_function(
        &mut self,
        scope: Scope,
        call: &pg_sys::FuncExpr,
        name: &str,
        field: TimeField,
        time: &Typed,
    ) -> Option<Typed> {
        let (node, of) = (Node::of(call), time.oid());
        let apply = |kernel| Expr::Call(Kernel::Time(kernel), vec![time.expr.clone()]);
        let is_timestamp = [TIMESTAMPOID, TIMESTAMPTZOID].contains(&of);
        if name == "date_trunc" {
            let is_unit = ![TimeField::DayOfWeek, TimeField::IsoDayOfWeek, TimeField::DayOfYear].contains(&field);
            let offset = utc_offset(of).filter(|_| is_timestamp && is_unit)?;
            return Some(Typed::new(apply(TimeKernel::Truncate { field, offset }), node.result_type()));
        }
        (field != TimeField::Week && (is_timestamp || (of == DATEOID && field >= TimeField::Day))).then_some(())?;
        let scale = if field == TimeField::Second { SECOND_SCALE } else { 0 };
        let kernel = if is_timestamp {
            utc_offset(of).map(|offset| TimeKernel::Extract { field, offset })
        } else {
            Some(TimeKernel::ExtractFromDate(field))
        };
        if call.funcresulttype == FLOAT8OID {
            // `date_part` computes seconds with two roundings, and takes a date as a timestamp.
            let kernel = kernel.filter(|_| is_timestamp && scale == 0)?;
            return Some(Typed::new(
                Expr::Call(Kernel::DecimalToFloat { scale }, vec![apply(kernel)]),
                node.result_type(),
            ));
        }
        let result = Typed::decimal(time.expr.clone(), FIELD_DIGITS, scale)?;
        match kernel {
            Some(kernel) => Some(Typed { expr: apply(kernel), ..result }),
            // Still a decimal, so that the plan does not depend on the time zone.
            None => self.hosted(scope, node, result),
        }
    }
}
