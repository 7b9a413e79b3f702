//! The `doric.*` settings.

use std::ffi::{CStr, CString};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

const MAX_THREADS: i32 = 256;
/// The share of `doric.work_mem` that a load buffers. It holds a second buffer and its encoded form meanwhile.
const LOAD_BUFFERS: usize = 6;

static VECTORIZE: GucSetting<bool> = GucSetting::<bool>::new(true);
static AUTOCOMPACT: GucSetting<bool> = GucSetting::<bool>::new(true);
static PARTIAL_UPDATE: GucSetting<bool> = GucSetting::<bool>::new(false);
static INSERT_STRICT: GucSetting<bool> = GucSetting::<bool>::new(true);
static THREADS: GucSetting<i32> = GucSetting::<i32>::new(0);
static SERVER_THREADS: GucSetting<i32> = GucSetting::<i32>::new(0);
static WORK_MEM_KB: GucSetting<i32> = GucSetting::<i32>::new(1 << 20);
static LOAD_LABEL: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

pub fn define() {
    let int = |name: &'static CStr, help: &'static CStr, setting, least, most, flags| {
        GucRegistry::define_int_guc(name, help, c"", setting, least, most, GucContext::Userset, flags);
    };
    let help = c"Runs queries on doric tables in the vectorized executor.";
    GucRegistry::define_bool_guc(c"doric.vectorize", help, c"", &VECTORIZE, GucContext::Userset, GucFlags::EXPLAIN);
    // A name without a dot in a configuration file would keep the server from starting.
    let flags = GucFlags::DISALLOW_IN_AUTO_FILE | GucFlags::from_bits_retain(pg_sys::GUC_DISALLOW_IN_FILE as i32);
    let help = c"Makes INSERT and COPY into a unique table keep the columns that they do not name.";
    GucRegistry::define_bool_guc(
        c"enable_unique_key_partial_update",
        help,
        c"",
        &PARTIAL_UPDATE,
        GucContext::Userset,
        flags,
    );
    let help = c"Makes a partial update of a key that does not exist an error.";
    GucRegistry::define_bool_guc(c"enable_insert_strict", help, c"", &INSERT_STRICT, GucContext::Userset, flags);
    let help = c"Compacts doric tables in the background.";
    GucRegistry::define_bool_guc(c"doric.autocompact", help, c"", &AUTOCOMPACT, GucContext::Sighup, GucFlags::empty());
    let help = c"Sets the threads that a query or load may use; 0 means one per processor, up to 8.";
    int(c"doric.threads", help, &THREADS, 0, MAX_THREADS, GucFlags::EXPLAIN);
    let help = c"Sets the threads that all queries share; 0 means one per processor.";
    let (context, flags) = (GucContext::Sighup, GucFlags::empty());
    GucRegistry::define_int_guc(c"doric.max_threads", help, c"", &SERVER_THREADS, 0, i16::MAX.into(), context, flags);
    let help = c"Sets the memory that a query or load may use before it writes to disk.";
    int(c"doric.work_mem", help, &WORK_MEM_KB, 1 << 10, i32::MAX, GucFlags::UNIT_KB | GucFlags::EXPLAIN);
    let help = c"Names the transaction's load, so that it can commit only once.";
    let flags = GucFlags::from_bits_retain((pg_sys::GUC_DISALLOW_IN_FILE | pg_sys::GUC_DISALLOW_IN_AUTO_FILE) as i32);
    GucRegistry::define_string_guc(c"doric.load_label", help, c"", &LOAD_LABEL, GucContext::Userset, flags);
    // SAFETY: the prefix is static. With it reserved, a setting that doric lacks is an error and not ignored.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"doric".as_ptr()) };
}

pub fn vectorize() -> bool {
    VECTORIZE.get()
}

pub fn partial_update() -> bool {
    PARTIAL_UPDATE.get()
}

pub fn insert_strict() -> bool {
    INSERT_STRICT.get()
}

pub fn autocompact() -> bool {
    AUTOCOMPACT.get()
}

fn processors() -> usize {
    static PROCESSORS: once_cell::sync::Lazy<usize> =
        once_cell::sync::Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *PROCESSORS
}

pub fn threads() -> usize {
    match THREADS.get() {
        0 => processors().min(8),
        threads => threads as usize,
    }
}

pub fn max_threads() -> usize {
    match SERVER_THREADS.get() {
        0 => processors(),
        threads => threads as usize,
    }
}

pub fn work_mem() -> usize {
    WORK_MEM_KB.get() as usize * 1024
}

/// The bytes of rows that a load collects into one run.
pub fn load_buffer() -> usize {
    work_mem() / LOAD_BUFFERS
}

/// PostgreSQL's `temp_file_limit`, in bytes.
pub fn temp_file_limit() -> u64 {
    // SAFETY: it only reads a setting.
    u64::try_from(unsafe { pg_sys::temp_file_limit }).map_or(u64::MAX, |kilobytes| kilobytes * 1024)
}

pub fn load_label() -> Option<CString> {
    LOAD_LABEL.get().filter(|label| !label.is_empty())
}

/// Whether `doric.load_label` has its value from SET LOCAL.
pub fn is_load_label_local() -> bool {
    // SAFETY: the setting is defined, and its stack is null or has the change that this transaction made last.
    let change = unsafe {
        let setting = pg_sys::find_option(c"doric.load_label".as_ptr(), false, false, pg_sys::PGERROR as i32);
        (*setting).stack.as_ref()
    };
    change
        .is_some_and(|own| matches!(own.state, pg_sys::GucStackState::GUC_LOCAL | pg_sys::GucStackState::GUC_SET_LOCAL))
}
