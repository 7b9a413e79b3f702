//! Kernels for `numeric`s that the types alone do not prove to be small.

use arrow::buffer::NullBuffer;
use dashu_int::IBig;
use doric_columns::numeric::{self, MAX_PRECISION};
use doric_columns::{Kind, Strings, Value, Values, Vector, VectorBuilder, float, simd};

use super::number::Number;
use super::{Kernel, Operator, Width};
use crate::threads::Worker;
use crate::{Error, Result};

/// No decimal reaches this.
const LIMIT: u64 = 10u64.pow(MAX_PRECISION as u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// Halves go away from zero.
    Nearest,
    TowardZero,
    Down,
    Up,
}

/// The first two fail with [`Error::Outgrown`] if a result has too many digits for a decimal. Unless they say
/// otherwise, the rest take and give the bytes of `numeric`s.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumericKernel {
    /// Adds, subtracts or multiplies decimals.
    Hopeful(Operator),
    /// Takes a `bigint` as a decimal.
    HopefulCast,
    /// From a decimal of this scale, or else from an integer.
    Widen(Option<u8>),
    /// Drops so many digits of a decimal.
    Shorten(u8, Rounding),
    Arithmetic(Operator),
    /// It may fail with [`Error::Unsuited`].
    Square,
    /// The second argument is the number of digits after the point.
    Round(Rounding),
    ToDecimal {
        precision: u8,
        scale: u8,
    },
    ToInteger(Width),
    ToFloat,
    /// Of a sum, a sum of squares and an integer count. NULL if that is too small.
    Variance {
        sample: bool,
        root: bool,
    },
    /// Integer-stored arguments as one byte string.
    Bundle,
}

/// At least the greatest magnitude, and less than twice that.
fn magnitude(values: &[i64]) -> u128 {
    simd::fold(values, 0, |bits, value: i64| bits | value.unsigned_abs()).into()
}

fn hopeful(operator: Operator, arguments: &[Vector], nulls: Option<NullBuffer>) -> Result<Vector> {
    let (left, right) = (arguments[0].ints(), arguments[1].ints());
    let exact = |a: i128, b: i128| match operator {
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        _ => a * b,
    };
    let (most_left, most_right) = (magnitude(left), magnitude(right));
    let most = if operator == Operator::Multiply {
        most_left.max(1).saturating_mul(most_right.max(1))
    } else {
        most_left + most_right
    };
    let values = match operator {
        _ if most >= LIMIT.into() => {
            let is_wrong = |row: usize| {
                let (a, b) = (left[row], right[row]);
                let is_finite = !numeric::is_special(a) && !numeric::is_special(b);
                is_finite
                    && exact(a.into(), b.into()).unsigned_abs() >= LIMIT.into()
                    && nulls.as_ref().is_none_or(|own| own.is_valid(row))
            };
            return if (0..left.len()).any(is_wrong) {
                Err(Error::Outgrown)
            } else {
                Kernel::Decimal(operator).apply(arguments)
            };
        }
        Operator::Add => simd::zip(left, right, i64::wrapping_add),
        Operator::Subtract => simd::zip(left, right, i64::wrapping_sub),
        _ => simd::zip(left, right, i64::wrapping_mul),
    };
    Ok(Vector::from_ints(values, nulls))
}

fn shorten(value: i64, divisor: i64, rounding: Rounding) -> i64 {
    let (quotient, rest) = (value / divisor, value % divisor);
    match rounding {
        _ if numeric::is_special(value) => value,
        Rounding::Nearest => quotient + rest.signum() * i64::from(2 * rest.abs() >= divisor),
        Rounding::TowardZero => quotient,
        Rounding::Down => quotient - i64::from(rest < 0),
        Rounding::Up => quotient + i64::from(rest > 0),
    }
}

/// Among decimals of `scale`, the first that is not less than a `numeric` and the last that is not greater, or else its
/// special value. It is a decimal of `own_scale`, or bytes. What is far beyond any decimal is brought nearer.
pub fn neighbours(value: Value, own_scale: u8, scale: u8) -> std::result::Result<[i128; 2], i64> {
    let far = IBig::ONE << 100usize;
    let rounded = |rounding| match Number::of(value, own_scale).round(scale.into(), rounding) {
        Number::Finite { units, .. } => Ok(units.clamp(-&far, far.clone()).try_into().unwrap_or_default()),
        Number::Special(special) => Err(special),
    };
    Ok([rounded(Rounding::Up)?, rounded(Rounding::Down)?])
}

