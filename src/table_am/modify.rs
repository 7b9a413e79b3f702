//! Inserts, updates, deletes and locks rows.

use std::cell::Cell;

use doric_columns::directory::{Act, Mode, Place};
use pgrx::pg_sys::{self, CommandId, ItemPointer, TM_FailureData, TM_Result, TupleTableSlot};

use super::{slot, store};
use crate::pg::error::{Code, report};
use crate::pg::guard;
use crate::pg::relation::Lock;
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::transaction::{self, Standing};
use crate::rows::{Hold, Marker, Outcome, Patience, fetch};
use crate::shared::speculation;
use crate::store::tid::{id_of, tid_of};
use crate::store::{Directory, Store};
use crate::write::pending::{self, Statement};

thread_local! {
    static SPECULATING_COMMAND: Cell<CommandId> = const { Cell::new(0) };
}

pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    routine.tuple_insert = Some(insert);
    routine.multi_insert = Some(insert_many);
    routine.finish_bulk_insert = Some(finish_bulk_insert);
    routine.tuple_insert_speculative = Some(insert_speculatively);
    routine.tuple_complete_speculative = Some(end_speculation);
    routine.tuple_update = Some(update);
    routine.tuple_delete = Some(delete);
    routine.tuple_lock = Some(lock);
}

/// A row that a callback is asked to change.
struct Target {
    directory: Directory,
    place: Place,
}

impl Target {
    fn new(store: Store, tid: pg_sys::ItemPointerData) -> Self {
        let id =
            id_of(tid).unwrap_or_else(|| report(Code::ERRCODE_INTERNAL_ERROR, "a row to change has no id").raise());
        let directory = Directory::open(store, Lock::Write);
        // Without a position, every scan until the next fold would have to search for the row.
        let place = fetch::place(&directory, id).unwrap_or(Place { id, position: None });
        Self { directory, place }
    }

    /// A cascade that runs in a newer snapshot than its transaction's may not change a row that only it sees.
    fn fails_crosscheck(&self, crosscheck: pg_sys::Snapshot) -> bool {
        // SAFETY: the caller's snapshot is valid.
        !crosscheck.is_null()
            && fetch::find(&self.directory, self.place.id, fetch::Origin::Elsewhere, &unsafe {
                Snapshot::borrowed(crosscheck)
            })
            .row()
            .is_none()
    }

    fn result(&self, outcome: Outcome, failure: &mut TM_FailureData) -> TM_Result::Type {
        let ender = match outcome {
            Outcome::Taken { .. } => return TM_Result::TM_Ok,
            Outcome::WouldBlock => return TM_Result::TM_WouldBlock,
            Outcome::Ended(ender) => ender,
        };
        (failure.ctid, failure.xmax) = (tid_of(ender.successor.unwrap_or(self.place.id)), ender.xid);
        failure.cmax = if let Standing::Own(command) = ender.standing { command } else { CommandId::MAX };
        if ender.act == Act::Move {
            let (block, offset) = (pg_sys::InvalidBlockNumber, pg_sys::MovedPartitionsOffsetNumber as u16);
            pgrx::itemptr::item_pointer_set_all(&mut failure.ctid, block, offset);
        }
        match (ender.standing, ender.act) {
            (Standing::Own(_), _) => TM_Result::TM_SelfModified,
            (_, Act::Delete) => TM_Result::TM_Deleted,
            _ => TM_Result::TM_Updated,
        }
    }

    /// A lock that has followed others' updates to this transaction's own is told of the last of those.
    fn follow_own_updates(&self, first: Hold, failure: &mut TM_FailureData) -> TM_Result::Type {
        let mut marker = Marker::new(self.directory.view(&Snapshot::of_statement()).state.clone());
        let last = std::iter::successors(Some(first), |hold| marker.ender(&self.directory, hold.successor?))
            .last()
            .unwrap_or(first);
        let result = self.result(Outcome::Ended(last), failure);
        if last.act == Act::Delete { TM_Result::TM_Deleted } else { result }
    }

    fn mark(&self, command: CommandId, act: Act, patience: Patience) -> Outcome {
        let table = self.directory.store.table;
        pending::with_writer(table, command, |writer| {
            writer.borrow_mut().mark(&self.directory, self.place, act, patience)
        })
    }
}

fn patience(waits: bool) -> Patience {
    if waits { Patience::Wait } else { Patience::Skip }
}

fn insert_one(store: Store, slot: Slot, command: CommandId) {
    slot::identify(slot, store.table.oid(), pending::insert(store.table, slot, command), false);
}

unsafe extern "C-unwind" fn insert(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    _flags: i32,
    _bulk: *mut pg_sys::BulkInsertStateData,
) {
    // SAFETY: the slot holds a row of the relation.
    guard(|| unsafe { insert_one(store(relation), Slot::from_raw(slot), command) })
}

unsafe extern "C-unwind" fn insert_many(
    relation: pg_sys::Relation,
    slots: *mut *mut TupleTableSlot,
    count: i32,
    command: CommandId,
    _flags: i32,
    _bulk: *mut pg_sys::BulkInsertStateData,
) {
    // SAFETY: there are `count` slots, and each holds a row of the relation.
    guard(|| unsafe {
        (0..count as usize).for_each(|at| insert_one(store(relation), Slot::from_raw(*slots.add(at)), command))
    })
}

