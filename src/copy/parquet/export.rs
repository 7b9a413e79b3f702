//! COPY TO in Parquet format: takes arrays apart, and prints what Parquet has no type for.

use doric_columns::{Batch, Kind, Value, Vector, VectorBuilder};
use doric_exec::export::pieces;
use doric_parquet::write::{Column, Compression, Values, Writer};
use doric_parquet::{Error, Fault, Type as Shape};
use pgrx::pg_sys;

use super::{raise, to_utf8, types};
use crate::copy::out::{Destination, OutputFunction, Sink};
use crate::datum::{Codec, DatumBuffer};
use crate::pg::catalog::{self, Type};
use crate::pg::error::{Code, report};
use crate::pg::memory::with_scratch;
use crate::pg::relation::Descriptor;
use crate::plan::with_threads;
use crate::settings;

/// The values in a row group, unless a load may not hold that much.
const ROW_GROUP_BYTES: usize = 128 << 20;

pub struct Options {
    compression: Compression,
    /// The places of the columns that are written as text whatever their types.
    text_columns: Vec<usize>,
}

impl Options {
    pub fn of(statement: &pg_sys::CopyStmt, text_columns: Vec<usize>) -> Self {
        let name = super::options(statement, &["compression"]).pop().map(super::value);
        let compression = match name.as_deref() {
            None | Some("snappy") => Compression::SNAPPY,
            Some("zstd") => Compression::ZSTD(Default::default()),
            Some("lz4") => Compression::LZ4_RAW,
            Some("none") => Compression::UNCOMPRESSED,
            Some(other) => {
                report(Code::ERRCODE_INVALID_PARAMETER_VALUE, format!("COPY compression \"{other}\" not recognized"))
                    .hint("Valid values are \"snappy\", \"zstd\", \"lz4\" and \"none\".")
                    .raise()
            }
        };
        Self { compression, text_columns }
    }
}

/// What the backend thread does to a column's values.
struct Preparation {
    name: String,
    element: Option<Type>,
    function: Option<OutputFunction>,
}

pub struct ParquetSink {
    destination: Destination,
    columns: Vec<Preparation>,
    writer: Writer,
    rows: u64,
    buffered_bytes: usize,
}

impl ParquetSink {
    pub fn new(destination: Destination, options: &Options, row: Descriptor) -> Self {
        let (mut columns, mut written) = (Vec::new(), Vec::new());
        for (at, column) in row.columns().enumerate() {
            let (name, is_text) =
                (String::from_utf8_lossy(to_utf8(&column.name().0)).into_owned(), options.text_columns.contains(&at));
            let element = types::element_of(column.data_type()).filter(|_| !is_text);
            let data_type = element.unwrap_or(column.data_type());
            let shape = if is_text { Shape::Other } else { types::describe(data_type) };
            let is_printed = !shape.is_written_as_stored() || (shape.is_text() && !catalog::is_utf8());
            let shape = if is_printed && matches!(shape, Shape::Json { .. }) {
                Shape::Json { is_binary: false }
            } else {
                shape
            };
            let function = is_printed.then(|| OutputFunction::of(data_type, false));
            written.push(Column { name: name.clone(), data_type: shape, is_list: element.is_some() });
            columns.push(Preparation { name, element, function });
        }
        let writer = Writer::new(written, options.compression).unwrap_or_else(|error| raise(error));
        Self { destination, columns, writer, rows: 0, buffered_bytes: 0 }
    }

    fn write_row_group(&mut self) {
        with_threads(|server| self.writer.write_row_group(server)).unwrap_or_else(|error| raise(error));
        crate::allocator::note_use(2 * std::mem::take(&mut self.buffered_bytes));
        self.destination.send_bytes(&self.writer.take_bytes());
    }
}

impl Sink for ParquetSink {
    fn push(&mut self, batch: Batch) {
        for (piece, bytes) in pieces(batch) {
            let columns = self.columns.iter_mut().zip(piece.columns);
            let values = columns.map(|(column, values)| column.prepare(values, self.rows)).collect();
            self.writer.push(piece.rows, values);
            (self.rows, self.buffered_bytes) = (self.rows + piece.rows as u64, self.buffered_bytes + bytes);
            if self.buffered_bytes >= ROW_GROUP_BYTES.min(settings::load_buffer()) {
                self.write_row_group();
            }
        }
    }

    fn finish(&mut self) {
        self.write_row_group();
        self.writer.finish().unwrap_or_else(|error| raise(error));
        self.destination.send_bytes(&self.writer.take_bytes());
    }
}

impl Preparation {
    fn prepare(&mut self, values: Vector, earlier_rows: u64) -> Values {
        let (lengths, values) = match self.element {
            None => (None, values),
            Some(element) => {
                let (lengths, elements) = split_arrays(&values, element).unwrap_or_else(|row| {
                    let cause = "an array that has several dimensions, or does not start at 1, is not a Parquet list";
                    raise(Error::new(Fault::Misfit, cause).in_row(earlier_rows + row as u64).in_column(&self.name))
                });
                (Some(lengths), elements)
            }
        };
        Values { lengths, values: self.function.as_mut().map(|function| print(function, &values)).unwrap_or(values) }
    }
}

/// Prints in UTF-8, and so that the text means the same under any settings.
fn print(function: &mut OutputFunction, values: &Vector) -> Vector {
    const STYLES: [(&std::ffi::CStr, &std::ffi::CStr); 3] =
        [(c"DateStyle", c"ISO"), (c"IntervalStyle", c"postgres"), (c"extra_float_digits", c"3")];
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    // SAFETY: the settings are restored here, or by the abort.
    let printed = unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in STYLES {
            let action = pg_sys::GucAction::GUC_ACTION_SAVE;
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        let printed = function.print(values);
        pg_sys::AtEOXact_GUC(true, level);
        printed
    };
    if catalog::is_utf8() {
        return printed;
    }
    let converted =
        printed.iter().map(|value| if let Value::Bytes(text) = value { Value::Bytes(to_utf8(text)) } else { value });
    with_scratch(|| Vector::from_values(Kind::Bytes, converted))
}

/// The length of each array, and all their elements; or else the first row whose array is not a plain list.
fn split_arrays(arrays: &Vector, element: Type) -> Result<(Vector, Vector), usize> {
    let (codec, mut buffer) = (Codec::of(element), DatumBuffer::default());
    let (mut lengths, mut elements) = (VectorBuilder::new(Kind::Int), VectorBuilder::new(codec.kind));
    for (row, value) in arrays.iter().enumerate() {
        let Some(datum) = Codec::BYTEA.datum(value, &mut buffer) else {
            lengths.push(Value::Null);
            continue;
        };
        let (array, before) = (datum.cast_mut_ptr::<pg_sys::ArrayType>(), elements.rows());
        // SAFETY: the datum is a detoasted array of `element`s. One dimension's length and lower bound follow its header.
        unsafe {
            if (*array).ndim > 1 || ((*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) != 1) {
                return Err(row);
            }
            let iterator = pg_sys::array_create_iterator(array, 0, std::ptr::null_mut());
            let (mut datum, mut is_null) = (pg_sys::Datum::null(), false);
            while pg_sys::array_iterate(iterator, &raw mut datum, &raw mut is_null) {
                codec.with_value(datum, is_null, |value| elements.push(value));
            }
            pg_sys::array_free_iterator(iterator);
        }
        lengths.push(Value::Int((elements.rows() - before) as i64));
    }
    Ok((lengths.finish(), elements.finish()))
}
