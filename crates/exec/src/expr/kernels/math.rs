//! Functions of floats, and casts from them.

use doric_columns::float::{from_ordered, to_ordered};

use super::{Operands, Width};
use crate::{Error, Fault, Result};

#[derive(Debug, Clone, Copy)]
pub enum MathKernel {
    Floor,
    Ceiling,
    Round,
    Truncate,
    SquareRoot,
    Logarithm,
    Power,
    ToInt(Width),
    ToSingle,
}

/// Refuses a result that finite arguments have pushed out of range.
fn in_range(result: f64, arguments: [f64; 2]) -> Result<i64> {
    match arguments.iter().all(|argument| argument.is_finite()) {
        true if result.is_infinite() => Err(Error::FloatOverflow),
        true if result == 0.0 && arguments[0] != 0.0 => Err(Error::FloatUnderflow),
        _ => Ok(to_ordered(result)),
    }
}

fn power(base: f64, exponent: f64) -> Result<i64> {
    if base == 0.0 && exponent < 0.0 {
        return Err(Fault::InvalidPower.saying("zero raised to a negative power is undefined"));
    }
    if base < 0.0 && exponent.floor() < exponent {
        return Err(
            Fault::InvalidPower.saying("a negative number raised to a non-integer power yields a complex result")
        );
    }
    in_range(base.powf(exponent), [base, exponent])
}

fn each(operands: &Operands, function: impl Fn(f64) -> f64) -> Vec<i64> {
    operands.map(|value, _| to_ordered(function(from_ordered(value))))
}

impl MathKernel {
    pub(super) fn can_fail(self) -> bool {
        !matches!(self, Self::Floor | Self::Ceiling | Self::Round | Self::Truncate)
    }

    pub(super) fn apply(self, operands: &Operands) -> Result<Vec<i64>> {
        let is_negative = |value, _| from_ordered(value) < 0.0;
        Ok(match self {
            Self::Floor => each(operands, f64::floor),
            Self::Ceiling => each(operands, f64::ceil),
            Self::Round => each(operands, f64::round_ties_even),
            Self::Truncate => each(operands, f64::trunc),
            Self::SquareRoot => {
                operands
                    .refuse(is_negative, Fault::InvalidPower.saying("cannot take square root of a negative number"))?;
                each(operands, f64::sqrt)
            }
            Self::Logarithm => {
                let refusal = |of: &str| Fault::InvalidLogarithm.saying(format!("cannot take logarithm of {of}"));
                operands.refuse(|value, _| from_ordered(value) == 0.0, refusal("zero"))?;
                operands.refuse(is_negative, refusal("a negative number"))?;
                each(operands, f64::ln)
            }
            Self::Power => operands.try_map(|base, exponent| power(from_ordered(base), from_ordered(exponent)))?,
            Self::ToInt(width) => {
                let (rounded, min) = (|value| from_ordered(value).round_ties_even(), width.min() as f64);
                operands.refuse(|value, _| !(min..-min).contains(&rounded(value)), Error::IntegerOverflow(width))?;
                operands.map(|value, _| rounded(value) as i64)
            }
            Self::ToSingle => {
                operands.try_map(|value, _| in_range((from_ordered(value) as f32).into(), [from_ordered(value); 2]))?
            }
        })
    }
}
