//! Comparisons. One with a constant becomes a range or a set, which bounds and encoded data can answer.

use doric_columns::{Kind, Scalar, Value, float, numeric};
use doric_exec::expr::{Accepts, Expr, Interval, Kernel, TextKernel, TimeKernel, neighbours};
use doric_exec::{Order, trim_padding};
use pgrx::pg_sys::{self, BPCHAROID, DATEOID, INT2OID, INT4OID, INT8OID, NUMERICOID, TIMESTAMPOID, TIMESTAMPTZOID};

use super::conditional::not;
use super::{Compiler, Scope, Typed};
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};
use crate::pg::{collation, zone};

const DAY: i64 = 86_400_000_000;

pub(super) fn accepts(operator: &str) -> Option<Accepts> {
    ["<", "<=", "=", "<>", ">=", ">"].contains(&operator).then(|| Accepts {
        less: operator.contains('<'),
        equal: operator.contains('='),
        greater: operator.contains('>'),
    })
}

pub(super) fn is_integer(oid: pg_sys::Oid) -> bool {
    [INT2OID, INT4OID, INT8OID].contains(&oid)
}

/// Where a constant falls among the stored integers: the first that is not less, and the last that is not greater.
#[derive(Debug, Clone, Copy)]
struct Position {
    first: i128,
    last: i128,
}

impl Position {
    fn at(value: impl Into<i128>) -> Self {
        let value = value.into();
        Self { first: value, last: value }
    }

    /// Keeps a finite constant from meeting the integers that stand for infinities.
    fn within(self, limit: i128) -> Self {
        match self {
            _ if self.last > limit => Self { first: limit + 1, last: limit },
            _ if self.first < -limit => Self { first: -limit, last: -limit - 1 },
            _ => self,
        }
    }

    fn of(constant: &Typed, value: &Typed) -> Option<Self> {
        let (own, other) = (value.oid(), constant.oid());
        if other == NUMERICOID {
            let scale = value.scale().or(is_integer(own).then_some(0))?;
            return Some(
                match (neighbours(constant.value()?, constant.scale().unwrap_or(0), scale), own == NUMERICOID) {
                    (Err(special), true) => Self::at(special),
                    (Err(special), false) => Self::at(i128::from(special) * 2),
                    (Ok([first, last]), true) => Self { first, last }.within(10i128.pow(numeric::MAX_PRECISION.into())),
                    (Ok([first, last]), false) => Self { first, last },
                },
            );
        }
        let Value::Int(int) = constant.value()? else { return None };
        match (own, other) {
            _ if value.codec.kind == Kind::Float && constant.codec.kind == Kind::Float => {
                Some(if float::canonical(int) == 0 { Self { first: -1, last: 0 } } else { Self::at(int) })
            }
            _ if own == other || (is_integer(own) && is_integer(other)) => Some(Self::at(int)),
            (DATEOID | TIMESTAMPOID | TIMESTAMPTZOID, DATEOID | TIMESTAMPOID | TIMESTAMPTZOID) => {
                Self::of_time(if other == DATEOID { int.checked_mul(DAY)? } else { int }, own, other)
            }
            _ => None,
        }
    }

    /// For a time of the `other` type. Where one type has a time zone, PostgreSQL converts from the one that has none.
    fn of_time(time: i64, own: pg_sys::Oid, other: pg_sys::Oid) -> Option<Self> {
        // Infinite and extreme times compare across types by rules of their own.
        (-2_000_000 * DAY..2_000_000 * DAY).contains(&time).then_some(())?;
        let zone = zone::of_type(if own == TIMESTAMPTZOID { own } else { other })?;
        let offset = zone.offset_at(time);
        match own {
            TIMESTAMPTZOID => Some(Self::at(zone.to_utc(time))),
            // Local times that the clocks skip or repeat are not in order, so no range describes them.
            TIMESTAMPOID => [time - DAY, time + DAY]
                .iter()
                .all(|&near| zone.offset_at(near) == offset)
                .then(|| Self::at(time + offset)),
            _ => {
                let near = || (-2..=2).map(|days| (time + offset).div_euclid(DAY) + days);
                let first = near().find(|day| zone.to_utc(day * DAY) >= time)?;
                Some(Self { first: first.into(), last: near().rfind(|day| zone.to_utc(day * DAY) <= time)?.into() })
            }
        }
    }

