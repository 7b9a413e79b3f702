//! Dates and times as PostgreSQL prints them under `DateStyle = ISO`.

use super::calendar::Civil;
use super::{DATE_INFINITIES, DAY, HOUR, MINUTE, SECOND, TIMESTAMP_INFINITIES, Zone};

#[inline(always)]
fn two_digits(number: i64) -> [u8; 2] {
    [b'0' + number as u8 / 10, b'0' + number as u8 % 10]
}

#[inline(always)]
fn write_part(separator: u8, number: i64, out: &mut Vec<u8>) {
    let [tens, units] = two_digits(number);
    out.extend_from_slice(&[separator, tens, units]);
}

/// Writes a day, then whatever `time` adds, and then the era.
#[inline(always)]
pub fn write_day_with(days: i64, out: &mut Vec<u8>, time: impl FnOnce(&mut Vec<u8>)) {
    let Civil { year, month, day } = Civil::of(days);
    let shown = if year > 0 { year } else { 1 - year };
    match shown {
        ..10_000 => out.extend_from_slice([two_digits(shown / 100), two_digits(shown % 100)].as_flattened()),
        _ => out.extend_from_slice(itoa::Buffer::new().format(shown).as_bytes()),
    }
    write_part(b'-', month, out);
    write_part(b'-', day, out);
    time(out);
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

/// Writes a point and a fraction of so many `digits` without its last zeros, or nothing for zero.
#[inline(always)]
pub fn write_fraction(fraction: i64, digits: u32, out: &mut Vec<u8>) {
    if fraction != 0 {
        let mut buffer = itoa::Buffer::new();
        out.push(b'.');
        out.extend_from_slice(buffer.format(10i64.pow(digits) + fraction)[1..].trim_end_matches('0').as_bytes());
    }
}

pub fn write_time(time: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(&two_digits(time / HOUR));
    write_part(b':', time % HOUR / MINUTE, out);
    write_part(b':', time % MINUTE / SECOND, out);
    write_fraction(time % SECOND, 6, out);
}

fn write_infinity(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(&b"-infinity"[usize::from(value > 0)..]);
}

pub fn write_date(days: i64, out: &mut Vec<u8>) {
    if DATE_INFINITIES.contains(&days) { write_infinity(days, out) } else { write_day_with(days, out, |_| ()) }
}

fn write_offset(offset: i64, out: &mut Vec<u8>) {
    let (hours, minutes, seconds) = (offset.abs() / HOUR, offset.abs() % HOUR / MINUTE, offset.abs() % MINUTE / SECOND);
    out.push(if offset < 0 { b'-' } else { b'+' });
    // A zone in POSIX's notation may be a week away from UTC.
    out.extend((hours >= 100).then_some(b'1'));
    out.extend_from_slice(&two_digits(hours % 100));
    if minutes != 0 || seconds != 0 {
        write_part(b':', minutes, out);
    }
    if seconds != 0 {
        write_part(b':', seconds, out);
    }
}

/// With a zone, the local time and its offset.
pub fn write_timestamp(time: i64, zone: Option<&Zone>, out: &mut Vec<u8>) {
    if TIMESTAMP_INFINITIES.contains(&time) {
        return write_infinity(time, out);
    }
    let offset = zone.map(|zone| zone.offset_at(time));
    let local = time.wrapping_add(offset.unwrap_or(0));
    write_day_with(local.div_euclid(DAY), out, |out| {
        out.push(b' ');
        write_time(local.rem_euclid(DAY), out);
        offset.into_iter().for_each(|offset| write_offset(offset, out));
    });
}
