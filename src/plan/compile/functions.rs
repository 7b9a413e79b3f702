//! Built-in operators and functions. Arithmetic and casts between numbers are here; [`Call`] finds the other kernels.

use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Expr, Kernel, Operator, Width};
use pgrx::pg_sys::{self, BOOLOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, NUMERICOID};

use super::call::Call;
use super::comparison::{accepts, is_integer};
use super::{Compiler, Scope, Typed};
use crate::pg::catalog;
use crate::pg::node::Node;

pub(super) fn width(oid: pg_sys::Oid) -> Option<Width> {
    [(INT2OID, Width::Int2), (INT4OID, Width::Int4), (INT8OID, Width::Int8)]
        .iter()
        .find(|own| own.0 == oid)
        .map(|own| own.1)
}

fn takes_numbers(operator: pg_sys::Oid) -> bool {
    let (left, right) = catalog::operator_inputs(operator);
    let is_number = |oid| is_integer(oid) || [FLOAT4OID, FLOAT8OID, NUMERICOID].contains(&oid);
    is_number(right) && (is_number(left) || left == pg_sys::InvalidOid)
}

impl Compiler {
    pub(super) fn operator(&mut self, scope: Scope, call: &pg_sys::OpExpr) -> Option<Typed> {
        let (name, result) = (catalog::built_in_operator(call.opno)?, Typed::of_type(Node::of(call).result_type()));
        let operator = match name.as_str() {
            name if accepts(name).is_some() => return self.comparison(scope, call).map(Typed::boolean),
            _ if !takes_numbers(call.opno) => return self.operator_function(scope, call, result),
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "/" => Operator::Divide,
            "%" => Operator::Remainder,
            _ => return self.operator_function(scope, call, result),
        };
        let operands = self.compile_all(scope, call.args)?;
        let are_integers = operands.iter().all(|operand| is_integer(operand.oid()));
        let are_floats = operands.iter().all(|operand| operand.codec.kind == Kind::Float);
        let mut operands: Vec<Expr> = operands.into_iter().map(|operand| operand.expr).collect();
        let kernel = match (operands.len(), operator) {
            (2, _) if are_integers => Kernel::Int(operator, width(call.opresulttype)?),
            (2, _) if are_floats => Kernel::Float { operator, single: call.opresulttype == FLOAT4OID },
            (1, Operator::Subtract) if are_floats => Kernel::FloatNegate,
            (1, Operator::Subtract) if are_integers => {
                operands.insert(0, Expr::Const(Kind::Int, Scalar::Int(0)));
                Kernel::Int(operator, width(call.opresulttype)?)
            }
            _ => return None,
        };
        Some(Typed { expr: Expr::Call(kernel, operands), ..result })
    }

    fn operator_function(&mut self, scope: Scope, call: &pg_sys::OpExpr, result: Typed) -> Option<Typed> {
        let name = &catalog::built_in_function(catalog::operator_function(call.opno))?;
        let arguments = &self.compile_all(scope, call.args)?;
        let expr = Call { name, arguments, result: call.opresulttype, collation: call.inputcollid }.compile()?;
        Some(Typed { expr, ..result })
    }

    pub(super) fn function(&mut self, scope: Scope, call: &pg_sys::FuncExpr) -> Option<Typed> {
        let (name, result) = (catalog::built_in_function(call.funcid)?, Typed::of_type(Node::of(call).result_type()));
        let arguments = self.compile_all(scope, call.args)?;
        if let ("extract", [field, time]) = (name.as_str(), &arguments[..])
            && let Some(decimal) = self.extract(scope, call, field, time)
        {
            return Some(decimal);
        }
        let (value, rest) = arguments.split_first()?;
        let (from, to) = (value.oid(), call.funcresulttype);
        let kernel = match (name.as_str(), rest) {
            ("int2" | "int4" | "int8", [])
                if from == BOOLOID || width(from).is_some_and(|from| Some(from) < width(to)) =>
            {
                None
            }
            ("int2" | "int4", []) if is_integer(from) => Some(Kernel::Narrow(width(to)?)),
            ("float4" | "float8", []) if is_integer(from) => Some(Kernel::IntToFloat { single: to == FLOAT4OID }),
            ("float8", []) if from == FLOAT4OID => None,
            ("abs", []) if value.codec.kind == Kind::Float => Some(Kernel::FloatAbs),
            ("abs", []) => Some(Kernel::IntAbs(width(from)?)),
            _ => {
                let expr =
                    Call { name: &name, arguments: &arguments, result: to, collation: call.inputcollid }.compile()?;
                return Some(Typed { expr, ..result });
            }
        };
        Some(Typed {
            expr: kernel.map_or_else(|| value.expr.clone(), |kernel| Expr::Call(kernel, vec![value.expr.clone()])),
            ..result
        })
    }
}
