//! COPY FROM into a doric table, or a partitioned table of such. PostgreSQL parses; the rows go straight into columns.
//!
//! Anything unusual, every error in the statement included, is left to PostgreSQL's own COPY, which inserts through
//! the access method.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::constraints::Constraints;
use super::definition::Definition;
use super::load::{Load, is_watched};
use super::planning::value_columns;
use super::request::has_write_trigger;
use super::rowwise::Inserter;
use super::{pending, routing};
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
    let takes_batches = match &keyed {
        _ if !is_table => routing::takes_batches(*table),
        Some(definition) => !is_watched(*table, definition),
        None => !has_write_trigger(*table),
    };
    if !takes_batches && keyed.is_none() {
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
        let rows = load(*table, keyed.as_deref(), takes_batches, state, source);
        pg_sys::EndCopyFrom(source);
        Some(rows)
    }
}

/// Sets up as much of a ModifyTable's state as triggers and partitions need, and stores the rows.
unsafe fn load(
    table: Relation,
    keyed: Option<&Definition>,
    takes_batches: bool,
    parse: *mut pg_sys::ParseState,
    source: pg_sys::CopyFromState,
) -> u64 {
    let executor = Executor::new();
    // SAFETY: the caller passes the parse state and the source for `table`. The steps are those of `CopyFrom`.
    executor.memory().run(|| unsafe {
        let estate = executor.raw();
        let target = version::start_copy_executor(estate, parse, keyed.map_or(null_mut(), value_columns));
        ((*estate).es_output_cid, (*estate).es_snapshot) = (pg::writing_command(), pg_sys::GetActiveSnapshot());
        pg_sys::AfterTriggerBeginQuery();
        let state = routing::begin(estate, target);
        if takes_batches {
            let mut load =
                if table.is_partitioned() { Load::routed(state, None) } else { Load::direct(estate, target, None) };
            for_each_row(table, &executor, source, &mut load, Load::check, Load::store);
        } else {
            (*state).mt_transition_capture =
                pg_sys::MakeTransitionCaptureState((*target).ri_TrigDesc, table.oid(), (*state).operation);
            let (mut inserter, constraints) = (Inserter::new(state), Constraints::of_target(target, estate));
            inserter.begin();
            let insert = |inserter: &mut Inserter, slot: Slot| {
                constraints.forget_row();
                inserter.insert(slot.raw(), null_mut());
            };
            for_each_row(table, &executor, source, &mut inserter, insert, |_, ()| ());
            inserter.end();
        }
        pending::finish_statement(|_| true);
        pg_sys::AfterTriggerEndQuery(estate);
        executor.clear_slots();
        routing::end(state);
        pg_sys::ExecCloseResultRelations(estate);
        pg_sys::ExecCloseRangeTableRelations(estate);
        (*estate).es_processed
    })
}

/// Shows each row to `check`, whose errors name the line, and gives its result to `store`, whose errors may be about
/// any earlier one.
#[inline]
unsafe fn for_each_row<T, Checked>(
    table: Relation,
    executor: &Executor,
    source: pg_sys::CopyFromState,
    taker: &mut T,
    check: impl Fn(&mut T, Slot) -> Checked,
    store: impl Fn(&mut T, Checked),
) {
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
            let checked = has_row.then(|| {
                pg_sys::ExecStoreVirtualTuple(raw);
                check(taker, slot)
            });
            pg_sys::error_context_stack = outer;
            let Some(checked) = checked else { return };
            store(taker, checked);
            rows += 1;
            pg_sys::pgstat_progress_update_param(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED as i32, rows.cast_signed());
        }
    }
}