    fn range(self, value: Expr, accepts: Accepts) -> Expr {
        if accepts.less && accepts.greater {
            return not(self.range(value, Accepts { less: false, equal: true, greater: false }));
        }
        let low = if accepts.less {
            i128::MIN
        } else if accepts.equal {
            self.first
        } else {
            self.last + 1
        };
        let high = if accepts.greater {
            i128::MAX
        } else if accepts.equal {
            self.last
        } else {
            self.first - 1
        };
        let bounds = i64::try_from(low.max(i64::MIN.into())).ok().zip(i64::try_from(high.min(i64::MAX.into())).ok());
        let (low, high) = bounds.unwrap_or((1, 0));
        Expr::InRange { value: Box::new(value), low, high }
    }
}

/// Trailing spaces do not count in `char(n)`.
pub fn without_padding(value: Typed) -> Typed {
    let data_type = Type { oid: pg_sys::TEXTOID, modifier: -1, ..value.data_type };
    let expr = match value.expr {
        Expr::Const(kind, Scalar::Bytes(bytes)) => Expr::Const(kind, Scalar::Bytes(trim_padding(&bytes).into())),
        null @ Expr::Const(..) => null,
        other => Expr::Call(Kernel::Text(TextKernel::TrimPadding), vec![other]),
    };
    Typed { expr, data_type, ..value }
}

/// The characters in every value of a `char(n)`, if this encoding's can be counted.
fn padded_length(value: &Typed) -> Option<usize> {
    let Type { oid, modifier, .. } = value.data_type.base();
    let is_known = oid == BPCHAROID && (catalog::is_utf8() || catalog::is_single_byte());
    usize::try_from(modifier).ok().filter(|_| is_known)?.checked_sub(pg_sys::VARHDRSZ)
}

/// A constant as a `char(length)` would hold it. One that is too long equals no such value either way.
fn padded(value: Typed, length: usize) -> Typed {
    let Some(bytes) = value.bytes().map(trim_padding) else { return value };
    let characters = if catalog::is_utf8() { String::from_utf8_lossy(bytes).chars().count() } else { bytes.len() };
    let bytes = [bytes, &b" ".repeat(length.saturating_sub(characters))].concat();
    value.constant(Scalar::Bytes(bytes.into()))
}

/// An interval as a `bytea` that compares alike.
fn interval_key(value: Typed) -> Typed {
    let (result, mut key) = (Typed::of_type(Type::plain(pg_sys::BYTEAOID)), Vec::new());
    match value.value() {
        Some(Value::Bytes(bytes)) => {
            Interval::write_key(bytes, &mut key);
            result.constant(Scalar::Bytes(key.into()))
        }
        Some(_) => result,
        None => Typed { expr: value.through(Kernel::IntervalKey), ..result },
    }
}

/// A date that meets a timestamp becomes one.
fn comparable(value: Typed, other: pg_sys::Oid) -> Typed {
    match (value.oid(), other) {
        (DATEOID, TIMESTAMPOID) => {
            Typed::new(value.through(Kernel::Time(TimeKernel::ToComparable)), Type::plain(other))
        }
        _ => value,
    }
}

/// What a comparison needs to know of its operator.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub accepts: Accepts,
    collation: pg_sys::Oid,
    pads: bool,
    /// The length to which both operands are padded, if they are not trimmed.
    length: Option<usize>,
}

impl Comparison {
    pub fn new(operator: pg_sys::Oid, collation: pg_sys::Oid) -> Option<Self> {
        let accepts = accepts(&catalog::built_in_operator(operator)?)?;
        let deterministic = collation == pg_sys::InvalidOid || collation::is_deterministic(collation);
        deterministic.then(|| Self {
            accepts,
            collation,
            pads: catalog::operator_inputs(operator).0 == BPCHAROID,
            length: None,
        })
    }

    /// Values of one length are equal just when their bytes are, so a `char(n)` column can stay encoded.
    pub fn keep_padding_of(&mut self, value: &Typed, other: &Typed) {
        let is_shared = |&length: &usize| other.value().is_some() || padded_length(other) == Some(length);
        self.length = padded_length(value).filter(|_| self.pads && self.is_equality()).filter(is_shared);
    }

