//! Parses COPY's text, CSV and binary rows into columns, on any thread.
//!
//! Invariant: nothing here reports an error. A line is either *sure*, and then has exactly the values that PostgreSQL
//! would give it, or it is left to PostgreSQL's parser. Where that accepts or skips a line, it ends where ours does.

mod binary;
mod chunks;
mod datetime;
mod delimited;
mod numbers;
mod split;
mod types;

#[cfg(test)]
mod tests;

use doric_columns::{Batch, Vector};

pub use chunks::{Chunk, Chunks};
pub use types::{Digits, Type};

/// How the lines of text or CSV are written.
#[derive(Debug, Clone)]
pub struct Syntax {
    pub delimiter: u8,
    /// `None` for text, which has backslashes instead.
    pub quoting: Option<Quoting>,
    pub null: Vec<u8>,
    pub default: Option<Vec<u8>>,
    pub ends_with_crlf: bool,
}

/// Neither ends a line.
#[derive(Debug, Clone, Copy)]
pub struct Quoting {
    pub quote: u8,
    pub escape: u8,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub data_type: Type,
    pub force_null: bool,
    pub force_not_null: bool,
}

#[derive(Debug, Clone)]
pub struct Format {
    /// `None` for binary.
    pub syntax: Option<Syntax>,
    /// At least one.
    pub columns: Vec<Column>,
    /// If not, every byte but zero is a character.
    pub is_utf8: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line {
    /// Where the next one starts.
    pub end: u32,
    /// From 1, as errors give it. Line breaks in quotes count.
    pub number: u32,
    /// Its row of the batch, if it is sure. Sure lines that are neighbours have neighbouring rows.
    pub row: Option<u32>,
}

#[derive(Debug)]
pub struct Parsed {
    pub lines: Vec<Line>,
    pub batch: Batch,
}

impl Format {
    /// The length of the whole lines at the start of `bytes`, which start with a line and are fewer than 2 GB.
    pub fn whole_lines(&self, bytes: &[u8]) -> usize {
        match &self.syntax {
            Some(syntax) => split::whole_lines(syntax, bytes),
            None => binary::whole_rows(bytes, self.columns.len()),
        }
    }

    /// Parses [whole lines](Self::whole_lines).
    pub fn parse(&self, bytes: &[u8]) -> Parsed {
        match &self.syntax {
            Some(syntax) => delimited::parse(self, syntax, bytes),
            None => binary::parse(self, bytes),
        }
    }

    /// How many bytes at the start are characters.
    fn valid_length(&self, bytes: &[u8]) -> usize {
        let bytes = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
        let fault = self.is_utf8.then(|| simdutf8::compat::from_utf8(bytes).err()).flatten();
        fault.map_or(bytes.len(), |fault| fault.valid_up_to())
    }
}

impl Parsed {
    fn new(mut lines: Vec<Line>, columns: Vec<Vector>, is_sure: &[bool]) -> Self {
        lines.iter_mut().for_each(|line| line.row = line.row.filter(|&row| is_sure[row as usize]));
        Self { lines, batch: Batch { rows: is_sure.len(), columns } }
    }
}
