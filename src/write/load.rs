//! The rows of an INSERT or COPY on their way into the buffers of a table, or of its partitions.
//!
//! A partition is not locked before its first row, so only then does it show whether its rows can wait in a buffer.
//! Those that cannot are inserted one by one.

use std::ptr::null_mut;

use doric_columns::Batch;
use foldhash::HashMap;
use pgrx::pg_sys::{self, ResultRelInfo};

use super::constraints::{Constraints, need_rows};
use super::definition::Definition;
use super::pending::{self, Shared};
use super::request::has_write_trigger;
use super::rowwise::Inserter;
use super::transfer::transfer;
use super::{indexes, routing};
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;

/// Whether something in a doric table must see its rows one by one.
pub fn is_watched(table: Relation, definition: &Definition) -> bool {
    has_write_trigger(table) || indexes::watch_each_row(table, definition)
}

/// How rows get into one table or partition.
enum Way {
    /// With `is_stored`, a row's own values are what NOT NULL and CHECK apply to.
    Buffered { writer: Shared, is_stored: bool },
    /// By the steps of ON CONFLICT.
    Merged(Shared),
    /// By the steps of a plain INSERT, through the table's access method or foreign data wrapper.
    Plain,
}

struct Destination {
    target: *mut ResultRelInfo,
    table: Relation,
    constraints: Constraints,
    way: Way,
}

pub struct Load {
    estate: *mut pg_sys::EState,
    /// Absent for COPY.
    plan: Option<&'static pg_sys::Scan>,
    /// Null unless the table is partitioned.
    routing: *mut pg_sys::ModifyTableState,
    /// Null unless a trigger of the named table has a transition table, which every row must then reach.
    capture: *mut pg_sys::TransitionCaptureState,
    /// The table, or the partitions so far, and where each of those is.
    destinations: Vec<Destination>,
    places: HashMap<*mut ResultRelInfo, usize>,
}

/// A row that is still to be buffered, and its destination.
pub struct Checked(Option<(usize, Slot)>);

impl Load {
    /// # Safety
    /// The arguments stay valid while the result is used. The target is a doric table that is not watched.
    pub unsafe fn direct(
        estate: *mut pg_sys::EState,
        target: *mut ResultRelInfo,
        plan: Option<&'static pg_sys::Scan>,
    ) -> Self {
        // SAFETY: the caller's promise.
        let destinations = vec![unsafe { Destination::new(estate, target, None) }];
        Self { estate, plan, routing: null_mut(), capture: null_mut(), destinations, places: HashMap::default() }
    }

    /// # Safety
    /// The arguments stay valid while the result is used. The state is from [`routing::begin`], for a partitioned
    /// table that has no trigger.
    pub unsafe fn routed(routing: *mut pg_sys::ModifyTableState, plan: Option<&'static pg_sys::Scan>) -> Self {
        // SAFETY: the caller's promise.
        let estate = unsafe { (*routing).ps.state };
        Self { estate, plan, routing, capture: null_mut(), destinations: Vec::new(), places: HashMap::default() }
    }

    /// For a COPY into a table that has triggers and no unique or aggregate key. The caller fires statement triggers.
    ///
    /// # Safety
    /// The state is from [`routing::begin`], and stays valid while the result is used.
    pub unsafe fn watched(state: *mut pg_sys::ModifyTableState) -> Self {
        // SAFETY: the caller's promise. A table that is not partitioned is where each of its rows is routed.
        unsafe {
            if (*state).mt_partition_tuple_routing.is_null() {
                pg_sys::ExecOpenIndices((*state).rootResultRelInfo, false);
            }
            Self { capture: (*state).mt_transition_capture, ..Self::routed(state, None) }
        }
    }

    #[inline]
    fn route(&mut self, slot: Slot) -> (usize, Slot) {
        if self.routing.is_null() {
            return (0, slot);
        }
        // SAFETY: the constructor's promise. Routing keeps the partitions open.
        unsafe {
            let (target, row) = routing::route(self.routing, slot.raw());
            let add = || {
                let parent = Relation::from_raw((*(*self.routing).rootResultRelInfo).ri_RelationDesc);
                let own = Destination::new(self.estate, target, Some(parent));
                if matches!(own.way, Way::Merged(_)) {
                    Inserter::new(self.routing).narrow_updated_columns(self.plan.is_none());
                }
                self.destinations.push(if self.capture.is_null() {
                    own
                } else {
                    Destination { way: Way::Plain, ..own }
                });
                self.destinations.len() - 1
            };
            (*self.places.entry(target).or_insert_with(add), Slot::from_raw(row))
        }
    }

    /// Comes before each row, since the source may have written to the table itself.
    #[inline]
    fn serve(&self, writer: &Shared) {
        if let Some(plan) = self.plan {
            // SAFETY: the constructor's promise.
            writer.borrow_mut().serve(&plan.plan, unsafe { &*(*self.estate).es_plannedstmt }, plan.scanrelid);
        }
    }

