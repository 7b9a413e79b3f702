//! The expressions that PostgreSQL evaluates for the executor, on the backend thread.

use doric_columns::{Vector, VectorBuilder};
use doric_exec::expr::Expr;
use once_cell::unsync::OnceCell;
use pgrx::pg_sys;

use super::Typed;
use crate::datum::Codec;
use crate::pg::catalog::Type;
use crate::pg::evaluator::Evaluator;
use crate::pg::node::Node;

struct Hosted {
    /// Refers to its arguments as columns.
    formula: Node,
    arguments: Vec<(Type, Codec)>,
    result: Codec,
    /// The query's own expression, for EXPLAIN.
    source: Node,
    evaluator: OnceCell<Evaluator>,
}

#[derive(Default)]
pub struct Hosts {
    all: Vec<Hosted>,
    context: Option<*mut pg_sys::ExprContext>,
}

impl Hosts {
    pub(super) fn new(context: Option<*mut pg_sys::ExprContext>) -> Self {
        Self { all: Vec::new(), context }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Forgets the latest, which nothing refers to any more.
    pub(super) fn truncate(&mut self, count: usize) {
        self.all.truncate(count);
    }

    /// The value of `formula` on `arguments`, in the form of `result`.
    pub(super) fn add(&mut self, formula: Node, arguments: Vec<Typed>, result: Typed, source: Node) -> Typed {
        let (types, arguments): (_, Vec<Expr>) =
            arguments.into_iter().map(|argument| ((argument.data_type, argument.codec), argument.expr)).unzip();
        self.all.push(Hosted { formula, arguments: types, result: result.codec, source, evaluator: OnceCell::new() });
        let id = self.all.len() - 1;
        let expr = if arguments.is_empty() {
            Expr::Deferred { id, value: Default::default() }
        } else {
            Expr::Hosted { id, arguments }
        };
        Typed { expr, ..result }
    }

    pub fn expressions(&self) -> Vec<Node> {
        let mut distinct: Vec<Node> = Vec::new();
        for source in self.all.iter().map(|hosted| hosted.source) {
            distinct.extend((!distinct.iter().any(|known| known.equals(source))).then_some(source));
        }
        distinct
    }

    pub fn evaluate(&self, id: usize, arguments: &[Vector], rows: usize) -> Vector {
        let (hosted, context) = (&self.all[id], self.context.expect("only a running node evaluates"));
        // SAFETY: the node that is running owns the context, and its memory is current.
        let evaluator = hosted
            .evaluator
            .get_or_init(|| unsafe { Evaluator::new(hosted.formula, &hosted.arguments, hosted.result, context) });
        let mut results = VectorBuilder::new(hosted.result.kind);
        for row in 0..rows {
            crate::pg::check_for_interrupts();
            evaluator.with_result(arguments.iter().map(|argument| argument.get(row)), |result| results.push(result));
        }
        results.finish()
    }
}
