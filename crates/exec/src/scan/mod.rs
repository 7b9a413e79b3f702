//! Scans a table's parts on threads, and hands the rows that pass its filters to an operator.

mod buckets;
mod prune;
mod streams;

use std::cell::Cell;
use std::ops::Range;

use doric_columns::mask::{self, Mask};
use doric_columns::{Field, Part, PartReader, Rows, Test};

pub use self::streams::{RowStream, TopRowStream};
use crate::expr::{Expr, Input};
use crate::threads::{self, Runner};
use crate::{Context, Host, Outline, Result};

/// Rows for each thread that is worth waking.
const ROWS_PER_THREAD: usize = 16 << 10;
/// A helper needs whole columns fetched for it; for this few rows, fetching costs more than helping saves.
const MIN_HELPER_ROWS: usize = 2 << 10;

#[derive(Debug, Clone)]
pub struct Scan {
    /// The columns that expressions refer to by number.
    pub fields: Vec<Field>,
    /// In the order that PostgreSQL would apply them.
    pub filters: Vec<Expr>,
}

/// What a query did, for EXPLAIN ANALYZE.
#[derive(Debug, Default)]
pub struct Counters {
    pub segments_read: Cell<u64>,
    pub segments_skipped: Cell<u64>,
    pub segments_summarized: Cell<u64>,
    pub rows_skipped_by_prefix: Cell<u64>,
    /// The most that partial groups have taken in memory.
    pub memory_bytes: Cell<u64>,
    pub spilled_bytes: Cell<u64>,
    pub threads: Cell<u64>,
}

/// The work on one part.
#[derive(Debug, Clone)]
pub(crate) struct Morsel {
    pub part: usize,
    pub outline: Outline,
    /// The rows that the prefix index leaves.
    pub rows: Range<usize>,
    /// The filters that the part's bounds leave undecided.
    pub filters: Vec<usize>,
}

/// The rows of one part that passed.
pub(crate) struct Selection<'a, 'part> {
    pub part: usize,
    pub reader: &'a PartReader<'part>,
    pub input: &'a Input<'a>,
}

/// What consumes a scan's rows, with one `State` per thread.
pub(crate) trait Sink: Sync {
    type State: Send;

    /// The expressions that it evaluates on the rows.
    fn expressions(&self) -> Vec<&Expr>;

    /// A range of one field that rows must now be in to matter.
    fn narrowing(&self, _morsel: &Morsel) -> Option<(usize, i64, i64)> {
        None
    }

    fn consume(&self, state: &mut Self::State, selection: &Selection) -> Result<()>;
}

impl Scan {
    /// The number of threads worth using.
    pub(crate) fn threads(&self, context: Context, morsels: &[Morsel], sink: &impl Sink) -> usize {
        let hosted = self.filters.iter().chain(sink.expressions()).any(Expr::needs_host);
        let rows: usize = morsels.iter().map(|morsel| morsel.rows.len()).sum();
        if hosted { 1 } else { context.threads.min(morsels.len()).min(rows / ROWS_PER_THREAD).max(1) }
    }

    /// Runs the morsels with one thread for each of `states`.
    pub(crate) fn run<S: Sink>(
        &self,
        context: Context,
        morsels: &[Morsel],
        sink: &S,
        states: &mut [S::State],
    ) -> Result<()> {
        let counters = context.counters;
        counters.threads.update(|threads| threads.max(states.len() as u64));
        let sink_fields = Expr::columns_of(sink.expressions());
        let mut morsels = morsels.iter().peekable();
        let next = |runner| loop {
            let suits = |morsel: &&Morsel| runner == Runner::Backend || morsel.rows.len() >= MIN_HELPER_ROWS;
            let morsel = morsels.next_if(suits)?;
            let needed = sink.narrowing(morsel).is_none_or(|(field, low, high)| {
                prune::may_be_in_range(&self.fields[field], &morsel.outline, low, high)
            });
            let counter = if needed { &counters.segments_read } else { &counters.segments_skipped };
            counter.update(|count| count + u64::from(morsel.outline.header.is_some()));
            if needed {
                let part = context.table.open(morsel.part);
                if runner == Runner::Helper {
                    let filtered = Expr::columns_of(morsel.filters.iter().map(|&filter| &self.filters[filter]));
                    part.fetch(filtered.iter().chain(&sink_fields).map(|&field| &self.fields[field]));
                }
                return Some((morsel, part));
            }
        };
        threads::run(
            context.table,
            states,
            next,
            |state, (morsel, part)| self.select(morsel, &part, Some(context.host), sink, state),
            |state, (morsel, part)| self.select(morsel, &part, None, sink, state),
        )
    }

    fn select<S: Sink>(
        &self,
        morsel: &Morsel,
        part: &Part,
        host: Option<&dyn Host>,
        sink: &S,
        state: &mut S::State,
    ) -> Result<()> {
        part.read(&self.fields, |reader| {
            let mut live = Mask::repeat(false, morsel.outline.rows);
            live[morsel.rows.clone()].fill(true);
            let words = live.as_raw_mut_slice();
            if let Some(deleted) = &morsel.outline.deleted {
                words.iter_mut().zip(deleted.as_raw_slice()).for_each(|(word, deleted)| *word &= !deleted);
            }
            if let Some((field, low, high)) = sink.narrowing(morsel) {
                reader.keep(field, Test::Range { low, high, inside: true }, words)?;
            }
            // A filter may go ahead of others only while none of them could have raised an error.
            let (mut decoding, mut may_reorder) = (Vec::new(), true);
            for filter in morsel.filters.iter().map(|&filter| &self.filters[filter]) {
                may_reorder &= !filter.can_fail();
                let done = match prune::column_test(filter).filter(|_| may_reorder) {
                    Some((field, test)) => words.iter().all(|&word| word == 0) || reader.keep(field, test, words)?,
                    None => false,
                };
                decoding.extend((!done).then_some(filter));
            }

            let listed;
            let rows = match (live.first_one(), live.last_one()) {
                (Some(first), Some(last)) if live.count_ones() == last + 1 - first => Rows::Range(first..last + 1),
                _ => {
                    listed = mask::positions_in(live.as_raw_slice());
                    Rows::Listed(&listed)
                }
            };
            let mut consume = |input: &Input| sink.consume(state, &Selection { part: morsel.part, reader, input });
            Input::new(reader, rows, host).filtered(decoding.into_iter(), &mut consume)
        })
    }
}
