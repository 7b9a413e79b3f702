//! Generated columns and constraints, for the rows that do not pass through PostgreSQL's own ModifyTable.

use std::ptr::null_mut;

use doric_columns::Batch;
use pgrx::pg_sys;

use crate::datum::SlotFiller;
use crate::pg::evaluator::Executor;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::{node, version};

/// Lives in an executor state's memory, and holds nothing that an abort does not release.
#[derive(Clone, Copy)]
pub struct Constraints {
    estate: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    table: pg_sys::Oid,
    has_generated: bool,
    has_checks: bool,
    is_partition: bool,
    is_routed: bool,
}

impl Constraints {
    /// `index` is the table's place in the state's range table, or zero. It tells which values an error may show.
    ///
    /// # Safety
    /// `estate` is valid and `table` open while the result is used.
    pub unsafe fn new(table: Relation, index: u32, estate: *mut pg_sys::EState) -> Self {
        let target = node::new::<pg_sys::ResultRelInfo>();
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::InitResultRelInfo(target, table.raw(), index, null_mut(), 0);
            Self::of_target(target, estate)
        }
    }

    /// # Safety
    /// Both are valid while the result is used, and it is given only rows of the target.
    pub unsafe fn of_target(target: *mut pg_sys::ResultRelInfo, estate: *mut pg_sys::EState) -> Self {
        // SAFETY: the caller's promise.
        let (table, is_routed) =
            unsafe { (Relation::from_raw((*target).ri_RelationDesc), !(*target).ri_RootResultRelInfo.is_null()) };
        let constraints = table.descriptor().constraints().unwrap_or_default();
        Self {
            estate,
            target,
            table: table.oid(),
            has_generated: constraints.has_generated_stored,
            has_checks: constraints.has_not_null || constraints.num_check > 0,
            is_partition: table.class().relispartition,
            is_routed,
        }
    }

    /// Whether [`Self::prepare`] can do anything.
    pub fn are_any(self) -> bool {
        self.has_generated || self.has_checks || self.is_partition
    }

    /// Completes a proposed row and checks its partition. With `is_stored`, also NOT NULL and CHECK.
    #[inline]
    pub fn prepare(self, slot: Slot, is_stored: bool) {
        self.generate(slot, pg_sys::CmdType::CMD_INSERT);
        if is_stored {
            self.check(slot);
        }
        self.check_partition(slot, false);
    }

    pub fn generate(self, slot: Slot, command: pg_sys::CmdType::Type) {
        slot.identify(self.table, None);
        if self.has_generated {
            // SAFETY: the constructor's promise.
            unsafe { version::ExecComputeStoredGenerated(self.target, self.estate, slot.raw(), command) };
        }
    }

    /// A row that was routed here belongs here, unless a trigger `may_have_changed` it.
    pub fn check_partition(self, slot: Slot, may_have_changed: bool) {
        if self.is_partition && (!self.is_routed || may_have_changed) {
            // SAFETY: the constructor's promise.
            unsafe { pg_sys::ExecPartitionCheck(self.target, slot.raw(), self.estate, true) };
        }
    }

    pub fn is_in_partition(self, slot: Slot) -> bool {
        // SAFETY: the constructor's promise.
        !self.is_partition || unsafe { pg_sys::ExecPartitionCheck(self.target, slot.raw(), self.estate, false) }
    }

    pub fn check(self, slot: Slot) {
        if self.has_checks {
            slot.identify(self.table, None);
            // SAFETY: the constructor's promise.
            unsafe { pg_sys::ExecConstraints(self.target, slot.raw(), self.estate) };
        }
    }

    /// Frees what evaluating the last row has allocated.
    pub fn forget_row(self) {
        // SAFETY: the constructor's promise.
        unsafe {
            if let Some(context) = (*self.estate).es_per_tuple_exprcontext.as_ref() {
                pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
            }
        }
    }
}

/// Whether anything but NOT NULL has to see each row of a table, or to complete it.
pub fn need_rows(table: Relation) -> bool {
    let own = table.descriptor().constraints().unwrap_or_default();
    own.num_check > 0 || own.has_generated_stored || own.has_generated_virtual || table.class().relispartition
}

/// The first row of a batch of all the table's columns that breaks NOT NULL.
pub fn first_missing_value(table: Relation, batch: &Batch) -> Option<usize> {
    let required = table.descriptor().columns().zip(&batch.columns).filter(|own| own.0.0.attnotnull);
    required.filter_map(|own| own.1.some_nulls()?.iter().position(|is_valid| !is_valid)).min()
}

/// Checks NOT NULL and CHECK on the rows that `rows` gives, which is called only if the table has any.
pub fn check_stored(table: Relation, executor: &Executor, rows: impl FnOnce() -> Batch) {
    // SAFETY: the executor and the table outlive this function.
    let constraints = unsafe { Constraints::new(table, 0, executor.raw()) };
    if !constraints.has_checks {
        return;
    }
    let (descriptor, batch) = (table.descriptor(), rows());
    let null_is_wrong = first_missing_value(table, &batch).is_some();
    if null_is_wrong || descriptor.constraints().is_some_and(|constraints| constraints.num_check > 0) {
        let (slot, (_, mut filler)) = (executor.new_slot(descriptor), SlotFiller::for_all_columns(descriptor));
        for row in 0..batch.rows {
            crate::pg::check_for_interrupts();
            slot.fill(&mut filler, batch.columns.iter().map(|column| column.get(row)));
            constraints.check(slot);
            constraints.forget_row();
        }
    }
}
