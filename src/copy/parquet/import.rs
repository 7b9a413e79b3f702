//! COPY FROM in Parquet format: a source of batches, whose other columns come as text for their input functions.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::rc::Rc;

use doric_columns::{Value, Vector};
use doric_parquet::read::{Mismatch, Reader, Target, match_names};
use pgrx::pg_sys;

use super::spool::Spool;
use super::{raise, to_utf8, types};
use crate::copy::from::CopyFrom;
use crate::copy::input::{Input, show};
use crate::copy::source::{Rows, Source};
use crate::copy::statement;
use crate::datum::Codec;
use crate::pg::catalog::{self, Type};
use crate::pg::error::{Code, report};
use crate::pg::relation::{Column, Relation};
use crate::pg::slot::Slot;
use crate::pg::{self, zone};
use crate::plan::with_threads;
use crate::settings;

/// The file's writer chose the size of its pages, so a small `doric.work_mem` must not refuse ordinary ones.
const LEAST_MEMORY: usize = 256 << 20;

/// A column whose values come as text.
struct Parsed {
    number: i16,
    function: pg_sys::FmgrInfo,
    parameter: pg_sys::Oid,
    modifier: i32,
}

/// What an error's context names.
struct Position {
    table: CString,
    /// By column number, from 1.
    columns: Vec<CString>,
    /// The row counts from 1.
    place: Cell<Option<(u64, Option<i16>)>>,
}

pub struct Import {
    input: Input,
    spool: Option<Spool>,
    reader: Reader,
    /// For each column of the reader's batches, its number and whether it comes as text.
    columns: Vec<(i16, bool)>,
    parsed: Vec<Parsed>,
    /// Those of the last batch, and the rows before it.
    texts: Vec<Vector>,
    earlier_rows: u64,
    position: Rc<Position>,
}

fn target(data_type: Type) -> Target {
    let element = types::element_of(data_type);
    let own = element.unwrap_or(data_type).base();
    // SAFETY: catalog look-ups.
    let (delimiter, type_name) = unsafe {
        let delimiter = element.map(|element| {
            let (mut delimiter, mut oids) = (0, [pg_sys::InvalidOid; 2]);
            let ([parameter, function], input) = (&mut oids, pg_sys::IOFuncSelector::IOFunc_input);
            pg_sys::get_type_io_data(
                element.oid,
                input,
                &mut 0,
                &mut false,
                &mut 0,
                &raw mut delimiter,
                parameter,
                function,
            );
            delimiter as u8
        });
        (delimiter, pg::c_text(pg_sys::format_type_with_typemod(own.oid, own.modifier)))
    };
    let zone = zone::of_type(pg_sys::TIMESTAMPTZOID);
    let zone = zone.unwrap_or_else(|| pg::error::unsupported("loading Parquet in this time zone is").raise());
    Target {
        data_type: types::describe(own),
        delimiter,
        kind: Codec::of(own).kind,
        type_name,
        zone,
        is_utf8: catalog::is_utf8(),
    }
}

fn refuse(mismatch: &Mismatch, table: Relation, in_file: &[&str], in_table: &[String]) -> ! {
    let (shown, table) = (|place: usize| in_file[place].replace('\0', "\\0"), table.name());
    match *mismatch {
        Mismatch::NotInTable(place) => {
            let message =
                format!("column \"{}\" of the Parquet file is not one that COPY loads into \"{table}\"", shown(place));
            report(Code::ERRCODE_UNDEFINED_COLUMN, message)
                .hint("List the columns to load; the file's others are then ignored.")
        }
        Mismatch::NotInFile(place) => {
            report(Code::ERRCODE_UNDEFINED_COLUMN, format!("column \"{}\" is not in the Parquet file", in_table[place]))
        }
        Mismatch::Ambiguous(place) => report(
            Code::ERRCODE_AMBIGUOUS_COLUMN,
            format!("column \"{}\" of the Parquet file is ambiguous", shown(place)),
        )
        .detail(format!("The file or \"{table}\" has several columns of that name, letter case aside.")),
    }
    .raise()
}

impl Parsed {
    fn of(column: Column) -> Self {
        let (mut oid, mut parameter, mut function) =
            (pg_sys::InvalidOid, pg_sys::InvalidOid, pg_sys::FmgrInfo::default());
        // SAFETY: catalog look-ups. The function is in the statement's memory.
        unsafe {
            pg_sys::getTypeInputInfo(column.0.atttypid, &raw mut oid, &raw mut parameter);
            pg_sys::fmgr_info(oid, &raw mut function);
        }
        Self { number: column.number(), function, parameter, modifier: column.0.atttypmod }
    }