unsafe extern "C-unwind" fn finish_bulk_insert(relation: pg_sys::Relation, _flags: i32) {
    guard(|| {
        // SAFETY: the relation is the callback's.
        let store = unsafe { store(relation) };
        // COPY says this of a partition whenever it turns to too many others. Its own end writes their rows.
        if store.table.class().relispartition && matches!(pending::current_statement(), Some(Statement::Copy(_))) {
            return;
        }
        store.ensure_directory();
        pending::finish_statement(|table| table == store.table.oid());
        crate::ddl::note_rewritten(store.table);
        crate::workers::look_at(store.table);
    })
}

unsafe extern "C-unwind" fn insert_speculatively(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    _flags: i32,
    _bulk: *mut pg_sys::BulkInsertStateData,
    token: u32,
) {
    guard(|| {
        // SAFETY: the slot holds a row of the relation.
        let (table, slot) = unsafe { (store(relation).table, Slot::from_raw(slot)) };
        speculation::begin(transaction::current_xid(), token);
        let id = pending::with_writer(table, command, |writer| writer.borrow_mut().insert_new(table, slot));
        slot::identify(slot, table.oid(), Some(id), false);
        SPECULATING_COMMAND.set(command);
    })
}

unsafe extern "C-unwind" fn end_speculation(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    _token: u32,
    succeeded: bool,
) {
    guard(|| {
        // SAFETY: the slot holds the row that was just inserted into the relation.
        let (store, tid) = unsafe { (store(relation), (*slot).tts_tid) };
        if !succeeded {
            Target::new(store, tid).mark(SPECULATING_COMMAND.get(), Act::Delete, Patience::Wait);
        }
        speculation::end(transaction::current_xid());
    })
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn update(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    slot: *mut TupleTableSlot,
    command: CommandId,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    waits: bool,
    failure: *mut TM_FailureData,
    mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut pg_sys::TU_UpdateIndexes::Type,
) -> TM_Result::Type {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        let (target, slot, failure, mode, indexes) = unsafe {
            (Target::new(store(relation), *tid), Slot::from_raw(slot), &mut *failure, &mut *mode, &mut *indexes)
        };
        let (directory, table) = (&target.directory, target.directory.store.table);
        *indexes = pg_sys::TU_UpdateIndexes::TU_None;
        if target.fails_crosscheck(crosscheck) {
            return TM_Result::TM_Updated;
        }
        let updated = pending::with_writer(table, command, |writer| {
            writer.borrow_mut().update(directory, target.place.id, slot, patience(waits))
        });
        *mode = updated.act.mode() as u32;
        if let Outcome::Taken { was_locked } = updated.outcome {
            slot::identify(slot, table.oid(), updated.id, was_locked);
            *indexes = updated.id.map_or(*indexes, |_| pg_sys::TU_UpdateIndexes::TU_All);
        }
        target.result(updated.outcome, failure)
    })
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn delete(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    command: CommandId,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    waits: bool,
    failure: *mut TM_FailureData,
    moves: bool,
) -> TM_Result::Type {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        let (target, failure) = unsafe { (Target::new(store(relation), *tid), &mut *failure) };
        if target.fails_crosscheck(crosscheck) {
            return TM_Result::TM_Updated;
        }
        target.result(target.mark(command, if moves { Act::Move } else { Act::Delete }, patience(waits)), failure)
    })
}

#[allow(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn lock(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    _snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    command: CommandId,
    mode: pg_sys::LockTupleMode::Type,
    policy: pg_sys::LockWaitPolicy::Type,
    flags: u8,
    failure: *mut TM_FailureData,
) -> TM_Result::Type {
    guard(|| {
        // SAFETY: the arguments are the callback's.
        let (store, tid, slot, failure) = unsafe { (store(relation), &mut *tid, Slot::from_raw(slot), &mut *failure) };
        let patience = match policy {
            pg_sys::LockWaitPolicy::LockWaitError => Patience::Fail,
            policy => patience(policy == pg_sys::LockWaitPolicy::LockWaitBlock),
        };
        let follows = u32::from(flags) & pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION != 0;
        let is_on_conflict =
            pending::with_writer(store.table, command, |writer| writer.borrow().refuses_second_touch());
        failure.traversed = false;
        loop {
            let target = Target::new(store, *tid);
            let (directory, id) = (&target.directory, target.place.id);
            let outcome = (!is_on_conflict || !fetch::is_from_command(directory, id, command))
                .then(|| target.mark(command, Act::Lock(Mode::ALL[mode as usize]), patience));
            let result = outcome.map_or(TM_Result::TM_Invisible, |outcome| target.result(outcome, failure));
            match outcome {
                Some(Outcome::Ended(ender)) if follows && result == TM_Result::TM_Updated => match ender.successor {
                    Some(successor) => (*tid, failure.traversed) = (tid_of(successor), true),
                    None => report(
                        Code::ERRCODE_T_R_SERIALIZATION_FAILURE,
                        "tuple to be locked was already moved to another partition due to concurrent update",
                    )
                    .raise(),
                },
                Some(Outcome::Ended(ender)) if failure.traversed && result == TM_Result::TM_SelfModified => {
                    return target.follow_own_updates(ender, failure);
                }
                Some(Outcome::WouldBlock | Outcome::Ended(_)) => return result,
                _ => {
                    fetch::any_values(store, id, || directory).inspect(|values| slot::store(store, values, slot));
                    return result;
                }
            }
        }
    })
}
