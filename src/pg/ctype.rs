//! A collation's case mappings and character classes, from the functions that PostgreSQL itself uses.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use doric_exec::expr::{CaseMap, Casing};
use foldhash::HashMap;
use libc::locale_t;
use pgrx::pg_sys::{self, Oid};

use super::icu::Icu;
use super::{catalog, collation};

// Unguarded: all only read tables. Those from libc are thread-safe.
unsafe extern "C" {
    fn towlower_l(character: u32, locale: locale_t) -> u32;
    fn towupper_l(character: u32, locale: locale_t) -> u32;
    fn wctype_l(name: *const std::ffi::c_char, locale: locale_t) -> usize;
    fn iswctype_l(character: u32, class: usize, locale: locale_t) -> c_int;
    safe fn unicode_lowercase_simple(character: u32) -> u32;
    safe fn unicode_uppercase_simple(character: u32) -> u32;
    safe fn pg_u_isalnum(character: u32, posix: bool) -> bool;
    safe fn pg_u_isalpha(character: u32) -> bool;
    safe fn pg_u_isdigit(character: u32, posix: bool) -> bool;
    safe fn pg_u_islower(character: u32) -> bool;
    safe fn pg_u_isspace(character: u32) -> bool;
    safe fn pg_u_isupper(character: u32) -> bool;
}

pub type Ranges = Vec<RangeInclusive<char>>;

#[derive(Clone, Copy)]
enum Provider {
    Ascii,
    /// If `full`, a character may map to several.
    Builtin {
        full: bool,
    },
    Libc(locale_t),
    Icu(Icu),
}

#[derive(Clone, Copy)]
pub struct Ctype {
    collation: Oid,
    provider: Provider,
}

impl Ctype {
    /// Only in a UTF-8 database.
    pub fn of(collation: Oid) -> Option<Self> {
        let locale = collation::locale(collation).filter(|_| catalog::is_utf8())?;
        let provider = match locale.provider as u8 {
            _ if locale.ctype_is_c => Provider::Ascii,
            // SAFETY: the provider says which member is in use.
            pg_sys::COLLPROVIDER_BUILTIN => Provider::Builtin { full: unsafe { locale.info.builtin.1 } },
            // SAFETY: as above.
            pg_sys::COLLPROVIDER_LIBC => Provider::Libc(unsafe { locale.info.libc }),
            _ => Provider::Icu(Icu::of(locale)?),
        };
        Some(Self { collation, provider })
    }

    /// What `lower` or `upper` does, if threads can do it.
    pub fn casing(self, upper: bool) -> Option<Casing> {
        static TABLES: [OnceLock<Arc<Table>>; 2] = [const { OnceLock::new() }; 2];
        let map: Arc<dyn CaseMap> = match self.provider {
            Provider::Ascii => return Some(Casing::new(upper, None)),
            Provider::Builtin { full: true } => return None,
            Provider::Builtin { .. } => TABLES[usize::from(upper)].get_or_init(|| Table::new(upper).into()).clone(),
            Provider::Libc(locale) => Arc::new(LibcCase { locale, upper }),
            Provider::Icu(icu) => Arc::new(icu.case_map(upper)),
        };
        Some(Casing::new(upper, Some(map)))
    }

    /// A character in one case, as regular expressions see it.
    pub fn in_case(self, character: char, upper: bool) -> Option<char> {
        let ascii = if upper { character.to_ascii_uppercase() } else { character.to_ascii_lowercase() };
        match self.provider {
            Provider::Ascii => Some(ascii),
            Provider::Builtin { .. } => builtin_case(character, upper),
            Provider::Libc(_) if character.is_ascii() && self.collation == pg_sys::DEFAULT_COLLATION_OID => Some(ascii),
            Provider::Libc(locale) => Some(LibcCase { locale, upper }.of(character)),
            // SAFETY: both functions take any code point and return one.
            Provider::Icu(icu) => char::from_u32(unsafe {
                icu.character_function(if upper { "u_toupper" } else { "u_tolower" })?(character.into())
            }),
        }
    }

