//! Functions of dates (days since 2000-01-01) and timestamps (microseconds since then), at a fixed offset from UTC.

use arrow::buffer::NullBuffer;
use doric_columns::{Vector, mask, numeric, simd};

use super::Operands;
use crate::{Error, Result};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// 4714-11-24 BC, the first timestamp, and 294277-01-01, just past the last.
const FIRST_DAY: i64 = -2_451_545;
const END_DAY: i64 = 106_751_983;
const DATE_INFINITIES: [i64; 2] = [i32::MIN as i64, i32::MAX as i64];
const TIMESTAMP_INFINITIES: [i64; 2] = [i64::MIN, i64::MAX];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeField {
    /// Extracted with six decimals.
    Second,
    Minute,
    Hour,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    /// Only for truncation.
    Week,
    Month,
    Quarter,
    Year,
}

/// `offset` is the time zone's, in microseconds east.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeKernel {
    Truncate {
        field: TimeField,
        offset: i64,
    },
    /// Gives a decimal.
    Extract {
        field: TimeField,
        offset: i64,
    },
    /// Gives a decimal. The field is at least a day.
    ExtractFromDate(TimeField),
    ToDate {
        offset: i64,
    },
    ToTimestamp {
        offset: i64,
    },
}

/// A day of the proleptic Gregorian calendar. The year before 1 is 0.
struct Civil {
    year: i64,
    month: i64,
    day: i64,
}

/// Years here start in March, which puts the leap day last; 2000-03-01 starts a 400-year cycle.
const CYCLE_DAYS: i64 = 146_097;
const CYCLE_START: i64 = 60;

fn days_before_year(year: i64) -> i64 {
    year * 365 + year / 4 - year / 100 + year / 400
}

/// Month lengths from March repeat 31, 30, 31, 30, 31: 153 days in five months.
fn days_before_month(months_since_march: i64) -> i64 {
    (153 * months_since_march + 2) / 5
}

impl Civil {
    fn of(days: i64) -> Self {
        let (cycle, in_cycle) =
            ((days - CYCLE_START).div_euclid(CYCLE_DAYS), (days - CYCLE_START).rem_euclid(CYCLE_DAYS));
        let guess = in_cycle / 365;
        let year = guess - i64::from(days_before_year(guess) > in_cycle);
        let in_year = in_cycle - days_before_year(year);
        let since_march = (5 * in_year + 2) / 153;
        let month = (since_march + 2) % 12 + 1;
        Self {
            year: 2000 + cycle * 400 + year + i64::from(month <= 2),
            month,
            day: in_year - days_before_month(since_march) + 1,
        }
    }

    fn first_day(year: i64, month: i64) -> i64 {
        let years = year - 2000 - i64::from(month <= 2);
        let before = days_before_year(years.rem_euclid(400)) + days_before_month((month + 9) % 12);
        CYCLE_START + years.div_euclid(400) * CYCLE_DAYS + before
    }
}

/// 2000-01-01 was a Saturday.
fn days_since_monday(days: i64) -> i64 {
    (days + 5).rem_euclid(7)
}

fn extract_from_day(field: TimeField, days: i64) -> i64 {
    match field {
        TimeField::DayOfWeek => (days_since_monday(days) + 1) % 7,
        TimeField::IsoDayOfWeek => days_since_monday(days) + 1,
        TimeField::DayOfYear => days - Civil::first_day(Civil::of(days).year, 1) + 1,
        TimeField::Month => Civil::of(days).month,
        TimeField::Quarter => (Civil::of(days).month + 2) / 3,
        TimeField::Year => match Civil::of(days).year {
            year @ ..=0 => year - 1,
            year => year,
        },
        _ => Civil::of(days).day,
    }
}

