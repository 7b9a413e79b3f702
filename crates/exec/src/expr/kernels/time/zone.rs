//! A time zone's offsets from UTC, in microseconds east.

use std::ops::Range;

use doric_columns::simd;

use super::calendar::CYCLE_DAYS;
use super::{DAY, SECOND};

/// The calendar repeats after 400 years, and so does any rule for daylight saving.
const CYCLE: i64 = CYCLE_DAYS * DAY;
/// The years 1200 to 3200. Every zone only repeats itself in the first cycle and before, and in the last and after.
const TABULATED: Range<i64> = -2 * CYCLE..3 * CYCLE;
/// A bucket is about 100 days.
const BUCKET_BITS: u32 = 43;

#[derive(Debug)]
pub struct Zone {
    /// When the clocks change, ascending.
    changes: Vec<i64>,
    /// The offset before each change, and after the last.
    offsets: Vec<i64>,
    /// The number of changes before each bucket of `SPAN`.
    buckets: Vec<u32>,
}

impl Zone {
    /// The times whose changes a zone must be given.
    pub const SPAN: Range<i64> = TABULATED.start - 2 * DAY..TABULATED.end + 2 * DAY;

    pub fn fixed(offset: i64) -> Self {
        Self { changes: Vec::new(), offsets: vec![offset], buckets: Vec::new() }
    }

    /// From the first offset, and each change with the offset after it.
    pub fn new(first: i64, changes: &[(i64, i64)]) -> Self {
        let before = |start: i64| changes.partition_point(|change| change.0 < start) as u32;
        Self {
            changes: changes.iter().map(|change| change.0).collect(),
            offsets: [first].into_iter().chain(changes.iter().map(|change| change.1)).collect(),
            buckets: Self::SPAN.step_by(1 << BUCKET_BITS).map(before).collect(),
        }
    }

    #[inline(always)]
    fn fixed_offset(&self) -> Option<i64> {
        self.changes.is_empty().then(|| self.offsets[0])
    }

    pub(super) fn is_utc(&self) -> bool {
        self.fixed_offset() == Some(0)
    }

    /// The time in the table that is at the same point of the cycle.
    #[inline(always)]
    fn tabulated(time: i64) -> i64 {
        match time {
            _ if time < TABULATED.start => TABULATED.start + time.rem_euclid(CYCLE),
            _ if time >= TABULATED.end => TABULATED.end - CYCLE + time % CYCLE,
            _ => time,
        }
    }

    /// The index of the first change after a time in `SPAN`.
    #[inline(always)]
    fn next_change(&self, time: i64) -> usize {
        let first = self.buckets[((time - Self::SPAN.start) >> BUCKET_BITS) as usize] as usize;
        first + self.changes[first..].iter().take_while(|&&change| change <= time).count()
    }

    #[inline(always)]
    pub fn offset_at(&self, time: i64) -> i64 {
        self.fixed_offset().unwrap_or_else(|| self.offsets[self.next_change(Self::tabulated(time))])
    }

    /// A local time that the clocks skip has the offset before the change, and one that they repeat has that after.
    /// Like PostgreSQL, this weighs only the first change since a day earlier.
    #[inline(always)]
    pub fn to_utc(&self, local: i64) -> i64 {
        local.wrapping_sub(self.fixed_offset().unwrap_or_else(|| {
            let second = Self::tabulated(local).div_euclid(SECOND) * SECOND;
            let next = self.next_change(second - DAY);
            let is_past = self.changes.get(next).is_some_and(|&change| second - self.offsets[next + 1] >= change);
            self.offsets[next + usize::from(is_past)]
        }))
    }

    /// `function` of each time and its local time.
    pub(super) fn map(&self, times: &[i64], function: impl Fn(i64, i64) -> i64) -> Vec<i64> {
        match self.fixed_offset() {
            Some(offset) => simd::map(times, |time| function(time, time.wrapping_add(offset))),
            None => times.iter().map(|&time| function(time, time.wrapping_add(self.offset_at(time)))).collect(),
        }
    }
}