/// Byte strings as wide as the integers that each is made of.
pub(crate) fn bundle(arguments: &[Vector]) -> Values {
    let rows = arguments[0].rows();
    let bytes = (0..rows).flat_map(|row| arguments.iter().flat_map(move |own| own.ints()[row].to_le_bytes())).collect();
    Values::Bytes(Strings::new((0..=rows).map(|row| (8 * arguments.len() * row) as i64).collect(), bytes))
}

impl NumericKernel {
    pub fn can_fail(self) -> bool {
        !matches!(self, Self::Hopeful(_) | Self::HopefulCast | Self::Widen(_) | Self::Shorten(..) | Self::Bundle)
    }

    pub(super) fn apply(self, arguments: &[Vector], worker: Worker) -> Result<Vector> {
        let nulls = arguments.iter().fold(None, |nulls, own| NullBuffer::union(nulls.as_ref(), own.some_nulls()));
        let kind = match self {
            Self::Hopeful(operator) => return hopeful(operator, arguments, nulls),
            Self::HopefulCast if simd::contains(&arguments[0].ints_or(0), |own| own.unsigned_abs() >= LIMIT) => {
                return Err(Error::Outgrown);
            }
            Self::HopefulCast => return Ok(arguments[0].clone()),
            Self::Shorten(digits, rounding) => {
                let divisor = 10i64.pow(digits.into());
                return Ok(Vector::from_ints(
                    simd::map(arguments[0].ints(), |own| shorten(own, divisor, rounding)),
                    nulls,
                ));
            }
            Self::Widen(Some(scale)) => return Ok(numeric::widen(&arguments[0], scale)),
            Self::Bundle => return Ok(Vector { values: bundle(arguments), nulls }),
            Self::ToDecimal { .. } | Self::ToInteger(_) | Self::ToFloat => Kind::Int,
            _ => Kind::Bytes,
        };
        let (mut results, mut bytes) = (VectorBuilder::new(kind), Vec::new());
        for row in 0..arguments[0].rows() {
            // Values can have a hundred thousand digits.
            if row % 256 == 0 || bytes.len() > 256 {
                worker.poll()?;
            }
            bytes.clear();
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            results.push(if is_null { Value::Null } else { self.of_row(|at| arguments[at].get(row), &mut bytes)? });
        }
        Ok(results.finish())
    }

    fn of_row<'a, 'b>(self, argument: impl Fn(usize) -> Value<'a>, bytes: &'b mut Vec<u8>) -> Result<Value<'b>> {
        let number = |at: usize| Number::of(argument(at), 0);
        let int = |at: usize| if let Value::Int(value) = argument(at) { value } else { 0 };
        let units = |scale: u8| match number(0).round(scale.into(), Rounding::Nearest) {
            Number::Finite { units, .. } => Ok(i64::try_from(&units).ok()),
            Number::Special(special) => Err(special),
        };
        let result = match self {
            Self::Arithmetic(Operator::Add) => number(0).add(number(1)),
            Self::Arithmetic(Operator::Subtract) => number(0).subtract(number(1)),
            Self::Arithmetic(Operator::Multiply) => number(0).multiply(number(1)),
            Self::Arithmetic(Operator::Divide) => number(0).divide(number(1))?,
            Self::Arithmetic(Operator::Remainder) => number(0).remainder(number(1))?,
            Self::Square => number(0).square()?,
            Self::Round(rounding) => number(0).round(int(1) as i32, rounding),
            Self::Variance { sample, .. } if int(2) <= sample.into() => return Ok(Value::Null),
            Self::Variance { sample, root } => Number::variance(number(0), number(1), int(2), sample, root)?,
            Self::ToFloat => return number(0).to_float().map(|value| Value::Int(float::to_ordered(value))),
            Self::ToInteger(width) => {
                let value =
                    units(0).map_err(|special| Error::NotAnInteger { width, is_nan: special == numeric::NAN })?;
                return value.filter(|&own| width.holds(own)).map(Value::Int).ok_or(Error::IntegerOverflow(width));
            }
            Self::ToDecimal { precision, scale } => {
                return match units(scale) {
                    Ok(Some(value)) if value.unsigned_abs() < 10u64.pow(precision.into()) => Ok(Value::Int(value)),
                    Err(numeric::NAN) => Ok(Value::Int(numeric::NAN)),
                    other => Err(Error::NumericFieldOverflow { precision, scale, is_infinite: other.is_err() }),
                };
            }
            _ => Number::whole(int(0)),
        };
        result.write(bytes).map(|()| Value::Bytes(bytes))
    }
}
