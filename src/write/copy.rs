//! COPY FROM into a doric table. PostgreSQL parses; the rows go straight into columns.
//!
//! Anything unusual, every error in the statement included, is left to PostgreSQL's own COPY, which inserts through
//! the access method.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::constraints::Constraints;
use super::pending;
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::{self, node, version};

fn may_read_source(statement: &pg_sys::CopyStmt) -> bool {
    let role =
        if statement.is_program { pg_sys::ROLE_PG_EXECUTE_SERVER_PROGRAM } else { pg_sys::ROLE_PG_READ_SERVER_FILES };
    // SAFETY: a catalog look-up.
    statement.filename.is_null() || unsafe { pg_sys::has_privs_of_role(pg::current_user(), role.into()) }
}

/// The table that a COPY FROM loads, locked.
pub fn target(statement: &pg_sys::CopyStmt) -> Option<pg_sys::Oid> {
    let loads = statement.is_from && !statement.relation.is_null() && may_read_source(statement);
    loads.then(|| crate::ddl::look_up(statement.relation, Lock::Write))?
}

/// Returns the number of rows, or `None` if PostgreSQL must run the statement.
pub fn run(statement: &pg_sys::CopyStmt, target: pg_sys::Oid, text: *const std::ffi::c_char) -> Option<u64> {
    let table = OpenRelation::try_open(target, Lock::Held).filter(|_| statement.whereClause.is_null())?;
    if !table.is_doric() || table.class().relkind as u8 != pg_sys::RELKIND_RELATION || table.triggers().is_some() {
        return None;
    }
    // SAFETY: the same steps, in the same order, as PostgreSQL's `DoCopy` takes with an open table.
    let source = unsafe {
        let (state, mut options) = (pg_sys::make_parsestate(null_mut()), pg_sys::CopyFormatOptions::default());
        (*state).p_sourcetext = text;
        let columns = node::ints(pg_sys::CopyGetAttnums(table.descriptor().raw(), table.raw(), statement.attlist));
        if pg::catalog::has_row_security(target, pg::current_user())
            || !version::may_insert(state, table.raw(), node::column_set(columns))
        {
            return None;
        }
        pg_sys::ProcessCopyOptions(state, &raw mut options, true, statement.options);
        if options.freeze || version::copy_skips_errors(&options) {
            return None;
        }
        let (file, is_program) = (statement.filename, statement.is_program);
        pg_sys::BeginCopyFrom(
            state,
            table.raw(),
            null_mut(),
            file,
            is_program,
            None,
            statement.attlist,
            statement.options,
        )
    };
    // SAFETY: the source was opened for this table, and is ended once.
    unsafe {
        let rows = load(*table, source);
        pending::finish_statement(|_| true);
        pg_sys::EndCopyFrom(source);
        Some(rows)
    }
}

unsafe fn load(table: Relation, source: pg_sys::CopyFromState) -> u64 {
    unsafe extern "C-unwind" {
        fn CopyFromErrorCallback(source: *mut std::ffi::c_void);
    }
    let (executor, writer) = (Executor::new(), pending::writer(table, pg::writing_command()));
    let (context, slot) = (executor.new_context(), executor.new_slot(table.descriptor()));
    let is_stored = writer.borrow().definition.stores_rows_as_given();
    let mut rows = 0;
    // SAFETY: the caller passes a source for `table`. The error context, which adds the line to a message, is
    // removed before this frame ends; after an error, the guard around the hook resets the stack.
    unsafe {
        let (constraints, row_memory) =
            (Constraints::new(table, executor.raw()), pg::memory::Context::from_raw((*context).ecxt_per_tuple_memory));
        let outer = pg_sys::error_context_stack;
        let mut position =
            pg_sys::ErrorContextCallback { previous: outer, callback: Some(CopyFromErrorCallback), arg: source.cast() };
        loop {
            pg::check_for_interrupts();
            row_memory.reset();
            constraints.forget_row();
            pg_sys::ExecClearTuple(slot);
            pg_sys::error_context_stack = &raw mut position;
            let has_row =
                row_memory.run(|| pg_sys::NextCopyFrom(source, context, (*slot).tts_values, (*slot).tts_isnull));
            if has_row {
                constraints.prepare(pg_sys::ExecStoreVirtualTuple(slot), is_stored);
            }
            // An error from a flush is about some earlier line.
            pg_sys::error_context_stack = outer;
            if !has_row {
                return rows;
            }
            pending::push(&writer, slot);
            rows += 1;
            pg_sys::pgstat_progress_update_param(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED as i32, rows.cast_signed());
        }
    }
}
