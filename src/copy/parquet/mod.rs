//! COPY with `FORMAT parquet`. `doric_parquet` reads and writes the files; this module is its link to PostgreSQL.

pub mod export;
pub mod import;
pub mod misfits;
mod spool;
mod types;

use doric_parquet::{Error, Fault};
use pgrx::pg_sys;

use crate::pg::error::{Code, report};
use crate::pg::relation::{Lock, Relation};
use crate::pg::{self, catalog, node};

fn name(option: &pg_sys::DefElem) -> String {
    // SAFETY: an option has a name.
    unsafe { pg::c_text(option.defname) }
}

fn value(option: &pg_sys::DefElem) -> String {
    // SAFETY: it returns a C string or raises an error, and changes nothing.
    unsafe { pg::c_text(pg_sys::defGetString(std::ptr::from_ref(option).cast_mut())) }
}

pub fn is_asked_for(statement: &pg_sys::CopyStmt) -> bool {
    let is_parquet =
        |option: &pg_sys::DefElem| name(option) == "format" && !option.arg.is_null() && value(option) == "parquet";
    node::items(statement.options).into_iter().any(is_parquet)
}

/// Any other table is left to PostgreSQL, or to another extension.
pub fn takes(table: Relation) -> bool {
    table.is_doric()
        || (table.is_partitioned()
            && catalog::with_descendants(table.oid(), Lock::Held).into_iter().any(catalog::is_doric))
}

/// The statement's options beside FORMAT, which must be among those `allowed`.
fn options<'a>(statement: &pg_sys::CopyStmt, allowed: &[&str]) -> Vec<&'a pg_sys::DefElem> {
    let mut all = node::items::<pg_sys::DefElem>(statement.options);
    let names: Vec<String> = all.iter().map(|option| name(option)).collect();
    for (at, own) in names.iter().enumerate() {
        if names[..at].contains(own) {
            report(Code::ERRCODE_SYNTAX_ERROR, "conflicting or redundant options").raise();
        }
        if own != "format" && !allowed.contains(&&**own) {
            let direction = if statement.is_from { "FROM" } else { "TO" };
            let message = format!("option \"{own}\" cannot be used with COPY {direction} in Parquet format");
            report(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
        }
    }
    all.retain(|option| name(option) != "format");
    all
}

/// Text in the database's encoding, as UTF-8.
fn to_utf8(text: &[u8]) -> &[u8] {
    // SAFETY: the result is the argument, or a C string in the current memory context.
    unsafe {
        let given = text.as_ptr().cast();
        let converted = pg_sys::pg_server_to_any(given, text.len() as i32, pg_sys::pg_enc::PG_UTF8 as i32);
        if std::ptr::eq(converted, given) { text } else { pg::c_bytes(converted) }
    }
}

fn raise(error: Error) -> ! {
    let (code, hint) = match error.fault {
        Fault::Damaged => (Code::ERRCODE_BAD_COPY_FILE_FORMAT, None),
        Fault::Unsupported => (Code::ERRCODE_FEATURE_NOT_SUPPORTED, None),
        Fault::Io => (Code::ERRCODE_IO_ERROR, None),
        Fault::TooLarge => {
            (Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, Some("If the file is sound, raise \"doric.work_mem\"."))
        }
        Fault::WrongType => (Code::ERRCODE_DATATYPE_MISMATCH, None),
        Fault::InexactNumber => (Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, None),
        Fault::InexactTime => (Code::ERRCODE_DATETIME_FIELD_OVERFLOW, None),
        Fault::TooLong => (Code::ERRCODE_STRING_DATA_RIGHT_TRUNCATION, None),
        Fault::InvalidText => (Code::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE, None),
        Fault::Misfit => (Code::ERRCODE_DATA_EXCEPTION, Some("Cast the column to text in the query.")),
    };
    let report = report(code, error.to_string().replace('\0', "\\0"));
    hint.into_iter().fold(report, |report, hint| report.hint(hint)).raise()
}
