//! INSERT into a unique or aggregate table where something watches the rows one by one: triggers, RETURNING, row
//! security, ON CONFLICT or another unique index.
//!
//! These are the steps of PostgreSQL's `INSERT … ON CONFLICT`, on the state that its executor has set up, with the
//! model's key as an arbiter that needs no index.

use std::ptr::null_mut;

use doric_columns::directory::{Act, Place};
use pgrx::pg_sys::{self, CmdType, OnConflictAction, ResultRelInfo, TM_Result, TupleTableSlot, WCOKind};

use super::constraints::Constraints;
use super::definition::Definition;
use super::keys::{self, Seat};
use super::pending::{self, Shared};
use super::small::write_row;
use super::{indexes, keyed, request, routing};
use crate::pg::error::{Code, report, serialization_failure};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::slot::Slot;
use crate::pg::{node, transaction, version};
use crate::rows::{Patience, fetch, serializable};
use crate::shared::speculation;
use crate::store::tid::{id_of, tid_of};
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

/// The old and new row that RETURNING shows, if a row was stored.
type Stored = Option<(*mut TupleTableSlot, *mut TupleTableSlot)>;

fn is_from_command(table: Relation, tid: pg_sys::ItemPointerData, command: pg_sys::CommandId) -> bool {
    id_of(tid).is_some_and(|id| fetch::is_from_command(&Directory::open(Store::of(table), Lock::Read), id, command))
}

