//! `numeric` of any size, with PostgreSQL's rules for the scale of each result.

use std::cmp::Ordering;

use dashu_int::IBig;
use dashu_int::ops::{BitTest, DivRem, SquareRoot, UnsignedAbs};
use doric_columns::Value;
use doric_columns::numeric::{self, Finite, INFINITY, NAN, NEG_INFINITY};

use super::Rounding;
use crate::{Error, Result};

const BASE: u16 = 10_000;
const MAX_SCALE: u32 = 0x3FFF;
/// A quotient has at least this many significant digits, and at most so many after the point.
const QUOTIENT_DIGITS: i64 = 16;
const MAX_QUOTIENT_SCALE: i64 = 1000;

#[derive(Debug, Clone)]
pub(crate) enum Number {
    /// One of the special values of [`numeric`].
    Special(i64),
    /// `units / 10^scale`.
    Finite { units: IBig, scale: u32 },
}

fn power(exponent: u32) -> IBig {
    10u128.checked_pow(exponent).map_or_else(|| IBig::from(10).pow(exponent as usize), IBig::from)
}

fn shifted(units: IBig, digits: u32) -> IBig {
    if digits == 0 { units } else { units * power(digits) }
}

fn divide(dividend: IBig, divisor: &IBig, rounding: Rounding) -> IBig {
    let is_negative = (dividend < IBig::ZERO) != (*divisor < IBig::ZERO);
    let (quotient, rest) = dividend.div_rem(divisor);
    let grows = match rounding {
        _ if rest.is_zero() => false,
        Rounding::Nearest => rest.unsigned_abs() * 2u8 >= divisor.unsigned_abs(),
        Rounding::TowardZero => false,
        Rounding::Down => is_negative,
        Rounding::Up => !is_negative,
    };
    quotient + if is_negative { -i8::from(grows) } else { i8::from(grows) }
}

/// The base-10000 digits, most significant first, and the power of the first.
fn digits_of(units: &IBig, scale: u32) -> (Vec<u16>, i64) {
    let text = shifted(units.clone(), scale.next_multiple_of(4) - scale).unsigned_abs().to_string();
    let digit = |decimals: &[u8]| decimals.iter().fold(0, |sum, decimal| sum * 10 + u16::from(decimal - b'0'));
    let digits: Vec<u16> = text.as_bytes().rchunks(4).rev().filter(|_| !units.is_zero()).map(digit).collect();
    let weight = if digits.is_empty() { 0 } else { digits.len() as i64 - 1 - i64::from(scale.div_ceil(4)) };
    (digits, weight)
}

/// By halves, since adding one digit at a time takes quadratic time.
fn from_digits(digits: &[[u8; 2]]) -> IBig {
    if digits.len() <= 16 {
        return digits.iter().fold(IBig::ZERO, |sum, digit| sum * BASE + u16::from_le_bytes(*digit));
    }
    let (high, low) = digits.split_at(digits.len() / 2);
    shifted(from_digits(high), 4 * low.len() as u32) + from_digits(low)
}

impl Number {
    pub const ZERO: Self = Self::Finite { units: IBig::ZERO, scale: 0 };

    pub fn whole(value: i64) -> Self {
        Self::Finite { units: value.into(), scale: 0 }
    }

    /// A decimal of this scale, or the bytes of a `numeric`.
    pub fn of(value: Value, scale: u8) -> Self {
        let bytes = match value {
            Value::Int(units) if numeric::is_special(units) => return Self::Special(units),
            Value::Int(units) => return Self::Finite { units: units.into(), scale: scale.into() },
            Value::Bytes(bytes) => bytes,
            Value::Null => return Self::ZERO,
        };
        match (numeric::read(bytes), numeric::parse(bytes)) {
            (Some((units, scale)), _) => Self::of(Value::Int(units), scale),
            (_, Err(special)) => Self::Special(special),
            (_, Ok(Finite { negative, scale, weight, digits })) => {
                let magnitude = from_digits(digits);
                let exponent = 4 * (i32::from(weight) + 1 - digits.len() as i32) + i32::from(scale);
                let factor = power(exponent.unsigned_abs());
                let units = if exponent >= 0 { magnitude * factor } else { magnitude / factor };
                Self::Finite { units: if negative { -units } else { units }, scale: scale.into() }
            }
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Special(special) => numeric::write(*special, 0, out),
            Self::Finite { units, scale } => {
                match i128::try_from(units).ok().filter(|own| own.unsigned_abs() < 10u128.pow(35)) {
                    Some(units) if *scale < 64 => numeric::write_wide(units, *scale as u8, out),
                    _ => {
                        let (digits, weight) = digits_of(units, *scale);
                        let weight = i16::try_from(weight).map_err(|_| Error::NumericOverflow)?;
                        numeric::write_digits(*units < IBig::ZERO, *scale as u16, weight, &digits, out);
                    }
                }
            }
        }
        Ok(())
    }

    /// A float with its sign, or its special value. Special values combine as those of floats do.
    fn sign(&self) -> f64 {
        match self {
            Self::Special(special) => numeric::as_float(*special),
            Self::Finite { units, .. } => f64::from(units.cmp(&IBig::ZERO) as i8),
        }
    }

    fn special(result: f64) -> Self {
        match result {
            f64::INFINITY => Self::Special(INFINITY),
            f64::NEG_INFINITY => Self::Special(NEG_INFINITY),
            _ if result.is_nan() => Self::Special(NAN),
            _ => Self::ZERO,
        }
    }

