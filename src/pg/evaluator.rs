//! Has PostgreSQL evaluate an expression on doric's values.

use std::cell::RefCell;
use std::ptr::null_mut;

use doric_columns::{Scalar, Value};
use pgrx::pg_sys;

use super::catalog::Type;
use super::memory::Context;
use super::node::Node;
use super::slot::Slot;
use crate::datum::{Codec, SlotFiller};

/// An executor state of our own, for work outside a plan.
pub struct Executor(*mut pg_sys::EState);

impl Executor {
    pub fn new() -> Self {
        // SAFETY: it only allocates.
        Self(unsafe { pg_sys::CreateExecutorState() })
    }

    pub fn raw(&self) -> *mut pg_sys::EState {
        self.0
    }

    /// Memory that goes with the state.
    pub fn memory(&self) -> Context {
        // SAFETY: the state is valid until we drop it.
        unsafe { Context::from_raw((*self.0).es_query_cxt) }
    }

    pub fn new_context(&self) -> *mut pg_sys::ExprContext {
        // SAFETY: the state is valid, and frees the context.
        unsafe { pg_sys::CreateExprContext(self.0) }
    }

    /// The context in which index expressions and constraints are evaluated.
    pub fn row_context(&self) -> *mut pg_sys::ExprContext {
        // SAFETY: the state is valid.
        unsafe {
            let known = (*self.0).es_per_tuple_exprcontext;
            if known.is_null() { pg_sys::MakePerTupleExprContext(self.0) } else { known }
        }
    }

    /// Releases what its slots hold. They are not used again.
    pub fn clear_slots(&self) {
        // SAFETY: the state is valid.
        unsafe { pg_sys::ExecResetTupleTable(std::mem::take(&mut (*self.0).es_tupleTable), false) };
    }

    /// A virtual slot that goes with the state.
    pub fn new_slot(&self, descriptor: super::relation::Descriptor) -> Slot {
        // SAFETY: the state and the descriptor are valid.
        self.memory().run(|| unsafe {
            Slot::from_raw(pg_sys::ExecInitExtraTupleSlot(self.0, descriptor.raw(), &raw const pg_sys::TTSOpsVirtual))
        })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // SAFETY: we made the state, and nothing borrowed from it outlives us.
        super::unless_unwinding(|| unsafe {
            self.clear_slots();
            pg_sys::FreeExecutorState(self.0);
        });
    }
}

pub struct Evaluator {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    slot: *mut pg_sys::TupleTableSlot,
    arguments: RefCell<SlotFiller>,
    result: Codec,
}

impl Evaluator {
    /// `expression` refers to its arguments as [`Node::var`]s, from 1.
    ///
    /// # Safety
    /// `context` and the current memory context stay valid while the result is used.
    pub unsafe fn new(
        expression: Node,
        arguments: &[(Type, Codec)],
        result: Codec,
        context: *mut pg_sys::ExprContext,
    ) -> Self {
        // SAFETY: every column of the new descriptor is initialised before the slot uses it.
        let (state, slot) = unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(arguments.len() as i32);
            for (number, (argument, _)) in (1..).zip(arguments) {
                pg_sys::TupleDescInitEntry(descriptor, number, null_mut(), argument.oid, argument.modifier, 0);
            }
            let slot = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsVirtual);
            (pg_sys::ExecInitExpr(expression.pointer(), null_mut()), slot)
        };
        let arguments = RefCell::new(SlotFiller::new(arguments.iter().map(|argument| argument.1).enumerate()));
        Self { state, context, slot, arguments, result }
    }

    pub fn with_result<'a, R>(&self, arguments: impl Iterator<Item = Value<'a>>, take: impl FnOnce(Value) -> R) -> R {
        let mut is_null = false;
        // SAFETY: the constructor's promise. The slot has the arguments' types, and the result has the codec's.
        unsafe {
            self.arguments.borrow_mut().fill(self.slot, arguments);
            (*self.context).ecxt_scantuple = self.slot;
            let datum = pg_sys::ExecEvalExprSwitchContext(self.state, self.context, &raw mut is_null);
            let taken = self.result.with_value(datum, is_null, take);
            pg_sys::MemoryContextReset((*self.context).ecxt_per_tuple_memory);
            taken
        }
    }

    pub fn evaluate(&self, arguments: &[Value]) -> Scalar {
        self.with_result(arguments.iter().copied(), |value| value.to_scalar())
    }
}
