//! The tables that wait for compaction, and who is working on them.

use std::cell::UnsafeCell;

use pgrx::pg_sys::{self, LWLockMode, Oid};

use super::{LOCKS, locked, memory, name_of};
use crate::pg;

/// When all are taken, the launcher's next sweep finds the tables that were left out.
const TICKETS: usize = 1024;
/// A table is due this many microseconds after a write, or at once when this many deltas are waiting.
pub const PATIENCE: i64 = 3_000_000;
const DUE_DELTAS: u64 = 4_000;
/// After a failure a table rests this long. Its merging rests twice as long for each failure in a row, up to a limit.
const RETRY_DELAY: i64 = 5_000_000;
const MAX_DOUBLINGS: u32 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Phase {
    Waiting,
    Folding,
    Merging,
    Vacuuming,
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Ticket {
    name: u64,
    /// Directory tuples that writers have added since the last fold began.
    deltas: u64,
    pub due_at: i64,
    /// The process at work on the table, or zero.
    pub pid: i32,
    pub phase: Phase,
    pub started_at: i64,
    pub rows_done: u64,
    pub vacuum: VacuumPlan,
    /// How many merges in a row have failed, and when the next may be tried. Folding goes on meanwhile.
    failed_merges: u32,
    merge_at: i64,
}

/// When a table's directory is next worth vacuuming.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct VacuumPlan {
    /// Compactions by their 64-bit ids: one that every snapshot must follow, and the last whose tuples have gone.
    pub after_xid: u64,
    pub done_xid: u64,
    pub not_before: i64,
}

#[repr(C)]
struct Tickets {
    count: usize,
    overflowed: bool,
    launcher: *mut pg_sys::Latch,
    all: [Ticket; TICKETS],
}

#[repr(C)]
pub(super) struct Board(UnsafeCell<Tickets>);

fn with_board<R>(work: impl FnOnce(&mut Tickets) -> R) -> R {
    // SAFETY: the lock makes this the only reference.
    locked(LOCKS - 1, LWLockMode::LW_EXCLUSIVE, || work(unsafe { &mut *memory().backlog.0.get() }))
}

impl Ticket {
    pub fn database(&self) -> Oid {
        ((self.name >> 32) as u32).into()
    }

    pub fn table(&self) -> Oid {
        (self.name as u32).into()
    }

    pub fn is_due(&self, now: i64) -> bool {
        self.pid == 0 && self.due_at <= now
    }
}

impl Tickets {
    fn taken(&mut self) -> &mut [Ticket] {
        &mut self.all[..self.count]
    }

    fn of(&mut self, table: Oid) -> Option<&mut Ticket> {
        let name = name_of(table);
        let at = self.taken().iter().position(|ticket| ticket.name == name).unwrap_or(self.count);
        if at == self.count && at < TICKETS {
            let (due_at, phase) = (i64::MAX, Phase::Waiting);
            self.all[at] = Ticket {
                name,
                deltas: 0,
                due_at,
                pid: 0,
                phase,
                started_at: 0,
                rows_done: 0,
                vacuum: VacuumPlan::default(),
                failed_merges: 0,
                merge_at: 0,
            };
            self.count += 1;
        }
        self.overflowed |= at == TICKETS;
        self.all.get_mut(at)
    }

    fn remove_where(&mut self, test: impl Fn(&Ticket) -> bool) {
        while let Some(at) = self.taken().iter().position(&test) {
            self.count -= 1;
            self.all[at] = self.all[self.count];
        }
    }
}

/// Notes a transaction's deltas, and returns how many are waiting. `None` if there is no room for the table.
pub fn add(table: Oid, deltas: u64) -> Option<u64> {
    with_board(|board| {
        let (launcher, ticket) = (board.launcher, board.of(table)?);
        let fills = ticket.deltas < DUE_DELTAS && ticket.deltas + deltas >= DUE_DELTAS;
        ticket.deltas += deltas;
        if fills || ticket.due_at == i64::MAX {
            ticket.due_at = pg::now() + if fills { 0 } else { PATIENCE };
        }
        if fills && !launcher.is_null() {
            // SAFETY: the latch is in shared memory. If its process has gone, setting it is harmless.
            unsafe { pg_sys::SetLatch(launcher) };
        }
        Some(ticket.deltas)
    })
}

/// Takes the table of this database that has been due longest.
pub fn take_due() -> Option<Oid> {
    let (now, database) = (pg::now(), pg::current_database());
    with_board(|board| {
        let due = board.taken().iter_mut().filter(|ticket| ticket.is_due(now) && ticket.database() == database);
        let ticket = due.min_by_key(|ticket| ticket.due_at)?;
        ticket.pid = std::process::id().cast_signed();
        Some(ticket.table())
    })
}

/// Shows that this process has begun a phase. Folding takes up the deltas so far.
pub fn begin(table: Oid, phase: Phase) {
    with_board(|board| {
        let Some(ticket) = board.of(table) else { return };
        if ticket.phase == Phase::Merging {
            ticket.failed_merges = 0;
        }
        (ticket.pid, ticket.phase, ticket.started_at, ticket.rows_done) =
            (std::process::id().cast_signed(), phase, pg::now(), 0);
        if phase == Phase::Folding {
            (ticket.deltas, ticket.due_at) = (0, i64::MAX);
        }
    });
}

pub fn with_vacuum_plan<R>(table: Oid, work: impl FnOnce(&mut VacuumPlan) -> R) -> Option<R> {
    with_board(|board| board.of(table).map(|ticket| work(&mut ticket.vacuum)))
}

pub fn advance(rows: usize) {
    with_board(|board| board.taken().iter_mut().filter(is_own).for_each(|ticket| ticket.rows_done += rows as u64));
}

fn is_own(ticket: &&mut Ticket) -> bool {
    ticket.pid == std::process::id().cast_signed()
}

/// Ends this process's work. Its tables are due again after `delay` microseconds, or else only if they were written.
pub fn end(delay: Option<i64>) {
    let again = delay.map_or(i64::MAX, |delay| pg::now() + delay);
    with_board(|board| {
        for ticket in board.taken().iter_mut().filter(is_own) {
            (ticket.pid, ticket.phase, ticket.due_at) = (0, Phase::Waiting, ticket.due_at.min(again));
        }
        board.remove_where(|ticket| ticket.pid == 0 && ticket.due_at == i64::MAX);
    });
}

/// Ends this process's work after an error or a cancel. Its tables then rest, whatever else is due.
pub fn give_up() {
    with_board(|board| {
        for ticket in board.taken().iter_mut().filter(is_own) {
            ticket.due_at = i64::MAX;
            if ticket.phase == Phase::Merging {
                ticket.failed_merges = (ticket.failed_merges + 1).min(MAX_DOUBLINGS);
                ticket.merge_at = pg::now() + (RETRY_DELAY << ticket.failed_merges);
            }
        }
    });
    end(Some(RETRY_DELAY));
}

pub fn may_merge(table: Oid) -> bool {
    with_board(|board| board.taken().iter().all(|ticket| ticket.name != name_of(table) || ticket.merge_at <= pg::now()))
}

pub fn tickets() -> Vec<Ticket> {
    with_board(|board| board.taken().to_vec())
}

/// The launcher's regular call. Returns whether a table has found no room since the last one.
pub fn tend(database_exists: impl Fn(Oid) -> bool) -> bool {
    with_board(|board| {
        // SAFETY: it only reads backend state.
        board.launcher = unsafe { pg_sys::MyLatch };
        board.remove_where(|ticket| !database_exists(ticket.database()));
        std::mem::take(&mut board.overflowed)
    })
}
