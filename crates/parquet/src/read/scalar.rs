//! What a leaf's physical values mean.

use arrow::datatypes::i256;
use doric_exec::expr::time::{DAY, FIRST_DAY};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::data_type::Int96;
use parquet::schema::types::ColumnDescriptor;

use crate::{DAYS_TO_2000, Error, Result};

/// A leaf's logical type.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Meaning {
    /// The physical type's own.
    Plain,
    Unsigned,
    Decimal {
        scale: i32,
    },
    Half,
    Date,
    Time(TimeUnit),
    Timestamp {
        unit: TimeUnit,
        is_instant: bool,
    },
    Interval,
    Text,
    Json,
    Uuid,
}

/// Microseconds since midnight or since 2000, and the nanoseconds after them.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub micros: i128,
    pub nanos: i64,
}

#[derive(Debug, Clone, Copy)]
pub enum Scalar<'a> {
    Null,
    Bool(bool),
    /// An integer has scale 0.
    Decimal(i128, i32),
    /// A big-endian decimal that needs more than 128 bits.
    Wide(&'a [u8], i32),
    Float {
        value: f64,
        single: bool,
    },
    /// Days since 2000.
    Date(i64),
    Time(Moment),
    /// `None` for INT96, which does not say whether it is in UTC.
    Timestamp(Moment, Option<bool>),
    /// An infinite date or timestamp, as DuckDB writes one.
    Infinity {
        is_positive: bool,
    },
    /// Months, days and milliseconds.
    Interval([u32; 3]),
    Text(&'a [u8]),
    Json(&'a [u8]),
    Binary(&'a [u8]),
    Uuid(&'a [u8]),
}

impl Moment {
    #[inline(always)]
    fn of(count: i64, unit: TimeUnit, days_before: i64) -> Self {
        let (micros, nanos) = match unit {
            TimeUnit::MILLIS => (i128::from(count) * 1000, 0),
            TimeUnit::MICROS => (count.into(), 0),
            TimeUnit::NANOS => (count.div_euclid(1000).into(), count.rem_euclid(1000)),
        };
        Self { micros: micros - i128::from(days_before) * i128::from(DAY), nanos }
    }
}

/// A big-endian integer of up to 32 bytes.
pub fn wide(bytes: &[u8]) -> i256 {
    let mut extended = [if bytes.first() >= Some(&0x80) { 0xFF } else { 0 }; 32];
    extended[32 - bytes.len()..].copy_from_slice(bytes);
    i256::from_be_bytes(extended)
}

impl Meaning {
    pub fn of(leaf: &ColumnDescriptor) -> Result<Self> {
        let is_bytes = matches!(leaf.physical_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
        // The library has checked the annotations against the physical type, and derived the older from the newer.
        Ok(match (leaf.logical_type_ref(), leaf.converted_type()) {
            (Some(LogicalType::Time(time)), _) => Self::Time(time.unit),
            (Some(LogicalType::Timestamp(time)), _) => {
                Self::Timestamp { unit: time.unit, is_instant: time.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::Half,
            (Some(LogicalType::_Unknown { field_id }), ConvertedType::NONE) if !is_bytes => {
                return Err(Error::unsupported(format_args!("Parquet logical type {field_id}")));
            }
            (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Self::Text,
            (_, ConvertedType::JSON) => Self::Json,
            (_, ConvertedType::DECIMAL) if leaf.type_scale() > i16::MAX.into() => {
                return Err(Error::damaged("a scale is too great"));
            }
            (_, ConvertedType::DECIMAL) => Self::Decimal { scale: leaf.type_scale().max(0) },
            (_, ConvertedType::DATE) => Self::Date,
            (_, ConvertedType::TIME_MILLIS) => Self::Time(TimeUnit::MILLIS),
            (_, ConvertedType::TIME_MICROS) => Self::Time(TimeUnit::MICROS),
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Timestamp { unit: TimeUnit::MILLIS, is_instant: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Timestamp { unit: TimeUnit::MICROS, is_instant: true },
            (_, ConvertedType::UINT_8 | ConvertedType::UINT_16 | ConvertedType::UINT_32 | ConvertedType::UINT_64) => {
                Self::Unsigned
            }
            (_, ConvertedType::INTERVAL) => Self::Interval,
            _ => Self::Plain,
        })
    }

    #[inline(always)]
    pub fn int32(self, value: i32) -> Scalar<'static> {
        match self {
            Self::Unsigned => Scalar::Decimal(value.cast_unsigned().into(), 0),
            Self::Date if value.unsigned_abs() == i32::MAX.cast_unsigned() => {
                Scalar::Infinity { is_positive: value > 0 }
            }
            _ => self.int64(value.into()),
        }
    }

    #[inline(always)]
    pub fn int64(self, value: i64) -> Scalar<'static> {
        match self {
            Self::Unsigned => Scalar::Decimal(value.cast_unsigned().into(), 0),
            Self::Decimal { scale } => Scalar::Decimal(value.into(), scale),
            Self::Date => Scalar::Date(value.saturating_sub(DAYS_TO_2000)),
            Self::Time(unit) => Scalar::Time(Moment::of(value, unit, 0)),
            Self::Timestamp { .. } if value.unsigned_abs() == i64::MAX.cast_unsigned() => {
                Scalar::Infinity { is_positive: value > 0 }
            }
            Self::Timestamp { unit, is_instant } => {
                Scalar::Timestamp(Moment::of(value, unit, DAYS_TO_2000), Some(is_instant))
            }
            _ => Scalar::Decimal(value.into(), 0),
        }
    }

    /// Nanoseconds since midnight, and a Julian day.
    pub fn int96(value: &Int96) -> Scalar<'static> {
        let (words, julian_day_of_2000) = (value.data(), -FIRST_DAY);
        let nanos = (u64::from(words[1]) << 32 | u64::from(words[0])).cast_signed();
        Scalar::Timestamp(
            Moment::of(nanos, TimeUnit::NANOS, julian_day_of_2000 - i64::from(words[2].cast_signed())),
            None,
        )
    }

    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> Result<Scalar<'_>> {
        Ok(match (self, bytes) {
            (Self::Text, _) => Scalar::Text(bytes),
            (Self::Json, _) => Scalar::Json(bytes),
            (Self::Uuid, _) => Scalar::Uuid(bytes),
            (Self::Half, &[low, high]) => {
                Scalar::Float { value: half::f16::from_le_bytes([low, high]).into(), single: false }
            }
            (Self::Interval, _) if bytes.len() == 12 => {
                Scalar::Interval(std::array::from_fn(|part| u32::from_le_bytes(bytes.as_chunks().0[part])))
            }
            (Self::Decimal { .. }, _) if bytes.len() > 32 => {
                return Err(Error::unsupported("a Parquet decimal of more than 32 bytes"));
            }
            (Self::Decimal { scale }, _) => {
                wide(bytes).to_i128().map_or(Scalar::Wide(bytes, scale), |own| Scalar::Decimal(own, scale))
            }
            _ => Scalar::Binary(bytes),
        })
    }
}

impl Scalar<'_> {
    /// Its type's name, for a message.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Decimal(_, 0) => "integer",
            Self::Decimal(..) | Self::Wide(..) => "decimal",
            Self::Float { .. } => "float",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Timestamp(..) | Self::Infinity { .. } => "timestamp",
            Self::Interval(_) => "interval",
            Self::Text(_) => "string",
            Self::Json(_) => "JSON value",
            Self::Binary(_) => "byte array",
            Self::Uuid(_) => "UUID",
        }
    }
}
