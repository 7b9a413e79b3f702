//! Compiles PostgreSQL's expressions to the executor's. What has no kernel is hosted: PostgreSQL evaluates it.
//!
//! Invariant: the kind of a result depends only on the expression, never on a parameter's value or a setting. So
//! what compiled when the plan was made compiles whenever it runs.

mod call;
mod comparison;
mod conditional;
mod decimal;
mod functions;
mod hosts;
mod jsonb;
mod math;
mod membership;
mod patterns;
mod regular;
mod text;
mod time;

use doric_columns::{Field, Kind, Scalar, Value, numeric};
use doric_exec::Order;
use doric_exec::expr::Expr;
use pgrx::pg_sys::{self, BOOLOID};

pub use self::comparison::without_padding;
pub use self::hosts::Hosts;
use crate::datum::{self, Codec};
use crate::pg::catalog::Type;
use crate::pg::collation;
use crate::pg::evaluator::Evaluator;
use crate::pg::node::{self, Node};
use crate::pg::relation::Descriptor;

/// Deeper expressions are hosted, which bounds the stack that threads need.
const MAX_DEPTH: usize = 100;

/// The types whose SQL order is their storage order.
const ORDERED_IN_STORAGE: [pg_sys::Oid; 11] = [
    BOOLOID,
    pg_sys::INT2OID,
    pg_sys::INT4OID,
    pg_sys::INT8OID,
    pg_sys::MONEYOID,
    pg_sys::DATEOID,
    pg_sys::TIMEOID,
    pg_sys::TIMESTAMPOID,
    pg_sys::TIMESTAMPTZOID,
    pg_sys::UUIDOID,
    pg_sys::BYTEAOID,
];

#[derive(Debug, Clone)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: Type,
    pub codec: Codec,
    /// For a decimal, the most digits that it can have.
    pub precision: u8,
}

/// What the leaves of an expression are.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Table,
    /// Group keys and aggregates.
    Groups(&'a [(Node, Typed)]),
}

pub struct Compiler {
    descriptor: Descriptor,
    /// The table's columns that have been referred to.
    pub fields: Vec<Field>,
    pub hosts: Hosts,
    /// Absent while planning, when parameters have no values.
    context: Option<*mut pg_sys::ExprContext>,
    depth: usize,
}

impl Typed {
    pub fn new(expr: Expr, data_type: Type) -> Self {
        let precision = data_type.base().precision_and_scale().map_or(0, |(precision, _)| precision as u8);
        Self { expr, data_type, codec: Codec::of(data_type), precision }
    }

    /// A NULL of the type.
    pub fn of_type(data_type: Type) -> Self {
        Self::new(Expr::Column(0), data_type).constant(Scalar::Null)
    }

    fn constant(self, value: Scalar) -> Self {
        Self { expr: Expr::Const(self.codec.kind, value), ..self }
    }

    fn boolean(expr: Expr) -> Self {
        Self::new(expr, Type::plain(BOOLOID))
    }

    fn oid(&self) -> pg_sys::Oid {
        self.data_type.base().oid
    }

    fn value(&self) -> Option<Value<'_>> {
        if let Expr::Const(_, value) = &self.expr { Some(value.as_value()) } else { None }
    }
}

impl Compiler {
    pub fn new(descriptor: Descriptor, context: Option<*mut pg_sys::ExprContext>) -> Self {
        Self { descriptor, fields: Vec::new(), hosts: Hosts::new(context), context, depth: 0 }
    }

    pub fn is_running(&self) -> bool {
        self.context.is_some()
    }

    pub fn column(&mut self, number: i16) -> Typed {
        let column = self.descriptor.column(number).expect("a plan refers to columns that exist");
        let (field, _) = datum::field(self.descriptor, column);
        let index = self.fields.iter().position(|known| known.id == field.id).unwrap_or_else(|| {
            self.fields.push(field);
            self.fields.len() - 1
        });
        Typed::new(Expr::Column(index), column.data_type())
    }