    /// The characters of a POSIX class. Finding them takes milliseconds, so a backend does it once.
    pub fn class(self, name: &str) -> Option<Ranges> {
        thread_local!(static KNOWN: RefCell<HashMap<(Oid, String), Option<Ranges>>> = RefCell::default());
        KNOWN.with_borrow_mut(|known| {
            known.entry((self.collation, name.into())).or_insert_with(|| self.members(name)).clone()
        })
    }

    fn members(self, name: &str) -> Option<Ranges> {
        let builtin: fn(u32, bool) -> bool = match name {
            "alnum" => |code, posix| pg_u_isalnum(code, posix),
            "alpha" => |code, _| pg_u_isalpha(code),
            "digit" => |code, posix| pg_u_isdigit(code, posix),
            "lower" => |code, _| pg_u_islower(code),
            "space" => |code, _| pg_u_isspace(code),
            "upper" => |code, _| pg_u_isupper(code),
            _ => return None,
        };
        Some(match self.provider {
            Provider::Ascii => ranges(|code| code < 0x80 && builtin(code, true)),
            Provider::Builtin { full } => ranges(|code| builtin(code, !full)),
            // SAFETY: the locale is valid, and every locale has these classes.
            Provider::Libc(locale) => unsafe {
                let class = wctype_l(super::c_string(name), locale);
                ranges(|code| iswctype_l(code, class, locale) != 0)
            },
            // SAFETY: each of these functions takes any code point and returns a byte.
            Provider::Icu(icu) => unsafe {
                let is_member = icu.character_function::<i8>(&format!("u_is{name}"))?;
                ranges(|code| is_member(code) != 0)
            },
        })
    }
}

fn ranges(is_member: impl Fn(u32) -> bool) -> Ranges {
    let members: Vec<char> = (char::MIN..=char::MAX).filter(|&character| is_member(character.into())).collect();
    members.chunk_by(|&a, &b| u32::from(a) + 1 == u32::from(b)).map(|run| run[0]..=run[run.len() - 1]).collect()
}

fn builtin_case(character: char, upper: bool) -> Option<char> {
    char::from_u32(if upper {
        unicode_uppercase_simple(character.into())
    } else {
        unicode_lowercase_simple(character.into())
    })
}

fn write_mapped(text: &str, out: &mut Vec<u8>, map: impl Fn(char) -> char) {
    text.chars().for_each(|character| out.extend_from_slice(map(character).encode_utf8(&mut [0; 4]).as_bytes()));
}

/// A copy of the builtin provider's mapping, since threads may not call PostgreSQL.
#[derive(Debug)]
struct Table(HashMap<char, char>);

impl Table {
    fn new(upper: bool) -> Self {
        let change = |from: char| builtin_case(from, upper).filter(|&to| to != from).map(|to| (from, to));
        Self((char::MIN..=char::MAX).filter_map(change).collect())
    }
}

impl CaseMap for Table {
    fn write(&self, text: &str, out: &mut Vec<u8>) {
        write_mapped(text, out, |character| *self.0.get(&character).unwrap_or(&character));
    }
}

#[derive(Debug)]
struct LibcCase {
    locale: locale_t,
    upper: bool,
}

// SAFETY: a `locale_t` is immutable.
unsafe impl Send for LibcCase {}
// SAFETY: as above.
unsafe impl Sync for LibcCase {}

impl LibcCase {
    fn of(&self, character: char) -> char {
        let function = if self.upper { towupper_l } else { towlower_l };
        // SAFETY: the locale lives as long as the backend.
        char::from_u32(unsafe { function(character.into(), self.locale) }).unwrap_or(character)
    }
}

impl CaseMap for LibcCase {
    fn write(&self, text: &str, out: &mut Vec<u8>) {
        write_mapped(text, out, |character| self.of(character));
    }
}
