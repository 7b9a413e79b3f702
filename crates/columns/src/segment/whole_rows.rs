//! The column that holds each row's other values side by side, so that reading one row touches one page.

use serde::Deserialize;

use super::{Column, Header};
use crate::error::serialize;
use crate::part::convert;
use crate::{ColumnId, Compression, Field, Kind, Result, Scalar, Strings, Value, Values, Vector, encoding};

/// Appends its chunk to `out`. The values are in the order of their columns' ids.
pub(super) fn encode(mut columns: Vec<(ColumnId, Vector)>, rows: usize, out: &mut Vec<u8>) -> Column {
    columns.sort_by_key(|column| column.0);
    let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
    for row in 0..rows {
        columns.iter().for_each(|column| serialize(&column.1.get(row), &mut bytes));
        offsets.push(bytes.len() as i64);
    }
    let vector = Vector { values: Values::Bytes(Strings::new(offsets, bytes)), nulls: None };
    let (chunk, summary) = encoding::encode(&vector, Kind::Bytes, Compression::None, out);
    Column { id: ColumnId::WHOLE_ROW, kind: Kind::Bytes, nulls: 0, summary, chunk }
}

/// Some fields of one of its values.
pub(crate) fn decode(header: &Header, row: &[u8], fields: &[Field]) -> Result<Vec<Scalar>> {
    let (mut source, mut values) = (postcard::Deserializer::from_bytes(row), Vec::with_capacity(header.columns.len()));
    for column in &header.columns {
        values.push(if column.id == ColumnId::WHOLE_ROW { Value::Null } else { Value::deserialize(&mut source)? });
    }
    let (mut scalars, mut scratch) = (Vec::with_capacity(fields.len()), Vec::new());
    for field in fields {
        scalars.push(match header.column_index(field.id) {
            Some(at) => convert(values[at], header.columns[at].kind, field.kind, &mut scratch)?.to_scalar(),
            None => field.missing.clone(),
        });
    }
    Ok(scalars)
}
