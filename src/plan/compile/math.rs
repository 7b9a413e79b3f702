//! The functions of floats that have kernels.

use doric_columns::Kind;
use doric_exec::expr::{Expr, Kernel, MathKernel};

use super::call::{Call, of_all};
use super::functions::width;

pub(super) fn compile(call: &Call) -> Option<Expr> {
    let kernel = match call.name {
        _ if call.arguments.iter().any(|argument| argument.codec.kind != Kind::Float) => return None,
        "floor" => MathKernel::Floor,
        "ceil" | "ceiling" => MathKernel::Ceiling,
        "round" => MathKernel::Round,
        "trunc" => MathKernel::Truncate,
        "sqrt" | "dsqrt" => MathKernel::SquareRoot,
        "ln" => MathKernel::Logarithm,
        "power" | "pow" | "dpow" => MathKernel::Power,
        "int2" | "int4" | "int8" => MathKernel::ToInt(width(call.result)?),
        "float4" => MathKernel::ToSingle,
        _ => return None,
    };
    Some(of_all(Kernel::Math(kernel), call.arguments))
}
