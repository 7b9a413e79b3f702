//! LIKE, ILIKE, `starts_with` and regular expressions, with constant patterns.

use doric_columns::{Kind, Scalar, Value};
use doric_exec::expr::{Expr, Kernel, Pattern, TextKernel};
use pgrx::pg_sys::BPCHAROID;

use super::call::Call;
use super::conditional::not;
use super::regular;
use super::text::is_text;
use crate::pg::ctype::Ctype;
use crate::pg::{catalog, collation};

#[derive(Clone, Copy)]
enum Syntax {
    Like,
    Prefix,
    Regular,
}

pub(super) fn compile(call: &Call) -> Option<Expr> {
    let [value, pattern, flags @ ..] = call.arguments else { return None };
    // The functions for `char(n)` are those for text: they see the padding.
    let name = call.name.trim_start_matches("text").trim_start_matches("bpchar");
    let (syntax, ignores_case) = match (name, flags) {
        ("like" | "nlike", []) => (Syntax::Like, false),
        ("iclike" | "icnlike", []) => (Syntax::Like, true),
        ("starts_with", []) => (Syntax::Prefix, false),
        ("regexeq" | "regexne" | "regexp_like", []) => (Syntax::Regular, false),
        ("icregexeq" | "icregexne", []) => (Syntax::Regular, true),
        ("regexp_like", [flags]) if matches!(flags.bytes()?, b"" | b"c" | b"i") => {
            (Syntax::Regular, flags.bytes()? == b"i")
        }
        _ => return None,
    };
    let is_string = is_text(value.oid()) || value.oid() == BPCHAROID;
    (is_string && collation::is_deterministic(call.collation) && (catalog::is_utf8() || catalog::is_single_byte()))
        .then_some(())?;
    let Value::Bytes(pattern) = pattern.value()? else {
        return (!value.expr.can_fail()).then_some(Expr::Const(Kind::Int, Scalar::Null));
    };
    let like = |value, pattern| Expr::Like { value: Box::new(value), pattern };
    let test = match syntax {
        Syntax::Prefix => like(value.expr.clone(), Pattern::starting_with(pattern)),
        Syntax::Like if ignores_case => {
            let casing = Ctype::of(call.collation)?.casing(false)?;
            let pattern = Pattern::parse(&casing.of(pattern), true)?;
            like(value.through(Kernel::Text(TextKernel::ChangeCase(casing))), pattern)
        }
        Syntax::Like => like(value.expr.clone(), Pattern::parse(pattern, catalog::is_utf8())?),
        Syntax::Regular => {
            let regex = regular::translate(pattern, ignores_case, Ctype::of(call.collation)?)?;
            value.through(Kernel::Text(TextKernel::Matches(regex)))
        }
    };
    Some(if name.ends_with("nlike") || name.ends_with("regexne") { not(test) } else { test })
}
