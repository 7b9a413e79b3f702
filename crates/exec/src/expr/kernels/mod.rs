//! Functions of whole columns. Each gives NULL for a NULL argument, and PostgreSQL's result or error otherwise.

mod numbers;
mod text;
mod time;

use arrow::buffer::NullBuffer;
use doric_columns::{Vector, float, numeric, simd};

pub use self::numbers::{Operator, Width};
pub use self::text::TextKernel;
pub(super) use self::text::starts_character;
pub use self::time::{TimeField, TimeKernel};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Int(Operator, Width),
    IntAbs(Width),
    /// A cast to a narrower integer.
    Narrow(Width),
    Float {
        operator: Operator,
        single: bool,
    },
    FloatNegate,
    FloatAbs,
    /// Turns minus zero into zero.
    FloatCanonical,
    IntToFloat {
        single: bool,
    },
    /// Adds, subtracts or multiplies scaled integers. The caller has proved that the result fits.
    Decimal(Operator),
    /// For at most 15 digits, which one division rounds correctly.
    DecimalToFloat {
        scale: u8,
    },
    Time(TimeKernel),
    Text(TextKernel),
}

impl Kernel {
    pub fn can_fail(self) -> bool {
        match self {
            Self::Int(..) | Self::IntAbs(_) | Self::Narrow(_) | Self::Float { .. } => true,
            Self::Time(kernel) => kernel.can_fail(),
            _ => false,
        }
    }

    pub(super) fn apply(self, arguments: &[Vector]) -> Result<Vector> {
        let (first, last) = (&arguments[0], &arguments[arguments.len() - 1]);
        let nulls = match arguments {
            [only] => only.nulls.clone(),
            _ => NullBuffer::union(first.some_nulls(), last.some_nulls()),
        };
        let operands = || Operands { left: first.ints(), right: last.ints(), nulls: nulls.as_ref() };
        let values = match self {
            Self::Text(kernel) => return Ok(Vector { values: kernel.apply(first.strings()), nulls }),
            Self::Time(kernel) => return kernel.apply(first),
            Self::Int(operator, width) => numbers::integers(operator, width, &operands())?,
            Self::IntAbs(width) => {
                operands().refuse(|value, _| value == width.min(), Error::IntegerOverflow(width))?;
                simd::map(first.ints(), i64::wrapping_abs)
            }
            Self::Narrow(width) => {
                operands().refuse(|value, _| !width.holds(value), Error::IntegerOverflow(width))?;
                return Ok(first.clone());
            }
            Self::Float { operator, single } => numbers::floats(operator, single, &operands())?,
            Self::FloatNegate => simd::map(first.ints(), |value| float::to_ordered(-float::from_ordered(value))),
            Self::FloatAbs => simd::map(first.ints(), |value| float::to_ordered(float::from_ordered(value).abs())),
            Self::FloatCanonical => simd::map(first.ints(), float::canonical),
            Self::IntToFloat { single: true } => {
                simd::map(first.ints(), |value| float::to_ordered((value as f32).into()))
            }
            Self::IntToFloat { single: false } => simd::map(first.ints(), |value| float::to_ordered(value as f64)),
            Self::Decimal(operator) => numbers::decimals(operator, &operands()),
            Self::DecimalToFloat { scale } => {
                let power = 10u64.pow(scale.into()) as f64;
                simd::map(first.ints(), |value| float::to_ordered(numeric::as_float(value) / power))
            }
        };
        Ok(Vector::from_ints(values, nulls))
    }
}

/// Two integer arguments. Kernels compute on every slot, those of NULLs too, and only then look for errors.
struct Operands<'a> {
    left: &'a [i64],
    right: &'a [i64],
    nulls: Option<&'a NullBuffer>,
}

impl Operands<'_> {
    fn map(&self, function: impl Fn(i64, i64) -> i64) -> Vec<i64> {
        simd::zip(self.left, self.right, function)
    }

    /// Fails with `error` if `is_wrong` holds for a row that is not NULL.
    fn refuse(&self, is_wrong: impl Fn(i64, i64) -> bool + Copy, error: Error) -> Result<()> {
        let among_valid =
            |nulls: &NullBuffer| nulls.valid_indices().any(|row| is_wrong(self.left[row], self.right[row]));
        if simd::any(self.left, self.right, is_wrong) && self.nulls.is_none_or(among_valid) {
            Err(error)
        } else {
            Ok(())
        }
    }
}
