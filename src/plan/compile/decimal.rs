//! `numeric`: as scaled integers wherever 18 digits are enough, and else as PostgreSQL's own bytes.
//!
//! The types may prove that they are enough. If not, the query may hope so, and is run again if a value is larger.

use doric_columns::numeric::{self, MAX_PRECISION};
use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Accepts, Expr, Kernel, NumericKernel, Operator, Rounding, Width};
use pgrx::pg_sys::{self, INT2OID, INT4OID, INT8OID, NUMERICOID};

use super::conditional::{Choice, is_null};
use super::{Compiler, Scope, Typed, numeric_constant};
use crate::datum::Codec;
use crate::pg::catalog::{self, Type};
use crate::pg::node::{self, Node};

/// The most digits that a double holds exactly.
const FLOAT_DIGITS: u8 = 15;
/// Rounding to more digits than this, either way, is left to PostgreSQL.
const MAX_ROUNDING: i64 = 1000;

fn int(value: i64) -> Expr {
    Expr::Const(Kind::Int, Scalar::Int(value))
}

fn wide(kernel: NumericKernel, arguments: Vec<Expr>) -> Typed {
    Typed::new(Expr::Numeric(kernel, arguments), Type::plain(NUMERICOID))
}

impl Typed {
    pub(super) fn decimal(expr: Expr, precision: u8, scale: u8) -> Option<Self> {
        let fits = precision <= MAX_PRECISION && scale <= MAX_PRECISION;
        fits.then(|| Self { expr, data_type: Type::plain(NUMERICOID), codec: Codec::decimal(scale), precision })
    }

    pub(super) fn scale(&self) -> Option<u8> {
        if let Kind::Decimal { scale } = self.codec.kind { Some(scale) } else { None }
    }

    /// A decimal as the bytes of a `numeric`. Any other value stays as it is.
    pub fn widened(self) -> Self {
        let Some(scale) = self.scale() else { return self };
        let own = wide(NumericKernel::Widen(Some(scale)), vec![self.expr.clone()]);
        match self.expr {
            Expr::Const(_, Scalar::Int(value)) => {
                let mut bytes = Vec::new();
                numeric::write(value, scale, &mut bytes);
                own.constant(Scalar::Bytes(bytes.into()))
            }
            Expr::Const(..) => own.constant(Scalar::Null),
            _ => own,
        }
    }

    /// Values of one type, all held in the same way.
    pub fn in_one_form(values: Vec<Self>) -> Option<Vec<Self>> {
        let is_uniform = |values: &[Self]| values.iter().all(|own| own.codec == values[0].codec);
        let values = if is_uniform(&values) { values } else { values.into_iter().map(Self::widened).collect() };
        is_uniform(&values).then_some(values)
    }

    /// A decimal with more digits after the point, if its type proves that it fits.
    fn rescaled(self, scale: u8) -> Option<Self> {
        let added = scale - self.scale()?;
        let expr = match self.expr {
            same if added == 0 => same,
            Expr::Const(_, Scalar::Int(value)) if !numeric::is_special(value) => {
                Expr::Const(Kind::Decimal { scale }, Scalar::Int(value.checked_mul(10i64.pow(added.into()))?))
            }
            other => Expr::Call(Kernel::Decimal(Operator::Multiply), vec![other, int(10i64.pow(added.into()))]),
        };
        Self::decimal(expr, self.precision + added, scale)
    }
}

/// Brings two `numeric`s to one form, in which they can be compared. Other values stay as they are.
pub(super) fn with_one_scale(left: Typed, right: Typed) -> Option<(Typed, Typed)> {
    let scale = left.scale().zip(right.scale()).map(|(left, right)| left.max(right));
    let rescaled = scale.and_then(|scale| left.clone().rescaled(scale).zip(right.clone().rescaled(scale)));
    rescaled.or_else(|| Some((left.widened(), right.widened())))
}

impl Compiler {
    /// A decimal that has at most `precision` digits, or that the query hopes to have no more than fit.
    fn decimal_or_hope(&mut self, operator: Operator, operands: Vec<Expr>, precision: u8, scale: u8) -> Option<Typed> {
        if precision <= MAX_PRECISION {
            return Typed::decimal(Expr::Call(Kernel::Decimal(operator), operands), precision, scale);
        }
        let expr = self.may_hope.then(|| Expr::Numeric(NumericKernel::Hopeful(operator), operands))?;
        Typed::decimal(expr, MAX_PRECISION, scale).inspect(|_| self.risks.is_hopeful = true)
    }

