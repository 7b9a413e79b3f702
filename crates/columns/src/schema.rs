//! What storage knows of a table: its columns' physical kinds and its sort order.

use serde::{Deserialize, Serialize};

use crate::buckets::Buckets;
use crate::{Batch, Scalar, Vector};

/// A column's attribute number, or a column derived from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ColumnId(pub u16);

impl ColumnId {
    /// Stands for the row id in a list of fields.
    pub const ROW_ID: Self = Self(0);
    /// The hidden column that makes a row a tombstone, and says since when.
    pub const TOMBSTONE: Self = Self(0xFFFF);
    /// The hidden column of a segment that holds each row's other values again, side by side.
    pub const WHOLE_ROW: Self = Self(0xFFFE);
    /// The column of an index's piece that leads from a row to another.
    pub const POSITION: Self = Self(0xFFFD);
    const HASHED: u16 = 0x8000;
    const SUBTOTAL: u16 = 0x4000;

    /// The column of a rollup's piece that holds one of four subtotals of a column, or of the rows.
    pub fn subtotal(number: u16, of: Option<Self>) -> Self {
        Self(Self::SUBTOTAL | number << 11 | of.map_or(0, |column| column.0))
    }

    /// The hidden column that holds this key column's hash, for types whose equal values can differ in bytes.
    pub fn hashed(self) -> Self {
        Self(self.0 | Self::HASHED)
    }
}

/// How values are held. All kinds but `Bytes` are 64-bit integers in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Any type passed by value, sign-extended.
    Int,
    /// A float in the order-preserving form of [`crate::float`].
    Float,
    /// A `numeric` multiplied by `10^scale`; see [`crate::numeric`].
    Decimal { scale: u8 },
    /// Any other type: its bytes, without a length header.
    Bytes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub id: ColumnId,
    pub kind: Kind,
    /// The value of rows that were written before the column was added.
    pub missing: Scalar,
}

impl Field {
    pub const TOMBSTONE: Self = Self { id: ColumnId::TOMBSTONE, kind: Kind::Int, missing: Scalar::Null };
    pub const POSITION: Self = Self { id: ColumnId::POSITION, kind: Kind::Int, missing: Scalar::Null };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Compression {
    #[default]
    Auto,
    Lz4,
    Zstd,
    None,
}

/// How new runs are written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// The sort order, as indexes into `fields`. Empty for arrival order.
    pub order: Vec<usize>,
    pub compression: Compression,
    pub buckets: Option<Buckets>,
    /// Whether segments get a [`ColumnId::WHOLE_ROW`].
    pub stores_whole_rows: bool,
}

impl Layout {
    pub fn keeps_arrival_order(&self) -> bool {
        self.order.is_empty() && self.buckets.is_none()
    }

    /// The columns of `batch` that it is sorted by.
    pub fn keys(&self, batch: &Batch) -> Vec<Vector> {
        self.order.iter().map(|&field| batch.columns[field].clone()).collect()
    }

    /// The fields that rows are sorted by.
    pub fn order_fields(&self) -> Vec<Field> {
        self.order.iter().map(|&field| self.fields[field].clone()).collect()
    }

    pub fn order_ids(&self) -> Vec<ColumnId> {
        self.order.iter().map(|&field| self.fields[field].id).collect()
    }
}
