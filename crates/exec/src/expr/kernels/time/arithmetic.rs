//! Sums and differences of dates, timestamps and intervals.

use std::sync::Arc;

use doric_columns::Vector;

use super::super::Operands;
use super::super::strings::write_each;
use super::calendar::add_months;
use super::{DATE_INFINITIES, DAY, FIRST_DAY, TIMESTAMP_INFINITIES, Zone, is_in_range};
use crate::{Error, Fault, Result};

/// 5874898-01-01, just past the last date.
const END_DATE: i64 = 2_145_031_949;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval {
    pub time: i64,
    pub days: i32,
    pub months: i32,
}

#[derive(Debug, Clone)]
pub enum TimeArithmetic {
    /// A date and an integer, which is multiplied by this sign.
    AddDays(i64),
    DateDifference,
    /// Gives an interval.
    Difference,
    /// The interval is finite.
    Add(Interval, Arc<Zone>),
    /// `date_bin`, with a positive stride and a finite origin.
    Bin {
        stride: i64,
        origin: i64,
    },
}

impl Interval {
    pub(super) const INFINITIES: [Self; 2] = [
        Self { time: i64::MIN, days: i32::MIN, months: i32::MIN },
        Self { time: i64::MAX, days: i32::MAX, months: i32::MAX },
    ];

    pub fn read(bytes: &[u8]) -> Option<Self> {
        let bits = i128::from_le_bytes(bytes.try_into().ok()?);
        Some(Self { time: bits as i64, days: (bits >> 64) as i32, months: (bits >> 96) as i32 })
    }

    fn write(self, out: &mut Vec<u8>) {
        out.extend(self.time.to_le_bytes());
        out.extend(self.days.to_le_bytes());
        out.extend(self.months.to_le_bytes());
    }

    /// Appends bytes that compare as the stored interval does, with 30 days to a month.
    pub fn write_key(bytes: &[u8], out: &mut Vec<u8>) {
        let length =
            |own: Self| (30 * i128::from(own.months) + i128::from(own.days)) * i128::from(DAY) + i128::from(own.time);
        out.extend((Self::read(bytes).map_or(0, length) ^ i128::MIN).to_be_bytes());
    }

    pub fn finite(self) -> Option<Self> {
        (!Self::INFINITIES.contains(&self)).then_some(self)
    }

    pub fn negated(self) -> Option<Self> {
        Self { time: self.time.checked_neg()?, days: self.days.checked_neg()?, months: self.months.checked_neg()? }
            .finite()
    }

    /// The microseconds in an interval that has no months.
    pub fn length(self) -> Option<i64> {
        i64::from(self.days).checked_mul(DAY)?.checked_add(self.time).filter(|_| self.months == 0)
    }

    fn between(later: i64, earlier: i64) -> Option<Self> {
        if TIMESTAMP_INFINITIES.contains(&later) || TIMESTAMP_INFINITIES.contains(&earlier) {
            return (later != earlier).then_some(Self::INFINITIES[usize::from(later > earlier)]);
        }
        later.checked_sub(earlier).map(|time| Self { time: time % DAY, days: (time / DAY) as i32, months: 0 })
    }

    /// Months and then days move the local date. Each step must stay in range.
    fn after(self, mut time: i64, zone: &Zone) -> Option<i64> {
        let moved = |time: i64, to: &dyn Fn(i64) -> i64| {
            let local = time + zone.offset_at(time);
            let day = Some(to(local.div_euclid(DAY))).filter(|&day| day >= FIRST_DAY - 1)?;
            Some(zone.to_utc(day.checked_mul(DAY)?.checked_add(local.rem_euclid(DAY))?))
                .filter(|&time| is_in_range(time))
        };
        if self.months != 0 {
            time = moved(time, &|day| add_months(day, self.months.into()))?;
        }
        if self.days != 0 {
            time = moved(time, &|day| day + i64::from(self.days))?;
        }
        time.checked_add(self.time).filter(|&time| is_in_range(time))
    }
}

fn out_of_range(what: &str) -> Error {
    Fault::DatetimeOverflow.saying(format!("{what} out of range"))
}

/// `function` of each finite timestamp. The infinities stay as they are.
fn each_finite(operands: &Operands, function: impl Fn(i64) -> Result<i64>) -> Result<Vec<i64>> {
    operands.try_map(|time, _| if TIMESTAMP_INFINITIES.contains(&time) { Ok(time) } else { function(time) })
}

impl TimeArithmetic {
    pub(in super::super) fn apply(&self, operands: &Operands) -> Result<Vector> {
        let is_infinite = |date: i64| (date == DATE_INFINITIES[0]) | (date == DATE_INFINITIES[1]);
        let values = match self {
            Self::AddDays(sign) => {
                let sum = |date: i64, days: i64| date.wrapping_add(days.wrapping_mul(*sign));
                let is_wrong = |date, days| !is_infinite(date) & !(FIRST_DAY..END_DATE).contains(&sum(date, days));
                operands.refuse(is_wrong, out_of_range("date"))?;
                operands.map(|date, days| if is_infinite(date) { date } else { sum(date, days) })
            }
            Self::DateDifference => {
                let refusal = Fault::DatetimeOverflow.saying("cannot subtract infinite dates");
                operands.refuse(|later, earlier| is_infinite(later) | is_infinite(earlier), refusal)?;
                operands.map(i64::wrapping_sub)
            }
            Self::Difference => {
                return write_each(operands.left.len(), |row, out| {
                    let (later, earlier) =
                        if operands.is_null(row) { (0, 0) } else { (operands.left[row], operands.right[row]) };
                    Interval::between(later, earlier).ok_or_else(|| out_of_range("interval"))?.write(out);
                    Ok(true)
                });
            }
            Self::Add(interval, zone) => {
                each_finite(operands, |time| interval.after(time, zone).ok_or(Error::TimestampOutOfRange))?
            }
            Self::Bin { stride, origin } => each_finite(operands, |time| {
                let past = time.checked_sub(*origin).ok_or_else(|| out_of_range("interval"))?.rem_euclid(*stride);
                time.checked_sub(past).filter(|&start| is_in_range(start)).ok_or(Error::TimestampOutOfRange)
            })?,
        };
        Ok(Vector::from_ints(values, None))
    }
}