    fn rescaled(&mut self, value: Typed, scale: u8) -> Option<Typed> {
        let factor = int(10i64.pow((scale - value.scale()?).into()));
        value
            .clone()
            .rescaled(scale)
            .or_else(|| self.decimal_or_hope(Operator::Multiply, vec![value.expr, factor], u8::MAX, scale))
    }

    fn decimal_arithmetic(&mut self, operator: Operator, left: Typed, right: Typed) -> Option<Typed> {
        let (left_scale, right_scale) = (left.scale()?, right.scale()?);
        let (precision, scale, operands) = match operator {
            Operator::Multiply => (left.precision + right.precision, left_scale + right_scale, [left, right]),
            Operator::Add | Operator::Subtract => {
                let scale = left_scale.max(right_scale);
                let (left, right) = (self.rescaled(left, scale)?, self.rescaled(right, scale)?);
                (left.precision.max(right.precision) + 1, scale, [left, right])
            }
            Operator::Divide | Operator::Remainder => return None,
        };
        self.decimal_or_hope(operator, operands.map(|own| own.expr).into(), precision, scale)
    }

    fn arithmetic(&mut self, operator: Operator, left: Typed, right: Typed) -> Typed {
        self.decimal_arithmetic(operator, left.clone(), right.clone()).unwrap_or_else(|| {
            wide(NumericKernel::Arithmetic(operator), vec![left.widened().expr, right.widened().expr])
        })
    }

    /// An integer as a `numeric`. A `numeric` stays as it is.
    fn as_numeric(&mut self, value: Typed) -> Option<Typed> {
        match value.oid() {
            INT2OID => Typed::decimal(value.expr, 5, 0),
            INT4OID => Typed::decimal(value.expr, 10, 0),
            INT8OID if self.may_hope => {
                self.risks.is_hopeful = true;
                Typed::decimal(Expr::Numeric(NumericKernel::HopefulCast, vec![value.expr]), MAX_PRECISION, 0)
            }
            INT8OID => Some(wide(NumericKernel::Widen(None), vec![value.expr])),
            other => (other == NUMERICOID).then_some(value),
        }
    }

    /// The exact square of an integer or a `numeric`.
    pub fn square(&mut self, value: Typed) -> Option<Typed> {
        let value = self.as_numeric(value)?;
        self.decimal_arithmetic(Operator::Multiply, value.clone(), value.clone()).or_else(|| {
            self.risks.may_be_unsuited = true;
            Some(wide(NumericKernel::Square, vec![value.widened().expr]))
        })
    }

    /// A `numeric` operand. A literal is a decimal with its own digits; a parameter cannot be.
    fn numeric_operand(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        let typed = self.compile(scope, node)?;
        match numeric_constant(&typed).filter(|_| node.is::<pg_sys::Const>()) {
            Some((value, scale)) if !numeric::is_special(value) => {
                let digits = value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
                Typed::decimal(Expr::Const(Kind::Decimal { scale }, Scalar::Int(value)), digits, scale)
            }
            _ => Some(typed),
        }
    }

    fn negated(&mut self, value: Typed) -> Option<Typed> {
        let minus_one = Typed::decimal(Expr::Const(Kind::Decimal { scale: 0 }, Scalar::Int(-1)), 0, 0)?;
        Some(self.arithmetic(Operator::Multiply, value, minus_one))
    }

    fn rounded(&mut self, value: Typed, digits: i64, rounding: Rounding) -> Typed {
        let as_decimal = u8::try_from(digits).ok().filter(|&own| own <= MAX_PRECISION).zip(value.scale()).and_then(
            |(digits, scale)| {
                if digits >= scale {
                    return self.rescaled(value.clone(), digits);
                }
                let expr = Expr::Numeric(NumericKernel::Shorten(scale - digits, rounding), vec![value.expr.clone()]);
                Typed::decimal(expr, value.precision.saturating_sub(scale - digits) + 1, digits)
            },
        );
        as_decimal.unwrap_or_else(|| wide(NumericKernel::Round(rounding), vec![value.widened().expr, int(digits)]))
    }

