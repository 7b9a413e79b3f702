//! Copies PostgreSQL's time zones into a form that threads can use.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::Arc;

use doric_exec::expr::Zone;
use foldhash::HashMap;
use pgrx::pg_sys::{self, pg_tz};

const SECOND: i64 = 1_000_000;
/// The time zone library counts seconds from 1970.
const SECONDS_TO_2000: i64 = 946_684_800;
/// A copy takes about 100 kB.
const KEPT_ZONES: usize = 16;

/// The zone in which a type's values are shown. A type without one is shown as if in UTC.
pub fn of_type(oid: pg_sys::Oid) -> Option<Arc<Zone>> {
    // SAFETY: a session always has a time zone.
    if oid == pg_sys::TIMESTAMPTZOID { copy(unsafe { pg_sys::session_timezone }) } else { Some(Zone::fixed(0).into()) }
}

/// The zone that AT TIME ZONE means. `None` for an unknown name, and an abbreviation whose meaning has changed.
pub fn named(name: &[u8]) -> Option<Arc<Zone>> {
    (name.is_ascii() && name.len() < pg_sys::NAMEDATALEN as usize).then_some(())?;
    let (mut kind, mut offset, lower) = (0, 0, super::c_string(name.to_ascii_lowercase()));
    // SAFETY: look-ups that report an unknown name by their results.
    let (failure, zone) = unsafe {
        let failure = pg_sys::DecodeTimezoneAbbrev(
            0,
            lower,
            &raw mut kind,
            &raw mut offset,
            &mut null_mut(),
            &mut Default::default(),
        );
        (failure, pg_sys::pg_tzset(super::c_string(name)))
    };
    match kind as u32 {
        _ if failure != 0 => None,
        pg_sys::TZ | pg_sys::DTZ => Some(Zone::fixed(i64::from(offset) * SECOND).into()),
        pg_sys::DYNTZ => None,
        // SAFETY: the zone is valid. One with leap seconds is not acceptable.
        _ => (!zone.is_null() && unsafe { pg_sys::pg_tz_acceptable(zone) }).then(|| copy(zone))?,
    }
}

/// PostgreSQL never frees or changes a zone.
fn copy(zone: *const pg_tz) -> Option<Arc<Zone>> {
    thread_local!(static KNOWN: RefCell<HashMap<*const pg_tz, Option<Arc<Zone>>>> = RefCell::default());
    KNOWN.with_borrow_mut(|known| {
        if known.len() > KEPT_ZONES {
            known.clear();
        }
        known.entry(zone).or_insert_with(|| read(zone).map(Arc::new)).clone()
    })
}

fn read(zone: *const pg_tz) -> Option<Zone> {
    let (mut time, mut first, mut changes) = (Zone::SPAN.start / SECOND + SECONDS_TO_2000, None, Vec::new());
    while time < Zone::SPAN.end / SECOND + SECONDS_TO_2000 {
        let (mut before, mut change, mut after) = (0, 0, 0);
        // SAFETY: the zone is valid, and the call only fills in its results.
        let found = unsafe {
            pg_sys::pg_next_dst_boundary(
                &raw const time,
                &raw mut before,
                &mut 0,
                &raw mut change,
                &raw mut after,
                &mut 0,
                zone,
            )
        };
        first.get_or_insert(before * SECOND);
        match found {
            0 => break,
            1 => changes.push(((change - SECONDS_TO_2000).checked_mul(SECOND)?, after * SECOND)),
            _ => return None,
        }
        // Asked at the very last change in its table, PostgreSQL would say that there are no more.
        time = change + 1;
    }
    Some(Zone::new(first?, &changes))
}
