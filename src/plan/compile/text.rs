//! The string functions that have kernels.

use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Expr, Kernel, TextKernel};
use memchr::memmem::Finder;
use pgrx::pg_sys::{self, BPCHAROID, BYTEAOID, INT4OID, TEXTOID, VARCHAROID};

use super::Typed;
use super::call::{Call, of_all};
use super::comparison::{is_integer, without_padding};
use super::functions::width;
use crate::pg::ctype::Ctype;
use crate::pg::{catalog, collation};

pub(super) fn is_text(oid: pg_sys::Oid) -> bool {
    [TEXTOID, VARCHAROID].contains(&oid)
}

/// A cast through a type's text form.
pub(super) fn cast(value: &Typed, to: pg_sys::Oid) -> Option<Expr> {
    match value.oid() {
        from if is_integer(from) && is_text(to) => Some(value.through(Kernel::IntToText)),
        from if is_text(from) && catalog::is_utf8() => Some(value.through(Kernel::TextToInt(width(to)?))),
        _ => None,
    }
}

/// An argument of `concat`, for which NULL is empty.
fn piece(value: &Typed) -> Option<Expr> {
    let is_string = is_text(value.oid()) || [BPCHAROID, pg_sys::UNKNOWNOID].contains(&value.oid());
    let text = if is_string { value.expr.clone() } else { cast(value, TEXTOID)? };
    Some(Expr::Coalesce(vec![text, Expr::Const(Kind::Bytes, Scalar::Bytes([].into()))]))
}

fn count(argument: &Typed) -> Option<usize> {
    argument.int()?.try_into().ok()
}

pub(super) fn compile(call: &Call) -> Option<Expr> {
    let (value, rest) = call.arguments.split_first()?;
    let apply = |to: &Typed, kernel| Some(to.through(Kernel::Text(kernel)));
    match (call.name, rest, value.oid()) {
        ("concat", ..) => Some(Expr::Call(Kernel::Concat, call.arguments.iter().map(piece).collect::<Option<_>>()?)),
        ("textcat", [other], _) => match (value.bytes(), other.bytes()) {
            (Some(before), _) => apply(other, TextKernel::Enclose(before.into(), Vec::new())),
            (_, Some(after)) => apply(value, TextKernel::Enclose(Vec::new(), after.into())),
            _ => Some(of_all(Kernel::Concat, call.arguments)),
        },
        ("text", [], BPCHAROID) => Some(without_padding(value.clone()).expr),
        ("octet_length" | "length", [], BYTEAOID) | ("octet_length", [], TEXTOID | VARCHAROID | BPCHAROID) => {
            apply(value, TextKernel::ByteLength)
        }
        _ if !catalog::is_utf8() => None,
        ("length" | "char_length" | "character_length", [], BPCHAROID) => {
            apply(&without_padding(value.clone()), TextKernel::Utf8Length)
        }
        ("substr" | "substring", [start, ..], TEXTOID | VARCHAROID) if start.oid() == INT4OID => of_utf8(call, rest)
            .map_or_else(|| Some(of_all(Kernel::Substring, call.arguments)), |kernel| apply(value, kernel)),
        (.., TEXTOID | VARCHAROID) => apply(value, of_utf8(call, rest)?),
        _ => None,
    }
}

/// A function of a string, with the `rest` of its arguments constant.
fn of_utf8(call: &Call, rest: &[Typed]) -> Option<TextKernel> {
    let finder = |sought: &Typed| {
        let bytes = sought.bytes().filter(|bytes| !bytes.is_empty() && collation::is_deterministic(call.collation))?;
        Some(Box::new(Finder::new(bytes).into_owned()))
    };
    Some(match (call.name, rest) {
        ("length" | "char_length" | "character_length", []) => TextKernel::Utf8Length,
        ("lower" | "upper", []) => TextKernel::ChangeCase(Ctype::of(call.collation)?.casing(call.name == "upper")?),
        ("left" | "right", [count]) => {
            let count = i32::try_from(count.int()?).ok()?;
            match (call.name == "left", count >= 0, count.checked_abs()? as usize) {
                (true, true, take) => TextKernel::Utf8Slice { skip: 0, take },
                (true, false, count) => TextKernel::Utf8WithoutLast(count),
                (false, true, count) => TextKernel::Utf8Last(count),
                (false, false, skip) => TextKernel::Utf8Slice { skip, take: usize::MAX },
            }
        }
        ("substr" | "substring", [start, take @ ..]) if start.oid() == INT4OID => TextKernel::Utf8Slice {
            skip: count(start)?.checked_sub(1)?,
            take: take.first().map_or(Some(usize::MAX), count)?,
        },
        // An implicit cast would refuse to drop anything but spaces.
        ("varchar", [modifier, is_explicit]) if is_explicit.int() == Some(1) => {
            TextKernel::Utf8Slice { skip: 0, take: count(modifier)?.checked_sub(pg_sys::VARHDRSZ)? }
        }
        ("btrim" | "ltrim" | "rtrim", _) => {
            let set = str::from_utf8(rest.first().map_or(Some(&b" "[..]), Typed::bytes)?).ok()?;
            let unless = |name: &str| set.chars().filter(|_| call.name != name).collect();
            TextKernel::Trim(unless("rtrim"), unless("ltrim"))
        }
        ("replace", [sought, with]) => TextKernel::Replace(finder(sought)?, with.bytes()?.into()),
        ("split_part", [separator, number]) => {
            TextKernel::SplitPart(finder(separator)?, number.int().filter(|&number| number != 0)?)
        }
        ("strpos" | "position", [sought]) => TextKernel::Position(finder(sought)?),
        _ => return None,
    })
}
