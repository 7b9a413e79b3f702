//! How columns merge. PostgreSQL's own operators do the adding and comparing, so results and errors are its own.

use std::cell::LazyCell;
use std::cmp::Ordering;
use std::ptr::null_mut;

use doric_columns::merge::{Compare, Rule};
use doric_columns::{Batch, Kind, Scalar, Value, Vector};
use doric_options::Function;
use pgrx::pg_sys;

use super::definition::{Definition, StoredColumn};
use crate::datum::Codec;
use crate::pg::catalog::{self, Type};
use crate::pg::evaluator::{Evaluator, Executor};
use crate::pg::node::{self, Node};

const ORDERED_AS_STORED: [pg_sys::Oid; 6] =
    [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID, pg_sys::DATEOID, pg_sys::TIMESTAMPOID, pg_sys::TIMESTAMPTZOID];

impl StoredColumn {
    fn arguments(&self) -> [Node; 2] {
        [1, 2].map(|number| Node::var(number, self.data_type.base()))
    }

    /// Evaluates an expression of two of the column's values.
    fn evaluator(&self, executor: &Executor, expression: Node, result: Codec) -> Evaluator {
        // SAFETY: every closure made here borrows the executor, whose memory is current and holds the context.
        unsafe { Evaluator::new(expression, &[(self.data_type.base(), self.codec); 2], result, executor.new_context()) }
    }

    fn call(&self, executor: &Executor, function: pg_sys::Oid, result: pg_sys::Oid) -> Evaluator {
        let call = Node::call(function, result, &self.arguments(), self.data_type.collation);
        self.evaluator(executor, call, Codec::of(Type::plain(result)))
    }

    pub fn comparison<'a>(&'a self, executor: &'a Executor) -> Compare<'a> {
        if ORDERED_AS_STORED.contains(&self.data_type.oid) || matches!(self.codec.kind, Kind::Decimal { .. }) {
            return Box::new(|left, right| left.cmp(&right));
        }
        let compare =
            LazyCell::new(|| self.call(executor, self.data_type.base().operators().compare_function, pg_sys::INT4OID));
        Box::new(move |left, right| compare.evaluate(&[left, right]).cmp(&Scalar::Int(0)))
    }

