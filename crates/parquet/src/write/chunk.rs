//! Encodes one column of a row group. Infinite dates and timestamps are the greatest integer and its negative, as
//! DuckDB has them.

use arrow::buffer::Buffer;
use bytes::Bytes;
use doric_columns::{Value, Vector, float, numeric};
use doric_exec::export::Printer;
use doric_exec::expr::time::{DATE_INFINITIES, DAY, TIMESTAMP_INFINITIES};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, ColumnWriterImpl, get_column_writer};
use parquet::data_type::{ByteArray, DataType};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::Values;
use crate::{DAYS_TO_2000, Error, Fault, Result, Type};

struct Piece {
    values: Values,
    first_row: u64,
}

impl Piece {
    fn rows(&self) -> usize {
        self.values.lengths.as_ref().unwrap_or(&self.values.values).rows()
    }

    /// The row that has one of the values.
    fn row_of(&self, index: usize) -> u64 {
        let row = self.values.lengths.as_ref().map_or(index, |lengths| {
            let lengths = lengths.ints_or(0);
            let ends = lengths.iter().scan(0, |end, length| {
                *end += length;
                Some(*end)
            });
            ends.take_while(|&end| end <= index as i64).count()
        });
        self.first_row + row as u64
    }

    /// The definition levels, and for lists the repetition levels.
    fn levels(&self) -> (Vec<i16>, Option<Vec<i16>>) {
        let Values { lengths, values } = &self.values;
        let mut presence = (0..values.rows()).map(|index| i16::from(!values.is_null(index)));
        let Some(lengths) = lengths else { return (presence.collect(), None) };
        let (mut definitions, mut repetitions) = (Vec::new(), Vec::new());
        for length in lengths.iter() {
            match length {
                Value::Int(length @ 1..) => {
                    definitions.extend(presence.by_ref().take(length as usize).map(|own| 2 + own))
                }
                other => definitions.push(i16::from(other != Value::Null)),
            }
            repetitions.push(0);
            repetitions.resize(definitions.len(), 1);
        }
        (definitions, Some(repetitions))
    }

    /// `convert` is given the index of each value that is not NULL.
    #[inline(always)]
    fn write<T: DataType>(
        &self,
        writer: &mut ColumnWriterImpl<T>,
        mut convert: impl FnMut(usize) -> Result<T::T>,
    ) -> Result<()> {
        let values = &self.values.values;
        let mut converted = Vec::with_capacity(values.rows());
        for index in (0..values.rows()).filter(|&index| !values.is_null(index)) {
            converted.push(convert(index).map_err(|error| error.in_row(self.row_of(index)))?);
        }
        let (definitions, repetitions) = self.levels();
        writer.write_batch(&converted, Some(&definitions), repetitions.as_deref())?;
        Ok(())
    }
}

fn misfit(what: &str) -> Error {
    Error::new(Fault::Misfit, format_args!("Parquet cannot hold {what}"))
}

#[inline(always)]
fn integer(data_type: Type, value: i64) -> Result<i64> {
    match data_type {
        Type::Numeric(_) if numeric::is_special(value) => Err(misfit("NaN as a decimal")),
        Type::Date if DATE_INFINITIES.contains(&value) => Ok(value.signum() * i64::from(i32::MAX)),
        Type::Date => Ok(value + DAYS_TO_2000),
        Type::Time { .. } if value == DAY => Err(misfit("the time 24:00")),
        Type::Timestamp { .. } if TIMESTAMP_INFINITIES.contains(&value) => Ok(value.signum() * i64::MAX),
        Type::Timestamp { .. } => {
            let since_1970 = value.checked_add(DAYS_TO_2000 * DAY).filter(|&own| own < i64::MAX);
            since_1970.ok_or_else(|| misfit("a timestamp after 294247-01-10"))
        }
        _ => Ok(value),
    }
}

/// A `numeric` that has its type's scale, as a scaled integer.
fn wide_decimal(bytes: &[u8]) -> Result<ByteArray> {
    let mut text = Vec::new();
    let printed = numeric::print(bytes, &mut text).map(|()| text.retain(|&byte| byte != b'.'));
    let scaled = printed.and_then(|()| str::from_utf8(&text).ok()?.parse::<i128>().ok());
    Ok(scaled.ok_or_else(|| misfit("NaN as a decimal"))?.to_be_bytes().to_vec().into())
}

fn json(stored: Value) -> Result<ByteArray> {
    let mut text = Vec::new();
    Printer::Jsonb.write(stored, &mut text).ok_or_else(|| misfit("an invalid jsonb value"))?;
    Ok(text.into())
}

/// Gives each of a vector's strings without copying it.
fn shared(values: &Vector) -> impl Fn(usize) -> Result<ByteArray> {
    struct Owner(Buffer);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let all = Bytes::from_owner(Owner(values.strings().entries.values().clone()));
    // `memcmp` is very slow on the dangling pointer that an empty slice would get.
    let empty = Bytes::from_static(&b" "[..0]);
    move |index| match values.strings().get(index) {
        [] => Ok(empty.clone().into()),
        string => Ok(all.slice_ref(string).into()),
    }
}

/// The chunk's pages, and their description.
pub fn encode(
    data_type: Type,
    pieces: Vec<Values>,
    leaf: &ColumnDescPtr,
    properties: &WriterPropertiesPtr,
    mut first_row: u64,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut pages = TrackedWrite::new(Vec::new());
    let mut writer =
        get_column_writer(leaf.clone(), properties.clone(), Box::new(SerializedPageWriter::new(&mut pages)));
    for values in pieces {
        let piece = Piece { values, first_row };
        let values = &piece.values.values;
        let (int, float) =
            (|at: usize| integer(data_type, values.ints()[at]), |at: usize| float::from_ordered(values.ints()[at]));
        match (&mut writer, data_type) {
            (ColumnWriter::BoolColumnWriter(own), _) => piece.write(own, |at| Ok(values.ints()[at] != 0)),
            (ColumnWriter::Int32ColumnWriter(own), _) => piece.write(own, |at| Ok(int(at)? as i32)),
            (ColumnWriter::Int64ColumnWriter(own), _) => piece.write(own, int),
            (ColumnWriter::FloatColumnWriter(own), _) => piece.write(own, |at| Ok(float(at) as f32)),
            (ColumnWriter::DoubleColumnWriter(own), _) => piece.write(own, |at| Ok(float(at))),
            (ColumnWriter::ByteArrayColumnWriter(own), Type::Json { is_binary: true }) => {
                piece.write(own, |at| json(values.get(at)))
            }
            (ColumnWriter::ByteArrayColumnWriter(own), _) => piece.write(own, shared(values)),
            (ColumnWriter::FixedLenByteArrayColumnWriter(own), Type::Uuid) => {
                let shared = shared(values);
                piece.write(own, |at| shared(at).map(Into::into))
            }
            (ColumnWriter::FixedLenByteArrayColumnWriter(own), _) => {
                piece.write(own, |at| wide_decimal(values.strings().get(at)).map(Into::into))
            }
            (ColumnWriter::Int96ColumnWriter(_), _) => unreachable!("no column is written as INT96"),
        }?;
        first_row += piece.rows() as u64;
    }
    let about = writer.close()?;
    Ok((pages.into_inner()?.into(), about))
}
