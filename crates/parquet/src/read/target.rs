//! Turns a Parquet value into the stored value of a table's column, if that can hold it exactly.

use std::sync::Arc;

use doric_columns::{Kind, Value, float};
use doric_exec::expr::time::{DATE_INFINITIES, DAY, END_DAY, FIRST_DAY, TIMESTAMP_INFINITIES, Zone};
use parquet::basic::Type as Physical;

use super::leaf::Leaf;
use super::scalar::{Meaning, Moment, Scalar};
use super::text::{utf8, write_plainly};
use crate::{Error, Fault, Result, Type};

/// 5874898-01-01, just past the last date.
const END_DATE: i64 = 2_145_031_949;
/// The most of a value that a message shows.
const SHOWN_CHARACTERS: usize = 80;

#[derive(Clone)]
pub struct Target {
    /// For an array, that of its elements.
    pub data_type: Type,
    /// For an array, what separates its elements in text.
    pub delimiter: Option<u8>,
    /// How values of `data_type` are stored.
    pub kind: Kind,
    /// For messages.
    pub type_name: String,
    /// The session's, which relates instants to local times.
    pub zone: Arc<Zone>,
    /// Whether the database's text is in UTF-8, as Parquet's is.
    pub is_utf8: bool,
}

/// `value / 10^from`, times `10^to`, if that is an integer.
#[inline(always)]
fn rescale(value: i128, from: i32, to: i32) -> Option<i128> {
    if from == to || value == 0 {
        return Some(value);
    }
    let power = 10i128.checked_pow(from.abs_diff(to))?;
    if to > from { value.checked_mul(power) } else { (value % power == 0).then(|| value / power) }
}

/// A decimal is held by the float that is printed as that decimal.
fn nearest_float(decimal: Scalar, single: bool) -> Option<f64> {
    let mut text = Vec::new();
    write_plainly(decimal, &mut text).ok()?;
    let text = str::from_utf8(&text).ok()?;
    let text = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    match single {
        true => text.parse::<f32>().ok().filter(|own| own.to_string() == text).map(f64::from),
        false => text.parse::<f64>().ok().filter(|own| own.to_string() == text),
    }
}

impl Moment {
    /// The microseconds, if so many digits of a second hold it.
    #[inline(always)]
    fn exact(self, digits: u32) -> Option<i64> {
        i64::try_from(self.micros)
            .ok()
            .filter(|own| self.nanos == 0 && (digits == 6 || own % 10i64.pow(6 - digits) == 0))
    }
}

impl Target {
    /// Whether a leaf's values must go through the type's input function.
    pub(super) fn parses(&self, leaf: &Leaf) -> bool {
        let physical = leaf.descriptor.physical_type();
        let is_string = physical == Physical::BYTE_ARRAY && !matches!(leaf.meaning, Meaning::Decimal { .. });
        let is_float = matches!(physical, Physical::FLOAT | Physical::DOUBLE) || leaf.meaning == Meaning::Half;
        self.delimiter.is_some()
            || match self.data_type {
                Type::Name | Type::Json { .. } | Type::Other => true,
                Type::Text { .. } => !self.is_utf8,
                Type::Bytea => false,
                Type::Numeric(_) => {
                    self.kind == Kind::Bytes || is_string || is_float || leaf.descriptor.type_length() > 16
                }
                _ => is_string,
            }
    }

    #[cold]
    pub(super) fn wrong_type(&self, kind: &str) -> Error {
        Error::new(Fault::WrongType, format_args!("a Parquet {kind} cannot be loaded as type {}", self.type_name))
    }

    #[cold]
    pub(super) fn inexact(&self, scalar: Scalar) -> Error {
        let mut text = Vec::new();
        _ = write_plainly(scalar, &mut text);
        let shown: String = String::from_utf8_lossy(&text).chars().take(SHOWN_CHARACTERS).collect();
        let is_number = matches!(self.data_type, Type::Int(_) | Type::Float { .. } | Type::Numeric(_));
        let fault = if is_number { Fault::InexactNumber } else { Fault::InexactTime };
        Error::new(fault, format_args!("type {} cannot hold {} {shown} exactly", self.type_name, scalar.kind()))
    }

    #[cold]
    pub(super) fn too_long(&self) -> Error {
        Error::new(Fault::TooLong, format_args!("value too long for type {}", self.type_name))
    }

    /// As in PostgreSQL's casts, the session's zone converts between an instant and a local time.
    #[inline(always)]
    fn timestamp(&self, time: i64, from_instant: bool, to_instant: bool) -> Option<i64> {
        let in_range = |time: &i64| (FIRST_DAY * DAY..END_DAY * DAY).contains(time);
        let converted = Some(time).filter(in_range).map(|time| match (from_instant, to_instant) {
            (false, true) => self.zone.to_utc(time),
            (true, false) => time + self.zone.offset_at(time),
            _ => time,
        });
        converted.filter(in_range)
    }

