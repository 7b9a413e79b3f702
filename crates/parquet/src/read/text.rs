//! Parquet values as text for PostgreSQL's input functions: scalars, arrays and JSON.
//!
//! Input functions round and truncate, so whatever they would change is refused here.

use std::io::Write;

use doric_columns::{Value, float};
use doric_exec::export::{Printer, write_scaled};
use doric_exec::expr::time::{DAY, SECOND, Zone, iso};
use doric_exec::expr::write_json_string;

use super::budget::too_large;
use super::leaf::inconsistent;
use super::scalar::{Moment, Scalar, wide};
use super::shape::Item;
use super::target::Target;
use crate::{Error, Fault, Result, Type};

const MAX_NAME_BYTES: usize = 63;

/// The text of one value.
pub struct Text {
    pub bytes: Vec<u8>,
    /// A list can repeat a dictionary's longest string any number of times.
    limit: usize,
}

#[inline(always)]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let byte = bytes[error.valid_up_to()];
        Error::new(Fault::InvalidText, format_args!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}"))
    })?;
    if memchr::memchr(0, bytes).is_some() {
        Err(Error::new(Fault::InvalidText, "text cannot hold a NUL byte"))
    } else {
        Ok(text)
    }
}

fn print(printer: &Printer, value: Value, out: &mut Vec<u8>) -> Result<()> {
    printer.write(value, out).ok_or_else(|| Error::damaged("a value does not match its type"))
}

fn write_clock(micros: i64, nanos: i64, out: &mut Vec<u8>) {
    iso::write_time(micros - micros % SECOND, out);
    iso::write_fraction(micros % SECOND * 1000 + nanos, 9, out);
}

/// A value with all its digits. Bytes are taken for text.
pub fn write_plainly(scalar: Scalar, out: &mut Vec<u8>) -> Result<()> {
    match scalar {
        Scalar::Null => out.extend_from_slice(b"null"),
        Scalar::Bool(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
        Scalar::Decimal(value, scale) => write_scaled(itoa::Buffer::new().format(value), scale as usize, out),
        Scalar::Wide(bytes, scale) => write_scaled(&wide(bytes).to_string(), scale as usize, out),
        Scalar::Float { value, single } => {
            print(&Printer::Float { single }, Value::Int(float::to_ordered(value)), out)?
        }
        Scalar::Date(days) => iso::write_day_with(days, out, |_| ()),
        Scalar::Time(Moment { micros, nanos }) if (0..=DAY.into()).contains(&micros) => {
            write_clock(micros as i64, nanos, out)
        }
        Scalar::Time(Moment { micros, .. }) => _ = write!(out, "{micros} microseconds after midnight"),
        Scalar::Timestamp(Moment { micros, nanos }, is_instant) => {
            iso::write_day_with(micros.div_euclid(DAY.into()) as i64, out, |out| {
                out.push(b' ');
                write_clock(micros.rem_euclid(DAY.into()) as i64, nanos, out);
                out.extend_from_slice(if is_instant == Some(true) { b"+00" } else { b"" });
            });
        }
        Scalar::Infinity { is_positive } => out.extend_from_slice(if is_positive { b"infinity" } else { b"-infinity" }),
        Scalar::Interval([months, days, millis]) => {
            _ = write!(out, "{months} mons {days} days {}.{:03} secs", millis / 1000, millis % 1000);
        }
        Scalar::Text(bytes) | Scalar::Json(bytes) | Scalar::Binary(bytes) => {
            out.extend_from_slice(utf8(bytes)?.as_bytes())
        }
        Scalar::Uuid(bytes) => print(&Printer::Uuid, Value::Bytes(bytes), out)?,
    }
    Ok(())
}

/// The digits after the point that a number needs, which is negative for a multiple of ten. `None` for zero, and for
/// what is not in decimal notation.
fn needed_scale(number: &str) -> Option<i64> {
    let (mantissa, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number.trim(), "0"));
    let fraction = mantissa.split_once('.').map_or(0, |own| own.1.bytes().filter(u8::is_ascii_digit).count());
    let zeros = mantissa.bytes().rev().filter(u8::is_ascii_digit).position(|digit| digit != b'0')?;
    Some(fraction as i64 - zeros as i64 - i64::from(exponent.parse::<i32>().ok()?))
}

