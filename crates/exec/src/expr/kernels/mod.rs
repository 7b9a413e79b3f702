//! Functions of whole columns. Each gives NULL for a NULL argument, and PostgreSQL's result or error otherwise.

mod case;
mod extreme;
mod integer_text;
mod jsonb;
mod math;
mod numbers;
mod strings;
mod text;
pub mod time;

use std::cmp::Ordering;

use arrow::buffer::NullBuffer;
use doric_columns::{Vector, float, numeric, simd};

pub use self::case::{CaseMap, Casing};
pub(crate) use self::jsonb::print as print_jsonb;
pub use self::jsonb::{JsonKernel, JsonStep, write_quoted as write_json_string};
pub use self::math::MathKernel;
pub use self::numbers::{Operator, Width};
pub use self::text::TextKernel;
pub(super) use self::text::starts_character;
pub use self::time::{Epoch, Interval, TimeArithmetic, TimeField, TimeFormat, TimeKernel, Zone, first_day_of_month};
use crate::{Error, Order, Result};

#[derive(Debug, Clone)]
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
    TimeArithmetic(TimeArithmetic),
    Epoch(Epoch),
    TimeFormat(TimeFormat),
    Text(TextKernel),
    Concat,
    /// With a start, and perhaps a length, that vary from row to row.
    Substring,
    /// Bytes that order intervals by their length.
    IntervalKey,
    IntToText,
    TextToInt(Width),
    Math(MathKernel),
    Json(JsonKernel),
    /// GREATEST or LEAST. The one kernel that passes over NULL arguments.
    Extreme(Ordering, Order),
}

impl Kernel {
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Int(..) | Self::IntAbs(_) | Self::Narrow(_) | Self::Float { .. } => true,
            Self::TimeArithmetic(_) | Self::TextToInt(_) | Self::Substring => true,
            Self::Time(kernel) => kernel.can_fail(),
            Self::Math(kernel) => kernel.can_fail(),
            _ => false,
        }
    }

    pub(super) fn apply(&self, arguments: &[Vector]) -> Result<Vector> {
        let (first, last) = (&arguments[0], &arguments[arguments.len() - 1]);
        let nulls = arguments.iter().fold(None, |nulls, own| NullBuffer::union(nulls.as_ref(), own.some_nulls()));
        let strict =
            |result: Vector| Vector { nulls: NullBuffer::union(nulls.as_ref(), result.some_nulls()), ..result };
        let operands = || Operands { left: first.ints(), right: last.ints(), nulls: nulls.as_ref() };
        let values = match *self {
            Self::Text(ref kernel) => return kernel.apply(first.strings()).map(strict),
            Self::Concat => return text::concat(arguments).map(strict),
            Self::Substring => return text::substring(arguments).map(strict),
            Self::IntervalKey => return strings::rewrite(first.strings(), Interval::write_key).map(strict),
            Self::IntToText => return integer_text::print(first.ints()).map(strict),
            Self::TextToInt(width) => integer_text::parse_all(first, width)?,
            Self::Json(ref kernel) => return kernel.apply(first.strings()).map(strict),
            Self::Extreme(wanted, ref order) => return Ok(extreme::among(arguments, wanted, order)),
            Self::Time(ref kernel) => return kernel.apply(first),
            Self::TimeArithmetic(ref kernel) => return kernel.apply(&operands()).map(strict),
            Self::Epoch(kernel) => return kernel.apply(first).map(strict),
            Self::TimeFormat(ref format) => return format.apply(first.ints()).map(strict),
            Self::Math(kernel) => kernel.apply(&operands())?,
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

    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// `function` of the rows that are not NULL, one at a time.
    fn try_map(&self, function: impl Fn(i64, i64) -> Result<i64>) -> Result<Vec<i64>> {
        let mut results = vec![0; self.left.len()];
        for (row, result) in results.iter_mut().enumerate().filter(|(row, _)| !self.is_null(*row)) {
            *result = function(self.left[row], self.right[row])?;
        }
        Ok(results)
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
