//! COPY FROM into a doric table. PostgreSQL parses; the rows go straight into columns.
//!
//! Anything unusual, every error in the statement included, is left to PostgreSQL's own COPY, which inserts through
//! the access method.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::constraints::Constraints;
use super::definition::Definition;
use super::planning::value_columns;
use super::request::has_write_trigger;
use super::rowwise::Inserter;
use super::{indexes, pending};
use crate::pg::evaluator::Executor;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::slot::Slot;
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
    let is_table = table.is_doric() && table.class().relkind as u8 == pg_sys::RELKIND_RELATION;
    let keyed = (is_table || table.is_partitioned()).then(|| Definition::if_keyed(*table)).flatten();
    let is_watched = !is_table
        || has_write_trigger(*table)
        || keyed.as_ref().is_some_and(|own| indexes::watch_each_row(*table, own));
    if is_watched && keyed.is_none() {
        return None;
    }
    // SAFETY: the same steps, in the same order, as PostgreSQL's `DoCopy` takes with an open table.
    let (state, source) = unsafe {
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
        let source = pg_sys::BeginCopyFrom(
            state,
            table.raw(),
            null_mut(),
            file,
            is_program,
            None,
            statement.attlist,
            statement.options,
        );
        (state, source)
    };
    // SAFETY: the source was opened for this table, and is ended once.
    unsafe {
        let rows = match keyed.filter(|_| is_watched) {
            Some(definition) => load_watched(*table, &definition, state, source),
            None => load(*table, source),
        };
        pg_sys::EndCopyFrom(source);
        Some(rows)
    }
}

unsafe fn load(table: Relation, source: pg_sys::CopyFromState) -> u64 {
    let (executor, writer) = (Executor::new(), pending::writer(table, pg::writing_command()));
    let is_stored = writer.borrow().definition.stores_rows_as_given();
    // SAFETY: the caller passes a source for `table`, and the executor outlives the constraints.
    let rows = unsafe {
        let constraints = Constraints::new(table, 0, executor.raw());
        let prepare = |slot| {
            constraints.forget_row();
            constraints.prepare(slot, is_stored);
        };
        for_each_row(table, &executor, source, prepare, |slot| {
            writer.borrow_mut().start_inserting(table, false);
            pending::push(&writer, slot);
        })
    };
    pending::finish_statement(|_| true);
    rows
}

/// Sets up as much of a ModifyTable's state as triggers and partitions need.
unsafe fn load_watched(
    table: Relation,
    definition: &Definition,
    parse: *mut pg_sys::ParseState,
    source: pg_sys::CopyFromState,
) -> u64 {
    let executor = Executor::new();
    // SAFETY: the caller passes the parse state and the source for `table`. The steps are those of `CopyFrom`.
    executor.memory().run(|| unsafe {
        let (estate, state) = (executor.raw(), node::new::<pg_sys::ModifyTableState>());
        let target = version::start_copy_executor(estate, parse, value_columns(definition));
        ((*estate).es_output_cid, (*estate).es_snapshot) = (pg::writing_command(), pg_sys::GetActiveSnapshot());
        (state.ps.state, state.operation, state.canSetTag) = (estate, pg_sys::CmdType::CMD_INSERT, true);
        (state.mt_nrels, state.resultRelInfo, state.rootResultRelInfo) = (1, target, target);
        pg_sys::AfterTriggerBeginQuery();
        state.mt_transition_capture =
            pg_sys::MakeTransitionCaptureState((*target).ri_TrigDesc, table.oid(), state.operation);
        if table.is_partitioned() {
            state.mt_partition_tuple_routing = version::ExecSetupPartitionTupleRouting(estate, table.raw());
        }
        let (inserter, constraints) = (Inserter::new(state), Constraints::of_target(target, estate));
        inserter.begin();
        let insert = |slot: Slot| {
            constraints.forget_row();
            inserter.insert(slot.raw(), null_mut());
        };
        for_each_row(table, &executor, source, insert, |_| ());
        inserter.end();
        pending::finish_statement(|_| true);
        pg_sys::AfterTriggerEndQuery(estate);
        executor.clear_slots();
        if table.is_partitioned() {
            version::ExecCleanupTupleRouting(state, state.mt_partition_tuple_routing);
        }
        pg_sys::ExecCloseResultRelations(estate);
        pg_sys::ExecCloseRangeTableRelations(estate);
        (*estate).es_processed
    })
}

/// Shows each row to `check`, whose errors name the line, and then to `store`, whose errors may be about any earlier
/// one. Returns their number.
#[inline]
unsafe fn for_each_row(
    table: Relation,
    executor: &Executor,
    source: pg_sys::CopyFromState,
    mut check: impl FnMut(Slot),
    mut store: impl FnMut(Slot),
) -> u64 {
    unsafe extern "C-unwind" {
        fn CopyFromErrorCallback(source: *mut std::ffi::c_void);
    }
    let (context, slot, mut rows) = (executor.new_context(), executor.new_slot(table.descriptor()), 0u64);
    // SAFETY: the caller passes a source for `table`. The error context, which adds the line to a message, is
    // removed before this frame ends; after an error, the guard around the hook resets the stack.
    unsafe {
        let (row_memory, raw) = (pg::memory::Context::from_raw((*context).ecxt_per_tuple_memory), slot.raw());
        let outer = pg_sys::error_context_stack;
        let mut position =
            pg_sys::ErrorContextCallback { previous: outer, callback: Some(CopyFromErrorCallback), arg: source.cast() };
        loop {
            pg::check_for_interrupts();
            row_memory.reset();
            pg_sys::ExecClearTuple(raw);
            pg_sys::error_context_stack = &raw mut position;
            let has_row =
                row_memory.run(|| pg_sys::NextCopyFrom(source, context, (*raw).tts_values, (*raw).tts_isnull));
            if has_row {
                pg_sys::ExecStoreVirtualTuple(raw);
                check(slot);
            }
            pg_sys::error_context_stack = outer;
            if !has_row {
                return rows;
            }
            store(slot);
            rows += 1;
            pg_sys::pgstat_progress_update_param(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED as i32, rows.cast_signed());
        }
    }
}
