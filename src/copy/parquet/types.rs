//! Describes PostgreSQL's types to `doric_parquet`.

use doric_exec::expr::Width;
use doric_parquet::Type as Shape;
use pgrx::pg_sys;

use crate::pg::catalog::Type;

/// The fields of an `interval` that has not been restricted to some, in the upper half of its modifier.
const ALL_INTERVAL_FIELDS: i32 = 0x7FFF;

/// The elements' type, if it is an ordinary array type. `int2vector` and its like are not.
pub fn element_of(data_type: Type) -> Option<Type> {
    let base = data_type.base();
    // SAFETY: catalog look-ups.
    let (element, array) = unsafe {
        let element = pg_sys::get_element_type(base.oid);
        (element, pg_sys::get_array_type(element))
    };
    (array == base.oid).then_some(Type { oid: element, ..base })
}

/// For an array, use its elements' type: arrays are [`Shape::Other`].
pub fn describe(data_type: Type) -> Shape {
    let base = data_type.base();
    let digits = (base.modifier & 0xFFFF).min(6) as u32;
    let limit = usize::try_from(base.modifier - pg_sys::VARHDRSZ as i32).ok();
    match base.oid {
        pg_sys::BOOLOID => Shape::Bool,
        pg_sys::INT2OID => Shape::Int(Width::Int2),
        pg_sys::INT4OID => Shape::Int(Width::Int4),
        pg_sys::INT8OID => Shape::Int(Width::Int8),
        pg_sys::FLOAT4OID | pg_sys::FLOAT8OID => Shape::Float { single: base.oid == pg_sys::FLOAT4OID },
        pg_sys::NUMERICOID => Shape::Numeric(base.precision_and_scale()),
        pg_sys::DATEOID => Shape::Date,
        pg_sys::TIMEOID => Shape::Time { digits },
        pg_sys::TIMESTAMPOID => Shape::Timestamp { digits, is_instant: false },
        pg_sys::TIMESTAMPTZOID => Shape::Timestamp { digits, is_instant: true },
        pg_sys::INTERVALOID if base.modifier >> 16 & ALL_INTERVAL_FIELDS == ALL_INTERVAL_FIELDS => {
            Shape::Interval { digits }
        }
        pg_sys::TEXTOID | pg_sys::VARCHAROID => Shape::Text { limit, is_padded: false },
        pg_sys::BPCHAROID => Shape::Text { limit, is_padded: true },
        pg_sys::NAMEOID => Shape::Name,
        pg_sys::BYTEAOID => Shape::Bytea,
        pg_sys::UUIDOID => Shape::Uuid,
        pg_sys::JSONOID | pg_sys::JSONBOID => Shape::Json { is_binary: base.oid == pg_sys::JSONBOID },
        _ => Shape::Other,
    }
}
