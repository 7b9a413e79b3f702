//! Integers, decimals and floats, without spaces, underscores or a plus sign.

use crate::Digits;

/// The most digits that are sure to fit 64 bits, and that a `numeric` is written from.
const WORD_DIGITS: usize = 19;
const WIDE_DIGITS: u32 = 35;

const POWERS_OF_TEN: [u128; WIDE_DIGITS as usize + 1] = {
    let (mut powers, mut exponent) = ([1; _], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

#[inline(always)]
fn power_of_ten(exponent: u32) -> Option<u128> {
    POWERS_OF_TEN.get(exponent as usize).copied()
}

/// Neighbouring digits are combined into pairs, then fours, then all eight.
#[inline(always)]
fn eight_digits(text: [u8; 8]) -> Option<u64> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = u64::from_le_bytes(text) ^ (EACH * u64::from(b'0'));
    ((digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xF0) == 0).then_some(())?;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours & 0xFFFF) * 10_000 + (fours >> 32))
}

/// Zero if there are none.
#[inline(always)]
pub fn digits(text: &[u8]) -> Option<u64> {
    (text.len() <= WORD_DIGITS).then_some(())?;
    let ((eights, rest), mut value) = (text.as_chunks(), 0);
    for &eight in eights {
        value = value * 100_000_000 + eight_digits(eight)?;
    }
    for byte in rest {
        value = value * 10 + u64::from(Some(byte.wrapping_sub(b'0')).filter(|&digit| digit < 10)?);
    }
    Some(value)
}

/// Whether it is negative, and the rest, which is not empty.
#[inline(always)]
fn without_sign(text: &[u8]) -> Option<(bool, &[u8])> {
    let is_negative = *text.first()? == b'-';
    Some((is_negative, &text[usize::from(is_negative)..])).filter(|own| !own.1.is_empty())
}

#[inline(always)]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (is_negative, text) = without_sign(text)?;
    i64::try_from(digits(text)?).ok().map(|value| if is_negative { -value } else { value })
}

/// PostgreSQL has errors for what overflows or underflows, and its own words for the special values.
#[inline(always)]
fn is_zero(text: &[u8]) -> bool {
    text.iter().all(|byte| b"-0.".contains(byte))
}

#[inline(always)]
pub fn real(text: &[u8]) -> Option<f64> {
    lexical_core::parse::<f32>(text).ok().filter(|value| value.is_normal() || is_zero(text)).map(f64::from)
}

#[inline(always)]
pub fn double(text: &[u8]) -> Option<f64> {
    lexical_core::parse::<f64>(text).ok().filter(|value| value.is_normal() || is_zero(text))
}

/// `magnitude / 10^scale`. Neither has more than [`WIDE_DIGITS`] digits.
#[derive(Clone, Copy)]
pub struct Decimal {
    is_negative: bool,
    magnitude: u128,
    pub scale: u8,
}

impl Decimal {
    #[inline(always)]
    fn new(is_negative: bool, magnitude: u128, scale: u32) -> Option<Self> {
        let fits = magnitude < power_of_ten(WIDE_DIGITS)? && scale <= WIDE_DIGITS;
        fits.then_some(Self { is_negative, magnitude, scale: scale as u8 })
    }

    #[inline(always)]
    pub fn of_text(text: &[u8]) -> Option<Self> {
        let (is_negative, text) = without_sign(text).filter(|own| own.1 != b".")?;
        let point = text.iter().position(|&byte| byte == b'.');
        let (whole, fraction) = point.map_or((text, &[][..]), |point| (&text[..point], &text[point + 1..]));
        let (whole, scale, fraction) = (u128::from(digits(whole)?), fraction.len() as u32, digits(fraction)?);
        Self::new(is_negative, whole * power_of_ten(scale)? + u128::from(fraction), scale)
    }

    /// From 16-bit words: the count of base-10000 digits, the first one's power, the sign, the scale, and the digits.
    pub fn of_binary(field: &[u8]) -> Option<Self> {
        const NEGATIVE: i32 = 0x4000;
        let (words, []) = field.as_chunks() else { return None };
        let (header, digits) = words.split_first_chunk::<4>()?;
        let [count, weight, sign, scale] = header.map(|word| i32::from(i16::from_be_bytes(word)));
        (usize::try_from(count) == Ok(digits.len()) && count < 10 && [0, NEGATIVE].contains(&sign)).then_some(())?;
        let mut digits = digits.iter().map(|&digit| u128::from(u16::from_be_bytes(digit)));
        let all = digits.try_fold(0, |sum, digit| (digit < 10_000).then_some(sum * 10_000 + digit))?;
        let exponent = 4 * (weight + 1 - count) + scale;
        let power = power_of_ten(exponent.unsigned_abs())?;
        // Digits beyond the scale are cut off.
        let magnitude = if exponent >= 0 { all.checked_mul(power)? } else { all / power };
        Self::new(sign == NEGATIVE, magnitude, scale.try_into().ok()?)
    }

    /// Rounds half away from zero.
    #[inline(always)]
    pub fn fit(self, Digits { precision, scale }: Digits) -> Option<Self> {
        let power = power_of_ten(scale.abs_diff(self.scale).into())?;
        let magnitude =
            if scale >= self.scale { self.magnitude.checked_mul(power)? } else { (self.magnitude + power / 2) / power };
        (magnitude < power_of_ten(precision.min(WIDE_DIGITS))?).then_some(())?;
        Self::new(self.is_negative, magnitude, scale.into())
    }

    #[inline(always)]
    pub fn signed(self) -> i128 {
        if self.is_negative { -self.magnitude.cast_signed() } else { self.magnitude.cast_signed() }
    }

    #[inline(always)]
    pub fn scaled(self, digits: Digits) -> Option<i64> {
        self.fit(digits)?.signed().try_into().ok()
    }
}