    /// The value of an expression that reads no column; NULL while planning.
    pub fn evaluate_now(&mut self, node: Node) -> Scalar {
        // SAFETY: the node that is running owns the context, and its memory is current.
        let evaluator =
            self.context.map(|context| unsafe { Evaluator::new(node, &[], Codec::of(node.result_type()), context) });
        evaluator.map_or(Scalar::Null, |evaluator| evaluator.evaluate(&[]))
    }

    /// The order of a value's type, if threads can compute it.
    pub fn order(&self, value: &Typed) -> Option<Order> {
        match (value.codec.kind, value.oid()) {
            (Kind::Float, _) => Some(Order::Float),
            (Kind::Decimal { .. }, _) => Some(Order::Storage),
            (_, pg_sys::TEXTOID | pg_sys::VARCHAROID) => collation::order(value.data_type.collation),
            (_, pg_sys::BPCHAROID) => {
                collation::order(value.data_type.collation).map(|order| Order::Padded(order.into()))
            }
            (_, pg_sys::NUMERICOID) => Some(Order::Numeric),
            (_, oid) => ORDERED_IN_STORAGE.contains(&oid).then_some(Order::Storage),
        }
    }

    /// A condition on the table. What it compares a column with is evaluated now, so that bounds can answer it.
    /// That could fail, so first `is_reached` tells whether PostgreSQL would evaluate it on any row.
    pub fn filter(&mut self, node: Node, is_reached: impl FnOnce(&Self) -> bool) -> Expr {
        let operands = node.cast::<pg_sys::OpExpr>().map(|call| call.args);
        let operands = operands.or(node.cast::<pg_sys::ScalarArrayOpExpr>().map(|call| call.args));
        let candidates = [node].into_iter().chain(node::nodes(operands.unwrap_or_default()));
        let known: Vec<Node> =
            candidates.filter(|own| !own.is::<pg_sys::Const>() && own.find_all::<pg_sys::Var>().is_empty()).collect();
        // The planner has evaluated those without parameters already, to estimate the condition.
        let is_safe = |own: &Node| {
            own.cast().map_or_else(|| own.find_all::<pg_sys::Param>().is_empty(), |own| self.is_at_hand(own))
        };
        if self.is_running() && !known.iter().all(is_safe) && !is_reached(self) {
            return Expr::Const(Kind::Int, Scalar::Int(0));
        }
        let is_known = |own: Node| known.iter().any(|known| known.pointer::<()>() == own.pointer());
        let node =
            if known.is_empty() { node } else { node.rewrite(|own| is_known(own).then(|| self.as_constant(own))) };
        self.compile(Scope::Table, node).expect("any expression of a table's columns compiles").expr
    }

    fn as_constant(&mut self, node: Node) -> Node {
        Node::constant(node.result_type(), self.evaluate_now(node).as_value())
    }

    /// `None` only if the expression has a leaf that is not in the scope.
    pub fn compile(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        if let Some(leaf) = self.leaf(scope, node) {
            return leaf;
        }
        let hosted_before = self.hosts.count();
        self.depth += 1;
        let native = (self.depth < MAX_DEPTH).then(|| self.native(scope, node)).flatten();
        self.depth -= 1;
        native.or_else(|| {
            self.hosts.truncate(hosted_before);
            self.hosted(scope, node, Typed::of_type(node.result_type()))
        })
    }

    /// `Some` if the node is a leaf: with its value, if the scope has one.
    fn leaf(&mut self, scope: Scope, node: Node) -> Option<Option<Typed>> {
        match scope {
            // A column can carry another collation than its own.
            Scope::Table => node
                .cast::<pg_sys::Var>()
                .map(|var| Some(Typed { data_type: node.result_type(), ..self.column(var.varattno) })),
            Scope::Groups(results) => {
                let known = results
                    .iter()
                    .find(|result| !node.is::<pg_sys::Const>() && result.0.equals(node))
                    .map(|result| result.1.clone());
                (known.is_some() || node.is::<pg_sys::Var>() || node.is::<pg_sys::Aggref>()).then_some(known)
            }
        }
    }

