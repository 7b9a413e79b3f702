//! The Parquet type of each column. Every column and element is optional.

use std::sync::Arc;

use doric_exec::expr::Width;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type as Node, TypePtr};

use super::Column;
use crate::{Error, Result, Type};

/// The length of a UUID, and of a decimal that is too wide for an INT64.
pub const FIXED_BYTES: usize = 16;

fn leaf(name: &str, data_type: Type) -> Result<TypePtr> {
    let (physical, logical) = match (data_type, data_type.decimal()) {
        (_, Some((precision, scale))) => {
            let physical = match precision {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale, precision)))
        }
        (Type::Bool, _) => (Physical::BOOLEAN, None),
        (Type::Int(Width::Int2), _) => (Physical::INT32, Some(LogicalType::integer(16, true))),
        (Type::Int(Width::Int4), _) => (Physical::INT32, None),
        (Type::Int(Width::Int8), _) => (Physical::INT64, None),
        (Type::Float { single }, _) => (if single { Physical::FLOAT } else { Physical::DOUBLE }, None),
        (Type::Date, _) => (Physical::INT32, Some(LogicalType::Date)),
        (Type::Time { .. }, _) => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        (Type::Timestamp { is_instant, .. }, _) => {
            (Physical::INT64, Some(LogicalType::timestamp(is_instant, TimeUnit::MICROS)))
        }
        (Type::Bytea, _) => (Physical::BYTE_ARRAY, None),
        (Type::Uuid, _) => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
        (Type::Json { .. }, _) => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let (precision, scale) = data_type.decimal().unwrap_or((-1, -1));
    let length = if physical == Physical::FIXED_LEN_BYTE_ARRAY { FIXED_BYTES as i32 } else { -1 };
    let builder = Node::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    Ok(builder
        .with_logical_type(logical)
        .with_length(length)
        .with_precision(precision)
        .with_scale(scale)
        .build()?
        .into())
}

fn field(column: &Column) -> Result<TypePtr> {
    if !column.is_list {
        return leaf(&column.name, column.data_type);
    }
    let group =
        |name, repetition, only| Node::group_type_builder(name).with_repetition(repetition).with_fields(vec![only]);
    let items = group("list", Repetition::REPEATED, leaf("element", column.data_type)?).build()?;
    Ok(group(&column.name, Repetition::OPTIONAL, items.into())
        .with_logical_type(Some(LogicalType::List))
        .build()?
        .into())
}

pub fn of(columns: &[Column]) -> Result<TypePtr> {
    if columns.is_empty() {
        return Err(Error::unsupported("a Parquet file without columns"));
    }
    if let Some(at) = (1..columns.len()).find(|&at| columns[..at].iter().any(|own| own.name == columns[at].name)) {
        return Err(Error::unsupported("a name for two columns of a Parquet file").in_column(&columns[at].name));
    }
    let fields = columns.iter().map(field).collect::<Result<_>>()?;
    Ok(Arc::new(Node::group_type_builder("schema").with_fields(fields).build()?))
}