    /// Does all for a row of the named table that can fail because of that row alone. Unless the table has neither
    /// constraints nor partitions, the slot is a virtual one with its descriptor, and may be overwritten.
    #[inline]
    pub fn check(&mut self, slot: Slot) -> Checked {
        let (at, row) = self.route(slot);
        let destination = &self.destinations[at];
        match &destination.way {
            Way::Buffered { is_stored, .. } => {
                if destination.constraints.are_any() {
                    destination.constraints.prepare(row, *is_stored);
                }
                return Checked(Some((at, row)));
            }
            Way::Merged(writer) => {
                self.serve(writer);
                // SAFETY: the constructor's promise; only partitions of a keyed table come this way.
                unsafe { Inserter::new(self.routing).insert(slot.raw(), null_mut()) };
            }
            // SAFETY: the constructor's promise, and the row has the destination's columns.
            Way::Plain => unsafe { (*self.estate).es_processed += u64::from(destination.insert(self, row)) },
        }
        destination.constraints.forget_row();
        Checked(None)
    }

    /// Takes all of a node's rows in batches, if it has such and nothing needs to see each row.
    ///
    /// # Safety
    /// As for [`transfer`].
    pub unsafe fn take_batches(&self, source: *mut pg_sys::PlanState, slot: Slot) {
        if let [Destination { table, constraints, way: Way::Buffered { writer, .. }, .. }] = &self.destinations[..] {
            // SAFETY: the caller's promise.
            unsafe {
                transfer(source, *table, writer, || self.serve(writer), Some((slot, &|row| constraints.check(row))))
            };
        }
    }

    /// If nothing needs to see each row: whether NOT NULL applies to them, which is then the caller's to check.
    pub fn takes_whole_batches(&self) -> Option<bool> {
        match &self.destinations[..] {
            [Destination { table, way: Way::Buffered { is_stored, .. }, .. }] if self.routing.is_null() => {
                (!need_rows(*table)).then_some(*is_stored)
            }
            _ => None,
        }
    }

    /// Buffers rows of all the table's columns, if it [takes them](Self::takes_whole_batches).
    pub fn store_batch(&self, batch: &Batch) {
        let Destination { table, way: Way::Buffered { writer, .. }, .. } = &self.destinations[0] else {
            unreachable!("the table takes whole batches")
        };
        writer.borrow_mut().start_inserting(*table, false);
        pending::push_batch(writer, batch);
        // SAFETY: the constructor's promise.
        unsafe { (*self.estate).es_processed += batch.rows as u64 };
    }

    /// Buffers a row, which may write out earlier ones.
    #[inline]
    pub fn store(&mut self, Checked(checked): Checked) {
        if let Some((at, row)) = checked
            && let Destination { table, constraints, way: Way::Buffered { writer, .. }, .. } = &self.destinations[at]
        {
            self.serve(writer);
            writer.borrow_mut().start_inserting(*table, false);
            pending::push(writer, row);
            constraints.forget_row();
            // SAFETY: the constructor's promise.
            unsafe { (*self.estate).es_processed += 1 };
        }
    }
}

impl Destination {
    unsafe fn new(estate: *mut pg_sys::EState, target: *mut ResultRelInfo, parent: Option<Relation>) -> Self {
        // SAFETY: the caller passes the load's state and an open target.
        let (table, constraints, command) = unsafe {
            (
                Relation::from_raw((*target).ri_RelationDesc),
                Constraints::of_target(target, estate),
                (*estate).es_output_cid,
            )
        };
        // A parent without a key has not told the executor that its insert may update.
        let is_ours = |own: &std::rc::Rc<Definition>| {
            !own.model.merges() || parent.is_none_or(|parent| Definition::if_keyed(parent).is_some())
        };
        let way = match table.is_doric().then(|| Definition::of(table)).filter(is_ours) {
            Some(definition) if parent.is_none() || !is_watched(table, &definition) => {
                let writer = pending::writer(table, command);
                let is_stored = writer.borrow().stores_rows_as_given();
                Way::Buffered { writer, is_stored }
            }
            Some(definition) if definition.model.merges() => Way::Merged(pending::writer(table, command)),
            _ => Way::Plain,
        };
        Self { target, table, constraints, way }
    }

    /// Returns false if a trigger or a foreign data wrapper has dropped the row.
    unsafe fn insert(&self, &Load { estate, capture, .. }: &Load, row: Slot) -> bool {
        let (target, has_trigger) = (self.target, self.table.triggers().is_some_and(|own| own.trig_insert_before_row));
        // SAFETY: the caller passes the load's state and a row of the target, whose indexes routing has opened.
        unsafe {
            row.materialize();
            if has_trigger && !pg_sys::ExecBRInsertTriggers(estate, target, row.raw()) {
                return false;
            }
            self.constraints.generate(row, pg_sys::CmdType::CMD_INSERT);
            let (mut stored, mut rechecks) = (row.raw(), null_mut());
            if let Some(insert) = (*target).ri_FdwRoutine.as_ref().and_then(|wrapper| wrapper.ExecForeignInsert) {
                stored = pg_sys::ffi::pg_guard_ffi_boundary(|| insert(estate, target, row.raw(), null_mut()));
                let Some(stored) = stored.as_mut() else { return false };
                stored.tts_tableOid = self.table.oid();
            } else {
                self.constraints.check(row);
                self.constraints.check_partition(row, has_trigger);
                pg_sys::table_tuple_insert(self.table.raw(), stored, (*estate).es_output_cid, 0, null_mut());
                if (*target).ri_NumIndices > 0 {
                    rechecks = pg_sys::ExecInsertIndexTuples(
                        target,
                        stored,
                        estate,
                        false,
                        false,
                        null_mut(),
                        null_mut(),
                        false,
                    );
                }
            }
            pg_sys::ExecARInsertTriggers(estate, target, stored, rechecks, capture);
            pg_sys::list_free(rechecks);
        }
        true
    }
}
