//! Writes a file, a row group at a time. Each column of a group is encoded on a thread, into memory.

mod chunk;
mod schema;

use std::sync::Arc;

use doric_columns::Vector;
use doric_exec::{Server, threads};
pub use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::{Error, Result, Type};

pub struct Column {
    pub name: String,
    /// For a list, that of its elements.
    pub data_type: Type,
    pub is_list: bool,
}

/// Some rows of a column; see [`Type::is_written_as_stored`]. Text is in UTF-8.
pub struct Values {
    /// For lists: how many of `values` each has.
    pub lengths: Option<Vector>,
    pub values: Vector,
}

pub struct Writer {
    file: SerializedFileWriter<Vec<u8>>,
    /// Each with its part of the next row group.
    columns: Vec<(Column, Vec<Values>)>,
    written_rows: u64,
    buffered_rows: u64,
}

impl Writer {
    pub fn new(columns: Vec<Column>, compression: Compression) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_created_by(format!("doric version {}", env!("CARGO_PKG_VERSION")))
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let file = SerializedFileWriter::new(Vec::new(), schema::of(&columns)?, Arc::new(properties.build()))?;
        Ok(Self {
            file,
            columns: columns.into_iter().map(|own| (own, Vec::new())).collect(),
            written_rows: 0,
            buffered_rows: 0,
        })
    }

    pub fn push(&mut self, rows: usize, values: Vec<Values>) {
        self.columns.iter_mut().zip(values).for_each(|(column, values)| column.1.push(values));
        self.buffered_rows += rows as u64;
    }

    /// Writes the rows that have been pushed, if there are any.
    pub fn write_row_group(&mut self, server: &dyn Server) -> Result<()> {
        if self.buffered_rows == 0 {
            return Ok(());
        }
        let (leaves, properties) = (self.file.schema_descr().columns(), self.file.properties());
        let columns = self.columns.iter_mut().zip(leaves);
        let chunks = threads::map(server, server.threads(), columns, |((column, values), leaf)| {
            let chunk = chunk::encode(column.data_type, std::mem::take(values), leaf, properties, self.written_rows);
            Ok(chunk.map_err(|error| error.in_column(&column.name)))
        });
        let (chunks, mut group) = (Error::earliest(chunks)?, self.file.next_row_group()?);
        chunks.into_iter().try_for_each(|(bytes, about)| group.append_column(&bytes, about))?;
        group.close()?;
        self.written_rows += std::mem::take(&mut self.buffered_rows);
        Ok(())
    }

    /// Writes the footer.
    pub fn finish(&mut self) -> Result<()> {
        Ok(self.file.finish().map(drop)?)
    }

    /// The next bytes of the file. It is whole once they have been taken after [`Self::finish`].
    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(self.file.inner_mut())
    }
}