    /// A domain's input function checks NULL too.
    fn fill(&mut self, slot: Slot, value: Value) {
        // SAFETY: the text is a C string or null. The result has the column's type, and is in the row's memory.
        unsafe {
            let text = match value {
                Value::Bytes(text) if catalog::is_utf8() => pg::c_string(text),
                Value::Bytes(text) => {
                    pg_sys::pg_any_to_server(pg::c_string(text), text.len() as c_int, pg_sys::pg_enc::PG_UTF8 as c_int)
                }
                _ => std::ptr::null_mut(),
            };
            let datum = pg_sys::InputFunctionCall(&raw mut self.function, text, self.parameter, self.modifier);
            slot.set(self.number, datum, text.is_null());
        }
    }
}

impl Position {
    fn of(table: Relation) -> Self {
        let (descriptor, name) = (table.descriptor(), |name: Vec<u8>| CString::new(name).unwrap_or_default());
        let last = descriptor.columns().last().map_or(0, Column::number);
        let columns =
            (1..=last).map(|number| name(descriptor.column(number).map(|own| own.name().0).unwrap_or_default()));
        // SAFETY: the table is open, so it has a name.
        let table = name(unsafe { pg::c_bytes(pg_sys::get_rel_name(table.oid())) }.to_vec());
        Self { table, columns: columns.collect(), place: Cell::new(None) }
    }

    fn describe(&self) {
        // Unguarded, since it runs inside a report.
        unsafe extern "C-unwind" {
            fn errcontext_msg(format: *const c_char, ...) -> c_int;
        }
        let table = self.table.as_ptr();
        // SAFETY: each format suits its arguments.
        unsafe {
            match self.place.get() {
                None => errcontext_msg(c"COPY %s".as_ptr(), table),
                Some((row, None)) => errcontext_msg(c"COPY %s, row %llu".as_ptr(), table, row),
                Some((row, Some(number))) => errcontext_msg(
                    c"COPY %s, row %llu, column %s".as_ptr(),
                    table,
                    row,
                    self.columns[number as usize - 1].as_ptr(),
                ),
            };
        }
    }
}

impl Import {
    pub fn open(copy: &CopyFrom) -> Self {
        super::options(copy.statement, &[]);
        let (mut input, table, list) = (Input::open(copy), copy.table, copy.statement.attlist);
        let (file, spool) = Spool::unless_seekable(&mut input);
        let mut reader = match Reader::open(file, settings::work_mem().max(LEAST_MEMORY)) {
            Ok(reader) => reader,
            Err(error) => {
                // If a program has failed, that is the cause.
                input.close();
                raise(error)
            }
        };

        let wanted = statement::columns(copy.statement, table);
        let names: Vec<String> =
            wanted.iter().map(|own| String::from_utf8_lossy(to_utf8(&own.name().0)).into_owned()).collect();
        let pairs = match_names(&reader.names(), &names, !list.is_null())
            .unwrap_or_else(|mismatch| refuse(&mismatch, table, &reader.names(), &names));
        let (mut columns, mut parsed) = (Vec::new(), Vec::new());
        for (place, column) in pairs.into_iter().map(|pair| (pair.0, wanted[pair.1])) {
            let is_parsed = reader.select(place, target(column.data_type())).unwrap_or_else(|error| raise(error));
            columns.push((column.number(), is_parsed));
            parsed.extend(is_parsed.then(|| Parsed::of(column)));
        }
        crate::write::partial::narrow_to(columns.iter().map(|own| own.0));
        Self {
            input,
            spool,
            reader,
            columns,
            parsed,
            texts: Vec::new(),
            earlier_rows: 0,
            position: Position::of(table).into(),
        }
    }
}

impl Source for Import {
    fn columns(&self) -> Vec<i16> {
        self.columns.iter().filter(|own| !own.1).map(|own| own.0).collect()
    }

    fn late_columns(&self) -> Vec<i16> {
        self.parsed.iter().map(|own| own.number).collect()
    }

    fn position(&self) -> Rc<dyn Fn()> {
        let position = self.position.clone();
        Rc::new(move || position.describe())
    }

    fn next(&mut self, _: Slot, _: *mut pg_sys::ExprContext) -> Option<Rows> {
        self.position.place.set(None);
        self.texts.clear();
        self.earlier_rows = self.reader.rows();
        let mut batch = with_threads(|server| self.reader.next(server)).unwrap_or_else(|error| raise(error))?;
        if self.spool.is_none() {
            show(pg_sys::PROGRESS_COPY_BYTES_PROCESSED, self.reader.bytes());
        }
        let mut is_parsed = self.columns.iter().map(|own| own.1);
        self.texts.extend(batch.columns.extract_if(.., |_| is_parsed.next() == Some(true)));
        Some(Rows::Batch(batch))
    }

    fn locate(&mut self, row: usize, column: Option<i16>) {
        self.position.place.set(Some((self.earlier_rows + row as u64 + 1, column)));
    }

    fn complete(&mut self, row: usize, slot: Slot) -> bool {
        for at in 0..self.parsed.len() {
            self.locate(row, Some(self.parsed[at].number));
            self.parsed[at].fill(slot, self.texts[at].get(row));
        }
        self.locate(row, None);
        true
    }

    fn close(self: Box<Self>) {
        self.spool.into_iter().for_each(Spool::close);
        self.input.close();
    }
}
