//! Raises what has stopped the executor as the error that PostgreSQL itself would raise.

use doric_exec::expr::Width;
use doric_exec::{Error, Fault};

use crate::pg::error::{Code, report};

fn type_name(width: Width) -> &'static str {
    match width {
        Width::Int2 => "smallint",
        Width::Int4 => "integer",
        Width::Int8 => "bigint",
    }
}

/// Whether some row's values caused it, rather than the storage or the system.
pub fn is_from_values(error: &Error) -> bool {
    !matches!(error, Error::Storage(..) | Error::SpillLimit(_) | Error::System(_))
}

pub fn raise(error: Error) -> ! {
    let out_of_range = |message: &str| report(Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message);
    match error {
        Error::IntegerOverflow(width) => out_of_range(&format!("{} out of range", type_name(width))),
        Error::FloatOverflow => out_of_range("value out of range: overflow"),
        Error::FloatUnderflow => out_of_range("value out of range: underflow"),
        Error::NumericOverflow => out_of_range("value overflows numeric format"),
        Error::NumericFieldOverflow { precision, scale, is_infinite } => {
            let need = match i32::from(precision) - i32::from(scale) {
                _ if is_infinite => "cannot hold an infinite value".into(),
                0 => "must round to an absolute value less than 1".into(),
                digits => format!("must round to an absolute value less than 10^{digits}"),
            };
            out_of_range("numeric field overflow")
                .detail(format!("A field with precision {precision}, scale {scale} {need}."))
        }
        Error::NotAnInteger { width, is_nan } => report(
            Code::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("cannot convert {} to {}", if is_nan { "NaN" } else { "infinity" }, type_name(width)),
        ),
        Error::DivisionByZero => report(Code::ERRCODE_DIVISION_BY_ZERO, "division by zero"),
        Error::TimestampOutOfRange => report(Code::ERRCODE_DATETIME_FIELD_OVERFLOW, "timestamp out of range"),
        Error::DateOutOfTimestampRange => {
            report(Code::ERRCODE_DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")
        }
        Error::Function(fault, message) => report(
            match fault {
                Fault::DatetimeOverflow => Code::ERRCODE_DATETIME_FIELD_OVERFLOW,
                Fault::NumberOutOfRange => Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
                Fault::InvalidText => Code::ERRCODE_INVALID_TEXT_REPRESENTATION,
                Fault::InvalidSubstring => Code::ERRCODE_SUBSTRING_ERROR,
                Fault::InvalidPower => Code::ERRCODE_INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                Fault::InvalidLogarithm => Code::ERRCODE_INVALID_ARGUMENT_FOR_LOG,
                Fault::TooLong => Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            },
            message,
        ),
        Error::SpillLimit(bytes) => report(
            Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
            format!("temporary file size exceeds \"temp_file_limit\" ({}kB)", bytes / 1024),
        ),
        Error::System(message) => report(Code::ERRCODE_IO_ERROR, message),
        Error::Storage(..) | Error::Outgrown | Error::Unsuited(_) | Error::Stopped => {
            report(Code::ERRCODE_INTERNAL_ERROR, format!("vectorized query ended unexpectedly: {error:?}"))
        }
    }
    .raise()
}
