//! Moves a vectorized query's rows into a doric table without taking the batches apart.

use std::cell::Cell;

use pgrx::pg_sys::{self, CommandDest};

use super::constraints::{first_missing_value, need_rows};
use super::definition::Definition;
use super::pending::{self, Shared};
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::{self, guard, version};
use crate::plan::batches::{Batches, may_give_batches};

type Startup = unsafe extern "C-unwind" fn(*mut pg_sys::DestReceiver, i32, pg_sys::TupleDesc);

thread_local! {
    /// The query that is about to fill a new table, and the function that makes the table.
    static FILLING: Cell<Option<(*mut pg_sys::QueryDesc, Startup)>> = const { Cell::new(None) };
}

/// Gives `writer` all the rows of `source`, unless they must go one by one. `prepare` comes before each batch. A
/// row that breaks NOT NULL is put in the `refusal`'s slot for its function, which raises the error.
///
/// # Safety
/// `source` has been started, has given no row, and gives rows of `table`. The slot is a virtual one for such rows.
pub unsafe fn transfer(
    source: *mut pg_sys::PlanState,
    table: Relation,
    writer: &Shared,
    prepare: impl Fn(),
    refusal: Option<(Slot, &dyn Fn(Slot))>,
) {
    let (descriptor, definition) = (table.descriptor(), writer.borrow().definition.clone());
    if need_rows(table) || (descriptor.constraints().is_some_and(|own| own.has_not_null) && refusal.is_none()) {
        return;
    }
    // SAFETY: the caller's promise.
    for batch in unsafe { Batches::of(source, definition.own_fields()) }.into_iter().flatten() {
        let first_null = first_missing_value(table, &batch);
        if let Some((row, (slot, refuse))) = first_null.filter(|_| writer.borrow().stores_rows_as_given()).zip(refusal)
        {
            definition.show(&batch, row, slot);
            refuse(slot);
        }
        prepare();
        writer.borrow_mut().start_inserting(table, false);
        pending::push_batch(writer, &batch);
        // SAFETY: the node has the executor's state, and has its instrument if that is not null.
        unsafe {
            (*(*source).state).es_processed += batch.rows as u64;
            (*source).instrument.as_mut().into_iter().for_each(|own| own.tuplecount += batch.rows as f64);
        }
    }
}

/// Has CREATE TABLE AS and REFRESH MATERIALIZED VIEW fill a doric table as soon as they have made it. The executor then
/// finds no row left.
///
/// # Safety
/// The query is about to be run.
pub unsafe fn fill_new_table(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the caller's promise. The receiver is this query's own.
    unsafe {
        let receiver = &mut *(*query).dest;
        if [CommandDest::DestIntoRel, CommandDest::DestTransientRel].contains(&receiver.mydest)
            && may_give_batches((*(*query).plannedstmt).planTree)
        {
            FILLING.set(receiver.rStartup.replace(start_and_fill).map(|start| (query, start)));
        }
    }
}

unsafe extern "C-unwind" fn start_and_fill(
    receiver: *mut pg_sys::DestReceiver,
    operation: i32,
    row: pg_sys::TupleDesc,
) {
    // SAFETY: the arguments are the executor's, which is running the query that `fill_new_table` noted.
    guard(|| unsafe {
        let (query, start) = FILLING.take().expect("the query has been noted");
        (*receiver).rStartup = Some(start);
        pg_sys::ffi::pg_guard_ffi_boundary(|| start(receiver, operation, row));
        let table = Relation::from_raw(version::receiving_table(receiver));
        if table.is_doric() && !table.class().relhasindex && Definition::if_valid(table).is_some() {
            transfer((*query).planstate, table, &pending::writer(table, pg::writing_command()), || (), None);
        }
    })
}
