//! Functions of dates (days since 2000-01-01) and timestamps (microseconds since then).

mod arithmetic;
mod calendar;
mod epoch;
mod format;
pub mod iso;
mod zone;

use std::sync::Arc;

use arrow::buffer::NullBuffer;
use doric_columns::{Vector, float, mask, numeric, simd};

pub use self::arithmetic::{Interval, TimeArithmetic};
pub use self::calendar::{TimeField, first_day_of_month};
use self::calendar::{extract_from_day, truncate_day};
pub use self::epoch::Epoch;
pub use self::format::TimeFormat;
pub use self::zone::Zone;
use super::Operands;
use crate::{Error, Result};

pub const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// 4714-11-24 BC, the first timestamp, and 294277-01-01, just past the last.
pub const FIRST_DAY: i64 = -2_451_545;
pub const END_DAY: i64 = 106_751_983;
pub const DATE_INFINITIES: [i64; 2] = [i32::MIN as i64, i32::MAX as i64];
pub const TIMESTAMP_INFINITIES: [i64; 2] = [i64::MIN, i64::MAX];

/// A timestamp without a time zone is treated as one in UTC.
#[derive(Debug, Clone)]
pub enum TimeKernel {
    Truncate(TimeField, Arc<Zone>),
    /// Gives a decimal.
    Extract(TimeField, Arc<Zone>),
    /// Gives a decimal. The field is at least a day.
    ExtractFromDate(TimeField),
    /// The seconds and their fraction, as a float.
    FloatSeconds(Arc<Zone>),
    ToDate(Arc<Zone>),
    /// The start of a date.
    ToTimestamp(Arc<Zone>),
    /// The start of a date, only to be compared: one past the last timestamp comes just before infinity.
    ToComparable,
    ToLocal(Arc<Zone>),
    ToUtc(Arc<Zone>),
}

#[inline(always)]
fn is_in_range(time: i64) -> bool {
    (FIRST_DAY * DAY..END_DAY * DAY).contains(&time)
}

/// `function` of each day. Days are usually few and repeated, so it is then computed once for each.
fn per_day(days: &[i64], function: impl Fn(i64) -> i64) -> Vec<i64> {
    let (first, last) = simd::bounds(days);
    if last.abs_diff(first) >= days.len() as u64 {
        return simd::map(days, function);
    }
    let results: Vec<i64> = (first..=last).map(function).collect();
    days.iter().map(|day| results[(day - first) as usize]).collect()
}

/// The number of whole `UNIT`s in each local time, adjusted by `then`.
fn in_units<const UNIT: i64>(times: &[i64], zone: &Zone, then: impl Fn(i64) -> i64) -> Vec<i64> {
    zone.map(times, |_, local| then(local.div_euclid(UNIT)))
}

/// Units below a day keep the offset that the time had, even if the clocks changed within the unit.
fn truncate_to<const UNIT: i64>(times: &[i64], zone: &Zone) -> Vec<i64> {
    zone.map(times, |time, local| time.wrapping_sub(local.rem_euclid(UNIT)))
}

impl TimeKernel {
    pub fn can_fail(&self) -> bool {
        match self {
            Self::Truncate(field, zone) => *field > TimeField::Day || !zone.is_utc(),
            Self::ToLocal(zone) | Self::ToUtc(zone) => !zone.is_utc(),
            Self::ToTimestamp(_) => true,
            _ => false,
        }
    }

    pub(super) fn apply(&self, argument: &Vector) -> Result<Vector> {
        let values = argument.ints();
        let takes_date = matches!(self, Self::ExtractFromDate(_) | Self::ToTimestamp(_) | Self::ToComparable);
        let [before, after] = if takes_date { DATE_INFINITIES } else { TIMESTAMP_INFINITIES };
        let is_infinite = move |value: i64| (value == before) | (value == after);
        let mut results = self.of_finite(values);

        if self.can_fail() {
            let is_wrong = |value: i64, result: i64| {
                (!is_in_range(result) | (takes_date & (value >= END_DAY))) & !is_infinite(value)
            };
            let error = if takes_date { Error::DateOutOfTimestampRange } else { Error::TimestampOutOfRange };
            Operands { left: values, right: &results, nulls: argument.some_nulls() }.refuse(is_wrong, error)?;
        }
        let mut nulls = argument.nulls.clone();
        if simd::contains(values, is_infinite) {
            let infinities = match self {
                Self::Extract(field, _) | Self::ExtractFromDate(field) => {
                    (*field >= TimeField::Year).then_some([numeric::NEG_INFINITY, numeric::INFINITY])
                }
                Self::FloatSeconds(_) => None,
                Self::ToDate(_) => Some(DATE_INFINITIES),
                _ => Some(TIMESTAMP_INFINITIES),
            };
            match infinities {
                Some(infinities) => simd::update(&mut results, values, |result, value| match is_infinite(value) {
                    true => infinities[usize::from(value == after)],
                    false => result,
                }),
                None => {
                    let finite = NullBuffer::new(mask::of(values, |value| !is_infinite(value)));
                    nulls = NullBuffer::union(nulls.as_ref(), Some(&finite));
                }
            }
        }
        Ok(Vector::from_ints(results, nulls))
    }

    /// The results for finite values; those for others are arbitrary.
    fn of_finite(&self, values: &[i64]) -> Vec<i64> {
        let days = |zone: &Zone| in_units::<DAY>(values, zone, |days| days);
        let start = |zone: &Zone, day: i64| zone.to_utc(day.wrapping_mul(DAY));
        match self {
            Self::Truncate(TimeField::Second, zone) => truncate_to::<SECOND>(values, zone),
            Self::Truncate(TimeField::Minute, zone) => truncate_to::<MINUTE>(values, zone),
            Self::Truncate(TimeField::Hour, zone) => truncate_to::<HOUR>(values, zone),
            Self::Truncate(field, zone) => per_day(&days(zone), |day| start(zone, truncate_day(*field, day))),
            Self::Extract(TimeField::Second, zone) => in_units::<1>(values, zone, |time| time.rem_euclid(MINUTE)),
            Self::Extract(TimeField::Minute, zone) => in_units::<MINUTE>(values, zone, |n| n.rem_euclid(60)),
            Self::Extract(TimeField::Hour, zone) => in_units::<HOUR>(values, zone, |n| n.rem_euclid(24)),
            Self::Extract(field, zone) => per_day(&days(zone), |day| extract_from_day(*field, day)),
            Self::ExtractFromDate(field) => per_day(values, |day| extract_from_day(*field, (day as i32).into())),
            Self::FloatSeconds(zone) => in_units::<1>(values, zone, |time| {
                // PostgreSQL rounds the fraction, and then the sum.
                let time = time.rem_euclid(MINUTE);
                float::to_ordered((time / SECOND) as f64 + (time % SECOND) as f64 / SECOND as f64)
            }),
            Self::ToDate(zone) => days(zone),
            Self::ToTimestamp(zone) => per_day(values, |day| start(zone, day)),
            Self::ToComparable => simd::map(values, |day| day.min(END_DAY).wrapping_mul(DAY)),
            Self::ToLocal(zone) => zone.map(values, |_, local| local),
            Self::ToUtc(zone) => simd::map(values, |local| zone.to_utc(local)),
        }
    }
}
