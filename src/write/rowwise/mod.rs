//! INSERT into a unique or aggregate table where something watches the rows one by one: triggers, RETURNING, row
//! security, ON CONFLICT or another unique index.
//!
//! These are the steps of PostgreSQL's `INSERT … ON CONFLICT`, on the state that its executor has set up, with the
//! model's key as an arbiter that needs no index.

mod conflict;

use std::ptr::null_mut;

use doric_columns::Batch;
use doric_columns::directory::{Act, Place};
use doric_columns::fate::Fate;
use doric_options::Model;
use pgrx::pg_sys::{self, CmdType, OnConflictAction, ResultRelInfo, TupleTableSlot, WCOKind};

use super::constraints::Constraints;
use super::definition::Definition;
use super::keyed::LEAVE;
use super::keys::{self, Seat};
use super::partial::Lists;
use super::pending::{self, Shared};
use super::small::write_row;
use super::{combine, indexes, request, routing};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::slot::Slot;
use crate::pg::{node, transaction, version};
use crate::rows::{Patience, serializable};
use crate::shared::speculation;
use crate::store::tid::tid_of;
use crate::store::{Directory, Store};

/// A running INSERT or COPY. Every method is unsafe because it trusts the executor's state behind the pointers.
#[derive(Clone, Copy)]
pub struct Inserter {
    state: *mut pg_sys::ModifyTableState,
    estate: *mut pg_sys::EState,
    /// Absent for COPY.
    plan: Option<&'static pg_sys::ModifyTable>,
}

/// One row, and the table or partition that it goes to.
struct Arrival<'a> {
    target: *mut ResultRelInfo,
    table: Relation,
    definition: &'a Definition,
    writer: &'a Shared,
    slot: Slot,
}

/// The old and new row that RETURNING shows, if the arrival counts. One that deletes has no new row.
type Stored = Option<(*mut TupleTableSlot, *mut TupleTableSlot)>;

impl Arrival<'_> {
    /// What the model makes of the row, which is `given`, and what its key has.
    fn meet(&self, stored: Option<&Batch>, given: &Batch) -> (Fate, Batch) {
        let partial = self.writer.borrow().partial.clone();
        combine::meet(self.table, self.definition, partial.as_deref(), stored, given.clone())
    }

    /// Gives a free key to a row or tombstone, and returns its id, unless another transaction came first.
    fn write(
        &self,
        directory: &Directory,
        row: &Batch,
        ticket: keys::Ticket,
        before_writing: impl FnOnce(),
    ) -> Option<u64> {
        let (id, stamp) = (directory.store.take_row_ids(1), directory.stamp(self.writer.borrow().command));
        ticket.redeem(directory, stamp, id).then(|| {
            before_writing();
            write_row(directory, self.definition, stamp, row, id);
            serializable::wrote(self.table, std::iter::empty(), [ticket.hash].into_iter());
            id
        })
    }
}

