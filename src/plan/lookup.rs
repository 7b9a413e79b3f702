//! `DoricLookup`: finds the row of a unique or aggregate table whose whole key is given, with no index.
//!
//! It only narrows the rows down. All of the table's conditions are still applied to what it finds.

use std::rc::Rc;

use doric_columns::lookup::Probes;
use doric_columns::{Field, Kind, Scalar, Vector, key, numeric};
use pgrx::pg_sys;

use super::methods::{Methods, NO_EXECUTION, run_scan};
use crate::datum::{Codec, SlotFiller};
use crate::pg::catalog::{self, Type};
use crate::pg::evaluator::Executor;
use crate::pg::node::{self, Node};
use crate::pg::relation::{Lock, Relation};
use crate::pg::slot::Slot;
use crate::pg::snapshot::Snapshot;
use crate::pg::{guard, memory, transaction};
use crate::rows::{fetch, serializable};
use crate::store::reader::Reader;
use crate::store::row::Row;
use crate::store::{Directory, Store};
use crate::write::definition::{Definition, StoredColumn};

pub static PLAN: Methods<pg_sys::CustomScanMethods> =
    Methods(pg_sys::CustomScanMethods { CustomName: c"DoricLookup".as_ptr(), CreateCustomScanState: Some(create) });

static EXECUTION: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: c"DoricLookup".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(execute),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    ..NO_EXECUTION
});

#[repr(C)]
struct State {
    base: pg_sys::CustomScanState,
    lookup: *mut Lookup,
}

struct Lookup {
    definition: Rc<Definition>,
    /// The value of each key column.
    values: Vec<(*mut pg_sys::ExprState, Codec)>,
    /// The columns that the plan reads, unless it goes on to lock or change the row and so needs them all.
    some_columns: Option<(Vec<Field>, SlotFiller)>,
    rows: Option<Vec<Row>>,
    /// How many rows have been passed, counting the end as one.
    position: usize,
}

/// The value that a condition says a key column equals.
pub fn value_for(column: &StoredColumn, relation: u32, condition: &pg_sys::RestrictInfo) -> Option<Node> {
    let operation = Node::of(condition.clause).cast::<pg_sys::OpExpr>().filter(|_| !condition.pseudoconstant)?;
    let [left, right] = node::nodes(operation.args).try_into().ok()?;
    let is_column = |side: Node| {
        side.relabeled()
            .cast::<pg_sys::Var>()
            .is_some_and(|var| var.varno == relation as i32 && var.varattno == column.number)
    };
    let (value, relations) = match (is_column(left), is_column(right)) {
        (true, false) => (right, condition.right_relids),
        (false, true) => (left, condition.left_relids),
        _ => return None,
    };
    let (base, (left_type, right_type)) = (column.data_type.base(), catalog::operator_inputs(operation.opno));
    let family = base.operators().family;
    // SAFETY: a catalog look-up.
    let is_equality =
        unsafe { pg_sys::get_op_opfamily_strategy(operation.opno, family) } == pg_sys::BTEqualStrategyNumber as i32;
    // A char(n) is stored with its padding, which a value need not have.
    let is_padded = base.oid == pg_sys::BPCHAROID && base.modifier >= 0;
    let is_comparable = (left_type == right_type || family == pg_sys::INTEGER_BTREE_FAM_OID)
        && operation.inputcollid == base.collation
        && !is_padded;
    // The planner fills in the sides' relations for an operator on two values; a side with none has no set.
    (is_equality
        && is_comparable
        && !node::set_contains(relations, relation as i32)
        && !value.is_volatile_or_set()
        && !value.has_subquery())
    .then_some(value)
}

impl Lookup {
    /// A key column's value in storage. `None` if no row can have it.
    unsafe fn stored_value(&self, at: usize, context: *mut pg_sys::ExprContext) -> Option<Scalar> {
        let (column, (state, codec), mut is_null) =
            (&self.definition.columns[self.definition.key[at]], self.values[at], false);
        // SAFETY: the caller passes the node's context, and the result has the codec's type.
        let value = unsafe {
            let mut datum = pg_sys::ExecEvalExprSwitchContext(state, context, &raw mut is_null);
            if let (Kind::Decimal { scale }, false) = (column.codec.kind, is_null) {
                let round = || {
                    pg_sys::OidFunctionCall2Coll(
                        pg_sys::F_ROUND_NUMERIC_INT4.into(),
                        pg_sys::InvalidOid,
                        datum,
                        i32::from(scale).into(),
                    )
                };
                datum = memory::Context::from_raw((*context).ecxt_per_tuple_memory).run(round);
            }
            codec.with_value(datum, is_null, |value| value.to_scalar())
        };
        match (value, column.codec.kind) {
            (Scalar::Null, _) => None,
            (Scalar::Bytes(bytes), Kind::Decimal { .. }) => numeric::read(&bytes).map(|read| Scalar::Int(read.0)),
            (value, _) if self.definition.hashed.contains(&self.definition.key[at]) => {
                let executor = Executor::new();
                Some(executor.memory().run(|| column.hash(&executor)(value.as_value())))
            }
            (value, _) => Some(value),
        }
    }

