//! The nodes that stand for one of PostgreSQL's own: `DoricJoin`, `DoricAggregate` and the like.
//!
//! The topmost of them translates all below it that it can, so the others never run by themselves. If that fails, or
//! the query gives up before its first row, PostgreSQL's node runs instead.

use std::ffi::CStr;
use std::sync::Arc;

use doric_exec::{Counters, Error};
use pgrx::pg_sys;

use super::compile::Risks;
use super::execution::{Execution, Workspace};
use super::methods::{Methods, NO_EXECUTION, new_state};
use super::notes::Notes;
use super::tree::PlanNode;
use super::{errors, explain};
use crate::pg::node;
use crate::pg::slot::Slot;
use crate::pg::{self, guard, memory};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Join,
    /// Stands for a node only to turn the subqueries in its expressions into joins.
    Subquery,
    Aggregate,
    Sort,
    Window,
    /// Drops those of a node's rows that cannot be among the first N.
    TopN,
}

const OPERATORS: [Operator; 6] =
    [Operator::Join, Operator::Subquery, Operator::Aggregate, Operator::Sort, Operator::Window, Operator::TopN];

const fn plan_methods(name: &'static CStr) -> pg_sys::CustomScanMethods {
    pg_sys::CustomScanMethods { CustomName: name.as_ptr(), CreateCustomScanState: Some(create) }
}

pub static PLANS: Methods<[pg_sys::CustomScanMethods; 6]> = Methods([
    plan_methods(c"DoricJoin"),
    plan_methods(c"DoricSubquery"),
    plan_methods(c"DoricAggregate"),
    plan_methods(c"DoricSort"),
    plan_methods(c"DoricWindow"),
    plan_methods(c"DoricTopN"),
]);

static EXECUTION: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: c"Doric".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(execute),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    MarkPosCustomScan: Some(mark),
    RestrPosCustomScan: Some(restore),
    ExplainCustomScan: Some(describe),
    ..NO_EXECUTION
});

#[repr(C)]
struct State {
    base: pg_sys::CustomScanState,
    /// That of the node that it stands for.
    wrapped: *mut pg_sys::PlanState,
    running: *mut Running,
}

pub struct Running {
    node: PlanNode,
    pub notes: Notes,
    pub counters: Arc<Counters>,
    /// Why PostgreSQL's node runs instead, from now on.
    pub fallback: Option<String>,
    /// Whether it is likely to be read again with the same parameters.
    is_reread: bool,
    execution: Option<(Workspace, Execution)>,
    spare_workspace: Option<Workspace>,
}

impl Operator {
    pub fn of(node: PlanNode) -> Option<Self> {
        let methods = node.cast::<pg_sys::CustomScan>()?.methods;
        OPERATORS.into_iter().find(|own| own.methods() == methods)
    }

    pub fn methods(self) -> *const pg_sys::CustomScanMethods {
        &raw const PLANS.0[self as usize]
    }
}

pub fn is_operator(node: PlanNode) -> bool {
    Operator::of(node).is_some()
}

/// # Safety
/// `state` is an operator's, and `begin` has started the node that it stands for.
pub unsafe fn wrapped_state(state: *mut pg_sys::PlanState) -> *mut pg_sys::PlanState {
    // SAFETY: the caller's promise.
    unsafe { (*state.cast::<State>()).wrapped }
}

/// The execution of an operator that has been started, if it gives the operator's own rows.
pub fn whole<'a>(node: PlanNode) -> Option<(Workspace, &'a mut Execution)> {
    // SAFETY: the node is an operator that has been started.
    let running =
        is_operator(node).then(|| unsafe { Running::of(node.raw_state()) }).filter(|own| own.notes.is_whole)?;
    running.execution().map(|own| (own.0, &mut own.1))
}

