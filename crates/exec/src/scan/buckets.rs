//! Skips the segments whose hash buckets no row that passes the filters can be in.
//!
//! Filters and hashes both speak of values as they are stored. So a filter that accepts one value in several forms,
//! such as both zeros of a float, lists them all, and no type's own equality comes into it.

use doric_columns::segment::Header;
use doric_columns::{Field, Scalar, Value, key};

use crate::expr::Expr;

/// With more combinations of values than this, nearly every bucket has one.
const MAX_VALUES: usize = 1024;

/// The only values of a field on which a filter can be true, if they are few.
pub(super) fn values(filter: &Expr, field: usize) -> Option<Vec<Value<'_>>> {
    let is_field = |value: &Expr| matches!(value, Expr::Column(own) if *own == field);
    match filter {
        Expr::InRange { value, low, high } if is_field(value) && low.abs_diff(*high) < MAX_VALUES as u64 => {
            Some((*low..=*high).map(Value::Int).collect())
        }
        Expr::InSet { value, set } if is_field(value) && set.len() <= MAX_VALUES => {
            Some(set.iter().map(Scalar::as_value).collect())
        }
        Expr::IsNull(value) if is_field(value) => Some(vec![Value::Null]),
        Expr::Const(_, Scalar::Null | Scalar::Int(0)) => Some(Vec::new()),
        Expr::And(terms) => fewest_values(terms, field),
        Expr::Or(terms) => Some(terms.iter().map(|term| values(term, field)).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}

fn fewest_values(filters: &[Expr], field: usize) -> Option<Vec<Value<'_>>> {
    filters.iter().filter_map(|filter| values(filter, field)).min_by_key(Vec::len)
}

/// Whether a row of the segment may pass all of `filters`.
pub(super) fn may_pass(fields: &[Field], filters: &[Expr], header: &Header) -> bool {
    let decide = || {
        let (spread, hashed) = header.spread_over(fields)?;
        let mut hashes = vec![0];
        for field in hashed {
            let values = fewest_values(filters, field).filter(|values| values.len() * hashes.len() <= MAX_VALUES)?;
            hashes =
                values.iter().flat_map(|&value| hashes.iter().map(move |&hash| key::hash_on(hash, value))).collect();
        }
        Some(hashes.iter().any(|hash| spread.hashes.contains(hash)))
    };
    decide().unwrap_or(true)
}
