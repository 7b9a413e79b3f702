//! `numeric` as scaled integers, wherever the types alone prove that 18 digits are enough.

use doric_columns::numeric::{self, MAX_PRECISION};
use doric_columns::{Kind, Scalar};
use doric_exec::expr::{Expr, Kernel, Operator};
use pgrx::pg_sys;

use super::conditional::{Choice, is_null};
use super::{Compiler, Scope, Typed, numeric_constant};
use crate::datum::Codec;
use crate::pg::catalog::Type;
use crate::pg::node::Node;

impl Typed {
    pub(super) fn decimal(expr: Expr, precision: u8, scale: u8) -> Option<Self> {
        let fits = precision <= MAX_PRECISION && scale <= MAX_PRECISION;
        fits.then(|| Self { expr, data_type: Type::plain(pg_sys::NUMERICOID), codec: Codec::decimal(scale), precision })
    }

    pub(super) fn scale(&self) -> Option<u8> {
        if let Kind::Decimal { scale } = self.codec.kind { Some(scale) } else { None }
    }

    /// The same value with more digits after the point.
    fn rescaled(self, scale: u8) -> Option<Self> {
        let added = scale - self.scale()?;
        let factor = Expr::Const(Kind::Int, Scalar::Int(10i64.pow(added.into())));
        let expr = match self.expr {
            same if added == 0 => same,
            Expr::Const(_, Scalar::Int(value)) if !numeric::is_special(value) => {
                Expr::Const(Kind::Decimal { scale }, Scalar::Int(value.checked_mul(10i64.pow(added.into()))?))
            }
            other => Expr::Call(Kernel::Decimal(Operator::Multiply), vec![other, factor]),
        };
        Self::decimal(expr, self.precision + added, scale)
    }
}

pub(super) fn arithmetic(operator: Operator, left: Typed, right: Typed) -> Option<Typed> {
    let (left_scale, right_scale) = (left.scale()?, right.scale()?);
    let call = |left: Typed, right: Typed| Expr::Call(Kernel::Decimal(operator), vec![left.expr, right.expr]);
    match operator {
        Operator::Multiply => {
            let precision = left.precision + right.precision;
            Typed::decimal(call(left, right), precision, left_scale + right_scale)
        }
        Operator::Add | Operator::Subtract => {
            let scale = left_scale.max(right_scale);
            let (left, right) = with_one_scale(left, right)?;
            let precision = left.precision.max(right.precision) + 1;
            Typed::decimal(call(left, right), precision, scale)
        }
        Operator::Divide | Operator::Remainder => None,
    }
}

impl Compiler {
    /// A `numeric` operand as a decimal. A literal counts by its own digits; a parameter cannot.
    pub(super) fn decimal_operand(&mut self, scope: Scope, node: Node) -> Option<Typed> {
        let typed = self.compile(scope, node)?;
        match numeric_constant(&typed).filter(|_| node.is::<pg_sys::Const>()) {
            Some((value, scale)) if !numeric::is_special(value) => {
                let digits = value.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1);
                Typed::decimal(Expr::Const(Kind::Decimal { scale }, Scalar::Int(value)), digits, scale)
            }
            _ => typed.scale().map(|_| typed),
        }
    }

    /// A choice among decimals, at their greatest scale. Where the scales differ, also the scale that each row shows.
    pub(super) fn decimal_choice(
        &mut self,
        scope: Scope,
        choice: &Choice,
        data_type: Type,
    ) -> Option<(Typed, Option<Expr>)> {
        let is_null_literal = |node: Node| node.cast::<pg_sys::Const>().is_some_and(|constant| constant.constisnull);
        let operand =
            |&node: &Node| if is_null_literal(node) { Some(None) } else { self.decimal_operand(scope, node).map(Some) };
        let results: Vec<Option<Typed>> = choice.results.iter().map(operand).collect::<Option<_>>()?;
        let scales = || results.iter().flatten().filter_map(Typed::scale);
        let (scale, null) = (scales().max()?, || Expr::Const(Kind::Int, Scalar::Null));

        let shown = |result: &Typed| {
            let otherwise = Box::new(Expr::Const(Kind::Int, Scalar::Int(result.scale().unwrap_or(0).into())));
            if result.value().is_some() {
                *otherwise
            } else {
                Expr::Case { arms: vec![(is_null(result.expr.clone()), null())], otherwise }
            }
        };
        let shown = scales()
            .any(|own| own != scale)
            .then(|| choice.among(results.iter().map(|result| result.as_ref().map_or_else(null, shown)).collect()));
        let rescale = |result: Option<Typed>| {
            result.map_or(Some((null(), 0)), |result| result.rescaled(scale).map(|own| (own.expr, own.precision)))
        };
        let (exprs, precisions): (Vec<Expr>, Vec<u8>) = results.into_iter().map(rescale).collect::<Option<_>>()?;
        Some((Typed { data_type, ..Typed::decimal(choice.among(exprs), precisions.into_iter().max()?, scale)? }, shown))
    }

    /// The argument of a sum or mean, and the scale that each row shows if that varies. The sum shows the greatest.
    pub fn summand(&mut self, node: Node) -> Option<(Typed, Option<Expr>)> {
        let (data_type, hosted_before) = (node.result_type(), self.hosts.count());
        let choice = (data_type.oid == pg_sys::NUMERICOID).then(|| self.choice(Scope::Table, node)).flatten();
        choice.and_then(|choice| self.decimal_choice(Scope::Table, &choice, data_type)).or_else(|| {
            self.hosts.truncate(hosted_before);
            Some((self.compile(Scope::Table, node)?, None))
        })
    }
}

/// Brings two decimals to one scale. Other values stay as they are.
pub(super) fn with_one_scale(left: Typed, right: Typed) -> Option<(Typed, Typed)> {
    match left.scale().zip(right.scale()) {
        Some((left_scale, right_scale)) => {
            left.rescaled(left_scale.max(right_scale)).zip(right.rescaled(left_scale.max(right_scale)))
        }
        None => Some((left, right)),
    }
}
