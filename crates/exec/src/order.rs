//! The order of values in SQL, where it differs from storage order.

use std::cmp::Ordering;
use std::sync::Arc;

use doric_columns::{Kind, Value, Vector, VectorBuilder, float, numeric};

use crate::expr::number::Number;

/// A collation that any thread may use. It calls two strings equal only if their bytes are.
pub trait Collator: Send + Sync + std::fmt::Debug {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering;

    /// Appends bytes whose `memcmp` order is the collation's, and says whether it can. No key is a proper prefix of
    /// another. Different strings may have one key; their own bytes then decide.
    fn sort_key(&self, _string: &[u8], _out: &mut Vec<u8>) -> bool {
        false
    }
}

#[derive(Debug, Clone)]
pub enum Order {
    /// Integers by value, byte strings by `memcmp`.
    Storage,
    /// As storage order, but the two zeros are equal.
    Float,
    Collated(Arc<dyn Collator>),
    /// The bytes of `numeric`s, by value.
    Numeric,
    /// An order of strings in which trailing spaces do not count.
    Padded(Box<Order>),
}

/// A `char(n)` value without its trailing spaces.
pub fn trim_padding(string: &[u8]) -> &[u8] {
    &string[..string.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

impl Order {
    #[inline]
    pub fn compare(&self, left: Value, right: Value) -> Ordering {
        match (self, left, right) {
            (Self::Float, Value::Int(left), Value::Int(right)) => float::canonical(left).cmp(&float::canonical(right)),
            (Self::Collated(collator), Value::Bytes(left), Value::Bytes(right)) => collator.compare(left, right),
            (Self::Numeric, Value::Bytes(left), Value::Bytes(right)) => numeric::compare(left, right),
            (Self::Padded(order), Value::Bytes(left), Value::Bytes(right)) => {
                order.compare(Value::Bytes(trim_padding(left)), Value::Bytes(trim_padding(right)))
            }
            _ => left.cmp(&right),
        }
    }

    /// Whether strings with different bytes can be equal.
    pub(crate) fn has_ties(&self) -> bool {
        matches!(self, Self::Numeric | Self::Padded(_))
    }

    /// Values whose storage order is close to this order of `strings`, which leaves a merge sort little to do.
    pub(crate) fn presorting_keys(&self, strings: &Vector) -> Vector {
        let (mut keys, mut key) = (VectorBuilder::new(Kind::Bytes), Vec::new());
        for string in strings.iter() {
            key.clear();
            keys.push(if let Value::Bytes(string) = string { self.presorting_key(string, &mut key) } else { string });
        }
        keys.finish()
    }

    fn presorting_key<'a>(&self, string: &'a [u8], key: &'a mut Vec<u8>) -> Value<'a> {
        match self {
            Self::Padded(order) => return order.presorting_key(trim_padding(string), key),
            Self::Collated(collator) if collator.sort_key(string, key) => key.extend_from_slice(string),
            Self::Numeric => {
                let near = Number::of(Value::Bytes(string), 0).to_float().unwrap_or(0.0);
                key.extend((float::to_ordered(near) ^ i64::MIN).to_be_bytes());
            }
            _ => return Value::Bytes(string),
        }
        Value::Bytes(key)
    }

    /// The integer that stands for `value` and all values equal to it.
    #[inline(always)]
    pub(crate) fn canonical(&self) -> impl Fn(i64) -> i64 + Copy + use<> {
        let is_float = matches!(self, Self::Float);
        move |value| if is_float { float::canonical(value) } else { value }
    }
}
