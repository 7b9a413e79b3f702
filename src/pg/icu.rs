//! The ICU library that the server has loaded. Its functions are looked up at run time, so doric does not link it.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::OnceLock;

use doric_exec::Collator;
use doric_exec::expr::CaseMap;
use pgrx::pg_sys;

use super::version::Locale;

/// ICU's functions have its major version in their names, unless it was built not to.
const VERSIONS: std::ops::Range<u32> = 50..200;

type ChangeCase = unsafe extern "C" fn(*mut u16, i32, *const u16, i32, *const c_char, *mut i32) -> i32;

/// Any thread may call these, and several may share a collator.
#[derive(Debug)]
struct Functions {
    compare: unsafe extern "C" fn(*const c_void, *const u8, i32, *const u8, i32, *mut i32) -> i32,
    sort_key: unsafe extern "C" fn(*const c_void, *const u16, i32, *mut u8, i32) -> i32,
    to_lower: ChangeCase,
    to_upper: ChangeCase,
    library: Library,
}

#[derive(Debug, Clone)]
struct Library {
    /// It is never closed.
    handle: usize,
    suffix: String,
}

impl Library {
    /// Another extension may have loaded another ICU. A collator is a C++ object, so its first word points into its own.
    fn of(collator: *const c_void) -> Option<Self> {
        // SAFETY: the collator is at least a word, `dladdr` takes any address, and the library is already loaded.
        let handle = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(*collator.cast(), &raw mut found) != 0).then_some(())?;
            libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        };
        let suffixes = VERSIONS.map(|version| format!("_{version}")).chain([String::new()]);
        let mut candidates = suffixes.map(|suffix| Self { handle: handle as usize, suffix });
        // SAFETY: the result is not called.
        candidates.find(|own| !handle.is_null() && unsafe { own.function::<*const c_void>("ucol_open") }.is_some())
    }

    /// # Safety
    /// `F` is the function's pointer type.
    unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        let name = CString::new(format!("{name}{}", self.suffix)).ok()?;
        // SAFETY: the handle is open, and the caller's promise.
        unsafe {
            let address = libc::dlsym(self.handle as *mut c_void, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

impl Functions {
    fn load(library: Library) -> Option<Self> {
        // SAFETY: the fields have the types that ICU documents.
        unsafe {
            Some(Self {
                compare: library.function("ucol_strcollUTF8")?,
                sort_key: library.function("ucol_getSortKey")?,
                to_lower: library.function("u_strToLower")?,
                to_upper: library.function("u_strToUpper")?,
                library,
            })
        }
    }
}

/// An ICU collation in a UTF-8 database.
#[derive(Debug, Clone, Copy)]
pub struct Icu {
    functions: &'static Functions,
    collator: *const c_void,
    name: &'static CStr,
}

// SAFETY: the collator lives as long as the backend, and is used only through functions that take it as constant.
unsafe impl Send for Icu {}
// SAFETY: as above.
unsafe impl Sync for Icu {}

impl Icu {
    pub fn of(locale: &'static Locale) -> Option<Self> {
        static FUNCTIONS: OnceLock<Option<Functions>> = OnceLock::new();
        (locale.provider as u8 == pg_sys::COLLPROVIDER_ICU && super::catalog::is_utf8()).then_some(())?;
        // SAFETY: the provider says which member is in use, and the name lives as long as the locale.
        let (name, collator) = unsafe { (CStr::from_ptr(locale.info.icu.0), locale.info.icu.1) };
        let functions = FUNCTIONS.get_or_init(|| Functions::load(Library::of(collator)?)).as_ref()?;
        Some(Self { functions, collator, name })
    }

    /// One of ICU's functions of a code point.
    ///
    /// # Safety
    /// The function returns an `R`.
    pub unsafe fn character_function<R>(self, name: &str) -> Option<unsafe extern "C" fn(u32) -> R> {
        // SAFETY: the caller's promise.
        unsafe { self.functions.library.function(name) }
    }

    pub fn case_map(self, upper: bool) -> impl CaseMap {
        Case { function: if upper { self.functions.to_upper } else { self.functions.to_lower }, locale: self.name }
    }
}

fn with_utf16(text: &str, work: impl FnOnce(&[u16])) {
    thread_local!(static UNITS: RefCell<Vec<u16>> = const { RefCell::new(Vec::new()) });
    UNITS.with_borrow_mut(|units| {
        units.clear();
        units.extend(text.encode_utf16());
        work(units);
    });
}

/// Appends what `write` gives. It is told the room that it has, and returns the room that it needs.
fn append<T: Copy + Default>(out: &mut Vec<T>, guess: usize, mut write: impl FnMut(*mut T, i32) -> i32) {
    let (start, mut room) = (out.len(), i32::try_from(guess).unwrap_or(i32::MAX));
    loop {
        out.resize(start + room as usize, T::default());
        match write(out[start..].as_mut_ptr(), room).max(0) {
            needed if needed > room => room = needed,
            needed => return out.truncate(start + needed as usize),
        }
    }
}

impl Collator for Icu {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        if left == right {
            return Ordering::Equal;
        }
        let (compare, mut status) = (self.functions.compare, 0);
        // SAFETY: the collator is valid, and each string has the given length, which is below 1 GB.
        let collated = unsafe {
            compare(
                self.collator,
                left.as_ptr(),
                left.len() as i32,
                right.as_ptr(),
                right.len() as i32,
                &raw mut status,
            )
        };
        collated.cmp(&0).then_with(|| left.cmp(right))
    }

    /// A key ends with its only zero byte.
    fn sort_key(&self, string: &[u8], out: &mut Vec<u8>) -> bool {
        let start = out.len();
        with_utf16(&String::from_utf8_lossy(string), |units| {
            // SAFETY: the collator is valid, and both buffers have the given lengths.
            append(out, 2 * units.len() + 16, |key, room| unsafe {
                (self.functions.sort_key)(self.collator, units.as_ptr(), units.len() as i32, key, room)
            });
        });
        out.len() > start
    }
}

#[derive(Debug)]
struct Case {
    function: ChangeCase,
    locale: &'static CStr,
}

impl CaseMap for Case {
    fn write(&self, text: &str, out: &mut Vec<u8>) {
        let mut changed = Vec::new();
        with_utf16(text, |units| {
            // SAFETY: both buffers have the given lengths.
            append(&mut changed, units.len() + 1, |into, room| unsafe {
                (self.function)(into, room, units.as_ptr(), units.len() as i32, self.locale.as_ptr(), &mut 0)
            });
        });
        out.extend_from_slice(String::from_utf16_lossy(&changed).as_bytes());
    }
}
