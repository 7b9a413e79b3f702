//! `DoricInsert`: the plan node that takes ModifyTable's place for an INSERT that can go a batch at a time.
//!
//! ModifyTable would check NOT NULL and CHECK on the row as given, where they apply to the row as merged. And for an
//! index it needs each row stored at once.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::definition::Definition;
use super::load::{Load, is_watched};
use super::request::{entry, observer};
use super::routing;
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

/// Whether an insert into a table is better off without ModifyTable.
fn gains_from_batches(table: Relation, is_given_batches: bool) -> bool {
    if !table.is_doric() {
        return routing::takes_batches(table);
    }
    let definition = Definition::of(table);
    (is_given_batches || definition.model.merges() || table.class().relhasindex) && !is_watched(table, &definition)
}

/// Puts our node in the place of a finished plan's ModifyTable, if that is a plain INSERT into a keyed, indexed or
/// partitioned table, or of a vectorized query. One inside WITH stays, because the executor finishes those by their own means.
pub fn take_over(statement: &mut pg_sys::PlannedStmt) {
    let Some(write) = Node::at(statement.planTree).and_then(Node::cast::<pg_sys::ModifyTable>) else { return };
    if write.operation != pg_sys::CmdType::CMD_INSERT || observer(write).is_some() {
        return;
    }
    // SAFETY: the plan is finished.
    let is_given_batches = unsafe { crate::plan::batches::may_give_batches(write.plan.lefttree) };
    if gains_from_batches(
        *OpenRelation::open(entry(statement, write.nominalRelation).relid, Lock::Held),
        is_given_batches,
    ) {
        let insert = node::new::<pg_sys::CustomScan>();
        insert.scan.plan = pg_sys::Plan { type_: pg_sys::NodeTag::T_CustomScan, lefttree: null_mut(), ..write.plan };
        insert.scan.scanrelid = write.nominalRelation;
        (insert.custom_plans, insert.methods) = (node::list([write.plan.lefttree]), &raw const PLAN.0);
        statement.planTree = std::ptr::from_mut(insert).cast();
    }
}

#[repr(C)]
struct State {
    scan: pg_sys::CustomScanState,
    /// What routes rows, if they have been. It keeps the partitions open until their AFTER triggers have fired.
    routing: *mut pg_sys::ModifyTableState,
}

unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    guard(|| {
        // SAFETY: all zeros are a valid state.
        let state = unsafe { &mut *pg_sys::palloc0(size_of::<State>()).cast::<State>() };
        (state.scan.ss.ps.type_, state.scan.methods) = (pg_sys::NodeTag::T_CustomScanState, &raw const EXECUTION.0);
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
        // SAFETY: the state is one that `create` made. It is initialised and its table open.
        unsafe {
            let (estate, table) = ((*state).ss.ps.state, Relation::from_raw((*state).ss.ss_currentRelation));
            let plan = &*(*state).ss.ps.plan.cast::<pg_sys::Scan>();
            let target = node::new::<pg_sys::ResultRelInfo>();
            pg_sys::InitResultRelInfo(target, table.raw(), plan.scanrelid, null_mut(), 0);
            let mut load = if table.is_partitioned() {
                let routing = routing::begin(estate, target);
                (*state.cast::<State>()).routing = routing;
                Load::routed(routing, Some(plan))
            } else {
                Load::direct(estate, target, Some(plan))
            };
            load_rows(state, table, &mut load);
        }
        null_mut()
    })
}

/// Gives `load` each of the child's rows.
unsafe fn load_rows(state: *mut pg_sys::CustomScanState, table: Relation, load: &mut Load) {
    // Generated columns are written into the slot, and constraints read it by the table's descriptor.
    let copies = table.descriptor().constraints().is_some() || table.class().relispartition || table.is_partitioned();
    // SAFETY: the caller passes the running state. The planner gave its child the table's row type.
    unsafe {
        let (source, own) = (node::pointers((*state).custom_ps)[0], Slot::from_raw((*state).ss.ss_ScanTupleSlot));
        load.take_batches(source, own);
        let lists = super::partial::announced();
        while let Some(mut row) = Slot::if_full(pg_sys::ExecProcNode(source)) {
            lists.as_ref().inspect(|lists| lists.next_row());
            if copies {
                own.borrow_from(std::mem::replace(&mut row, own));
            }
            let checked = load.check(row);
            load.store(checked);
        }
    }
}

unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
    guard(|| {
        // SAFETY: the state is one that `create` made, and `begin` initialised the child.
        unsafe {
            (*state.cast::<State>()).routing.as_mut().into_iter().for_each(|routing| routing::end(routing));
            pg_sys::ExecEndNode(node::pointers((*state).custom_ps)[0]);
        }
    })
}
