//! Values as PostgreSQL's output and send functions give them.

use std::sync::Arc;

use doric_columns::{Value, Vector, float, numeric, simd};

use crate::expr::print_jsonb;
use crate::expr::time::{Zone, iso};

#[derive(Debug, Clone)]
pub enum Printer {
    /// The bytes themselves.
    Raw,
    Bool,
    Int,
    /// The fewest digits that read back as the same value.
    Float {
        single: bool,
    },
    Decimal {
        scale: u8,
    },
    Numeric,
    Date,
    Time,
    Timestamp(Option<Arc<Zone>>),
    Uuid,
    Hex,
    Jsonb,
    /// The binary form of an integer of so many bytes.
    BigEndian(usize),
    FloatBits {
        single: bool,
    },
}

impl Printer {
    /// Whether it prints these values just as PostgreSQL does. The shortest digits of a float that is large enough
    /// can lie exactly halfway to its neighbour, and PostgreSQL then prints more.
    pub fn is_exact_for(&self, vector: &Vector) -> bool {
        let Self::Float { single } = *self else { return true };
        let large = 2f64.powi(if single { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS } as i32);
        !simd::contains(vector.ints(), |value| (large..f64::INFINITY).contains(&float::from_ordered(value).abs()))
    }

    /// Whether all that it prints passes [`Self::is_plain`].
    pub(super) fn prints_plainly(&self) -> bool {
        !matches!(self, Self::Raw | Self::Hex | Self::Jsonb)
    }

    pub(super) fn is_plain(byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || b" +-.:".contains(&byte)
    }

    /// `None` if the value is not of the printer's type.
    #[inline(always)]
    pub fn write(&self, value: Value, out: &mut Vec<u8>) -> Option<()> {
        match (self, value) {
            (Self::Raw, Value::Bytes(bytes)) => out.extend_from_slice(bytes),
            (Self::Bool, Value::Int(value)) => out.push(if value == 0 { b'f' } else { b't' }),
            (Self::Int, Value::Int(value)) => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
            (Self::Float { single }, Value::Int(value)) => write_float(float::from_ordered(value), *single, out),
            (Self::Decimal { .. }, Value::Int(value)) if numeric::is_special(value) => {
                write_special(numeric::as_float(value), out);
            }
            (Self::Decimal { scale }, Value::Int(value)) => {
                write_scaled(itoa::Buffer::new().format(value), usize::from(*scale), out);
            }
            (Self::Numeric, Value::Bytes(bytes)) => match numeric::parse(bytes) {
                Ok(_) => numeric::print(bytes, out)?,
                Err(special) => write_special(numeric::as_float(special), out),
            },
            (Self::Date, Value::Int(days)) => iso::write_date(days, out),
            (Self::Time, Value::Int(time)) => iso::write_time(time, out),
            (Self::Timestamp(zone), Value::Int(time)) => iso::write_timestamp(time, zone.as_deref(), out),
            (Self::Uuid, Value::Bytes(bytes)) => {
                for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    out.extend((group.start > 0).then_some(b'-'));
                    write_hex(bytes.get(group)?, out);
                }
            }
            (Self::Hex, Value::Bytes(bytes)) => {
                out.extend_from_slice(b"\\x");
                write_hex(bytes, out);
            }
            (Self::Jsonb, Value::Bytes(bytes)) => print_jsonb(bytes, out)?,
            (Self::BigEndian(bytes), Value::Int(value)) => out.extend_from_slice(&value.to_be_bytes()[8 - bytes..]),
            (Self::FloatBits { single: true }, Value::Int(value)) => {
                out.extend_from_slice(&(float::from_ordered(value) as f32).to_be_bytes());
            }
            (Self::FloatBits { .. }, Value::Int(value)) => {
                out.extend_from_slice(&float::from_ordered(value).to_be_bytes())
            }
            _ => return None,
        }
        Some(())
    }
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)])));
}

fn write_special(value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(if value.is_nan() { b"NaN" } else { &b"-Infinity"[usize::from(value > 0.0)..] });
}

/// Writes an integer, which is given as text, with a point before its last `scale` digits.
pub fn write_scaled(integer: &str, scale: usize, out: &mut Vec<u8>) {
    let digits = integer.strip_prefix('-').inspect(|_| out.push(b'-')).unwrap_or(integer).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
        out.extend_from_slice(fraction);
    }
}

/// PostgreSQL uses an exponent below 10^-4, and from 10^15 on, or for a `real` from 10^6.
fn write_float(value: f64, single: bool, out: &mut Vec<u8>) {
    if !value.is_finite() {
        return write_special(value, out);
    }
    let mut buffer = ryu::Buffer::new();
    let text = if single { buffer.format_finite(value as f32) } else { buffer.format_finite(value) };
    let plain = if single { f64::from(1e-4f32)..1e6 } else { 1e-4..1e15 };
    if value == 0.0 || plain.contains(&value.abs()) {
        return out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    }
    let (mantissa, exponent) =
        text.trim_start_matches('-').split_once('e').unwrap_or((text.trim_start_matches('-'), "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let significant = all.trim_start_matches('0');
    let exponent = exponent.parse().unwrap_or(0) + significant.len() as i32 - fraction.len() as i32 - 1;
    let digits = significant.trim_end_matches('0');
    out.extend((value < 0.0).then_some(b'-'));
    write_scaled(digits, digits.len() - 1, out);
    out.extend(format!("e{exponent:+03}").bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(printer: Printer, value: i64) -> String {
        let mut out = Vec::new();
        printer.write(Value::Int(value), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_change_notation_where_postgresql_does() {
        let double = |value| printed(Printer::Float { single: false }, float::to_ordered(value));
        let single = |value: f32| printed(Printer::Float { single: true }, float::to_ordered(value.into()));
        assert_eq!(
            [-0.0, 1e-4, 9.5e-5, 1e14, 1e15].map(double),
            ["-0", "0.0001", "9.5e-05", "100000000000000", "1e+15"]
        );
        assert_eq!([1e-4, 999_999.0, -1_234_500.0, 1e-45].map(single), ["0.0001", "999999", "-1.2345e+06", "1e-45"]);
    }

    #[test]
    fn decimals_keep_their_scale() {
        let cents = |value| printed(Printer::Decimal { scale: 2 }, value);
        assert_eq!([0, -5, 120, numeric::NAN].map(cents), ["0.00", "-0.05", "1.20", "NaN"]);
    }
}
