//! Converts between scaled integers and the bytes of PostgreSQL's `numeric`.
//!
//! A `numeric` is a header and base-10000 digits, most significant first; `weight` is the power of the first digit.

use std::cmp::Ordering;

use crate::{Strings, Values, Vector};

/// Special values, placed so that integer order is `numeric` order.
pub const NAN: i64 = i64::MAX;
pub const INFINITY: i64 = i64::MAX - 1;
pub const NEG_INFINITY: i64 = i64::MIN;

/// The most digits that a scaled 64-bit integer holds.
pub const MAX_PRECISION: u8 = 18;

const BASE: u128 = 10_000;
const FORM: u16 = 0xC000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SHORT_NEGATIVE: u16 = 0x2000;
const SPECIALS: [(i64, u16); 3] = [(NAN, 0xC000), (INFINITY, 0xD000), (NEG_INFINITY, 0xF000)];

#[inline(always)]
pub fn is_special(value: i64) -> bool {
    value >= INFINITY || value == NEG_INFINITY
}

/// The scaled integer as a float, with NaN and the infinities as a float's own.
#[inline(always)]
pub fn as_float(value: i64) -> f64 {
    match value {
        NAN => f64::NAN,
        INFINITY => f64::INFINITY,
        NEG_INFINITY => f64::NEG_INFINITY,
        _ => value as f64,
    }
}

/// Appends the `numeric` for `value / 10^scale`, which may be one of the special values.
pub fn write(value: i64, scale: u8, out: &mut Vec<u8>) {
    match SPECIALS.iter().find(|special| special.0 == value) {
        Some((_, header)) => out.extend(header.to_le_bytes()),
        None => write_wide(value.into(), scale, out),
    }
}

/// Decimals as the bytes of `numeric`s.
pub fn widen(decimals: &Vector, scale: u8) -> Vector {
    let (mut offsets, mut bytes) = (vec![0], Vec::new());
    for &value in decimals.ints() {
        write(value, scale, &mut bytes);
        offsets.push(bytes.len() as i64);
    }
    Vector { values: Values::Bytes(Strings::new(offsets, bytes)), nulls: decimals.nulls.clone() }
}

/// Appends the `numeric` for the finite `value / 10^scale`. `value` has at most 35 digits.
pub fn write_wide(value: i128, scale: u8, out: &mut Vec<u8>) {
    let fraction_digits = scale.div_ceil(4);
    let mut rest = value.unsigned_abs() * 10u128.pow(u32::from(fraction_digits * 4 - scale));
    let mut digits = [0u16; 10];
    let mut count = 0;
    while rest > 0 {
        // Division of 128-bit integers is a library call; most values do not need it.
        (rest, digits[count]) = match u64::try_from(rest) {
            Ok(small) => (u128::from(small / BASE as u64), (small % BASE as u64) as u16),
            Err(_) => (rest / BASE, (rest % BASE) as u16),
        };
        count += 1;
    }
    let weight = if count == 0 { 0 } else { count as i16 - i16::from(fraction_digits) - 1 };
    digits[..count].reverse();
    write_digits(value < 0, scale.into(), weight, &digits[..count], out);
}

/// Appends the `numeric` with these digits, the first of which is not zero.
pub fn write_digits(negative: bool, scale: u16, weight: i16, digits: &[u16], out: &mut Vec<u8>) {
    if scale < 64 && (-64..64).contains(&weight) {
        let sign = if negative { SHORT_NEGATIVE } else { 0 };
        out.extend((SHORT | sign | scale << 7 | weight.cast_unsigned() & 0x7F).to_le_bytes());
    } else {
        let sign = if negative { LONG_NEGATIVE } else { 0 };
        out.extend((sign | scale).to_le_bytes().into_iter().chain(weight.to_le_bytes()));
    }
    let used = digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1);
    out.extend(digits[..used].iter().flat_map(|digit| digit.to_le_bytes()));
}

/// A finite `numeric`. Its digits have no zeros at either end.
pub struct Finite<'a> {
    pub negative: bool,
    pub scale: u16,
    pub weight: i16,
    pub digits: &'a [[u8; 2]],
}

/// The parts of a `numeric`, or the special value that it is. Bytes that are neither count as NaN.
pub fn parse(bytes: &[u8]) -> Result<Finite<'_>, i64> {
    let (header, digits) = bytes.as_chunks::<2>().0.split_first().ok_or(NAN)?;
    let header = u16::from_le_bytes(*header);
    match header & FORM {
        FORM => Err(SPECIALS.iter().find(|special| special.1 == header).map_or(NAN, |special| special.0)),
        SHORT => Ok(Finite {
            negative: header & SHORT_NEGATIVE != 0,
            scale: header >> 7 & 0x3F,
            weight: (header << 9).cast_signed() >> 9,
            digits,
        }),
        form => {
            let (weight, digits) = digits.split_first().ok_or(NAN)?;
            Ok(Finite {
                negative: form == LONG_NEGATIVE,
                scale: header & !FORM,
                weight: i16::from_le_bytes(*weight),
                digits,
            })
        }
    }
}

