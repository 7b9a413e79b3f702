//! The source for text, CSV and binary. `doric_copy` parses the lines that it is sure of, and PostgreSQL the rest, each
//! in its turn.
//!
//! PostgreSQL always reads the header and the first row, any line that has to be waited for, and the end.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use doric_columns::{Batch, Value};
use doric_copy::{Chunk, Type};
use pgrx::pg_sys;

use super::format;
use super::from::CopyFrom;
use super::parser::Parser;
use super::source::{Rows, Source};
use super::stream::Stream;
use crate::pg::error::inform;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;

/// A batch with late columns may be taken back at any row, so it is kept short.
const LINES_WITH_LATE_COLUMNS: usize = 256;

pub struct Standard {
    table: Relation,
    parser: Parser,
    /// The lines that PostgreSQL has read, without a header.
    parsed_by_postgres: u64,
    ahead: Option<Ahead>,
}

struct Ahead {
    stream: Stream,
    /// Columns by their place in a line and their number: those that come converted, and the others.
    converted: Vec<(usize, i16)>,
    late: Vec<(usize, i16)>,
    /// The stream's first chunk, once it has been begun.
    chunk: Option<Arc<Chunk>>,
    /// The number of the line before it.
    lines_before: u64,
    /// The lines of the chunk that were given last.
    given: Range<usize>,
    /// Whether the next line is for PostgreSQL, though it was sure.
    is_taken_back: bool,
    rows: usize,
}

impl Standard {
    pub fn open(copy: &CopyFrom) -> Self {
        Self { table: copy.table, parser: Parser::open(copy), parsed_by_postgres: 0, ahead: None }
    }

    fn read_ahead(&self) -> Option<Ahead> {
        let format = self.parser.with_state(|state| format::describe(state, self.table))?;
        let (late, converted) = (0..)
            .zip(self.parser.columns())
            .partition(|&(place, _): &(usize, i16)| matches!(format.columns[place].data_type, Type::Unconverted));
        let input = self.parser.give_up_input();
        let (stream, lines_before) = (Stream::new(input, self.parser.take_unread(), format), self.parser.line_number());
        Some(Ahead { stream, converted, late, chunk: None, lines_before, given: 0..0, is_taken_back: false, rows: 0 })
    }

    fn numbers(&self, columns: impl Fn(&Ahead) -> &[(usize, i16)]) -> Vec<i16> {
        self.ahead.iter().flat_map(columns).map(|column| column.1).collect()
    }
}

fn bytes_of(chunk: &Chunk, line: usize) -> Range<usize> {
    let lines = &chunk.parsed().lines;
    lines[..line].last().map_or(0, |before| before.end as usize)..lines[line].end as usize
}

impl Ahead {
    /// The number of the last of the chunk's first `count` lines.
    fn number_after(&self, chunk: &Chunk, count: usize) -> u64 {
        self.lines_before + chunk.parsed().lines[..count].last().map_or(0, |line| u64::from(line.number))
    }

    fn next(&mut self, parser: Parser, slot: Slot, context: *mut pg_sys::ExprContext) -> Option<Rows> {
        if let Some(used) = self.chunk.take_if(|chunk| self.given.end == chunk.parsed().lines.len()) {
            (self.lines_before, self.given) = (self.number_after(&used, self.given.end), 0..0);
            self.stream.drop_first_chunk();
        }
        if self.chunk.is_none() {
            parser.locate(self.lines_before, None);
            self.chunk = self.stream.first_chunk();
        }
        let Some(chunk) = &self.chunk else {
            self.stream.feed_tail();
            let rows = parser.read_row_from(&mut self.stream, slot, context);
            self.stream.take_back(parser.take_unread());
            self.lines_before = parser.line_number();
            return rows;
        };
        let (parsed, first) = (chunk.parsed(), self.given.end);
        let most = if self.late.is_empty() { usize::MAX } else { LINES_WITH_LATE_COLUMNS };
        let sure = parsed.lines[first..].iter().take(most).take_while(|line| line.row.is_some());
        let is_taken_back = std::mem::take(&mut self.is_taken_back);
        let Some(row) = parsed.lines[first].row.filter(|_| !is_taken_back) else {
            self.given = first..first + 1;
            parser.locate(self.number_after(chunk, first), None);
            self.stream.feed_line(bytes_of(chunk, first));
            let rows = parser.read_row_from(&mut self.stream, slot, context);
            let is_in_step =
                parser.take_unread().is_empty() && parser.line_number() == self.number_after(chunk, first + 1);
            assert!(is_in_step || rows.is_none(), "two parsers disagree on where a line ends");
            return rows;
        };
        self.given = first..first + sure.count();
        self.rows += self.given.len();
        let rows = row as usize..row as usize + self.given.len();
        let columns = self.converted.iter().map(|column| parsed.batch.columns[column.0].slice(rows.clone())).collect();
        Some(Rows::Batch(Batch { rows: rows.len(), columns }))
    }
}

impl Source for Standard {
    fn columns(&self) -> Vec<i16> {
        self.numbers(|ahead| &ahead.converted)
    }

    fn late_columns(&self) -> Vec<i16> {
        self.numbers(|ahead| &ahead.late)
    }

    fn position(&self) -> Rc<dyn Fn()> {
        self.parser.position()
    }

    fn next(&mut self, slot: Slot, context: *mut pg_sys::ExprContext) -> Option<Rows> {
        if self.parsed_by_postgres == 1 && self.ahead.is_none() {
            self.ahead = self.read_ahead();
        }
        let rows = match &mut self.ahead {
            Some(ahead) => ahead.next(self.parser, slot, context),
            None => self.parser.read_row(slot, context),
        };
        match (&rows, &mut self.ahead) {
            (Some(Rows::InSlot | Rows::Skipped), _) => self.parsed_by_postgres += 1,
            (None, Some(ahead)) => ahead.stream.input.skip_rest(),
            _ => {}
        }
        rows
    }

    fn locate(&mut self, row: usize, _: Option<i16>) {
        if let Some(ahead @ Ahead { chunk: Some(chunk), .. }) = &self.ahead {
            let line = ahead.given.start + row;
            self.parser.locate(ahead.number_after(chunk, line + 1), Some(&chunk.bytes[bytes_of(chunk, line)]));
        }
    }

    fn complete(&mut self, row: usize, slot: Slot) -> bool {
        let Some(Ahead { chunk: Some(chunk), late, given, is_taken_back, rows, .. }) = &mut self.ahead else {
            unreachable!("a batch comes from a chunk")
        };
        let (parsed, line) = (chunk.parsed(), given.start + row);
        let row = parsed.lines[line].row.expect("a batch has sure lines") as usize;
        let convert = |&(place, number): &(usize, i16)| {
            let field = if let Value::Bytes(field) = parsed.batch.columns[place].get(row) { Some(field) } else { None };
            self.parser.convert(field, self.table.descriptor().column(number).expect("it is a live column"), slot)
        };
        if !late.iter().all(convert) {
            (*rows, given.end, *is_taken_back) = (*rows - (given.end - line), line, true);
        }
        !*is_taken_back
    }

    fn report(&self) {
        let (own, other) = (self.ahead.as_ref().map_or(0, |ahead| ahead.rows), self.parsed_by_postgres);
        inform(pg_sys::DEBUG1, &format!("doric parsed {own} rows, and PostgreSQL {other}"));
        self.parser.report_skipped_rows();
    }

    fn close(self: Box<Self>) {
        match self.ahead {
            Some(ahead) => ahead.stream.input.close(),
            None => self.parser.close(),
        }
    }
}