/// The digits that the fraction of the seconds needs, in a time of day that is written with colons.
fn needed_digits(time: &str) -> usize {
    let seconds = time
        .split(':')
        .skip(1)
        .filter_map(|part| part.trim_start_matches(|own: char| own.is_ascii_digit()).strip_prefix('.'));
    let fractions = seconds.filter_map(|rest| rest.split(|own: char| !own.is_ascii_digit()).next());
    fractions.map(|digits| digits.trim_end_matches('0').len()).max().unwrap_or(0)
}

impl Text {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit }
    }

    fn check_length(&self) -> Result<()> {
        if self.bytes.len() > self.limit { Err(too_large(self.limit)) } else { Ok(()) }
    }

    /// A value that is not NULL.
    pub fn write_column(&mut self, target: &Target, item: &Item) -> Result<()> {
        match (target.delimiter, item) {
            (None, _) => self.write_value(target, item),
            (Some(_), Item::Scalar(literal @ (Scalar::Text(_) | Scalar::Binary(_)))) => {
                write_plainly(*literal, &mut self.bytes)
            }
            (Some(delimiter), Item::List(members)) => self.write_array(target, delimiter, members),
            (Some(_), _) => {
                Err(Error::new(Fault::WrongType, format_args!("a Parquet {} cannot be loaded as an array", kind(item))))
            }
        }
    }

    fn write_array(&mut self, target: &Target, delimiter: u8, members: &[Item]) -> Result<()> {
        let mut element = Self::new(self.limit);
        self.bytes.push(b'{');
        for (at, member) in members.iter().enumerate() {
            self.bytes.extend((at > 0).then_some(delimiter));
            match member {
                Item::Scalar(Scalar::Null) => self.bytes.extend_from_slice(b"NULL"),
                Item::List(inner) if !matches!(target.data_type, Type::Json { .. }) => {
                    if inner.is_empty() {
                        return Err(Error::new(Fault::WrongType, "an array cannot hold an empty list"));
                    }
                    self.write_array(target, delimiter, inner)?;
                }
                _ => {
                    element.bytes.clear();
                    element.write_value(target, member)?;
                    self.bytes.push(b'"');
                    for &byte in &element.bytes {
                        self.bytes.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([byte]));
                    }
                    self.bytes.push(b'"');
                }
            }
            self.check_length()?;
        }
        self.bytes.push(b'}');
        Ok(())
    }

    /// Starts with no bytes.
    fn write_value(&mut self, target: &Target, item: &Item) -> Result<()> {
        let scalar = match (target.data_type, item) {
            (Type::Json { .. }, Item::Scalar(text @ (Scalar::Text(_) | Scalar::Binary(_)))) => {
                return write_plainly(*text, &mut self.bytes);
            }
            (Type::Json { .. }, _) => return self.write_json(item),
            (_, Item::Scalar(scalar)) => *scalar,
            (Type::Text { .. }, _) => {
                let mut json = Self::new(self.limit);
                json.write_json(item)?;
                return self.write_value(target, &Item::Scalar(Scalar::Text(&json.bytes)));
            }
            _ => return Err(target.wrong_type(kind(item))),
        };
        let (out, mut scratch) = (&mut self.bytes, Vec::new());
        let printer = match (target.data_type, scalar) {
            (Type::Text { .. }, _) => Printer::Raw,
            (Type::Bytea, _) => Printer::Hex,
            (Type::Uuid, Scalar::Uuid(bytes) | Scalar::Binary(bytes)) if bytes.len() == 16 => Printer::Uuid,
            (_, Scalar::Text(_) | Scalar::Json(_) | Scalar::Binary(_))
            | (Type::Name, _)
            | (Type::Numeric(_), Scalar::Decimal(..) | Scalar::Wide(..) | Scalar::Float { .. })
            | (Type::Other, Scalar::Decimal(_, 0)) => {
                write_plainly(scalar, out)?;
                return check_text(target, scalar, utf8(out)?);
            }
            (Type::Bool, _) => Printer::Bool,
            (Type::Int(_), _) => Printer::Int,
            (Type::Float { single }, _) => Printer::Float { single },
            (Type::Date, _) => Printer::Date,
            (Type::Time { .. }, _) => Printer::Time,
            (Type::Timestamp { is_instant, .. }, _) => Printer::Timestamp(is_instant.then(|| Zone::fixed(0).into())),
            (Type::Interval { .. }, _) => {
                return target.store(scalar, &mut scratch).and_then(|_| write_plainly(scalar, out));
            }
            _ => return Err(target.wrong_type(scalar.kind())),
        };
        print(&printer, target.store(scalar, &mut scratch)?, out)
    }

    fn write_json_string(&mut self, scalar: Scalar) -> Result<()> {
        let mut text = Vec::new();
        match scalar {
            Scalar::Binary(bytes) => print(&Printer::Hex, Value::Bytes(bytes), &mut text)?,
            _ => write_plainly(scalar, &mut text)?,
        }
        write_json_string(&text, &mut self.bytes);
        Ok(())
    }

    fn write_joined<T>(
        &mut self,
        brackets: &[u8; 2],
        members: &[T],
        write: impl Fn(&mut Self, &T) -> Result<()>,
    ) -> Result<()> {
        self.bytes.push(brackets[0]);
        for (at, member) in members.iter().enumerate() {
            self.bytes.extend_from_slice(if at > 0 { b", " } else { b"" });
            write(self, member)?;
            self.check_length()?;
        }
        self.bytes.push(brackets[1]);
        Ok(())
    }

    fn write_member(&mut self, key: &Item, value: &Item) -> Result<()> {
        match key {
            Item::Scalar(key) => self.write_json_string(*key)?,
            _ => return Err(Error::unsupported("a Parquet map whose keys are nested")),
        }
        self.bytes.extend_from_slice(b": ");
        self.write_json(value)
    }

    fn write_json(&mut self, item: &Item) -> Result<()> {
        match *item {
            Item::Scalar(scalar @ Scalar::Float { value, .. }) if value.is_finite() => {
                write_plainly(scalar, &mut self.bytes)
            }
            Item::Scalar(
                scalar @ (Scalar::Null | Scalar::Bool(_) | Scalar::Decimal(..) | Scalar::Wide(..) | Scalar::Json(_)),
            ) => write_plainly(scalar, &mut self.bytes),
            Item::Scalar(scalar) => self.write_json_string(scalar),
            Item::List(ref members) => self.write_joined(b"[]", members, Self::write_json),
            Item::Record(ref fields) => self.write_joined(b"{}", fields, |own, (name, value)| {
                own.write_member(&Item::Scalar(Scalar::Text(name.as_bytes())), value)
            }),
            Item::Map(ref entries) => self.write_joined(b"{}", entries, |own, entry| match entry {
                Item::Record(pair) => own.write_member(&pair[0].1, &pair[1].1),
                _ => Err(inconsistent()),
            }),
        }
    }
}

fn check_text(target: &Target, scalar: Scalar, text: &str) -> Result<()> {
    match target.data_type {
        Type::Name if text.len() > MAX_NAME_BYTES => Err(target.too_long()),
        Type::Numeric(Some((_, scale))) if needed_scale(text) > Some(scale.into()) => Err(target.inexact(scalar)),
        Type::Time { digits } | Type::Timestamp { digits, .. } | Type::Interval { digits }
            if needed_digits(text) > digits as usize =>
        {
            Err(target.inexact(scalar))
        }
        _ => Ok(()),
    }
}

fn kind(item: &Item) -> &'static str {
    match item {
        Item::Scalar(scalar) => scalar.kind(),
        Item::Record(_) => "struct",
        Item::List(_) => "list",
        Item::Map(_) => "map",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digits_that_text_needs_are_counted() {
        let numbers = ["1.250", " -1200 ", "1.5e-3", "12.5E+2", "0.00", "NaN"];
        assert_eq!(numbers.map(needed_scale), [Some(2), Some(-2), Some(4), Some(-1), None, None]);
        assert_eq!(["01.02.2024 10:00", "10:00:00.1230+05:30", "1:2:3.123456789"].map(needed_digits), [0, 3, 9]);
    }
}