impl Running {
    /// # Safety
    /// `state` is one that `create` made and `begin` has completed.
    unsafe fn of<'a, T>(state: *mut T) -> &'a mut Self {
        // SAFETY: the caller's promise.
        unsafe { &mut *(*state.cast::<State>()).running }
    }

    fn state(&self) -> &'static pg_sys::ScanState {
        // SAFETY: the node is a CustomScan.
        unsafe { &*self.node.raw_state().cast() }
    }

    /// `Ok(None)` if it is worth trying again without hoping that decimals stay small.
    fn try_to_start(&self, workspace: Workspace, may_hope: bool) -> Result<Option<Execution>, String> {
        let mut translator = workspace.translator(may_hope);
        let rows = translator.root(self.node)?;
        let limit = self.notes.sort.is_none().then(|| translator.limit(&self.notes.limit)).flatten();
        let Risks { is_hopeful: hopes, is_eager, may_be_unsuited } = translator.compiler.risks;
        let may_give_up = is_eager || may_be_unsuited;
        if (may_give_up || hopes) && translator.links.has_inputs() && !self.notes.may_rerun {
            return if may_give_up { Err("a volatile function might be called twice".into()) } else { Ok(None) };
        }
        let mut execution = Execution::new(translator, rows, 0.., limit, &self.counters);
        let Some(error) = (may_give_up || hopes || self.is_reread).then(|| execution.collect()).and_then(Result::err)
        else {
            return Ok(Some(execution));
        };
        let outcome = match error {
            Error::Outgrown => Ok(None),
            Error::Unsuited(reason) => Err(reason.into()),
            _ if is_eager && errors::is_from_values(&error) => Err("an error in a row that may not be needed".into()),
            _ => execution.links.raise(error),
        };
        execution.links.rewind_inputs();
        outcome
    }

    /// The execution, unless PostgreSQL's node runs instead.
    #[inline]
    fn execution(&mut self) -> Option<&mut (Workspace, Execution)> {
        if self.execution.is_none() && self.fallback.is_none() {
            self.start();
        }
        self.execution.as_mut()
    }

    #[cold]
    fn start(&mut self) {
        // SAFETY: the node has been started.
        let workspace =
            *self.spare_workspace.get_or_insert_with(|| unsafe { Workspace::new((*self.node.raw_state()).state) });
        let attempt = |may_hope| workspace.memory.run(|| self.try_to_start(workspace, may_hope)).transpose();
        match attempt(true).or_else(|| attempt(false)).expect("only a hope can fail") {
            Ok(execution) => self.execution = Some((workspace, execution)),
            Err(reason) => self.fallback = Some(reason),
        }
    }

    /// The next row, or an empty slot.
    #[inline]
    fn next_row(&mut self) -> *mut pg_sys::TupleTableSlot {
        let (state, is_whole) = (self.state(), self.notes.is_whole);
        let (result, scanned, context) = (state.ps.ps_ResultTupleSlot, state.ss_ScanTupleSlot, state.ps.ps_ExprContext);
        // SAFETY: both slots are virtual. An execution gives the node's own targets if it is whole, and else those of
        // the node that it stands for, which the scan slot has.
        unsafe {
            loop {
                pg::check_for_interrupts();
                let has_row = match self.execution() {
                    Some((workspace, execution)) if is_whole => match execution.next_row(*workspace, result) {
                        true => return result,
                        false => false,
                    },
                    Some((workspace, execution)) => execution.next_row(*workspace, scanned),
                    None => {
                        let row = Slot::if_full(pg_sys::ExecProcNode(wrapped_state(self.node.raw_state())));
                        row.inspect(|&row| Slot::from_raw(scanned).borrow_from(row)).is_some()
                    }
                };
                if !has_row {
                    return pg_sys::ExecClearTuple(result);
                }
                pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
                (*context).ecxt_scantuple = scanned;
                if state.ps.qual.is_null() || pg_sys::ExecQual(state.ps.qual, context) {
                    return if state.ps.ps_ProjInfo.is_null() {
                        scanned
                    } else {
                        pg_sys::ExecProject(state.ps.ps_ProjInfo)
                    };
                }
                state.ps.instrument.as_mut().into_iter().for_each(|instrument| instrument.nfiltered1 += 1.0);
            }
        }
    }

    fn stop(&mut self) {
        self.execution.take().into_iter().for_each(|(workspace, execution)| workspace.end(execution));
    }

    fn rescan(&mut self) {
        let (changed, inner) = (self.state().ps.chgParam, self.node.unwrapped());
        if let Some((_, execution)) = &mut self.execution {
            if changed.is_null() && execution.rewind() {
                return;
            }
            execution.links.rewind_inputs();
        }
        self.stop();
        if !changed.is_null() {
            // SAFETY: the state is initialised, and the set is the executor's.
            unsafe { pg_sys::UpdateChangedParamSet(inner.raw_state(), changed) };
        }
        inner.rescan();
    }
}

unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    // SAFETY: a `State` starts with its base, and all zeros is a valid one.
    guard(|| unsafe { new_state::<State>(&EXECUTION.0, std::ptr::null()) })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, estate: *mut pg_sys::EState, flags: i32) {
    // SAFETY: `create` made the state, and the executor has initialised its base.
    guard(|| unsafe {
        let (own, node) = (&mut *state.cast::<State>(), PlanNode::started(state.cast()));
        own.wrapped = pg_sys::ExecInitNode(node.plan().lefttree, estate, flags);
        let has = |flag: u32| flags.cast_unsigned() & flag != 0;
        let moves_back = has(pg_sys::EXEC_FLAG_BACKWARD | pg_sys::EXEC_FLAG_MARK);
        own.running = memory::tie_to_context(Running {
            node,
            notes: Notes::of(&*node.raw_plan().cast()),
            counters: Arc::default(),
            fallback: moves_back.then(|| "its rows may be read backward".into()),
            is_reread: has(pg_sys::EXEC_FLAG_REWIND),
            execution: None,
            spare_workspace: None,
        });
        let (hidden, shown) = explain::parts(node);
        own.base.custom_ps = node::list(shown.into_iter().map(PlanNode::raw_state));
        for inner in hidden.into_iter().filter_map(PlanNode::state) {
            own.base.ss.ps.subPlan = pg_sys::list_concat(own.base.ss.ps.subPlan, inner.subPlan);
        }
    })
}

unsafe extern "C-unwind" fn execute(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: the state is initialised.
    guard(|| unsafe { Running::of(state) }.next_row())
}

unsafe extern "C-unwind" fn rescan(state: *mut pg_sys::CustomScanState) {
    // SAFETY: the state is initialised.
    guard(|| unsafe { Running::of(state) }.rescan())
}

unsafe extern "C-unwind" fn mark(state: *mut pg_sys::CustomScanState) {
    // SAFETY: the state is initialised. A node that may be marked never runs vectorized.
    guard(|| unsafe { pg_sys::ExecMarkPos(wrapped_state(state.cast())) })
}

unsafe extern "C-unwind" fn restore(state: *mut pg_sys::CustomScanState) {
    // SAFETY: as for `mark`.
    guard(|| unsafe { pg_sys::ExecRestrPos(wrapped_state(state.cast())) })
}

unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
    // SAFETY: the state is initialised.
    guard(|| unsafe {
        Running::of(state).stop();
        pg_sys::ExecEndNode(wrapped_state(state.cast()));
    })
}

unsafe extern "C-unwind" fn describe(
    state: *mut pg_sys::CustomScanState,
    ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
) {
    // SAFETY: the state is initialised, and the other arguments are EXPLAIN's.
    guard(|| unsafe {
        let running = Running::of(state);
        running.execution.iter().for_each(|own| own.1.report_rows());
        explain::Explain::new(running.node, ancestors, output).operator(running);
    })
}