    pub fn prepare(self, operand: Typed) -> Typed {
        let operand = Typed { data_type: Type { collation: self.collation, ..operand.data_type }, ..operand };
        match self.length {
            Some(length) => padded(operand, length),
            None if self.pads => without_padding(operand),
            None if operand.oid() == pg_sys::INTERVALOID => interval_key(operand),
            None => operand,
        }
    }

    pub fn is_equality(self) -> bool {
        self.accepts.less == self.accepts.greater
    }

    /// The stored values that equal a constant, which is not NULL.
    pub fn members(value: &Typed, constant: &Typed) -> Option<Vec<Scalar>> {
        if value.codec.kind == Kind::Bytes {
            let same_bytes = constant.codec == value.codec && Self::equal_by_bytes(value, constant);
            return same_bytes.then(|| constant.value().map(Value::to_scalar).into_iter().collect());
        }
        let Position { first, last } = Position::of(constant, value)
            .filter(|_| value.codec.kind != Kind::Int || value.data_type.equals_by_bytes())?;
        Some((first..=last).filter_map(|member| i64::try_from(member).ok()).map(Scalar::Int).collect())
    }

    fn equal_by_bytes(left: &Typed, right: &Typed) -> bool {
        let family = |of: &Typed| if of.oid() == pg_sys::VARCHAROID { pg_sys::TEXTOID } else { of.oid() };
        family(left) == family(right) && left.data_type.equals_by_bytes()
    }
}

impl Compiler {
    /// An operand. An integer that was cast to `numeric` only to meet a constant stays an integer.
    pub(super) fn operand(&mut self, scope: Scope, node: Node, meets_constant: bool) -> Option<Typed> {
        let cast = node
            .cast::<pg_sys::FuncExpr>()
            .filter(|call| meets_constant && call.funcid == pg_sys::F_NUMERIC_INT8.into());
        match cast {
            Some(cast) => self.compile(scope, node::nodes(cast.args)[0]),
            None => self.compile(scope, node),
        }
    }

    pub(super) fn comparison(&mut self, scope: Scope, call: &pg_sys::OpExpr) -> Option<Expr> {
        let mut comparison = Comparison::new(call.opno, call.inputcollid)?;
        let [mut left, mut right] = <[Node; 2]>::try_from(node::nodes(call.args)).ok()?;
        if left.is::<pg_sys::Const>() || left.is::<pg_sys::Param>() {
            (left, right, comparison.accepts) = (right, left, comparison.accepts.swapped());
        }
        let (value, other) = (self.operand(scope, left, right.is::<pg_sys::Const>())?, self.compile(scope, right)?);
        comparison.keep_padding_of(&value, &other);
        let (value, other, accepts) = (comparison.prepare(value), comparison.prepare(other), comparison.accepts);
        let order = self.order(&value);
        match other.value() {
            Some(Value::Null) if !value.expr.can_fail() => Some(Expr::Const(Kind::Int, Scalar::Null)),
            Some(Value::Null) => None,
            Some(_) if value.codec.kind == Kind::Bytes && comparison.is_equality() && value.oid() != NUMERICOID => {
                let test = Expr::InSet { set: Comparison::members(&value, &other)?, value: Box::new(value.expr) };
                Some(if accepts.equal { test } else { not(test) })
            }
            Some(_)
                if value.codec.kind != Kind::Bytes
                    && (order.is_some() || (comparison.is_equality() && value.data_type.equals_by_bytes())) =>
            {
                Some(Position::of(&other, &value)?.range(value.expr, accepts))
            }
            _ => {
                let (value, other) = super::decimal::with_one_scale(value, other)?;
                let value = comparable(value, other.oid());
                let other = comparable(other, value.oid());
                let same_form = value.codec.kind == other.codec.kind;
                let by_bytes = same_form && Comparison::equal_by_bytes(&value, &other);
                let are_numbers = same_form
                    && (!matches!(value.codec.kind, Kind::Int | Kind::Bytes)
                        || (is_integer(value.oid()) && is_integer(other.oid()))
                        || [value.oid(), other.oid()] == [NUMERICOID; 2]);
                let order = if by_bytes && comparison.is_equality() {
                    Order::Storage
                } else {
                    self.order(&value).filter(|_| by_bytes || are_numbers)?
                };
                Some(Expr::Compare { operands: Box::new([value.expr, other.expr]), order, accepts })
            }
        }
    }
}
