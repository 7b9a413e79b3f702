//! The proleptic Gregorian calendar, on days since 2000-01-01.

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
    Week,
    Month,
    Quarter,
    Year,
    IsoYear,
}

/// The year before 1 is 0.
pub(super) struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

/// Years here start in March, which puts the leap day last; 2000-03-01 starts a 400-year cycle.
pub(super) const CYCLE_DAYS: i64 = 146_097;
const CYCLE_START: i64 = 60;

fn days_before_year(year: i64) -> i64 {
    year * 365 + year / 4 - year / 100 + year / 400
}

/// Month lengths from March repeat 31, 30, 31, 30, 31: 153 days in five months.
fn days_before_month(months_since_march: i64) -> i64 {
    (153 * months_since_march + 2) / 5
}

impl Civil {
    pub fn of(days: i64) -> Self {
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

    #[inline]
    fn first_day(year: i64, month: i64) -> i64 {
        let years = year - 2000 - i64::from(month <= 2);
        let before = days_before_year(years.rem_euclid(400)) + days_before_month((month + 9) % 12);
        CYCLE_START + years.div_euclid(400) * CYCLE_DAYS + before
    }
}

#[inline]
pub fn first_day_of_month(year: i64, month: i64) -> i64 {
    Civil::first_day(year, month)
}

/// 2000-01-01 was a Saturday.
fn days_since_monday(days: i64) -> i64 {
    (days + 5).rem_euclid(7)
}

pub(super) fn extract_from_day(field: TimeField, days: i64) -> i64 {
    // An ISO week belongs to the year of its Thursday.
    let thursday = || days - days_since_monday(days) + 3;
    match field {
        TimeField::DayOfWeek => (days_since_monday(days) + 1) % 7,
        TimeField::IsoDayOfWeek => days_since_monday(days) + 1,
        TimeField::DayOfYear => days - Civil::first_day(Civil::of(days).year, 1) + 1,
        TimeField::Week => (extract_from_day(TimeField::DayOfYear, thursday()) + 6) / 7,
        TimeField::IsoYear => extract_from_day(TimeField::Year, thursday()),
        TimeField::Month => Civil::of(days).month,
        TimeField::Quarter => (Civil::of(days).month + 2) / 3,
        TimeField::Year => match Civil::of(days).year {
            year @ ..=0 => year - 1,
            year => year,
        },
        _ => Civil::of(days).day,
    }
}

pub(super) fn truncate_day(field: TimeField, days: i64) -> i64 {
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

/// The same day of a later month, or that month's last.
pub(super) fn add_months(days: i64, months: i64) -> i64 {
    let Civil { year, month, day } = Civil::of(days);
    let start =
        |since_january: i64| Civil::first_day(year + since_january.div_euclid(12), since_january.rem_euclid(12) + 1);
    (start(month - 1 + months) + day).min(start(month + months)) - 1
}

#[cfg(test)]
mod tests {
    use super::super::{END_DAY, FIRST_DAY};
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