    /// Both at their greater scale, or else their signs.
    fn aligned(self, other: Self) -> std::result::Result<(IBig, IBig, u32), (f64, f64)> {
        match (self, other) {
            (Self::Finite { units: a, scale: a_scale }, Self::Finite { units: b, scale: b_scale }) => {
                let scale = a_scale.max(b_scale);
                Ok((shifted(a, scale - a_scale), shifted(b, scale - b_scale), scale))
            }
            (a, b) => Err((a.sign(), b.sign())),
        }
    }

    pub fn add(self, other: Self) -> Self {
        self.aligned(other)
            .map_or_else(|(a, b)| Self::special(a + b), |(a, b, scale)| Self::Finite { units: a + b, scale })
    }

    pub fn subtract(self, other: Self) -> Self {
        self.aligned(other)
            .map_or_else(|(a, b)| Self::special(a - b), |(a, b, scale)| Self::Finite { units: a - b, scale })
    }

    pub fn multiply(self, other: Self) -> Self {
        match (self, other) {
            (Self::Finite { units: a, scale: a_scale }, Self::Finite { units: b, scale: b_scale }) => {
                let scale = a_scale + b_scale;
                Self::Finite { units: a * b, scale }.round(scale.min(MAX_SCALE).cast_signed(), Rounding::Nearest)
            }
            (a, b) => Self::special(a.sign() * b.sign()),
        }
    }

    /// PostgreSQL's variance keeps squares that no `numeric` could hold.
    pub fn square(self) -> Result<Self> {
        match &self {
            Self::Finite { units, scale } if units.bit_len().max(*scale as usize) > MAX_SCALE as usize / 4 => {
                Err(Error::Unsuited("a value is too long to square"))
            }
            _ => Ok(self.clone().multiply(self)),
        }
    }

    fn require_divisor(&self, divisor: &Self) -> Result<()> {
        if divisor.sign() == 0.0 && !self.sign().is_nan() { Err(Error::DivisionByZero) } else { Ok(()) }
    }

    pub fn divide(self, other: Self) -> Result<Self> {
        self.require_divisor(&other)?;
        let (Self::Finite { units: a, scale: a_scale }, Self::Finite { units: b, scale: b_scale }) = (&self, &other)
        else {
            return Ok(Self::special(self.sign() / other.sign()));
        };
        let ((a_digits, a_weight), (b_digits, b_weight)) = (digits_of(a, *a_scale), digits_of(b, *b_scale));
        let weight = a_weight - b_weight - i64::from(a_digits.first() <= b_digits.first());
        let scale = (QUOTIENT_DIGITS - 4 * weight).max((*a_scale.max(b_scale)).into()).min(MAX_QUOTIENT_SCALE) as u32;
        let units = divide(shifted(a.clone(), scale + b_scale), &shifted(b.clone(), *a_scale), Rounding::Nearest);
        Ok(Self::Finite { units, scale })
    }

    pub fn remainder(self, other: Self) -> Result<Self> {
        self.require_divisor(&other)?;
        Ok(match self.clone().aligned(other) {
            Ok((a, b, scale)) => Self::Finite { units: a % b, scale },
            Err((a, b)) if a.is_finite() && b.is_infinite() => self,
            Err(_) => Self::Special(NAN),
        })
    }

    /// To so many digits after the point, or if negative before it.
    pub fn round(self, digits: i32, rounding: Rounding) -> Self {
        let Self::Finite { units, scale } = self else { return self };
        let units = match scale.cast_signed().cmp(&digits) {
            Ordering::Greater => shifted(
                divide(units, &power(digits.abs_diff(scale.cast_signed())), rounding),
                digits.min(0).unsigned_abs(),
            ),
            _ => shifted(units, digits.cast_unsigned() - scale),
        };
        Self::Finite { units, scale: digits.max(0).cast_unsigned() }
    }

    /// The nearest float, unless that is out of range.
    pub fn to_float(&self) -> Result<f64> {
        let Self::Finite { units, scale } = self else { return Ok(self.sign()) };
        let value = match i64::try_from(units).ok().filter(|own| own.unsigned_abs() < 1 << 53 && *scale <= 18) {
            Some(exact) => exact as f64 / 10u64.pow(*scale) as f64,
            None => format!("{units}e-{scale}").parse().unwrap_or(f64::INFINITY),
        };
        match value {
            _ if value.is_infinite() => Err(Error::FloatOverflow),
            0.0 if !units.is_zero() => Err(Error::FloatUnderflow),
            _ => Ok(value),
        }
    }

    /// From the sum of `count` values and of their squares.
    pub fn variance(sum: Self, squares: Self, count: i64, sample: bool, root: bool) -> Result<Self> {
        let spread = squares.multiply(Self::whole(count)).subtract(sum.clone().multiply(sum));
        if spread.sign() <= 0.0 || !spread.sign().is_finite() {
            return Ok(if spread.sign().is_finite() { Self::ZERO } else { Self::Special(NAN) });
        }
        Ok(match spread.divide(Self::whole(count).multiply(Self::whole(count - i64::from(sample))))? {
            Self::Finite { units, scale } if root => {
                let finer =
                    Self::Finite { units: shifted(units, scale + 2).unsigned_abs().sqrt().into(), scale: scale + 1 };
                finer.round(scale.cast_signed(), Rounding::Nearest)
            }
            variance => variance,
        })
    }
}
