//! The marks that big statements have made and not yet written, where other sessions can see them.
//!
//! A claim is added, and looked for, under the lock of its row's window. It goes only after its tuple is written, so
//! whoever looks here first and at the tuples second misses nothing.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use doric_columns::directory::Act;
use pgrx::pg_sys::{self, LWLockMode, Oid, TransactionId};

use super::{SPOT_LOCKS, locked, memory, name_of};

/// A statement that finds none free writes its marks one by one.
pub(super) const BUFFERS: usize = 16;
pub const CAPACITY: usize = 1 << 16;
const SLOTS: usize = 2 * CAPACITY;
const ACT_BITS: u32 = 3;

#[repr(C)]
pub(super) struct Pool {
    /// The table of each buffer that is in use.
    tables: [AtomicU64; BUFFERS],
    xids: [AtomicU32; BUFFERS],
    commands: [AtomicU32; BUFFERS],
    /// Open addressing. A slot is zero, or a row id plus one above an act.
    slots: [[AtomicU64; SLOTS]; BUFFERS],
}

pub struct Claim {
    pub xid: TransactionId,
    pub command: pg_sys::CommandId,
    pub act: Act,
}

/// One command's buffer for one table. Dropping it withdraws its claims.
pub struct Claims {
    buffer: usize,
    used: Vec<u32>,
}

thread_local! {
    /// A bit for each buffer that this backend has.
    static OWNED: Cell<u32> = const { Cell::new(0) };
}

fn probe_sequence(id: u64) -> impl Iterator<Item = usize> {
    let first = (id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
    (first..).map(|slot| slot % SLOTS)
}

/// Whether any session has claims on a table. They are added under the lock of their row's window.
pub fn are_on(table: Oid) -> bool {
    let name = name_of(table);
    memory().claims.tables.iter().any(|own| own.load(SeqCst) == name)
}

/// Visits every claim on a row, this session's included.
pub fn on_row(table: Oid, id: u64, mut visit: impl FnMut(Claim)) {
    let (pool, name) = (&memory().claims, name_of(table));
    for buffer in (0..BUFFERS).filter(|&buffer| pool.tables[buffer].load(SeqCst) == name) {
        let taken = || probe_sequence(id).map(|slot| pool.slots[buffer][slot].load(SeqCst)).take_while(|&own| own != 0);
        let acts =
            || taken().filter(|own| own >> ACT_BITS == id + 1).map(|own| Act::ALL[own as usize % Act::ALL.len()]);
        if acts().next().is_some() {
            locked(SPOT_LOCKS + buffer, LWLockMode::LW_SHARED, || {
                let is_same_table = pool.tables[buffer].load(SeqCst) == name;
                let (xid, command) = (pool.xids[buffer].load(SeqCst).into(), pool.commands[buffer].load(SeqCst));
                acts().filter(|_| is_same_table).for_each(|act| visit(Claim { xid, command, act }));
            });
        }
    }
}

impl Claims {
    pub fn try_new(table: Oid, xid: TransactionId, command: pg_sys::CommandId) -> Option<Self> {
        let pool = &memory().claims;
        let takes = |buffer: &usize| pool.tables[*buffer].compare_exchange(0, name_of(table), SeqCst, Relaxed).is_ok();
        let buffer = (0..BUFFERS).find(takes)?;
        pool.xids[buffer].store(xid.into_inner(), SeqCst);
        pool.commands[buffer].store(command, SeqCst);
        OWNED.set(OWNED.get() | 1 << buffer);
        Some(Self { buffer, used: Vec::new() })
    }

    pub fn add(&mut self, id: u64, act: Act) {
        assert!(self.used.len() < SLOTS - 1, "a claim buffer is written out before it fills");
        let slots = &memory().claims.slots[self.buffer];
        let slot = probe_sequence(id).find(|&slot| slots[slot].load(Relaxed) == 0).unwrap_or_default();
        let code = Act::ALL.iter().position(|&own| own == act).unwrap_or_default();
        slots[slot].store((id + 1) << ACT_BITS | code as u64, SeqCst);
        self.used.push(slot as u32);
    }
}

fn release(buffer: usize, used: impl Iterator<Item = usize>) {
    let pool = &memory().claims;
    if OWNED.replace(OWNED.get() & !(1 << buffer)) & 1 << buffer != 0 {
        locked(SPOT_LOCKS + buffer, LWLockMode::LW_EXCLUSIVE, || {
            used.for_each(|slot| pool.slots[buffer][slot].store(0, Relaxed));
            pool.tables[buffer].store(0, SeqCst);
        });
    }
}

/// At the end of a transaction. A FATAL error gets there without running destructors.
pub fn release_all() {
    (0..BUFFERS).for_each(|buffer| release(buffer, 0..SLOTS));
}

impl Drop for Claims {
    fn drop(&mut self) {
        release(self.buffer, self.used.iter().map(|&slot| slot as usize));
    }
}
