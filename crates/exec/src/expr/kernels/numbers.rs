//! Arithmetic on integers, floats and decimals.

use doric_columns::float::{from_ordered, to_ordered};
use doric_columns::{numeric, simd};

use super::Operands;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The integer type of a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    Int2,
    Int4,
    Int8,
}

impl Width {
    #[inline(always)]
    pub fn min(self) -> i64 {
        match self {
            Self::Int2 => i16::MIN.into(),
            Self::Int4 => i32::MIN.into(),
            Self::Int8 => i64::MIN,
        }
    }

    #[inline(always)]
    pub fn holds(self, value: i64) -> bool {
        let min = Self::min(self);
        (min <= value) & (value <= !min)
    }
}

pub(super) fn integers(operator: Operator, width: Width, operands: &Operands) -> Result<Vec<i64>> {
    if matches!(operator, Operator::Divide | Operator::Remainder) {
        operands.refuse(|_, divisor| divisor == 0, Error::DivisionByZero)?;
    }
    // Operands that fit 32 bits cannot overflow 64, and divide exactly as doubles, which have vector instructions.
    let small = width < Width::Int8
        || !simd::any(operands.left, operands.right, |a, b| !(Width::Int4.holds(a) & Width::Int4.holds(b)));
    let quotient = |a: i64, b: i64| {
        let (a, b) = (f64::from(a as i32), f64::from(if b as i32 == 0 { 1 } else { b as i32 }));
        // SAFETY: the quotient of two 32-bit integers, the second not zero, is finite and fits.
        unsafe { (a / b).to_int_unchecked::<i64>() }
    };
    let wide_overflow = |wrong: fn(i64, i64) -> bool| match small {
        true => Ok(()),
        false => operands.refuse(wrong, Error::IntegerOverflow(width)),
    };
    let results = match operator {
        Operator::Add => wide_overflow(|a, b| a.checked_add(b).is_none()).map(|()| operands.map(i64::wrapping_add))?,
        Operator::Subtract => {
            wide_overflow(|a, b| a.checked_sub(b).is_none()).map(|()| operands.map(i64::wrapping_sub))?
        }
        Operator::Multiply => {
            wide_overflow(|a, b| a.checked_mul(b).is_none()).map(|()| operands.map(i64::wrapping_mul))?
        }
        Operator::Divide if small => operands.map(quotient),
        Operator::Remainder if small => operands.map(|a, b| a.wrapping_sub(quotient(a, b).wrapping_mul(b))),
        Operator::Divide => {
            wide_overflow(|a, b| a == i64::MIN && b == -1)?;
            operands.map(|a, b| a.checked_div(b).unwrap_or(0))
        }
        Operator::Remainder => operands.map(|a, b| a.checked_rem(b).unwrap_or(0)),
    };
    if width < Width::Int8 {
        let results = Operands { left: &results, right: &results, nulls: operands.nulls };
        results.refuse(|result, _| !width.holds(result), Error::IntegerOverflow(width))?;
    }
    Ok(results)
}

pub(super) fn floats(operator: Operator, single: bool, operands: &Operands) -> Result<Vec<i64>> {
    match operator {
        Operator::Add => checked_floats(operands, single, |a, b| a + b, |_, _| false),
        Operator::Subtract => checked_floats(operands, single, |a, b| a - b, |_, _| false),
        Operator::Multiply => checked_floats(operands, single, |a, b| a * b, |a, b| (a != 0.0) & (b != 0.0)),
        Operator::Divide | Operator::Remainder => {
            let by_zero = |a, b| (from_ordered(b) == 0.0) & !from_ordered(a).is_nan();
            operands.refuse(by_zero, Error::DivisionByZero)?;
            checked_floats(operands, single, |a, b| a / b, |a, b| (a != 0.0) & !b.is_infinite())
        }
    }
}

/// Single precision is computed in double and rounded, which for these four operations gives the same bits.
fn checked_floats(
    operands: &Operands,
    single: bool,
    operation: impl Fn(f64, f64) -> f64 + Copy,
    cannot_be_zero: impl Fn(f64, f64) -> bool + Copy,
) -> Result<Vec<i64>> {
    let compute = move |a: i64, b: i64| {
        let (a, b) = (from_ordered(a), from_ordered(b));
        let result = operation(a, b);
        (a, b, if single { f64::from(result as f32) } else { result })
    };
    let overflows = |(a, b, result): (f64, f64, f64)| result.is_infinite() & !a.is_infinite() & !b.is_infinite();
    let underflows = |(a, b, result): (f64, f64, f64)| (result == 0.0) & cannot_be_zero(a, b);
    if simd::any(operands.left, operands.right, |a, b| overflows(compute(a, b)) | underflows(compute(a, b))) {
        operands.refuse(|a, b| overflows(compute(a, b)), Error::FloatOverflow)?;
        operands.refuse(|a, b| underflows(compute(a, b)), Error::FloatUnderflow)?;
    }
    Ok(operands.map(|a, b| to_ordered(compute(a, b).2)))
}

pub(super) fn decimals(operator: Operator, operands: &Operands) -> Vec<i64> {
    match operator {
        Operator::Add => with_specials(operands, i64::wrapping_add, |a, b| a + b),
        Operator::Subtract => with_specials(operands, i64::wrapping_sub, |a, b| a - b),
        _ => with_specials(operands, i64::wrapping_mul, |a, b| a * b),
    }
}

/// The special values of `numeric` combine as those of floats do.
fn with_specials(operands: &Operands, finite: impl Fn(i64, i64) -> i64, special: fn(f64, f64) -> f64) -> Vec<i64> {
    let either_special = |a, b| numeric::is_special(a) | numeric::is_special(b);
    if !simd::any(operands.left, operands.right, either_special) {
        return operands.map(finite);
    }
    operands.map(|a, b| match special(numeric::as_float(a), numeric::as_float(b)) {
        f64::INFINITY => numeric::INFINITY,
        f64::NEG_INFINITY => numeric::NEG_INFINITY,
        result if result.is_nan() => numeric::NAN,
        _ => finite(a, b),
    })
}
