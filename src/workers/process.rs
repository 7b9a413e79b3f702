//! What the launcher and the workers need of PostgreSQL as background processes.

use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;

use once_cell::sync::OnceCell;
use pgrx::pg_sys::{self, Oid};

use crate::pg::{self, version};
use crate::shared::backlog;

/// `restart` is the seconds after which the postmaster starts it again.
pub fn describe(name: &str, function: &str, restart: Option<i32>) -> pg_sys::BackgroundWorker {
    let mut worker = pg_sys::BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as c_int,
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: restart.unwrap_or(pg_sys::BGW_NEVER_RESTART),
        ..Default::default()
    };
    let set = |field: &mut [c_char], text: &str| {
        field.iter_mut().zip(text.bytes()).for_each(|(own, byte)| *own = byte as c_char)
    };
    set(&mut worker.bgw_name, name);
    set(&mut worker.bgw_type, name);
    set(&mut worker.bgw_library_name, "doric");
    set(&mut worker.bgw_function_name, function);
    worker
}

/// With an invalid OID, only the shared catalogs can be read.
pub fn connect(database: Oid) {
    // SAFETY: the first steps of a background worker.
    unsafe {
        version::handle_worker_signals();
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnectionByOid(
            database,
            pg_sys::InvalidOid,
            pg_sys::BGWORKER_BYPASS_ALLOWCONN,
        );
    }
}

/// Overrides what the server, the database or a role has set.
pub fn set(name: &CStr, value: &CStr) {
    // SAFETY: both are C strings.
    unsafe {
        pg_sys::SetConfigOption(
            name.as_ptr(),
            value.as_ptr(),
            pg_sys::GucContext::PGC_SUSET,
            pg_sys::GucSource::PGC_S_OVERRIDE,
        )
    };
}

/// Sleeps until woken, and takes up changed settings.
pub fn pause(time: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's, and no transaction is open.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, time.as_millis() as _, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        pg::check_for_interrupts();
        if (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0 {
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

pub fn in_transaction<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: no transaction is open. After an error, the process aborts this one and exits.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        pg_sys::CommitTransactionCommand();
        result
    }
}

/// Makes sure that this process's tables go back to the others if it dies.
pub fn give_up_at_exit() {
    unsafe extern "C-unwind" fn give_up(_: c_int, _: pg_sys::Datum) {
        backlog::give_up();
    }
    static REGISTERED: OnceCell<()> = OnceCell::new();
    // SAFETY: the callback is static, and runs while this process can still take lightweight locks.
    REGISTERED.get_or_init(|| unsafe { pg_sys::on_shmem_exit(Some(give_up), pg_sys::Datum::null()) });
}