/// Compares two `numeric`s by value.
pub fn compare(left: &[u8], right: &[u8]) -> Ordering {
    let class = |value: &Result<Finite, i64>| match value {
        Ok(finite) if finite.digits.is_empty() => 0,
        Ok(finite) => {
            if finite.negative {
                -1
            } else {
                1
            }
        }
        Err(special) => *special,
    };
    let (left, right) = (parse(left), parse(right));
    class(&left).cmp(&class(&right)).then_with(|| {
        let (Ok(left), Ok(right)) = (left, right) else { return Ordering::Equal };
        let digit = |digit: &[u8; 2]| u16::from_le_bytes(*digit);
        let magnitude = left
            .weight
            .cmp(&right.weight)
            .then_with(|| left.digits.iter().map(digit).cmp(right.digits.iter().map(digit)));
        if left.negative { magnitude.reverse() } else { magnitude }
    })
}

/// Appends bytes that are the same for just the `numeric`s of equal value.
pub fn write_canonical(bytes: &[u8], out: &mut Vec<u8>) {
    match parse(bytes) {
        Ok(finite) => out.extend(
            [u8::from(finite.negative)].iter().chain(&finite.weight.to_le_bytes()).chain(finite.digits.as_flattened()),
        ),
        Err(special) => out.extend(special.to_le_bytes()),
    }
}

/// Appends a finite `numeric` as PostgreSQL prints it.
pub fn print(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let Finite { negative, scale, weight, digits } = parse(bytes).ok()?;
    let figure = |power: i32| {
        let digit = usize::try_from(i32::from(weight) - power.div_euclid(4)).ok().and_then(|index| digits.get(index));
        b'0' + digit.map_or(0, |digit| u16::from_le_bytes(*digit) / 10u16.pow(power.rem_euclid(4) as u32) % 10) as u8
    };
    let highest = (1..4 * (i32::from(weight) + 1)).rfind(|&power| figure(power) != b'0').unwrap_or(0);
    out.extend(negative.then_some(b'-'));
    out.extend((0..=highest).rev().map(figure));
    out.extend((scale > 0).then_some(b'.'));
    out.extend((1..=i32::from(scale)).map(|place| figure(-place)));
    Some(())
}

/// The value times `10^scale`, and that scale: the number of digits shown after the point.
/// `None` when it needs more than [`MAX_PRECISION`] digits.
pub fn read(bytes: &[u8]) -> Option<(i64, u8)> {
    let Finite { negative, scale, weight, digits } = match parse(bytes) {
        Ok(finite) => finite,
        Err(special) => return Some((special, 0)),
    };
    let words = digits.iter().map(|digit| u16::from_le_bytes(*digit));
    if scale > MAX_PRECISION.into() || words.len() > 7 {
        return None;
    }
    let exponent = 4 * (i32::from(weight) + 1 - words.len() as i32) + i32::from(scale);
    let digits = words.fold(0u128, |sum, digit| sum * BASE + u128::from(digit));
    let power = 10u128.checked_pow(exponent.unsigned_abs())?;
    let magnitude = match (exponent >= 0, u64::try_from(digits), u64::try_from(power)) {
        (true, ..) => digits.checked_mul(power)?,
        (false, Ok(digits), Ok(power)) => (digits / power).into(),
        (false, ..) => digits / power,
    };
    let magnitude = i64::try_from(magnitude).ok().filter(|&value| value < 10i64.pow(MAX_PRECISION.into()))?;
    Some((if negative { -magnitude } else { magnitude }, scale as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_those_of_postgresql() {
        let mut bytes = Vec::new();
        write(-1_234_550, 2, &mut bytes);
        assert_eq!(bytes, [0x01, 0xA1, 0x01, 0x00, 0x29, 0x09, 0x88, 0x13]);
    }

    #[test]
    fn values_return() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let limit = 10i64.pow(random.u32(0..=18));
            let round = 10i64.pow(random.u32(0..9));
            let (value, scale) = (random.i64(1 - limit..limit) / round * round, random.u8(0..=18));
            let mut bytes = Vec::new();
            write(value, scale, &mut bytes);
            assert_eq!(read(&bytes), Some((value, scale)));
        }
    }

    #[test]
    fn wide_values_are_declined() {
        let mut bytes = Vec::new();
        write_wide(10i128.pow(18), 3, &mut bytes);
        assert_eq!(read(&bytes), None);
    }
}
