//! GREATEST and LEAST.

use std::cmp::Ordering;

use doric_columns::{Value, Vector};

use crate::Order;

/// For each row, the first argument that no other is `wanted` than.
pub(super) fn among(arguments: &[Vector], wanted: Ordering, order: &Order) -> Vector {
    let best = |row: usize| {
        let values = arguments.iter().map(|argument| argument.get(row)).filter(|value| *value != Value::Null);
        values
            .reduce(|best, value| if order.compare(value, best) == wanted { value } else { best })
            .unwrap_or(Value::Null)
    };
    Vector::from_values(arguments[0].storage_kind(), (0..arguments[0].rows()).map(best))
}
