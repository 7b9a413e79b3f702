//! A call of a built-in function, or of an operator's function, whose arguments are compiled.

use doric_columns::Value;
use doric_exec::expr::{Expr, Kernel};
use pgrx::pg_sys::Oid;

use super::{Typed, jsonb, math, patterns, text, time};

pub(super) struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Typed],
    pub result: Oid,
    pub collation: Oid,
}

impl Call<'_> {
    /// The result has its type's usual form, as a hosted one has. So a kernel may depend on a parameter or a setting.
    pub fn compile(&self) -> Option<Expr> {
        let families = [text::compile, patterns::compile, time::compile, math::compile, jsonb::compile];
        families.iter().find_map(|compile| compile(self))
    }
}

impl Typed {
    pub(super) fn through(&self, kernel: Kernel) -> Expr {
        Expr::Call(kernel, vec![self.expr.clone()])
    }

    /// The value of a constant that is not NULL.
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        if let Value::Bytes(bytes) = self.value()? { Some(bytes) } else { None }
    }

    /// The value of a constant that is not NULL.
    pub(super) fn int(&self) -> Option<i64> {
        if let Value::Int(int) = self.value()? { Some(int) } else { None }
    }
}

pub(super) fn of_all<'a>(kernel: Kernel, arguments: impl IntoIterator<Item = &'a Typed>) -> Expr {
    Expr::Call(kernel, arguments.into_iter().map(|argument| argument.expr.clone()).collect())
}