fn refuse_second_touch() -> ! {
    report(Code::ERRCODE_CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        .hint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values.")
        .raise()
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

    pub fn begin(self) {
        // SAFETY: the constructor's promise.
        unsafe {
            let (state, root) = (&mut *self.state, (*self.state).rootResultRelInfo);
            if self.action() == OnConflictAction::ONCONFLICT_NONE {
                let table = (*(*root).ri_RelationDesc).rd_id;
                state.mt_oc_transition_capture =
                    pg_sys::MakeTransitionCaptureState((*root).ri_TrigDesc, table, CmdType::CMD_UPDATE);
            }
            pg_sys::ExecBSInsertTriggers(self.estate, root);
            if self.action() != OnConflictAction::ONCONFLICT_NOTHING {
                pg_sys::ExecBSUpdateTriggers(self.estate, root);
            }
        }
    }

    pub fn end(self) {
        // SAFETY: the constructor's promise.
        unsafe {
            let (state, root) = (&*self.state, (*self.state).rootResultRelInfo);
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
                Constraints::of_target(target, self.estate).prepare(slot, definition.stores_rows_as_given());
                pending::push(writer, slot);
                Some((null_mut(), slot.raw()))
            } else {
                self.insert_watched(&arrival)
            };
            let Some((old, new)) = stored else { return null_mut() };
            (*self.estate).es_processed += u64::from((*self.state).canSetTag);
            if (*target).ri_projectReturning.is_null() {
                null_mut()
            } else {
                version::returning(self.estate, target, old, new, source)
            }
        }
    }

    fn takes_batches(self, arrival: &Arrival) -> bool {
        *arrival.writer.borrow_mut().takes_batches.get_or_insert_with(|| {
            // SAFETY: the constructor's promise.
            let named = unsafe { Relation::from_raw((*(*self.state).rootResultRelInfo).ri_RelationDesc) };
            self.plan.and_then(request::observer).is_none()
                && !request::has_write_trigger(named)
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
            }
            constraints.check_partition(slot, has_trigger);

            pending::flush_table(table.oid());
            let (row, (by_key, by_indexes)) = (definition.batch_of(&[slot]), self.arbiters(arrival));
            let by_indexes = by_indexes.filter(|_| (*target).ri_NumIndices > 0);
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
                    Seat::Taken(id) if by_key => self.meet(arrival, tid_of(id)),
                    _ if !by_indexes.is_none_or(&mut is_free) => self.meet(arrival, conflict),
                    Seat::Taken(_) => keys::refuse_duplicate(table, definition, &writer.borrow().request, &row),
                    Seat::Free(ticket) => {
                        if !is_explicit {
                            constraints.check(slot);
                        }
                        self.insert_new(arrival, &directory, &row, ticket, by_indexes)
                            .then_some(Some((null_mut(), slot.raw())))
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
        row: &doric_columns::Batch,
        ticket: keys::Ticket,
        arbiters: Option<*mut pg_sys::List>,
    ) -> bool {
        let &Arrival { target, table, writer, slot, .. } = arrival;
        let (id, stamp) = (directory.store.take_row_ids(1), directory.stamp(writer.borrow().command));
        if !ticket.redeem(directory, stamp, id) {
            return false;
        }
        let (xid, mut has_conflict, mut rechecks) = (transaction::current_xid(), false, null_mut());
        // SAFETY: the constructor's promise, and the arrival's slot is a row of its target.
        unsafe {
            let token = arbiters.map(|_| pg_sys::SpeculativeInsertionLockAcquire(xid));
            token.inspect(|&token| speculation::begin(xid, token));
            write_row(directory, arrival.definition, stamp, row, id);
            serializable::wrote(table, std::iter::empty(), [ticket.hash].into_iter());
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

    /// Deals with the stored row that an arrival conflicts with. `None` if that has changed meanwhile.
    unsafe fn meet(self, arrival: &Arrival, mut tid: pg_sys::ItemPointerData) -> Option<Stored> {
        let &Arrival { target, table, definition, writer, slot } = arrival;
        let (estate, mut failure) = (self.estate, pg_sys::TM_FailureData::default());
        // SAFETY: the constructor's promise. The slots are the target's, and the TID is of one of its rows.
        unsafe {
            let (old, snapshot) = (pg_sys::ExecGetReturningSlot(estate, target), (*estate).es_snapshot);
            let require_visible = || {
                if transaction::keeps_one_snapshot() && !crate::table_am::is_visible_or_own(table, tid, snapshot) {
                    serialization_failure("concurrent update");
                }
            };
            match self.action() {
                OnConflictAction::ONCONFLICT_NOTHING => {
                    require_visible();
                    return Some(None);
                }
                OnConflictAction::ONCONFLICT_NONE => writer.borrow().request.require_update_privilege(definition),
                _ if is_from_command(table, tid, (*estate).es_output_cid) => refuse_second_touch(),
                _ => {}
            }
            let (mode, waits) = (pg_sys::ExecUpdateLockMode(estate, target), pg_sys::LockWaitPolicy::LockWaitBlock);
            let mut locked = tid;
            match pg_sys::table_tuple_lock(
                table.raw(),
                &raw mut locked,
                snapshot,
                old,
                (*estate).es_output_cid,
                mode,
                waits,
                0,
                &raw mut failure,
            ) {
                TM_Result::TM_Ok => require_visible(),
                TM_Result::TM_Invisible | TM_Result::TM_SelfModified => refuse_second_touch(),
                TM_Result::TM_Deleted if transaction::keeps_one_snapshot() => {
                    serialization_failure("concurrent delete")
                }
                _ if transaction::keeps_one_snapshot() => serialization_failure("concurrent update"),
                _ => return None,
            }
            let new = match (*target).ri_onConflict.as_ref() {
                Some(clause) => {
                    let context = &mut *(*self.state).ps.ps_ExprContext;
                    (context.ecxt_scantuple, context.ecxt_innertuple, context.ecxt_outertuple) =
                        (old, slot.raw(), null_mut());
                    if !pg_sys::ExecQual(clause.oc_WhereClause, context) {
                        return Some(None);
                    }
                    self.check(WCOKind::WCO_RLS_CONFLICT_CHECK, target, old);
                    Slot::from_raw(pg_sys::ExecProject(clause.oc_ProjInfo))
                }
                None => {
                    let pair = definition.batch_of(&[Slot::from_raw(old), slot]);
                    let Some(merged) = keyed::merge_pair(definition, &pair) else { return Some(None) };
                    definition.show(&merged, 0, slot);
                    slot.materialize();
                    self.check(WCOKind::WCO_RLS_CONFLICT_CHECK, target, old);
                    slot
                }
            };
            Some(self.update(arrival, &mut tid, new).then_some((old, new.raw())))
        }
    }

    /// An error shows the columns that the statement sets, even to a role that may not read them. After the model's
    /// merge they may hold stored values, so the target passes for one that no statement names.
    fn hiding_merged_values(self, definition: &Definition, check: impl FnOnce()) {
        if self.action() != OnConflictAction::ONCONFLICT_NONE || definition.stores_rows_as_given() {
            return check();
        }
        // SAFETY: the constructor's promise. After an error the state is not used again.
        unsafe {
            let index = &raw mut (*(*self.state).rootResultRelInfo).ri_RangeTableIndex;
            let named = index.replace(0);
            check();
            *index = named;
        }
    }

    /// Replaces a row that this transaction has locked. Returns false if a trigger says not to.
    unsafe fn update(self, arrival: &Arrival, tid: &mut pg_sys::ItemPointerData, new: Slot) -> bool {
        let (&Arrival { target, table, definition, .. }, estate) = (arrival, self.estate);
        let (mut failure, mut mode, mut indexes) = Default::default();
        // SAFETY: the constructor's promise, and `new` is a row of the target.
        unsafe {
            new.materialize();
            let (has_trigger, recheck) = (
                (*target).ri_TrigDesc.as_ref().is_some_and(|own| own.trig_update_before_row),
                &raw mut (*self.state).mt_epqstate,
            );
            if has_trigger
                && !pg_sys::ExecBRUpdateTriggers(
                    estate,
                    recheck,
                    target,
                    tid,
                    null_mut(),
                    new.raw(),
                    null_mut(),
                    &raw mut failure,
                    false,
                )
            {
                return false;
            }
            let constraints = Constraints::of_target(target, estate);
            constraints.generate(new, CmdType::CMD_UPDATE);
            if table.class().relispartition && !pg_sys::ExecPartitionCheck(target, new.raw(), estate, false) {
                report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification")
                    .detail("The result tuple would appear in a different partition than the original tuple.")
                    .raise();
            }
            self.check(WCOKind::WCO_RLS_UPDATE_CHECK, target, new.raw());
            self.hiding_merged_values(definition, || constraints.check(new));
            let (command, snapshot) = ((*estate).es_output_cid, (*estate).es_snapshot);
            let result = pg_sys::table_tuple_update(
                table.raw(),
                tid,
                new.raw(),
                command,
                snapshot,
                null_mut(),
                true,
                &raw mut failure,
                &raw mut mode,
                &raw mut indexes,
            );
            if result != TM_Result::TM_Ok {
                report(
                    Code::ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION,
                    "tuple to be updated was already modified by an operation triggered by the current command",
                )
                .hint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
                .raise();
            }
            let rechecks = match (*target).ri_NumIndices > 0 && indexes != pg_sys::TU_UpdateIndexes::TU_None {
                true => {
                    pg_sys::ExecInsertIndexTuples(target, new.raw(), estate, true, false, null_mut(), null_mut(), false)
                }
                false => null_mut(),
            };
            let capture = (*self.state).mt_oc_transition_capture;
            pg_sys::ExecARUpdateTriggers(
                estate,
                target,
                null_mut(),
                null_mut(),
                tid,
                null_mut(),
                new.raw(),
                rechecks,
                capture,
                false,
            );
            self.hiding_merged_values(definition, || self.check(WCOKind::WCO_VIEW_CHECK, target, new.raw()));
        }
        true
    }
}