    #[inline(always)]
    fn text<'a>(
        &self,
        scalar: Scalar<'a>,
        limit: Option<usize>,
        is_padded: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if let (Scalar::Text(bytes) | Scalar::Json(bytes) | Scalar::Binary(bytes), false) = (scalar, is_padded)
            && limit.is_none_or(|limit| bytes.len() <= limit)
        {
            return utf8(bytes).map(str::as_bytes);
        }
        write_plainly(scalar, scratch)?;
        if let Some(limit) = limit {
            // Spaces at the end mean nothing in a padded type.
            let text = if is_padded { utf8(scratch)?.trim_end_matches(' ') } else { utf8(scratch)? };
            let (length, spare) = (text.len(), limit.checked_sub(text.chars().count()).ok_or_else(|| self.too_long())?);
            scratch.resize(length + if is_padded { spare } else { 0 }, b' ');
        }
        Ok(scratch)
    }

    /// For a type that has no need to [`Self::parses`] the value. `scratch` is empty.
    #[inline(always)]
    pub(super) fn store<'a>(&self, scalar: Scalar<'a>, scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        let narrow = |value: i128| i64::try_from(value).ok();
        let held = match (self.data_type, scalar) {
            (_, Scalar::Null) => return Ok(Value::Null),
            (Type::Text { limit, is_padded }, _) => {
                return self.text(scalar, limit, is_padded, scratch).map(Value::Bytes);
            }
            (Type::Bytea, Scalar::Binary(bytes) | Scalar::Text(bytes) | Scalar::Json(bytes) | Scalar::Uuid(bytes)) => {
                return Ok(Value::Bytes(bytes));
            }
            (Type::Uuid, Scalar::Uuid(bytes) | Scalar::Binary(bytes)) if bytes.len() == 16 => {
                return Ok(Value::Bytes(bytes));
            }
            (Type::Interval { digits }, Scalar::Interval([months, days, millis])) => {
                let time = Moment { micros: i128::from(millis) * 1000, nanos: 0 }.exact(digits);
                let time =
                    time.filter(|_| i32::try_from(months.max(days)).is_ok()).ok_or_else(|| self.inexact(scalar))?;
                scratch.extend(time.to_le_bytes().into_iter().chain(days.to_le_bytes()).chain(months.to_le_bytes()));
                return Ok(Value::Bytes(scratch));
            }
            (Type::Bool, Scalar::Bool(value)) => Some(value.into()),
            (Type::Int(width), Scalar::Decimal(value, scale)) => {
                rescale(value, scale, 0).and_then(narrow).filter(|&own| width.holds(own))
            }
            (Type::Int(width), Scalar::Float { value, .. }) => {
                narrow(value as i128).filter(|&own| own as f64 == value && width.holds(own))
            }
            (Type::Numeric(Some((precision, scale))), Scalar::Decimal(value, own)) => rescale(value, own, scale)
                .and_then(narrow)
                .filter(|own| own.unsigned_abs() < 10u64.pow(precision as u32)),
            (Type::Float { single }, Scalar::Float { value, .. }) => {
                (!single || f64::from(value as f32) == value || value.is_nan()).then(|| float::to_ordered(value))
            }
            (Type::Float { single }, Scalar::Decimal(value, 0)) => {
                let nearest = if single { f64::from(value as f32) } else { value as f64 };
                (nearest as i128 == value && value != i128::MAX).then(|| float::to_ordered(nearest))
            }
            (Type::Float { single }, Scalar::Decimal(..) | Scalar::Wide(..)) => {
                nearest_float(scalar, single).map(float::to_ordered)
            }
            (Type::Int(_) | Type::Numeric(_), Scalar::Wide(..)) => None,
            (Type::Date, Scalar::Infinity { is_positive }) => Some(DATE_INFINITIES[usize::from(is_positive)]),
            (Type::Date, Scalar::Date(days)) => (FIRST_DAY..END_DATE).contains(&days).then_some(days),
            (Type::Date, Scalar::Timestamp(moment, is_instant)) => {
                let local = moment.exact(6).and_then(|time| self.timestamp(time, is_instant == Some(true), false));
                local.filter(|time| time % DAY == 0).map(|time| time / DAY)
            }
            (Type::Time { digits }, Scalar::Time(moment)) => {
                moment.exact(digits).filter(|time| (0..=DAY).contains(time))
            }
            (Type::Timestamp { .. }, Scalar::Infinity { is_positive }) => {
                Some(TIMESTAMP_INFINITIES[usize::from(is_positive)])
            }
            (Type::Timestamp { is_instant, .. }, Scalar::Date(days)) => {
                days.checked_mul(DAY).and_then(|time| self.timestamp(time, false, is_instant))
            }
            (Type::Timestamp { digits, is_instant }, Scalar::Timestamp(moment, own)) => {
                moment.exact(digits).and_then(|time| self.timestamp(time, own.unwrap_or(is_instant), is_instant))
            }
            _ => return Err(self.wrong_type(scalar.kind())),
        };
        held.map(Value::Int).ok_or_else(|| self.inexact(scalar))
    }
}
