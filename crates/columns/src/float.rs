//! Floats as integers that sort as PostgreSQL sorts the floats.
//!
//! With this form, sorting, bounds, range filters and grouping need no float code. Every NaN becomes the one
//! greatest value. The two zeros stay distinct, as the neighbours -1 and 0.

/// The form of every NaN.
pub const NAN: i64 = 0x7ff8_0000_0000_0000;

#[inline(always)]
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

#[inline(always)]
pub fn to_ordered(value: f64) -> i64 {
    if value.is_nan() { NAN } else { flip(value.to_bits().cast_signed()) }
}

#[inline(always)]
pub fn from_ordered(ordered: i64) -> f64 {
    f64::from_bits(flip(ordered).cast_unsigned())
}

/// Makes minus zero equal to zero, so that integer equality is float equality.
#[inline(always)]
pub fn canonical(ordered: i64) -> i64 {
    if ordered == -1 { 0 } else { ordered }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_kept_and_values_return() {
        let floats = [f64::NEG_INFINITY, -1.5, -5e-324, -0.0, 0.0, 5e-324, 2.0, f64::INFINITY];
        assert!(floats.map(to_ordered).is_sorted_by(|a, b| a < b));
        assert_eq!(floats.map(|value| from_ordered(to_ordered(value)).to_bits()), floats.map(f64::to_bits));
        assert!(to_ordered(-f64::NAN) > to_ordered(f64::INFINITY));
        assert_eq!(canonical(to_ordered(-0.0)), to_ordered(0.0));
    }
}