impl Inserter {
    /// # Safety
    /// `state` is initialised for an insert into a keyed table, and outlives the result.
    pub unsafe fn new(state: *mut pg_sys::ModifyTableState) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self { state, estate: (*state).ps.state, plan: (*state).ps.plan.cast::<pg_sys::ModifyTable>().as_ref() }
        }
    }

    fn action(self) -> OnConflictAction::Type {
        self.plan.map_or(OnConflictAction::ONCONFLICT_NONE, |plan| plan.onConflictAction)
    }

    fn named(self) -> Relation {
        // SAFETY: the constructor's promise.
        unsafe { Relation::from_raw((*(*self.state).rootResultRelInfo).ri_RelationDesc) }
    }

    fn may_delete(self) -> bool {
        self.action() == OnConflictAction::ONCONFLICT_NONE
            && self.named().triggers().is_some()
            && Definition::if_keyed(self.named()).is_some_and(|own| own.deletion.is_some())
    }

    /// Where deleted rows go for the triggers that have a transition table. Each call leads to the same one.
    fn deleted_rows(self) -> *mut pg_sys::TransitionCaptureState {
        // SAFETY: the constructor's promise.
        unsafe {
            let triggers = (*(*self.state).rootResultRelInfo).ri_TrigDesc;
            pg_sys::MakeTransitionCaptureState(triggers, self.named().oid(), CmdType::CMD_DELETE)
        }
    }

    /// A partial update sets only the columns that it names, which triggers and locks go by.
    pub fn narrow_updated_columns(self, is_copy: bool) {
        // SAFETY: the constructor's promise.
        unsafe {
            let (table, index) = (self.named(), (*(*self.state).rootResultRelInfo).ri_RangeTableIndex);
            let inserted = pg_sys::ExecGetInsertedCols((*self.state).rootResultRelInfo, self.estate);
            if let Some(lists) = Lists::current(table.oid(), (!is_copy).then_some(inserted))
                && let Some(definition) = Definition::if_keyed(table).filter(|own| own.model == Model::Unique)
            {
                let set = definition.columns.iter().filter(|own| own.function.is_some() && lists.mention(own.number));
                version::set_updated_columns_for_now(
                    self.estate,
                    index,
                    node::column_set(set.map(|own| own.number.into())),
                );
            }
        }
    }

    pub fn begin(self) {
        // SAFETY: the constructor's promise.
        unsafe {
            let (state, root) = (&mut *self.state, (*self.state).rootResultRelInfo);
            if self.action() == OnConflictAction::ONCONFLICT_NONE {
                let table = (*(*root).ri_RelationDesc).rd_id;
                state.mt_oc_transition_capture =
                    pg_sys::MakeTransitionCaptureState((*root).ri_TrigDesc, table, CmdType::CMD_UPDATE);
                self.narrow_updated_columns(self.plan.is_none());
            }
            pg_sys::ExecBSInsertTriggers(self.estate, root);
            if self.action() != OnConflictAction::ONCONFLICT_NOTHING {
                pg_sys::ExecBSUpdateTriggers(self.estate, root);
            }
            if self.may_delete() {
                pg_sys::ExecBSDeleteTriggers(self.estate, root);
            }
        }
    }

    pub fn end(self) {
        // SAFETY: the constructor's promise.
        unsafe {
            let (state, root) = (&*self.state, (*self.state).rootResultRelInfo);
            if self.may_delete() {
                pg_sys::ExecASDeleteTriggers(self.estate, root, self.deleted_rows());
            }
            if self.action() != OnConflictAction::ONCONFLICT_NOTHING {
                pg_sys::ExecASUpdateTriggers(self.estate, root, state.mt_oc_transition_capture);
            }
            pg_sys::ExecASInsertTriggers(self.estate, root, state.mt_transition_capture);
        }
    }

    /// Inserts or merges a row of the named table, and returns what RETURNING gives for it, or null.
    ///
    /// # Safety
    /// `slot` is a full virtual slot of the named table's row type, which may be overwritten. `source` is the
    /// plan's row, or null.
    pub unsafe fn insert(self, slot: *mut TupleTableSlot, source: *mut TupleTableSlot) -> *mut TupleTableSlot {
        // SAFETY: the caller's and the constructor's promises.
        unsafe {
            let (target, slot) = routing::route(self.state, slot);
            let (table, slot) = (Relation::from_raw((*target).ri_RelationDesc), Slot::from_raw(slot));
            let writer = &pending::writer(table, (*self.estate).es_output_cid);
            if let Some(plan) = self.plan {
                writer.borrow_mut().serve(&plan.plan, &*(*self.estate).es_plannedstmt, plan.nominalRelation);
            }
            let definition = &*writer.borrow().definition.clone();
            let arrival = Arrival { target, table, definition, writer, slot };
            let stored = if self.takes_batches(&arrival) {
                writer.borrow_mut().start_inserting(table, false);
                Constraints::of_target(target, self.estate).prepare(slot, writer.borrow().stores_rows_as_given());
                pending::push(writer, slot);
                Some((null_mut(), slot.raw()))
            } else {
                self.insert_watched(&arrival)
            };
            let Some((old, new)) = stored else { return null_mut() };
            (*self.estate).es_processed += u64::from((*self.state).canSetTag);
            if (*target).ri_projectReturning.is_null() || new.is_null() {
                null_mut()
            } else {
                version::returning(self.estate, target, old, new, source)
            }
        }
    }

    fn takes_batches(self, arrival: &Arrival) -> bool {
        *arrival.writer.borrow_mut().takes_batches.get_or_insert_with(|| {
            self.plan.and_then(request::observer).is_none()
                && !request::has_write_trigger(self.named())
                && !request::has_write_trigger(arrival.table)
                && !indexes::watch_each_row(arrival.table, arrival.definition)
        })
    }

    unsafe fn check(self, kind: WCOKind::Type, target: *mut ResultRelInfo, slot: *mut TupleTableSlot) {
        // SAFETY: the caller passes a row of the target.
        unsafe { pg_sys::ExecWithCheckOptions(kind, target, slot, self.estate) };
    }

    /// Whether the model's key decides conflicts, and the indexes that do.
    unsafe fn arbiters(self, arrival: &Arrival) -> (bool, Option<*mut pg_sys::List>) {
        // SAFETY: the target is open.
        let named = unsafe { (*arrival.target).ri_onConflictArbiterIndexes };
        let is_key =
            |&index: &pg_sys::Oid| indexes::is_implied(*OpenRelation::open(index, Lock::Write), arrival.definition);
        match self.plan {
            Some(plan) if super::planning::is_for_any_conflict(plan) => (true, Some(named)),
            _ if named.is_null() || node::oids(named).iter().any(is_key) => (true, None),
            _ => (false, Some(named)),
        }
    }

    unsafe fn insert_watched(self, arrival: &Arrival) -> Stored {
        let &Arrival { target, table, definition, writer, slot } = arrival;
        let (estate, is_explicit) = (self.estate, self.action() != OnConflictAction::ONCONFLICT_NONE);
        // SAFETY: the constructor's promise, and the arrival's slot is a row of its target.
        unsafe {
            writer.borrow_mut().admit(table);
            slot.materialize();
            if table.class().relhasindex && (*target).ri_IndexRelationDescs.is_null() {
                pg_sys::ExecOpenIndices(target, is_explicit);
            }
            let has_trigger = (*target).ri_TrigDesc.as_ref().is_some_and(|triggers| triggers.trig_insert_before_row);
            if has_trigger && !pg_sys::ExecBRInsertTriggers(estate, target, slot.raw()) {
                return None;
            }
            let constraints = Constraints::of_target(target, estate);
            constraints.generate(slot, CmdType::CMD_INSERT);
            self.check(WCOKind::WCO_RLS_INSERT_CHECK, target, slot.raw());
            if is_explicit {
                constraints.check(slot);
            } else if definition.is_flagged(slot) {
                writer.borrow().request.require_delete_privilege();
            }
            constraints.check_partition(slot, has_trigger);

            pending::flush_table(table.oid());
            let (row, (by_key, by_indexes)) = (definition.batch_of(slot), self.arbiters(arrival));
            let by_indexes = by_indexes.filter(|_| (*target).ri_NumIndices > 0);
            let is_plain = is_explicit || (writer.borrow().partial.is_none() && definition.deletion.is_none());
            // What the key is to get, once this transaction has deleted what it had.
            let mut next = None;
            loop {
                let directory = Directory::open(Store::of(table), Lock::Write);
                let (seat, mut conflict) =
                    (keys::find_seat(&directory, definition, &row), pg_sys::ItemPointerData::default());
                let mut is_free = |arbiters| {
                    pg_sys::ExecCheckIndexConstraints(
                        target,
                        slot.raw(),
                        estate,
                        &raw mut conflict,
                        &mut Default::default(),
                        arbiters,
                    )
                };
                let stored = match seat {
                    Seat::Taken(id) if by_key => self.meet(arrival, tid_of(id), &mut next),
                    _ if !by_indexes.is_none_or(&mut is_free) => self.meet(arrival, conflict, &mut next),
                    Seat::Taken(_) => keys::refuse_duplicate(table, definition, &writer.borrow().request, &row),
                    Seat::Buried(tombstone) => {
                        let stamp = directory.stamp(writer.borrow().command);
                        match (!is_explicit).then(|| arrival.meet(Some(&tombstone.row), &row)) {
                            Some((Fate::Unchanged, _)) => tombstone.try_mark(&directory, stamp, LEAVE).then_some(None),
                            outcome => {
                                let is_deleted = tombstone.try_mark(&directory, stamp, Act::Delete);
                                next = outcome.filter(|_| is_deleted);
                                None
                            }
                        }
                    }
                    Seat::Free(ticket) => {
                        match next.clone().or_else(|| (!is_plain).then(|| arrival.meet(None, &row))) {
                            None | Some((Fate::Lives, _)) => {
                                definition.refuse_deleted_slot(table, slot);
                                if !is_explicit {
                                    constraints.check(slot);
                                }
                                self.insert_new(arrival, &directory, &row, ticket, by_indexes)
                                    .then_some(Some((null_mut(), slot.raw())))
                            }
                            Some((fate, tombstone)) => {
                                let is_done = fate != Fate::Buried
                                    || arrival.write(&directory, &tombstone, ticket, || ()).is_some();
                                is_done.then_some(Some((null_mut(), null_mut())))
                            }
                        }
                    }
                };
                if let Some(stored) = stored {
                    return stored;
                }
            }
        }
    }

    /// Returns false if another transaction came first.
    unsafe fn insert_new(
        self,
        arrival: &Arrival,
        directory: &Directory,
        row: &Batch,
        ticket: keys::Ticket,
        arbiters: Option<*mut pg_sys::List>,
    ) -> bool {
        let &Arrival { target, table, writer, slot, .. } = arrival;
        let (xid, mut has_conflict, mut rechecks) = (transaction::current_xid(), false, null_mut());
        let mut token = None;
        // SAFETY: the constructor's promise, and the arrival's slot is a row of its target.
        unsafe {
            let speculate = || {
                token = arbiters.map(|_| pg_sys::SpeculativeInsertionLockAcquire(xid));
                token.inspect(|&token| speculation::begin(xid, token));
            };
            let Some(id) = arrival.write(directory, row, ticket, speculate) else { return false };
            pg_sys::pgstat_count_heap_insert(table.raw(), 1);
            crate::table_am::slot::identify(slot, table.oid(), Some(id), false);
            if (*target).ri_NumIndices > 0 {
                let (speculates, arbiters) = (token.is_some(), arbiters.unwrap_or(null_mut()));
                rechecks = pg_sys::ExecInsertIndexTuples(
                    target,
                    slot.raw(),
                    self.estate,
                    false,
                    speculates,
                    &raw mut has_conflict,
                    arbiters,
                    false,
                );
            }
            if token.is_some() {
                if has_conflict {
                    writer.borrow_mut().mark(directory, Place { id, position: None }, Act::Delete, Patience::Wait);
                }
                speculation::end(xid);
                pg_sys::SpeculativeInsertionLockRelease(xid);
            }
            if !has_conflict {
                pg_sys::ExecARInsertTriggers(
                    self.estate,
                    target,
                    slot.raw(),
                    rechecks,
                    (*self.state).mt_transition_capture,
                );
                self.check(WCOKind::WCO_VIEW_CHECK, target, slot.raw());
            }
        }
        !has_conflict
    }
}