fn truncate_day(field: TimeField, days: i64) -> i64 {
    let start_of_period = |months: i64| {
        let Civil { year, month, .. } = Civil::of(days);
        Civil::first_day(year, month - (month - 1) % months)
    };
    match field {
        TimeField::Week => days - days_since_monday(days),
        TimeField::Month => start_of_period(1),
        TimeField::Quarter => start_of_period(3),
        TimeField::Year => start_of_period(12),
        _ => days,
    }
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
fn in_units<const UNIT: i64>(times: &[i64], offset: i64, then: impl Fn(i64) -> i64) -> Vec<i64> {
    simd::map(times, |time| then(time.wrapping_add(offset).div_euclid(UNIT)))
}

impl TimeKernel {
    pub fn can_fail(self) -> bool {
        match self {
            Self::Truncate { field, offset } => field > TimeField::Day || offset != 0,
            Self::ToTimestamp { .. } => true,
            _ => false,
        }
    }

    pub(super) fn apply(self, argument: &Vector) -> Result<Vector> {
        let values = argument.ints();
        let takes_date = matches!(self, Self::ExtractFromDate(_) | Self::ToTimestamp { .. });
        let [before, after] = if takes_date { DATE_INFINITIES } else { TIMESTAMP_INFINITIES };
        let is_infinite = move |value: i64| (value == before) | (value == after);
        let mut results = self.of_finite(values);

        if self.can_fail() {
            let is_wrong = |value: i64, result: i64| {
                let out_of_range =
                    !(FIRST_DAY * DAY..END_DAY * DAY).contains(&result) | (takes_date & (value >= END_DAY));
                out_of_range & !is_infinite(value)
            };
            let error = if takes_date { Error::DateOutOfTimestampRange } else { Error::TimestampOutOfRange };
            Operands { left: values, right: &results, nulls: argument.some_nulls() }.refuse(is_wrong, error)?;
        }
        let mut nulls = argument.nulls.clone();
        if simd::contains(values, is_infinite) {
            let infinities = match self {
                Self::Truncate { .. } | Self::ToTimestamp { .. } => Some(TIMESTAMP_INFINITIES),
                Self::ToDate { .. } => Some(DATE_INFINITIES),
                Self::Extract { field, .. } | Self::ExtractFromDate(field) => {
                    (field == TimeField::Year).then_some([numeric::NEG_INFINITY, numeric::INFINITY])
                }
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
    fn of_finite(self, values: &[i64]) -> Vec<i64> {
        let at = |unit: i64, offset: i64| move |count: i64| count.wrapping_mul(unit).wrapping_sub(offset);
        let days = |offset: i64| in_units::<DAY>(values, offset, |days| days);
        match self {
            Self::Truncate { field: TimeField::Second, offset } => {
                in_units::<SECOND>(values, offset, at(SECOND, offset))
            }
            Self::Truncate { field: TimeField::Minute, offset } => {
                in_units::<MINUTE>(values, offset, at(MINUTE, offset))
            }
            Self::Truncate { field: TimeField::Hour, offset } => in_units::<HOUR>(values, offset, at(HOUR, offset)),
            Self::Truncate { field, offset } => per_day(&days(offset), |day| at(DAY, offset)(truncate_day(field, day))),
            Self::Extract { field: TimeField::Second, offset } => {
                in_units::<1>(values, offset, |time| time.rem_euclid(MINUTE))
            }
            Self::Extract { field: TimeField::Minute, offset } => {
                in_units::<MINUTE>(values, offset, |n| n.rem_euclid(60))
            }
            Self::Extract { field: TimeField::Hour, offset } => in_units::<HOUR>(values, offset, |n| n.rem_euclid(24)),
            Self::Extract { field, offset } => per_day(&days(offset), |day| extract_from_day(field, day)),
            Self::ExtractFromDate(field) => per_day(values, |day| extract_from_day(field, (day as i32).into())),
            Self::ToDate { offset } => days(offset),
            Self::ToTimestamp { offset } => simd::map(values, at(DAY, offset)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calendar_counts_every_day() {
        assert_eq!(Civil::first_day(2000, 1), 0);
        assert_eq!(Civil::first_day(-4713, 11) + 23, FIRST_DAY);
        assert_eq!(Civil::first_day(294_277, 1), END_DAY);
        for days in -900_000..300_000 {
            let Civil { year, month, day } = Civil::of(days);
            assert_eq!(Civil::first_day(year, month) + day - 1, days);
            assert!(day >= 1 && days < Civil::first_day(year + month / 12, month % 12 + 1));
        }
    }
}
