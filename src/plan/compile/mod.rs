//! Compiles PostgreSQL's expressions to the executor's. What has no kernel is hosted: PostgreSQL evaluates it.
//!
//! Invariant: the kind of a result depends only on the expression and its columns, never on a parameter's value or a
//! setting. So what compiled when the plan was made compiles whenever it runs.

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

use doric_columns::{Kind, Scalar, Value, numeric};
use doric_exec::expr::Expr;
use doric_exec::{Kinds, Order};
use foldhash::HashMap;
use pgrx::pg_sys::{self, BOOLOID};

pub use self::comparison::without_padding;
pub use self::hosts::Hosts;
use crate::datum::Codec;
use crate::pg::catalog::Type;
use crate::pg::collation;
use crate::pg::evaluator::Evaluator;
use crate::pg::node::{self, Node};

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

/// What the leaves of a plan node's expressions are.
#[derive(Clone, Default)]
pub struct Row {
    /// The columns of its table or its outer child, and those of its inner child.
    pub outer: Vec<Option<Typed>>,
    pub inner: Vec<Option<Typed>>,
    /// Aggregates, window functions and subqueries.
    pub known: Vec<(Node, Typed)>,
}

type Scope<'a> = &'a Row;

/// Columns that stand in for an exact sum or mean, which is slow to make for each of many groups.
#[derive(Clone)]
pub struct Shortcuts {
    /// A float that is close to it.
    pub estimate: usize,
    /// A decimal, with its scale, that equals it unless it is too large.
    pub clamped: Option<(Expr, u8)>,
}

/// How a query may have to be started again. With any of these, it does all its work before it gives a row.
#[derive(Default, Clone, Copy)]
pub struct Risks {
    /// A decimal may turn out too large.
    pub is_hopeful: bool,
    /// It evaluates expressions on rows that PostgreSQL might not, so an error may be false.
    pub is_eager: bool,
    /// Its values may turn out to need PostgreSQL's executor.
    pub may_be_unsuited: bool,
}

#[derive(Default)]
pub struct Compiler {
    pub kinds: Kinds,
    pub hosts: Hosts,
    /// The parameters through which a subquery reads the outer query's columns.
    pub bound: Vec<(i32, Typed)>,
    /// By column.
    pub shortcuts: HashMap<usize, Shortcuts>,
    /// Whether decimals may be taken to fit where their types do not prove it.
    pub may_hope: bool,
    pub risks: Risks,
    /// Absent while planning, when parameters have no values.
    context: Option<*mut pg_sys::ExprContext>,
    depth: usize,
}

impl Row {
    pub fn of(columns: Vec<Typed>) -> Self {
        Self { outer: columns.into_iter().map(Some).collect(), ..Self::default() }
    }

    /// Some columns of a table, by number.
    pub fn of_table(numbers: &[i16], columns: &[Typed]) -> Self {
        let mut outer = vec![None; numbers.iter().max().map_or(0, |&last| last as usize)];
        numbers.iter().zip(columns).for_each(|(&number, column)| outer[number as usize - 1] = Some(column.clone()));
        Self { outer, ..Self::default() }
    }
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

    pub fn constant(self, value: Scalar) -> Self {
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
    pub fn new(context: Option<*mut pg_sys::ExprContext>) -> Self {
        Self { hosts: Hosts::new(context), context, ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        self.context.is_some()
    }

    pub fn estate(&self) -> Option<&'static pg_sys::EState> {
        // SAFETY: the context is the executor's.
        self.context.map(|context| unsafe { &*(*context).ecxt_estate })
    }

    fn bound_value(&self, parameter: &pg_sys::Param) -> Option<&Typed> {
        let own = self.bound.iter().rfind(|own| own.0 == parameter.paramid);
        own.filter(|_| parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC).map(|own| &own.1)
    }

    /// Whether an expression of a subquery reads the outer query's columns.
    pub fn is_correlated(&self, node: Node) -> bool {
        !self.bound.is_empty() && node.find_all().into_iter().any(|own| self.bound_value(own).is_some())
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
    pub fn filter(&mut self, scope: Scope, node: Node, is_reached: impl FnOnce(&Self) -> bool) -> Expr {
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
        self.compile(scope, node).expect("any expression of a table's columns compiles").expr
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
    fn leaf(&self, scope: Scope, node: Node) -> Option<Option<Typed>> {
        // A column can carry another collation than its own.
        let typed = |own: &Typed| Typed { data_type: node.result_type(), ..own.clone() };
        if let Some(known) = scope.known.iter().find(|known| known.0.equals(node)) {
            return Some(Some(known.1.clone()));
        }
        if let Some(var) = node.cast::<pg_sys::Var>() {
            let columns = if var.varno == pg_sys::INNER_VAR { &scope.inner } else { &scope.outer };
            return Some(columns.get((var.varattno as usize).wrapping_sub(1)).and_then(Option::as_ref).map(typed));
        }
        let is_result =
            node.is::<pg_sys::Aggref>() || node.is::<pg_sys::WindowFunc>() || node.is::<pg_sys::GroupingFunc>();
        if is_result || node.is::<pg_sys::SubPlan>() {
            return Some(None);
        }
        self.bound_value(node.cast()?).map(|own| Some(typed(own)))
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
        is_complete.then(|| self.hosts.add(formula, leaves.into_iter().map(|leaf| leaf.1).collect(), result, node))
    }

    fn compile_all(&mut self, scope: Scope, nodes: *mut pg_sys::List) -> Option<Vec<Typed>> {
        node::nodes(nodes).into_iter().map(|node| self.compile(scope, node)).collect()
    }

    fn native(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        let data_type = node.result_type();
        if let Some(value) = node.with_constant(|value| value.to_scalar()) {
            return Some(Typed::of_type(data_type).constant(value));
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
        if let Some(result) = self.numeric(scope, node) {
            return result;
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
