//! COPY TO in PostgreSQL's own formats: chooses how each column is printed under the session's settings.

use doric_columns::{Batch, Kind};
use doric_exec::export::{self, Column, Dialect, Printer};
use pgrx::pg_sys;

use super::{Destination, OutputFunction, Sink};
use crate::pg::relation::Descriptor;
use crate::pg::{self, zone};
use crate::plan::{errors, with_threads};

/// Rows are collected until they give all threads enough to do.
const WAVE_BYTES: usize = 16 << 20;

pub struct LineSink {
    destination: Destination,
    dialect: Dialect,
    /// Each column's function, the printer that can stand in for it, and whether it is always quoted.
    columns: Vec<(OutputFunction, Option<Printer>, bool)>,
    wave: Vec<(Batch, usize)>,
    wave_bytes: usize,
}

fn printer(function: &OutputFunction) -> Option<Printer> {
    // SAFETY: they only read settings.
    let (is_iso, is_shortest, is_hex, sends_text_as_it_is) = unsafe {
        let client = pg_sys::pg_get_client_encoding();
        (
            pg_sys::DateStyle == pg_sys::USE_ISO_DATES as i32,
            pg_sys::extra_float_digits > 0,
            pg::c_bytes(pg_sys::GetConfigOption(c"bytea_output".as_ptr(), false, false)) == b"hex",
            client == pg_sys::GetDatabaseEncoding() || client == pg_sys::pg_enc::PG_SQL_ASCII as i32,
        )
    };
    Some(match (&*function.name()?, function.kind()) {
        ("boolout", _) => Printer::Bool,
        ("int2out" | "int4out" | "int8out", _) => Printer::Int,
        (name @ ("float4out" | "float8out"), _) if is_shortest => Printer::Float { single: name == "float4out" },
        ("numeric_out", Kind::Decimal { scale }) => Printer::Decimal { scale },
        ("numeric_out", _) => Printer::Numeric,
        ("textout" | "varcharout" | "bpcharout" | "json_out" | "byteasend" | "uuid_send", _) => Printer::Raw,
        ("date_out", _) if is_iso => Printer::Date,
        ("time_out", _) => Printer::Time,
        ("timestamp_out", _) if is_iso => Printer::Timestamp(None),
        ("timestamptz_out", _) if is_iso => Printer::Timestamp(Some(zone::of_type(pg_sys::TIMESTAMPTZOID)?)),
        ("uuid_out", _) => Printer::Uuid,
        ("byteaout", _) if is_hex => Printer::Hex,
        ("jsonb_out", _) => Printer::Jsonb,
        ("boolsend", _) => Printer::BigEndian(1),
        ("int2send", _) => Printer::BigEndian(2),
        ("int4send" | "date_send", _) => Printer::BigEndian(4),
        ("int8send" | "time_send" | "timestamp_send" | "timestamptz_send", _) => Printer::BigEndian(8),
        (name @ ("float4send" | "float8send"), _) => Printer::FloatBits { single: name == "float4send" },
        ("textsend" | "varcharsend" | "bpcharsend" | "json_send", _) if sends_text_as_it_is => Printer::Raw,
        _ => return None,
    })
}

impl LineSink {
    /// # Safety
    /// `options` are those of a running COPY, whose rows `row` describes.
    pub unsafe fn new(destination: Destination, options: &pg_sys::CopyFormatOptions, row: Descriptor) -> Self {
        // SAFETY: the caller's promise. Each format's options have been given their defaults.
        unsafe {
            let (byte, null) =
                (|option: *mut std::ffi::c_char| *option as u8, pg::c_bytes(options.null_print).to_vec());
            let dialect = match (options.binary, options.csv_mode) {
                (true, _) => Dialect::Binary,
                (_, false) => Dialect::Text { delimiter: byte(options.delim), null },
                _ => Dialect::Csv {
                    delimiter: byte(options.delim),
                    null,
                    quote: byte(options.quote),
                    escape: byte(options.escape),
                },
            };
            let columns = row.columns().enumerate().map(|(at, column)| {
                let function = OutputFunction::of(column.data_type(), options.binary);
                let printer = printer(&function);
                (function, printer, *options.force_quote_flags.add(at))
            });
            Self { destination, dialect, columns: columns.collect(), wave: Vec::new(), wave_bytes: 0 }
        }
    }
}

impl Sink for LineSink {
    fn push(&mut self, batch: Batch) {
        for piece in export::pieces(batch) {
            self.wave_bytes += piece.1;
            self.wave.push(piece);
        }
        if self.wave_bytes >= WAVE_BYTES {
            self.finish();
        }
    }

    fn finish(&mut self) {
        let prepare = |batch: &mut Batch| {
            let columns = self.columns.iter_mut().zip(&mut batch.columns);
            columns
                .map(|((function, printer, is_always_quoted), values)| {
                    let printer = printer.clone().filter(|own| own.is_exact_for(values)).unwrap_or_else(|| {
                        *values = function.print(values);
                        Printer::Raw
                    });
                    Column { printer, is_always_quoted: *is_always_quoted }
                })
                .collect()
        };
        let (wave, send) = (std::mem::take(&mut self.wave), |lines: &_| self.destination.send_lines(lines));
        with_threads(|server| export::write(server, &self.dialect, wave, prepare, send))
            .unwrap_or_else(|error| errors::raise(error));
        self.wave_bytes = 0;
    }
}
