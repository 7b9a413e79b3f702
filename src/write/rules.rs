//! How columns merge. PostgreSQL's own operators do the adding and comparing, so results and errors are its own.

use std::cmp::Ordering;
use std::ptr::null_mut;

use doric_columns::merge::{Add, Compare, Rule};
use doric_columns::{Kind, Scalar, Value, numeric};
use doric_options::Function;
use pgrx::pg_sys;

use super::definition::StoredColumn;
use crate::datum::Codec;
use crate::pg::catalog::{self, Type};
use crate::pg::evaluator::{Evaluator, Executor};
use crate::pg::node::{self, Node};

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

    pub fn comparison<'a>(&self, executor: &'a Executor) -> Compare<'a> {
        let compare = self.call(executor, self.data_type.base().operators().compare_function, pg_sys::INT4OID);
        Box::new(move |left, right| compare.evaluate(&[left, right]).cmp(&Scalar::Int(0)))
    }

    pub fn equality<'a>(&self, executor: &'a Executor) -> impl Fn(Value, Value) -> bool + use<'a> {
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
    fn addition<'a>(&self, executor: &'a Executor) -> Add<'a> {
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
        let add = self.evaluator(executor, sum, self.codec);
        // Converting decimals to `numeric` and back costs far more than adding them.
        let decimal = self.data_type.precision_and_scale().filter(|_| matches!(self.codec.kind, Kind::Decimal { .. }));
        let limit = decimal.map_or(0, |(precision, _)| 10u64.pow(precision as u32));
        Box::new(move |stored, arriving| match (stored, arriving) {
            (Value::Int(a), Value::Int(b))
                if limit > 0
                    && !numeric::is_special(a)
                    && !numeric::is_special(b)
                    && (a + b).unsigned_abs() < limit =>
            {
                Scalar::Int(a + b)
            }
            _ => add.evaluate(&[stored, arriving]),
        })
    }

    pub fn rule<'a>(&self, executor: &'a Executor) -> Rule<'a> {
        match self.function {
            None => Rule::Keep,
            Some(Function::Replace) => Rule::Replace,
            Some(Function::ReplaceIfNotNull) => Rule::ReplaceIfNotNull,
            Some(Function::Min) => Rule::Extreme(Ordering::Less, self.comparison(executor)),
            Some(Function::Max) => Rule::Extreme(Ordering::Greater, self.comparison(executor)),
            Some(Function::Sum) => Rule::Sum(self.addition(executor)),
        }
    }
}
