//! Generated columns and constraints, for the rows that do not pass through PostgreSQL's own ModifyTable.

use std::ptr::null_mut;

use doric_columns::Batch;
use pgrx::pg_sys;

use crate::datum::SlotFiller;
use crate::pg::evaluator::Executor;
use crate::pg::relation::Relation;
use crate::pg::{node, version};

/// Lives in an executor state's memory, and holds nothing that an abort does not release.
#[derive(Clone, Copy)]
pub struct Constraints {
    estate: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    has_generated: bool,
    has_checks: bool,
    is_partition: bool,
}

impl Constraints {
    /// # Safety
    /// `estate` is valid and `table` open while the result is used.
    pub unsafe fn new(table: Relation, estate: *mut pg_sys::EState) -> Self {
        let target = node::new::<pg_sys::ResultRelInfo>();
        // SAFETY: the caller's promise.
        unsafe { pg_sys::InitResultRelInfo(target, table.raw(), 0, null_mut(), 0) };
        let constraints = table.descriptor().constraints().unwrap_or_default();
        let has_checks = constraints.has_not_null || constraints.num_check > 0;
        Self {
            estate,
            target,
            has_generated: constraints.has_generated_stored,
            has_checks,
            is_partition: table.class().relispartition,
        }
    }

    /// Completes a proposed row and checks its partition. With `is_stored`, also NOT NULL and CHECK.
    ///
    /// # Safety
    /// `slot` is a full slot of the table's row type.
    pub unsafe fn prepare(self, slot: *mut pg_sys::TupleTableSlot, is_stored: bool) {
        // SAFETY: the caller's and the constructor's promises.
        unsafe {
            if self.has_generated {
                (*slot).tts_tableOid = (*(*self.target).ri_RelationDesc).rd_id;
                version::ExecComputeStoredGenerated(self.target, self.estate, slot, pg_sys::CmdType::CMD_INSERT);
            }
            if is_stored {
                self.check(slot);
            }
            if self.is_partition {
                pg_sys::ExecPartitionCheck(self.target, slot, self.estate, true);
            }
        }
    }

    unsafe fn check(self, slot: *mut pg_sys::TupleTableSlot) {
        if self.has_checks {
            // SAFETY: the caller passes a full slot of the table's row type.
            unsafe {
                (*slot).tts_tableOid = (*(*self.target).ri_RelationDesc).rd_id;
                pg_sys::ExecConstraints(self.target, slot, self.estate);
            }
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

/// Checks NOT NULL and CHECK on the rows that `rows` gives, which is called only if the table has any.
pub fn check_stored(table: Relation, executor: &Executor, rows: impl FnOnce() -> Batch) {
    // SAFETY: the executor and the table outlive this function.
    let constraints = unsafe { Constraints::new(table, executor.raw()) };
    if !constraints.has_checks {
        return;
    }
    let (descriptor, batch) = (table.descriptor(), rows());
    let null_is_wrong = descriptor
        .columns()
        .zip(&batch.columns)
        .any(|(column, values)| column.0.attnotnull && values.some_nulls().is_some());
    if null_is_wrong || descriptor.constraints().is_some_and(|constraints| constraints.num_check > 0) {
        let (slot, (_, mut filler)) = (executor.new_slot(descriptor), SlotFiller::for_all_columns(descriptor));
        for row in 0..batch.rows {
            crate::pg::check_for_interrupts();
            // SAFETY: the slot and the filler are both made from the table's descriptor.
            unsafe {
                filler.fill(slot, batch.columns.iter().map(|column| column.get(row)));
                constraints.check(slot);
            }
            constraints.forget_row();
        }
    }
}
