//! Dates and times in ISO 8601, which mean the same under every DateStyle. They count from 2000-01-01.

use std::ops::Range;

use doric_exec::expr::{Zone, first_day_of_month};

use crate::numbers::digits;

const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The years 1 to 9999, which every type holds.
pub const DAYS: Range<i64> = -730_119..2_921_940;
pub const TIMES: Range<i64> = DAYS.start * DAY..DAYS.end * DAY;
const MAX_OFFSET_HOURS: i64 = 15;

#[inline(always)]
fn below<const N: usize>(text: [u8; N], limit: i64) -> Option<i64> {
    digits(&text).map(u64::cast_signed).filter(|&value| value < limit)
}

#[inline(always)]
pub fn date(text: &[u8]) -> Option<i64> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text else { return None };
    let (year, month, day) = (below([y1, y2, y3, y4], 10_000)?, below([m1, m2], 13)?, below([d1, d2], 32)?);
    (year > 0 && month > 0 && day > 0).then_some(())?;
    let days = first_day_of_month(year, month) + day - 1;
    (day <= 28 || month == 12 || days < first_day_of_month(year, month + 1)).then_some(days)
}

/// The time of day that `text` starts with, and the rest.
#[inline(always)]
fn clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], rest) = text.split_first_chunk()? else { return None };
    let time = ((below([h1, h2], 24)? * 60 + below([m1, m2], 60)?) * 60 + below([s1, s2], 60)?) * SECOND;
    let Some(rest) = rest.strip_prefix(b".") else { return Some((time, rest)) };
    let (fraction, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let unit = [100_000, 10_000, 1000, 100, 10, 1].get(fraction.len().checked_sub(1)?)?;
    Some((time + digits(fraction)?.cast_signed() * unit, rest))
}

#[inline(always)]
pub fn time(text: &[u8]) -> Option<i64> {
    clock(text).filter(|own| own.1.is_empty()).map(|own| own.0)
}

/// East of UTC.
fn offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *text {
        [b'Z'] => return Some(0),
        [sign, h1, h2] => (sign, [h1, h2], *b"00"),
        [sign, h1, h2, m1, m2] | [sign, h1, h2, b':', m1, m2] => (sign, [h1, h2], [m1, m2]),
        _ => return None,
    };
    let size = (below(hours, MAX_OFFSET_HOURS + 1)? * 60 + below(minutes, 60)?) * 60 * SECOND;
    b"+-".contains(&sign).then_some(if sign == b'+' { size } else { -size })
}

/// Without a zone, an offset is ignored.
#[inline(always)]
pub fn timestamp(text: &[u8], zone: Option<&Zone>) -> Option<i64> {
    let (day, rest) = text.split_at_checked(10)?;
    let (time, rest) = match rest {
        [] => (0, rest),
        [b' ' | b'T', rest @ ..] => clock(rest)?,
        _ => return None,
    };
    let local = date(day)? * DAY + time;
    match rest {
        [] => Some(zone.map_or(local, |zone| zone.to_utc(local))),
        _ => offset(rest).map(|offset| if zone.is_some() { local - offset } else { local }),
    }
}