    /// Leaves the whole of `node` to PostgreSQL. Its value has the form of `result`.
    fn hosted(&mut self, scope: Scope, node: Node, result: Typed) -> Option<Typed> {
        let (mut leaves, mut is_complete): (Vec<(Node, Typed)>, _) = (Vec::new(), true);
        let formula = node.rewrite(|own| {
            let known = leaves.iter().position(|leaf| leaf.0.equals(own));
            let index = match known {
                Some(index) => index,
                None => {
                    let leaf = self.leaf(scope, own)?;
                    is_complete &= leaf.is_some();
                    leaves.push((own, leaf.unwrap_or_else(|| Typed::of_type(own.result_type()))));
                    leaves.len() - 1
                }
            };
            Some(Node::var(index + 1, own.result_type()))
        });
        is_complete
            .then(|| self.hosts.add(formula, leaves.into_iter().map(|leaf| leaf.1).collect(), result, Some(node)))
    }

    fn compile_all(&mut self, scope: Scope, nodes: *mut pg_sys::List) -> Option<Vec<Typed>> {
        node::nodes(nodes).into_iter().map(|node| self.compile(scope, node)).collect()
    }

    fn native(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        let data_type = node.result_type();
        if let Some(constant) = node.cast::<pg_sys::Const>() {
            let typed = Typed::of_type(data_type);
            // SAFETY: a constant holds a datum of its type.
            let value =
                unsafe { typed.codec.with_value(constant.constvalue, constant.constisnull, |value| value.to_scalar()) };
            return Some(typed.constant(value));
        }
        if let Some(parameter) = node.cast::<pg_sys::Param>() {
            return self.is_at_hand(parameter).then(|| Typed::of_type(data_type).constant(self.evaluate_now(node)));
        }
        if let Some(relabel) = node.cast::<pg_sys::RelabelType>() {
            let (inner, own) = (self.compile(scope, Node::of(relabel.arg))?, Typed::of_type(data_type));
            let is_numeric = [inner.oid(), own.oid()] == [pg_sys::NUMERICOID; 2];
            let keeps_padding = inner.oid() == pg_sys::BPCHAROID && own.oid() == pg_sys::BPCHAROID;
            let data_type = if keeps_padding {
                Type { modifier: inner.data_type.base().modifier, ..data_type.base() }
            } else {
                data_type
            };
            return (is_numeric || inner.codec == own.codec).then_some(Typed { data_type, ..inner });
        }
        if let Some(call) = node.cast::<pg_sys::OpExpr>() {
            return self.operator(scope, call);
        }
        if let Some(call) = node.cast::<pg_sys::FuncExpr>() {
            return self.function(scope, call);
        }
        if let Some(call) = node.cast::<pg_sys::ScalarArrayOpExpr>() {
            return self.membership(scope, call).map(Typed::boolean);
        }
        if let Some(cast) = node.cast::<pg_sys::CoerceViaIO>() {
            return Some(Typed::new(text::cast(&self.compile(scope, Node::of(cast.arg))?, data_type.oid)?, data_type));
        }
        self.conditional(scope, node)
    }

    /// Whether reading a parameter cannot fail. That of a subquery runs it, which must wait until a row needs it.
    fn is_at_hand(&self, parameter: &pg_sys::Param) -> bool {
        match (parameter.paramkind, self.context) {
            // SAFETY: the executor has a value for each of the plan's parameters.
            (pg_sys::ParamKind::PARAM_EXEC, Some(context)) => unsafe {
                (*(*context).ecxt_param_exec_vals.add(parameter.paramid as usize)).execPlan.is_null()
            },
            _ => true,
        }
    }
}

/// A `numeric` constant's value times `10^scale`, and that scale.
fn numeric_constant(constant: &Typed) -> Option<(i64, u8)> {
    match (constant.value()?, constant.codec.kind) {
        (Value::Int(scaled), Kind::Decimal { scale }) => Some((scaled, scale)),
        (Value::Bytes(bytes), _) if constant.oid() == pg_sys::NUMERICOID => numeric::read(bytes),
        _ => None,
    }
}
