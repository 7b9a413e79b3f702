//! What threads can do under a collation without calling PostgreSQL.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ffi::{c_char, c_int};
use std::sync::Arc;

use doric_exec::{Collator, Order};
use pgrx::pg_sys::{self, Oid};

use super::icu::Icu;
use super::version::{Locale, pg_newlocale_from_collation};

unsafe extern "C" {
    fn strcoll_l(left: *const c_char, right: *const c_char, locale: libc::locale_t) -> c_int;
}

pub(super) fn locale(collation: Oid) -> Option<&'static Locale> {
    // SAFETY: PostgreSQL keeps a collation's locale for the life of the backend.
    (collation != pg_sys::InvalidOid).then(|| unsafe { &*pg_newlocale_from_collation(collation) })
}

/// Whether strings are equal only when their bytes are.
pub fn is_deterministic(collation: Oid) -> bool {
    locale(collation).is_some_and(|locale| locale.deterministic)
}

/// The order of strings, unless only PostgreSQL can compute it.
pub fn order(collation: Oid) -> Option<Order> {
    let locale = locale(collation)?;
    if locale.collate_is_c {
        return Some(Order::Storage);
    }
    if locale.provider as u8 != pg_sys::COLLPROVIDER_LIBC {
        return Some(Order::Collated(Arc::new(Icu::of(locale).filter(|_| locale.deterministic)?)));
    }
    // SAFETY: the provider says which member is in use.
    let libc = unsafe { locale.info.libc };
    Some(if sorts_by_bytes(libc) { Order::Storage } else { Order::Collated(Arc::new(Libc(libc))) })
}

/// glibc's `strcoll` is `strcmp` for a locale that has no collation rules, such as C.UTF-8.
#[cfg(target_env = "gnu")]
fn sorts_by_bytes(locale: libc::locale_t) -> bool {
    const RULE_COUNT: libc::nl_item = libc::LC_COLLATE << 16;
    // SAFETY: the locale is valid. For this item glibc returns a number in the place of the pointer.
    unsafe { libc::nl_langinfo_l(RULE_COUNT, locale) as usize as u32 == 0 }
}

#[cfg(not(target_env = "gnu"))]
fn sorts_by_bytes(_: libc::locale_t) -> bool {
    false
}

#[derive(Debug)]
struct Libc(libc::locale_t);

// SAFETY: a `locale_t` is immutable, and `strcoll_l` is thread-safe.
unsafe impl Send for Libc {}
// SAFETY: as above.
unsafe impl Sync for Libc {}

impl Collator for Libc {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        thread_local!(static TERMINATED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        if left == right {
            return Ordering::Equal;
        }
        let collated = TERMINATED.with_borrow_mut(|both| {
            both.clear();
            [left, &[0], right, &[0]].iter().for_each(|piece| both.extend_from_slice(piece));
            // SAFETY: both strings end with a zero byte, and the locale lives as long as the backend.
            unsafe { strcoll_l(both.as_ptr().cast(), both[left.len() + 1..].as_ptr().cast(), self.0) }
        });
        collated.cmp(&0).then_with(|| left.cmp(right))
    }
}
