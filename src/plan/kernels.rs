//! The executor's kernels, for work outside any query.

use doric_exec::Order;
use doric_exec::expr::Expr;

use super::compile::{Compiler, Row, Typed};
use crate::pg::catalog::Type;
use crate::pg::node::Node;

/// The order of a type, if threads can compute it.
pub fn order(of: Type) -> Option<Order> {
    Compiler::new(None).order(&Typed::of_type(of))
}

/// An immutable expression of a table's columns, which become their places in `columns`. `None` if it needs PostgreSQL.
pub fn compile(expr: Node, columns: &[(i16, Type)]) -> Option<Expr> {
    let (numbers, values): (Vec<i16>, Vec<Typed>) =
        columns.iter().enumerate().map(|(at, own)| (own.0, Typed::new(Expr::Column(at), own.1))).unzip();
    let compiled = Compiler::new(None).compile(&Row::of_table(&numbers, &values), expr);
    compiled.map(|own| own.expr).filter(|own| !own.needs_host())
}
