//! The `jsonb` operators that have kernels.

use doric_columns::Scalar;
use doric_exec::expr::{Expr, JsonKernel, JsonStep, Kernel};
use pgrx::pg_sys::{JSONBOID, TEXTARRAYOID};

use super::call::Call;

pub(super) fn compile(call: &Call) -> Option<Expr> {
    let [value, selector] = call.arguments else { return None };
    let step = |member| if let Scalar::Bytes(name) = member { Some(JsonStep::Either(name.into())) } else { None };
    let path = match call.name.trim_end_matches("_text") {
        "jsonb_exists" => return Some(value.through(Kernel::Json(JsonKernel::Has(selector.bytes()?.into())))),
        "jsonb_object_field" => vec![JsonStep::Key(selector.bytes()?.into())],
        "jsonb_array_element" => vec![JsonStep::Index(selector.int()?)],
        "jsonb_extract_path" if selector.oid() == TEXTARRAYOID => {
            selector.elements()?.1.into_iter().map(step).collect::<Option<_>>()?
        }
        _ => return None,
    };
    Some(value.through(Kernel::Json(if call.result == JSONBOID {
        JsonKernel::Value(path)
    } else {
        JsonKernel::Text(path)
    })))
}
