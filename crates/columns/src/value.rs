//! Single values, borrowed and owned.

use serde::{Deserialize, Serialize};

/// One value of a column. The derived order is the storage order: integers by value, bytes by `memcmp`, NULL last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value<'a> {
    Int(i64),
    Bytes(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    Null,
}

/// Writes a byte string in one piece; serde's default takes it a byte at a time.
pub(crate) fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// An owned [`Value`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scalar {
    Int(i64),
    Bytes(Box<[u8]>),
    Null,
}

impl Value<'_> {
    pub fn to_scalar(self) -> Scalar {
        match self {
            Self::Int(value) => Scalar::Int(value),
            Self::Bytes(bytes) => Scalar::Bytes(bytes.into()),
            Self::Null => Scalar::Null,
        }
    }
}

impl Scalar {
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Int(value) => Value::Int(*value),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Null => Value::Null,
        }
    }
}