    unsafe fn find(&self, directory: &Directory, scan: &pg_sys::ScanState) -> Option<Vec<Row>> {
        let (definition, table) = (&self.definition, directory.store.table);
        // SAFETY: the caller passes the node's state.
        let snapshot = unsafe { Snapshot::borrowed((*scan.ps.state).es_snapshot) };
        let vector = |(at, field): (usize, &Field)| {
            // SAFETY: as above.
            let value = unsafe { self.stored_value(at, scan.ps.ps_ExprContext) }?;
            Some(Vector::from_values(field.kind, [value.as_value()]))
        };
        let probes =
            Probes { keys: definition.order_fields.iter().enumerate().map(vector).collect::<Option<_>>()?, rows: 1 };
        // An old snapshot sees both a row that another has deleted and the one that its own transaction then wrote.
        let is_unique =
            definition.hashed.is_empty() && !(transaction::keeps_one_snapshot() && directory.has_been_written());
        serializable::reading_key(table, || key::stored_hash(&probes.keys, 0), &snapshot);
        let mut rows = Reader::new(directory, &snapshot).find_key(&definition.order_fields, &probes, 0, is_unique);
        rows.retain(|row| !row.is_tombstone(directory.store));
        Some(rows)
    }

    unsafe fn next(&mut self, scan: &pg_sys::ScanState) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: the caller passes the node's state, whose slot has the table's row type.
        let (store, slot, is_forward) = unsafe {
            (
                Store::of(Relation::from_raw(scan.ss_currentRelation)),
                Slot::from_raw(scan.ss_ScanTupleSlot),
                (*scan.ps.state).es_direction >= 0,
            )
        };
        let directory = std::cell::LazyCell::new(|| Directory::open(store, Lock::Read));
        if self.rows.is_none() {
            // SAFETY: as above.
            self.rows = Some(unsafe { self.find(&directory, scan) }.unwrap_or_default());
        }
        let rows = self.rows.as_deref().unwrap_or_default();
        self.position = if is_forward { rows.len().min(self.position) + 1 } else { self.position.saturating_sub(1) };
        let Some(row) = self.position.checked_sub(1).and_then(|at| rows.get(at)) else {
            // SAFETY: the slot is valid.
            return unsafe { pg_sys::ExecClearTuple(slot.raw()) };
        };
        match &mut self.some_columns {
            Some((fields, filler)) => {
                slot.fill(filler, row.scalars(store, fields).iter().map(Scalar::as_value));
                slot.identify(store.table.oid(), Some(row.id));
            }
            None => crate::table_am::slot::store(store, &fetch::values(&directory, row), slot),
        }
        store.table.count(|counts| counts.tuples_fetched += 1);
        slot.raw()
    }
}

unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    // SAFETY: a `State` starts with its base, and all zeros is a valid one.
    guard(|| unsafe { super::methods::new_state::<State>(&EXECUTION.0, crate::table_am::slot::operations()) })
}

unsafe extern "C-unwind" fn begin(state: *mut pg_sys::CustomScanState, estate: *mut pg_sys::EState, _flags: i32) {
    guard(|| {
        // SAFETY: `create` made the state, and the executor has initialised its base from a plan of ours.
        unsafe {
            let (plan, table) = (
                &*(*state).ss.ps.plan.cast::<pg_sys::CustomScan>(),
                Relation::from_raw((*state).ss.ss_currentRelation),
            );
            let definition = Definition::of(table);
            let value = |(value, &at): (Node, &usize)| {
                let (own, codec) = (value.result_type(), definition.columns[at].codec);
                let codec = match codec.kind {
                    Kind::Int if [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID].contains(&own.oid) => {
                        Codec::integer(own.oid)
                    }
                    Kind::Int | Kind::Decimal { .. } => Codec::of(Type::plain(own.base().oid)),
                    _ => codec,
                };
                (pg_sys::ExecInitExpr(value.pointer(), state.cast()), codec)
            };
            let values = node::nodes(plan.custom_exprs).into_iter().zip(&definition.key).map(value).collect();
            let some_columns = ((*(*estate).es_plannedstmt).commandType == pg_sys::CmdType::CMD_SELECT
                && (*estate).es_rowmarks.is_null())
            .then(|| definition.some_columns(&super::columns_read(&plan.scan.plan)));
            (*state.cast::<State>()).lookup =
                memory::tie_to_context(Lookup { definition, values, some_columns, rows: None, position: 0 });
        }
    })
}

unsafe extern "C-unwind" fn execute(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
    unsafe extern "C-unwind" fn next(state: *mut pg_sys::ScanState) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: the state is ours.
        guard(|| unsafe { (*(*state.cast::<State>()).lookup).next(&*state) })
    }
    /// The conditions are all in the plan.
    unsafe extern "C-unwind" fn recheck(_: *mut pg_sys::ScanState, _: *mut pg_sys::TupleTableSlot) -> bool {
        true
    }
    // SAFETY: the state is initialised.
    unsafe { run_scan(state.cast(), Some(next), Some(recheck)) }
}

unsafe extern "C-unwind" fn rescan(state: *mut pg_sys::CustomScanState) {
    // SAFETY: the state is initialised.
    guard(|| unsafe {
        let lookup = &mut *(*state.cast::<State>()).lookup;
        (lookup.rows, lookup.position) = (None, 0);
        pg_sys::ExecScanReScan(state.cast());
    })
}

unsafe extern "C-unwind" fn end(_state: *mut pg_sys::CustomScanState) {}
