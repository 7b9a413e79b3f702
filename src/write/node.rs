//! `DoricInsert`: the plan node that takes ModifyTable's place for an INSERT that can go a batch at a time.
//!
//! ModifyTable would check NOT NULL and CHECK on the row as given, where they apply to the row as merged. And for an
//! index it needs each row stored at once.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::constraints::Constraints;
use super::definition::Definition;
use super::request::{entry, has_write_trigger, observer};
use super::{indexes, pending};
use crate::pg::guard;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::pg::slot::Slot;
use crate::plan::methods::Methods;

static PLAN: Methods<pg_sys::CustomScanMethods> =
    Methods(pg_sys::CustomScanMethods { CustomName: c"DoricInsert".as_ptr(), CreateCustomScanState: Some(create) });

static EXECUTION: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: c"DoricInsert".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(execute),
    EndCustomScan: Some(end),
    ..crate::plan::methods::NO_EXECUTION
});

pub fn register() {
    // SAFETY: the methods are static.
    unsafe { pg_sys::RegisterCustomScanMethods(&raw const PLAN.0) };
}

/// The range table index of the table that a plan node writes to, if the node is ours.
pub(super) fn target_of(plan: Node) -> Option<u32> {
    plan.cast::<pg_sys::CustomScan>().filter(|own| std::ptr::eq(own.methods, &PLAN.0)).map(|own| own.scan.scanrelid)
}

/// Puts our node in the place of a finished plan's ModifyTable, if that is a plain INSERT into a keyed or indexed table.
/// One inside WITH stays, because the executor finishes those by their own means.
pub fn take_over(statement: &mut pg_sys::PlannedStmt) {
    let Some(write) = Node::at(statement.planTree).and_then(Node::cast::<pg_sys::ModifyTable>) else { return };
    if write.operation != pg_sys::CmdType::CMD_INSERT || observer(write).is_some() {
        return;
    }
    let table = OpenRelation::open(entry(statement, write.nominalRelation).relid, Lock::Held);
    let Some(definition) = table.is_doric().then(|| Definition::of(*table)) else { return };
    let is_watched = has_write_trigger(*table) || indexes::watch_each_row(*table, &definition);
    if (definition.model.merges() || table.class().relhasindex) && !is_watched {
        let insert = node::new::<pg_sys::CustomScan>();
        insert.scan.plan = pg_sys::Plan { type_: pg_sys::NodeTag::T_CustomScan, lefttree: null_mut(), ..write.plan };
        insert.scan.scanrelid = write.nominalRelation;
        (insert.custom_plans, insert.methods) = (node::list([write.plan.lefttree]), &raw const PLAN.0);
        statement.planTree = std::ptr::from_mut(insert).cast();
    }
}

unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    guard(|| {
        let state = node::new::<pg_sys::CustomScanState>();
        state.methods = &raw const EXECUTION.0;
        std::ptr::from_mut(state).cast()
    })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, estate: *mut pg_sys::EState, flags: i32) {
    guard(|| {
        // SAFETY: the executor passes the state of a plan that `take_over` made, with one child.
        unsafe {
            let source = node::pointers((*(*state).ss.ps.plan.cast::<pg_sys::CustomScan>()).custom_plans)[0];
            (*state).custom_ps = node::list([pg_sys::ExecInitNode(source, estate, flags)]);
        }
    })
}

unsafe extern "C-unwind" fn execute(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    guard(|| {
        // SAFETY: the state is initialised and its table open. The planner gave the child the table's row type.
        unsafe {
            let (estate, table) = ((*state).ss.ps.state, Relation::from_raw((*state).ss.ss_currentRelation));
            let (writer, plan) =
                (pending::writer(table, (*estate).es_output_cid), &*(*state).ss.ps.plan.cast::<pg_sys::Scan>());
            let is_stored = writer.borrow().definition.stores_rows_as_given();
            let (source, constraints) =
                (node::pointers((*state).custom_ps)[0], Constraints::new(table, plan.scanrelid, estate));
            let copies = table.descriptor().constraints().is_some() || table.class().relispartition;
            let own = Slot::from_raw((*state).ss.ss_ScanTupleSlot);
            while let Some(mut row) = Slot::if_full(pg_sys::ExecProcNode(source)) {
                // Generated columns are written into the slot, and constraints read it by the table's descriptor.
                if copies {
                    own.borrow_from(std::mem::replace(&mut row, own));
                    constraints.prepare(row, is_stored);
                }
                // The source may have written to the table itself.
                writer.borrow_mut().serve(&plan.plan, &*(*estate).es_plannedstmt, plan.scanrelid);
                writer.borrow_mut().start_inserting(table, false);
                pending::push(&writer, row);
                constraints.forget_row();
                (*estate).es_processed += 1;
            }
        }
        null_mut()
    })
}

unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: `begin` initialised the child.
        unsafe { pg_sys::ExecEndNode(node::pointers((*state).custom_ps)[0]) };
    })
}
