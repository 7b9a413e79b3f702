//! What becomes of a stored row that an arriving one meets.

use std::ptr::null_mut;

use doric_columns::Batch;
use doric_columns::fate::Fate;
use pgrx::pg_sys::{self, CmdType, OnConflictAction, TM_Result, WCOKind};

use super::{Arrival, Inserter, Stored};
use crate::pg::error::{Code, report, serialization_failure};
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::transaction;
use crate::rows::fetch;
use crate::store::tid::id_of;
use crate::store::{Directory, Store};
use crate::write::constraints::Constraints;
use crate::write::pending;

fn is_from_command(table: Relation, tid: pg_sys::ItemPointerData, command: pg_sys::CommandId) -> bool {
    id_of(tid).is_some_and(|id| fetch::is_from_command(&Directory::open(Store::of(table), Lock::Read), id, command))
}

fn refuse_second_touch() -> ! {
    report(Code::ERRCODE_CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        .hint("Ensure that no rows proposed for insertion within the same command have duplicate constrained values.")
        .raise()
}

fn require_unchanged(result: TM_Result::Type, action: &str) {
    if result != TM_Result::TM_Ok {
        report(
            Code::ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION,
            format!("tuple to be {action} was already modified by an operation triggered by the current command"),
        )
        .hint("Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.")
        .raise();
    }
}

impl Inserter {
    /// Deals with the stored row that an arrival conflicts with. `None` if that has changed meanwhile.
    /// It is `None` too if the arrival has deleted the row, and `next` is then what the key gets instead.
    pub(super) unsafe fn meet(
        self,
        arrival: &Arrival,
        mut tid: pg_sys::ItemPointerData,
        next: &mut Option<(Fate, Batch)>,
    ) -> Option<Stored> {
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
                OnConflictAction::ONCONFLICT_NONE if definition.is_flagged(slot) => {}
                OnConflictAction::ONCONFLICT_NONE => {
                    let writer = writer.borrow();
                    writer.request.require_update_privilege(definition, writer.partial.as_deref());
                }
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
                    let [stored, given] = [Slot::from_raw(old), slot].map(|row| definition.batch_of(row));
                    let merged = match arrival.meet(Some(&stored), &given) {
                        (Fate::Unchanged, _) => return Some(None),
                        (Fate::Lives, merged) => merged,
                        deletion => {
                            self.check(WCOKind::WCO_RLS_MERGE_DELETE_CHECK, target, old);
                            *next = Some(deletion);
                            return (!self.delete(arrival, &mut tid)).then_some(None);
                        }
                    };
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
    fn hiding_merged_values(self, arrival: &Arrival, check: impl FnOnce()) {
        if self.action() != OnConflictAction::ONCONFLICT_NONE || arrival.writer.borrow().stores_rows_as_given() {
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
        let (&Arrival { target, table, .. }, estate) = (arrival, self.estate);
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
            if !constraints.is_in_partition(new) {
                report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification")
                    .detail("The result tuple would appear in a different partition than the original tuple.")
                    .raise();
            }
            self.check(WCOKind::WCO_RLS_UPDATE_CHECK, target, new.raw());
            self.hiding_merged_values(arrival, || constraints.check(new));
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
            require_unchanged(result, "updated");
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
            self.hiding_merged_values(arrival, || self.check(WCOKind::WCO_VIEW_CHECK, target, new.raw()));
        }
        true
    }

    /// Deletes a row that this transaction has locked. Returns false if a trigger says not to.
    unsafe fn delete(self, &Arrival { target, table, .. }: &Arrival, tid: &mut pg_sys::ItemPointerData) -> bool {
        let (estate, mut failure) = (self.estate, pg_sys::TM_FailureData::default());
        // SAFETY: the constructor's promise, and the TID is of one of the target's rows.
        unsafe {
            let (recheck, failure) = (&raw mut (*self.state).mt_epqstate, &raw mut failure);
            if table.triggers().is_some_and(|own| own.trig_delete_before_row)
                && !pg_sys::ExecBRDeleteTriggers(
                    estate,
                    recheck,
                    target,
                    tid,
                    null_mut(),
                    null_mut(),
                    null_mut(),
                    failure,
                    false,
                )
            {
                return false;
            }
            let (command, snapshot) = ((*estate).es_output_cid, (*estate).es_snapshot);
            let result =
                pg_sys::table_tuple_delete(table.raw(), tid, command, snapshot, null_mut(), true, failure, false);
            require_unchanged(result, "deleted");
            // The key is about to be looked up again, which would not see a mere claim.
            pending::flush_table(table.oid());
            pg_sys::ExecARDeleteTriggers(estate, target, tid, null_mut(), self.deleted_rows(), false);
        }
        true
    }
}
