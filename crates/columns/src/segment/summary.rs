//! What a segment's header says of a column's values.

use serde::{Deserialize, Serialize};

use crate::{Vector, simd};

/// Bounds of byte strings keep this many bytes.
const BOUND_BYTES: usize = 32;

/// Covers the values that are not NULL, deleted rows included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Summary {
    Empty,
    Ints {
        min: i64,
        max: i64,
        sum: i128,
    },
    /// The first bytes of the least and greatest string, by `memcmp`.
    Strings {
        min: Vec<u8>,
        max: Vec<u8>,
    },
}

fn truncated(string: &[u8]) -> &[u8] {
    &string[..string.len().min(BOUND_BYTES)]
}

impl Summary {
    pub(crate) fn of_ints(vector: &Vector) -> Self {
        let (min, max) = (simd::bounds(&vector.ints_or(i64::MAX)).0, simd::bounds(&vector.ints_or(i64::MIN)).1);
        Self::Ints { min, max, sum: simd::wide_sum(&vector.ints_or(0)) }
    }

    pub(crate) fn of_strings(strings: &[&[u8]]) -> Self {
        let bounds = strings.iter().map(|string| truncated(string));
        match (bounds.clone().min(), bounds.max()) {
            (Some(min), Some(max)) => Self::Strings { min: min.to_vec(), max: max.to_vec() },
            _ => Self::Empty,
        }
    }

    /// The summary that a segment of these values has.
    pub fn of(vector: &Vector) -> Self {
        let rows = (0..vector.rows()).filter(|&row| !vector.is_null(row));
        match &vector.values {
            crate::Values::Int(_) if rows.clone().next().is_some() => Self::of_ints(vector),
            crate::Values::Int(_) => Self::Empty,
            crate::Values::Bytes(strings) => Self::of_strings(&rows.map(|row| strings.get(row)).collect::<Vec<_>>()),
        }
    }

    /// Whether some string may start with `prefix`.
    pub fn may_start_with(&self, prefix: &[u8]) -> bool {
        let Self::Strings { min, max } = self else { return *self != Self::Empty };
        let prefix = truncated(prefix);
        &min[..min.len().min(prefix.len())] <= prefix && prefix <= &max[..]
    }
}