    /// `Some` if the node is an operator or function of `numeric`s that is known here: with its value, if it has one.
    pub(super) fn numeric(&mut self, scope: Scope, node: Node) -> Option<Option<Typed>> {
        let (name, sources) = match (node.cast::<pg_sys::OpExpr>(), node.cast::<pg_sys::FuncExpr>()) {
            (Some(call), _) => (catalog::built_in_operator(call.opno)?, node::nodes(call.args)),
            (_, Some(call)) => (catalog::built_in_function(call.funcid)?, node::nodes(call.args)),
            _ => return None,
        };
        let (from, result) = (sources.first()?.result_type().base().oid, Typed::of_type(node.result_type()));
        if name == "numeric" && [INT2OID, INT4OID, INT8OID].contains(&from) {
            return Some(self.compile(scope, sources[0]).and_then(|own| self.as_numeric(own)));
        }
        let is_literal = |own: &Node| own.cast::<pg_sys::Const>().is_some_and(|own| !own.constisnull);
        match name.as_str() {
            _ if from != NUMERICOID => None,
            "+" | "-" | "*" | "/" | "%" | "mod" | "abs" if result.oid() == NUMERICOID => {
                Some(self.numeric_call(scope, &name, &sources, result))
            }
            "round" | "trunc" | "floor" | "ceil" | "ceiling" | "numeric" | "int2" | "int4" | "int8" | "float8" => {
                sources[1..].iter().all(is_literal).then(|| self.numeric_call(scope, &name, &sources, result))
            }
            _ => self.sum_with_constant(scope, node, &sources).map(Some),
        }
    }

    fn numeric_call(&mut self, scope: Scope, name: &str, sources: &[Node], result: Typed) -> Option<Typed> {
        let mut operands: Vec<Typed> =
            sources.iter().map(|&own| self.numeric_operand(scope, own)).collect::<Option<_>>()?;
        let (value, other) = (operands.remove(0), operands.pop());
        let digits =
            other.as_ref().map_or(0, |own| if let Expr::Const(_, Scalar::Int(digits)) = own.expr { digits } else { 0 });
        let converted =
            |kernel, value: Typed| Typed { expr: Expr::Numeric(kernel, vec![value.widened().expr]), ..result.clone() };
        Some(match (name, other) {
            ("+", None) => value,
            ("-", None) => self.negated(value)?,
            ("+", Some(other)) => self.arithmetic(Operator::Add, value, other),
            ("-", Some(other)) => self.arithmetic(Operator::Subtract, value, other),
            ("*", Some(other)) => self.arithmetic(Operator::Multiply, value, other),
            ("/", Some(other)) => self.arithmetic(Operator::Divide, value, other),
            ("%" | "mod", Some(other)) => self.arithmetic(Operator::Remainder, value, other),
            ("abs", _) => {
                let (value, zero) =
                    with_one_scale(value.clone(), Typed::decimal(int(0), 0, value.scale().unwrap_or(0))?)?;
                let (operands, accepts) =
                    (Box::new([value.expr.clone(), zero.expr]), Accepts { less: true, equal: false, greater: false });
                let arms = vec![(
                    Expr::Compare { operands, order: self.order(&value)?, accepts },
                    self.negated(value.clone())?.expr,
                )];
                Typed { expr: Expr::Case { arms, otherwise: Box::new(value.expr) }, ..value }
            }
            ("numeric", _) => {
                let (precision, scale) = result.scale().map(|scale| (result.precision, scale))?;
                let fits = value.scale().is_some_and(|own| own <= scale && value.precision + scale <= precision + own);
                match fits {
                    true => Typed { expr: value.rescaled(scale)?.expr, ..result },
                    false => converted(NumericKernel::ToDecimal { precision, scale }, value),
                }
            }
            ("float8", _) => match value.scale().filter(|_| value.precision <= FLOAT_DIGITS) {
                Some(scale) => Typed { expr: Expr::Call(Kernel::DecimalToFloat { scale }, vec![value.expr]), ..result },
                None => converted(NumericKernel::ToFloat, value),
            },
            ("int2", _) => converted(NumericKernel::ToInteger(Width::Int2), value),
            ("int4", _) => converted(NumericKernel::ToInteger(Width::Int4), value),
            ("int8", _) => converted(NumericKernel::ToInteger(Width::Int8), value),
            _ if digits.abs() > MAX_ROUNDING => return None,
            ("round", _) => self.rounded(value, digits, Rounding::Nearest),
            ("trunc", _) => self.rounded(value, digits, Rounding::TowardZero),
            ("floor", _) => self.rounded(value, 0, Rounding::Down),
            _ => self.rounded(value, 0, Rounding::Up),
        })
    }