    fn equality<'a>(&self, executor: &'a Executor) -> impl Fn(Value, Value) -> bool + use<'a> {
        let equal =
            self.call(executor, catalog::operator_function(self.data_type.base().operators().equal), pg_sys::BOOLOID);
        move |left, right| left == right || equal.evaluate(&[left, right]) == Scalar::Int(1)
    }

    /// The hash that equal values share. Hash partitioning relies on it too, so PostgreSQL keeps it stable.
    pub fn hash<'a>(&self, executor: &'a Executor) -> impl Fn(Value) -> Scalar + use<'a> {
        let (base, int8) = (self.data_type.base(), Type::plain(pg_sys::INT8OID));
        let call = Node::call(
            base.operators().hash_function,
            int8.oid,
            &[Node::var(1, base), Node::var(2, int8)],
            base.collation,
        );
        // SAFETY: the closure borrows the executor, whose memory is current and holds the context.
        let hash = unsafe {
            Evaluator::new(
                call,
                &[(base, self.codec), (int8, Codec::of(int8))],
                Codec::of(int8),
                executor.new_context(),
            )
        };
        move |value| hash.evaluate(&[value, Value::Int(0)])
    }

    /// `stored + arriving`, assigned to the column.
    fn sum_evaluator(&self, executor: &Executor) -> Evaluator {
        let ([left, right], Type { oid, modifier, .. }) = (self.arguments(), self.data_type);
        let name = node::node_list(&["pg_catalog", "+"].map(Node::string));
        let (context, form) =
            (pg_sys::CoercionContext::COERCION_ASSIGNMENT, pg_sys::CoercionForm::COERCE_IMPLICIT_CAST);
        // SAFETY: the parser's own steps, on valid nodes. The column's type has `+`, which returns its base type.
        let sum = unsafe {
            let state = pg_sys::make_parsestate(null_mut());
            let sum = Node::of(pg_sys::make_op(state, name, left.pointer(), right.pointer(), null_mut(), -1));
            Node::of(pg_sys::coerce_to_target_type(
                state,
                sum.pointer(),
                sum.result_type().oid,
                oid,
                modifier,
                context,
                form,
                -1,
            ))
        };
        self.evaluator(executor, sum, self.codec)
    }

    fn sum<'a>(&'a self, executor: &'a Executor) -> Rule<'a> {
        let add = LazyCell::new(|| self.sum_evaluator(executor));
        // Sums of integers and decimals that plainly fit need no call, nor a conversion to `numeric` and back.
        let limit = match (self.data_type.oid, self.codec.kind, self.data_type.precision_and_scale()) {
            (pg_sys::INT2OID, ..) => 1 << 15,
            (pg_sys::INT4OID, ..) => 1 << 31,
            (pg_sys::INT8OID, ..) => 1 << 63,
            (_, Kind::Decimal { .. }, Some((precision, _))) => 10u64.pow(precision as u32),
            _ => 0,
        };
        Rule::Sum(limit, Box::new(move |stored, arriving| add.evaluate(&[stored, arriving])))
    }

    fn rule<'a>(&'a self, executor: &'a Executor) -> Rule<'a> {
        match self.function {
            None if self.needs_hash() => Rule::Keep,
            // The stored key has the same bytes, and need not be read.
            None => Rule::Replace,
            Some(Function::Replace) => Rule::Replace,
            Some(Function::ReplaceIfNotNull) => Rule::ReplaceIfNotNull,
            Some(Function::Min) => Rule::Extreme(Ordering::Less, self.comparison(executor)),
            Some(Function::Max) => Rule::Extreme(Ordering::Greater, self.comparison(executor)),
            Some(Function::Sum) => self.sum(executor),
        }
    }
}

impl Definition {
    /// One for each field.
    pub fn rules<'a>(&'a self, executor: &'a Executor) -> Vec<Rule<'a>> {
        let hidden = (self.columns.len()..self.layout.fields.len()).map(|_| Rule::Replace);
        self.columns.iter().map(|column| column.rule(executor)).chain(hidden).collect()
    }

    /// Adds the hidden columns to a batch of the table's own.
    pub fn with_hidden_columns(&self, mut batch: Batch) -> Batch {
        for &column in &self.hashed {
            let executor = Executor::new();
            let hash = || batch.columns[column].iter().map(self.columns[column].hash(&executor)).collect();
            let hashes: Vec<Scalar> = executor.memory().run(hash);
            batch.columns.push(Vector::from_values(Kind::Int, hashes.iter().map(Scalar::as_value)));
        }
        batch.columns.extend(self.tombstone_field().map(|_| Vector::constant(Kind::Int, Value::Null, batch.rows)));
        batch
    }

    /// The columns that rows are sorted by, given a batch that starts with the table's own.
    pub fn keys_of(&self, given: &Batch) -> Vec<Vector> {
        let own = Batch { rows: given.rows, columns: given.columns[..self.columns.len()].to_vec() };
        self.layout.keys(&if self.hashed.is_empty() { own } else { self.with_hidden_columns(own) })
    }

    /// Whether two rows of some columns that have the same key in storage really have the same key.
    pub fn same_key<'a>(
        &self,
        column: &dyn Fn(usize) -> &'a Vector,
        executor: &'a Executor,
    ) -> impl Fn(u32, u32) -> bool + use<'a> {
        let equality = |&at: &usize| (column(at), self.columns[at].equality(executor));
        let equalities: Vec<_> = self.hashed.iter().map(equality).collect();
        move |a, b| equalities.iter().all(|(values, equal)| equal(values.get(a as usize), values.get(b as usize)))
    }
}
