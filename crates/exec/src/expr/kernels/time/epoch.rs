//! The field `epoch`: seconds since 1970, or in an interval.

use doric_columns::float::to_ordered;
use doric_columns::{Vector, numeric, simd};

use super::super::strings::{rewrite, write_each};
use super::{DATE_INFINITIES, DAY, Interval, SECOND, TIMESTAMP_INFINITIES};
use crate::Result;

const DAYS_SINCE_1970: i64 = 10_957;
const DAY_SECONDS: i64 = DAY / SECOND;
const MONTH_SECONDS: i64 = 30 * DAY_SECONDS;
/// 365.25 days.
const YEAR_SECONDS: i64 = 1461 * DAY_SECONDS / 4;
const SCALE: u8 = 6;

/// Gives a float, or else the bytes of a `numeric`, since microseconds can have 19 digits.
#[derive(Debug, Clone, Copy)]
pub enum Epoch {
    OfTimestamp {
        as_float: bool,
    },
    OfInterval {
        as_float: bool,
    },
    /// Gives a decimal.
    OfDate,
}

/// The `numeric` infinity that a value stands for, if any.
fn infinity<T: PartialEq>(value: T, infinities: [T; 2]) -> Option<i64> {
    infinities.iter().position(|own| *own == value).map(|index| [numeric::NEG_INFINITY, numeric::INFINITY][index])
}

fn write(infinity: Option<i64>, microseconds: i128, out: &mut Vec<u8>) {
    match infinity {
        Some(infinity) => numeric::write(infinity, 0, out),
        None => numeric::write_wide(microseconds, SCALE, out),
    }
}

/// The microseconds since 1970. In the last 30 years they pass 64 bits, and PostgreSQL computes them less exactly.
fn since_1970(time: i64) -> Option<i64> {
    time.checked_add(DAYS_SINCE_1970 * DAY).filter(|&sum| sum < i64::MAX)
}

fn float_of_timestamp(time: i64) -> f64 {
    let microseconds = since_1970(time).map_or(time as f64 + (DAYS_SINCE_1970 * DAY) as f64, |exact| exact as f64);
    infinity(time, TIMESTAMP_INFINITIES).map_or(microseconds / SECOND as f64, numeric::as_float)
}

fn write_of_timestamp(time: i64, out: &mut Vec<u8>) {
    let rounded = || (i128::from(time) + i128::from(DAYS_SINCE_1970 * DAY) + 50) / 100 * 100;
    write(infinity(time, TIMESTAMP_INFINITIES), since_1970(time).map_or_else(rounded, i128::from), out);
}

/// The seconds in the years, the months and the days.
fn whole_seconds(interval: Interval) -> [i64; 3] {
    let months = i64::from(interval.months);
    [months / 12 * YEAR_SECONDS, months % 12 * MONTH_SECONDS, i64::from(interval.days) * DAY_SECONDS]
}

fn float_of_interval(interval: Interval) -> f64 {
    let sum = whole_seconds(interval).iter().fold(interval.time as f64 / SECOND as f64, |sum, &part| sum + part as f64);
    infinity(interval, Interval::INFINITIES).map_or(sum, numeric::as_float)
}

fn write_of_interval(interval: Interval, out: &mut Vec<u8>) {
    let whole = i128::from(whole_seconds(interval).iter().sum::<i64>()) * i128::from(SECOND);
    write(infinity(interval, Interval::INFINITIES), whole + i128::from(interval.time), out);
}

impl Epoch {
    pub(in super::super) fn apply(self, argument: &Vector) -> Result<Vector> {
        let ints = |values| Ok(Vector::from_ints(values, None));
        // Only the slot of a NULL is no interval.
        let interval = |bytes: &[u8]| Interval::read(bytes).unwrap_or(Interval::INFINITIES[0]);
        match self {
            Self::OfDate => ints(simd::map(argument.ints(), |date| {
                infinity(date, DATE_INFINITIES).unwrap_or((i64::from(date as i32) + DAYS_SINCE_1970) * DAY_SECONDS)
            })),
            Self::OfTimestamp { as_float: true } => {
                ints(simd::map(argument.ints(), |time| to_ordered(float_of_timestamp(time))))
            }
            Self::OfTimestamp { as_float: false } => write_each(argument.rows(), |row, out| {
                write_of_timestamp(argument.ints()[row], out);
                Ok(true)
            }),
            Self::OfInterval { as_float: true } => {
                ints(argument.strings().map(|bytes| to_ordered(float_of_interval(interval(bytes)))))
            }
            Self::OfInterval { as_float: false } => {
                rewrite(argument.strings(), |bytes, out| write_of_interval(interval(bytes), out))
            }
        }
    }
}