    /// Compares an aggregate's sum with a literal as a decimal. One that is cut off still falls on the right side.
    fn sum_with_constant(&mut self, scope: Scope, node: Node, sources: &[Node]) -> Option<Typed> {
        let (call, &[sum, constant]) = (node.cast::<pg_sys::OpExpr>()?, sources) else { return None };
        let (expr, scale) = self.shortcuts.get(&self.leaf(scope, sum)??.expr.as_column()?)?.clamped.clone()?;
        constant
            .is::<pg_sys::Const>()
            .then(|| self.numeric_operand(scope, constant))
            .flatten()
            .filter(|own| own.precision + scale < MAX_PRECISION && own.scale().is_some())?;
        let mut row = scope.clone();
        row.known.insert(0, (sum, Typed::decimal(expr, MAX_PRECISION, scale)?));
        self.comparison(&row, call).map(Typed::boolean)
    }

    /// A choice among `numeric`s. With `may_mix`, decimals come at their greatest scale, and if those differ with the
    /// scale that each row shows.
    fn numeric_choice(&mut self, scope: Scope, choice: &Choice, may_mix: bool) -> Option<(Typed, Option<Expr>)> {
        let results: Vec<Typed> =
            choice.results.iter().map(|&own| self.numeric_operand(scope, own)).collect::<Option<_>>()?;
        let is_null_literal = |at: usize| choice.results[at].cast::<pg_sys::Const>().is_some_and(|own| own.constisnull);
        let scales: Option<Vec<u8>> =
            (0..results.len()).filter(|&at| !is_null_literal(at)).map(|at| results[at].scale()).collect();
        let null = || Expr::Const(Kind::Int, Scalar::Null);
        let as_decimals = scales.and_then(|scales| {
            let scale = *scales.iter().max()?;
            let is_mixed = scales.iter().any(|&own| own != scale);
            (may_mix || !is_mixed).then_some(())?;
            let shown = |result: &Typed| match result.scale() {
                Some(scale) if result.value().is_some() => int(scale.into()),
                Some(scale) => Expr::Case {
                    arms: vec![(is_null(result.expr.clone()), null())],
                    otherwise: Box::new(int(scale.into())),
                },
                None => null(),
            };
            let rescale = |(at, own): (usize, &Typed)| match is_null_literal(at) {
                true => Some((null(), 0)),
                false => self.rescaled(own.clone(), scale).map(|own| (own.expr, own.precision)),
            };
            let (exprs, precisions): (Vec<Expr>, Vec<u8>) =
                results.iter().enumerate().map(rescale).collect::<Option<_>>()?;
            let shown = is_mixed.then(|| choice.among(results.iter().map(shown).collect()));
            Some((Typed::decimal(choice.among(exprs), precisions.into_iter().max()?, scale)?, shown))
        });
        let as_bytes = || choice.among(results.into_iter().map(|own| own.widened().expr).collect());
        Some(as_decimals.unwrap_or_else(|| (Typed::new(as_bytes(), Type::plain(NUMERICOID)), None)))
    }

    pub(super) fn decimal_choice(&mut self, scope: Scope, choice: &Choice) -> Option<Typed> {
        self.numeric_choice(scope, choice, false).map(|own| own.0)
    }

    /// The argument of a sum or mean, and the scale that each row shows if that varies. The sum shows the greatest.
    pub fn summand(&mut self, scope: Scope, node: Node) -> Option<(Typed, Option<Expr>)> {
        match (node.result_type().oid == NUMERICOID).then(|| self.choice(scope, node)).flatten() {
            Some(choice) => self.numeric_choice(scope, &choice, true),
            None => Some((self.compile(scope, node)?, None)),
        }
    }
}
