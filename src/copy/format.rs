//! Describes a COPY's options and columns to `doric_copy`.

use doric_columns::Kind;
use doric_copy::{Column, Digits, Format, Quoting, Syntax, Type};
use pgrx::pg_sys;

use super::row_maker::is_checked_domain;
use crate::datum::Codec;
use crate::pg::version::CopyState;
use crate::pg::{self, catalog, node, relation, zone};

/// `None` if PostgreSQL must parse every line. It has read the first, which settles how lines end.
pub fn describe(state: &CopyState, table: relation::Relation) -> Option<Format> {
    let options = &state.opts;
    // SAFETY: these read backend state. Strings in binary rows are always in the client's encoding.
    let (given, stored) = unsafe {
        let given = if options.binary { pg_sys::pg_get_client_encoding() } else { state.file_encoding };
        (given, pg_sys::GetDatabaseEncoding())
    };
    let is_utf8 = catalog::is_utf8();
    (given == stored && (is_utf8 || catalog::is_single_byte()) && !options.convert_selectively).then_some(())?;
    let syntax = if options.binary { None } else { Some(syntax(state)?) };
    let column = |number: i32| {
        let (own, index) = (table.descriptor().column(number as i16)?, number as usize - 1);
        // SAFETY: an open state has both flags for every column.
        let (force_null, force_not_null) =
            unsafe { (*options.force_null_flags.add(index), *options.force_notnull_flags.add(index)) };
        let known = (!is_checked_domain(own)).then(|| known_type(own.data_type())).flatten();
        Some(Column { data_type: known.unwrap_or(Type::Unconverted), force_null, force_not_null })
    };
    let columns: Vec<_> = node::ints(state.attnumlist).into_iter().map(column).collect::<Option<_>>()?;
    (!columns.is_empty()).then_some(Format { syntax, columns, is_utf8 })
}

fn syntax(state: &CopyState) -> Option<Syntax> {
    let options = &state.opts;
    // SAFETY: each option is a C string or null.
    let [delimiter, quote, escape, null, default] =
        [options.delim, options.quote, options.escape, options.null_print, options.default_print]
            .map(|text| unsafe { pg::c_bytes(text) });
    let has_usual_ends = [CopyState::ENDS_WITH_LF, CopyState::ENDS_WITH_CRLF].contains(&state.eol_type);
    (has_usual_ends && !quote.iter().chain(escape).any(|byte| b"\r\n".contains(byte))).then_some(())?;
    Some(Syntax {
        delimiter: *delimiter.first()?,
        quoting: quote.first().zip(escape.first()).map(|(&quote, &escape)| Quoting { quote, escape }),
        null: null.to_vec(),
        default: (!options.default_print.is_null()).then(|| default.to_vec()),
        ends_with_crlf: state.eol_type == CopyState::ENDS_WITH_CRLF,
    })
}

fn known_type(data_type: catalog::Type) -> Option<Type> {
    let base = data_type.base();
    let length = usize::try_from(base.modifier - pg_sys::VARHDRSZ as i32).ok();
    let decimals = u32::try_from(base.modifier).unwrap_or(pg_sys::MAX_TIMESTAMP_PRECISION);
    Some(match base.oid {
        pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Type::Integer { bytes: base.storage().0 as usize },
        pg_sys::NUMERICOID => match base.precision_and_scale() {
            None => Type::Numeric(None),
            Some((precision, scale)) => {
                let digits = Digits { precision: precision.try_into().ok()?, scale: scale.try_into().ok()? };
                if Codec::of(base).kind == Kind::Bytes { Type::Numeric(Some(digits)) } else { Type::Decimal(digits) }
            }
        },
        pg_sys::FLOAT4OID => Type::Real,
        pg_sys::FLOAT8OID => Type::Double,
        pg_sys::BOOLOID => Type::Boolean,
        pg_sys::DATEOID => Type::Date,
        pg_sys::TIMEOID => Type::Time { decimals },
        pg_sys::TIMESTAMPOID if z_means_utc() => Type::Timestamp { decimals, zone: None },
        pg_sys::TIMESTAMPTZOID if z_means_utc() => Type::Timestamp { decimals, zone: Some(zone::of_type(base.oid)?) },
        pg_sys::TEXTOID => Type::Text { most: None },
        pg_sys::VARCHAROID => Type::Text { most: length },
        pg_sys::BPCHAROID => length.map_or(Type::Text { most: None }, |length| Type::Padded { length }),
        pg_sys::UUIDOID => Type::Uuid,
        _ => return None,
    })
}

/// `timezone_abbreviations` could say otherwise.
fn z_means_utc() -> bool {
    zone::named(b"z").is_some_and(|zone| zone.offset_at(0) == 0)
}
