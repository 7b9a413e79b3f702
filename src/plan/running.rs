//! A vectorized node at work: compiles its spec, pulls batches, and hands PostgreSQL one row at a time.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use doric_columns::{Batch, ColumnId, Field, Kind, Scalar};
use doric_exec::aggregate::{GroupStream, Memory};
use doric_exec::expr::{Expr, Width};
use doric_exec::scan::{Counters, RowStream, Scan, TopRowStream};
use doric_exec::top_n::{SortKey, Ties, TopN};
use doric_exec::{Context, Error, Fault, Stream};
use once_cell::unsync::OnceCell;
use pgrx::pg_sys;

use super::compile::{Compiler, Hosts, Scope};
use super::grouping::Grouping;
use super::spec::Spec;
use crate::datum::SlotFiller;
use crate::pg::error::{Code, report};
use crate::pg::memory;
use crate::pg::node::Node;
use crate::pg::relation::Relation;
use crate::pg::snapshot::Snapshot;
use crate::settings;
use crate::store::Store;
use crate::store::contents::Contents;
use crate::store::tid::tid_of;

/// For a greater limit, PostgreSQL's own sort is as good.
const MAX_TOP_N: usize = 1 << 18;

pub struct Running {
    state: *mut pg_sys::ScanState,
    pub spec: Spec,
    pub counters: Counters,
    /// Holds what one execution allocates in PostgreSQL.
    memory: memory::Context,
    expressions: *mut pg_sys::ExprContext,
    /// Kept across rescans, which share a snapshot.
    contents: OnceCell<Contents>,
    execution: Option<Execution>,
    /// The filters, for a row that has changed since the scan read it.
    recheck: OnceCell<*mut pg_sys::ExprState>,
}

/// A spec, compiled.
pub struct Program {
    stream: Box<dyn Stream>,
    /// Turns the stream's columns into the node's.
    finish: Vec<Expr>,
    filler: SlotFiller,
    pub hosts: Hosts,
    /// How many sort keys narrow the rows down.
    pub sort_keys: usize,
}

struct Execution {
    program: Program,
    batch: Batch,
    next: usize,
    /// The rows of earlier batches.
    earlier: usize,
}

/// A name under which PostgreSQL would clean the file up after a crash.
fn spill_path() -> PathBuf {
    static FILES: AtomicU64 = AtomicU64::new(0);
    let mut directory = [0; pg_sys::MAXPGPATH as usize];
    // SAFETY: the buffer has the size that the function fills.
    let directory = unsafe {
        pg_sys::PrepareTempTablespaces();
        pg_sys::TempTablespacePath(directory.as_mut_ptr(), pg_sys::GetNextTempTableSpace());
        crate::pg::c_text(directory.as_ptr())
    };
    PathBuf::from(format!("{directory}/pgsql_tmp{}.doric{}", std::process::id(), FILES.fetch_add(1, Relaxed)))
}

fn raise(error: Error, contents: &Contents) -> ! {
    let out_of_range = |message: &str| report(Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message);
    match error {
        Error::Storage(error) => contents.fail(&error),
        Error::IntegerOverflow(Width::Int2) => out_of_range("smallint out of range"),
        Error::IntegerOverflow(Width::Int4) => out_of_range("integer out of range"),
        Error::IntegerOverflow(Width::Int8) => out_of_range("bigint out of range"),
        Error::FloatOverflow => out_of_range("value out of range: overflow"),
        Error::FloatUnderflow => out_of_range("value out of range: underflow"),
        Error::DivisionByZero => report(Code::ERRCODE_DIVISION_BY_ZERO, "division by zero"),
        Error::TimestampOutOfRange => report(Code::ERRCODE_DATETIME_FIELD_OVERFLOW, "timestamp out of range"),
        Error::DateOutOfTimestampRange => {
            report(Code::ERRCODE_DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")
        }
        Error::Function(fault, message) => report(
            match fault {
                Fault::DatetimeOverflow => Code::ERRCODE_DATETIME_FIELD_OVERFLOW,
                Fault::NumberOutOfRange => Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
                Fault::InvalidText => Code::ERRCODE_INVALID_TEXT_REPRESENTATION,
                Fault::InvalidSubstring => Code::ERRCODE_SUBSTRING_ERROR,
                Fault::InvalidPower => Code::ERRCODE_INVALID_ARGUMENT_FOR_POWER_FUNCTION,
                Fault::InvalidLogarithm => Code::ERRCODE_INVALID_ARGUMENT_FOR_LOG,
                Fault::TooLong => Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            },
            message,
        ),
        Error::SpillLimit(bytes) => report(
            Code::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
            format!("temporary file size exceeds \"temp_file_limit\" ({}kB)", bytes / 1024),
        ),
        Error::System(message) => report(Code::ERRCODE_IO_ERROR, message),
    }
    .raise()
}

impl Running {
    /// # Safety
    /// `state` is the initialised state of one of our plan nodes, and outlives the result.
    pub unsafe fn new(state: *mut pg_sys::ScanState) -> Self {
        // SAFETY: the caller's promise.
        let (spec, expressions) =
            unsafe { (Spec::read(&*(*state).ps.plan.cast()), pg_sys::CreateExprContext((*state).ps.state)) };
        super::query::require_privileges(&spec);
        // SAFETY: the executor has opened the node's table.
        crate::write::pending::flush_table(unsafe { (*(*state).ss_currentRelation).rd_id });
        Self {
            state,
            spec,
            counters: Counters::default(),
            memory: memory::Context::new(),
            expressions,
            contents: OnceCell::new(),
            execution: None,
            recheck: OnceCell::new(),
        }
    }

    fn table(&self) -> Relation {
        // SAFETY: the executor keeps the node's table open.
        unsafe { Relation::from_raw((*self.state).ss_currentRelation) }
    }

    /// The columns that the node's own targets and conditions read.
    fn columns_read(&self) -> Vec<i16> {
        // SAFETY: the state has its plan.
        let numbers = super::columns_read(unsafe { &*(*self.state).ps.plan });
        let columns = self.table().descriptor().columns().map(|column| column.number());
        columns.filter(|number| numbers.contains(number) || numbers.contains(&0)).collect()
    }

    /// LIMIT plus OFFSET, if that is a useful number.
    fn limit(&self, compiler: &mut Compiler) -> Option<usize> {
        let values: Vec<Scalar> = self.spec.limit.iter().map(|&count| compiler.evaluate_now(count)).collect();
        let count = |value: &Scalar| if let Scalar::Int(count) = value { usize::try_from(*count).ok() } else { None };
        let total = count(values.first()?)?.saturating_add(values.get(1).and_then(count).unwrap_or(0));
        (1..=MAX_TOP_N).contains(&total).then_some(total)
    }

    fn top_n(
        &self,
        compiler: &mut Compiler,
        mut key: impl FnMut(&mut Compiler, Node) -> Option<(Expr, doric_exec::Order, bool)>,
    ) -> Option<TopN> {
        let limit = if compiler.is_running() { self.limit(compiler)? } else { 1 };
        let (mut keys, mut ties) = (Vec::new(), if self.spec.keeps_ties { Ties::Kept } else { Ties::Dropped });
        for own in &self.spec.sort {
            let Some((expr, order, is_estimate)) = key(compiler, own.expr) else {
                ties = Ties::Kept;
                break;
            };
            keys.push(SortKey { expr, order, descending: own.descending, nulls_first: own.nulls_first });
            if is_estimate {
                ties = Ties::KeptWithNear;
                break;
            }
        }
        (!keys.is_empty()).then_some(TopN { keys, limit, ties })
    }

    fn contents(&self) -> &Contents {
        // SAFETY: the executor's snapshot lasts as long as its nodes.
        let snapshot = unsafe { Snapshot::borrowed((*(*self.state).ps.state).es_snapshot) };
        self.contents.get_or_init(|| Contents::for_query(Store::of(self.table()), &snapshot))
    }

    fn any_row_passes(&self, compiler: &Compiler, filters: &[Expr]) -> bool {
        let (table, counters) = (self.contents(), &Counters::default());
        let mut rows = RowStream::new(Scan { fields: compiler.fields.clone(), filters: filters.to_vec() }, Vec::new());
        let first = rows.next(Context { table, host: &compiler.hosts, threads: settings::threads(), counters });
        first.unwrap_or_else(|error| raise(error, table)).is_some()
    }

    /// With `is_running`, parameters are evaluated; without, the result only serves to be described.
    pub fn compile(&self, is_running: bool) -> Program {
        let (spec, mut compiler) =
            (&self.spec, Compiler::new(self.table().descriptor(), is_running.then_some(self.expressions)));
        let mut filters = Vec::new();
        for &filter in &spec.filters {
            filters.push(compiler.filter(filter, |compiler| self.any_row_passes(compiler, &filters)));
        }
        if !spec.is_grouped {
            let top_n = self.top_n(&mut compiler, |compiler, key| {
                let typed = compiler.compile(Scope::Table, key)?;
                Some((typed.expr.clone(), compiler.order(&typed)?, false))
            });
            let columns: Vec<_> =
                self.columns_read().into_iter().map(|number| (number as usize - 1, compiler.column(number))).collect();
            let filler = SlotFiller::new(columns.iter().map(|(index, typed)| (*index, typed.codec)));
            let mut outputs: Vec<Expr> = columns.into_iter().map(|column| column.1.expr).collect();
            if spec.gives_ids {
                outputs.push(Expr::Column(compiler.fields.len()));
                compiler.fields.push(Field { id: ColumnId::ROW_ID, kind: Kind::Int, missing: Scalar::Null });
            }
            let finish = (0..outputs.len()).map(Expr::Column).collect();
            let (scan, sort_keys) =
                (Scan { fields: compiler.fields, filters }, top_n.as_ref().map_or(0, |top_n| top_n.keys.len()));
            let stream: Box<dyn Stream> = match top_n {
                Some(top_n) => Box::new(TopRowStream::new(scan, outputs, top_n)),
                None => Box::new(RowStream::new(scan, outputs)),
            };
            return Program { stream, finish, filler, hosts: compiler.hosts, sort_keys };
        }

        const PLANNED: &str = "the planner has compiled this";
        let mut grouping = Grouping::new(&mut compiler, spec).expect(PLANNED);
        let having =
            spec.having.iter().map(|&condition| grouping.condition(&mut compiler, condition).expect(PLANNED)).collect();
        let top_n = self.top_n(&mut compiler, |compiler, key| grouping.sort_key(compiler, key));
        let (filler, sort_keys) = (
            SlotFiller::new(grouping.results.iter().map(|result| result.1.codec).enumerate()),
            top_n.as_ref().map_or(0, |top_n| top_n.keys.len()),
        );
        let finish = grouping.results.into_iter().map(|result| result.1.expr).collect();
        let aggregation = doric_exec::aggregate::Aggregation { having, top_n, ..grouping.aggregation };
        let memory = Memory::new(settings::work_mem(), spill_path(), settings::temp_file_limit());
        let stream = Box::new(GroupStream::new(Scan { fields: compiler.fields, filters }, aggregation, memory));
        Program { stream, finish, filler, hosts: compiler.hosts, sort_keys }
    }

    /// Returns false at the end.
    #[cold]
    fn next_batch(&mut self) -> bool {
        self.memory.run(|| {
            crate::hooks::stop_threads_at_exit();
            let earlier = self.execution.as_ref().map(|execution| execution.earlier + execution.batch.rows);
            let mut program = self.execution.take().map_or_else(|| self.compile(true), |execution| execution.program);
            let (table, counters) = (self.contents(), &self.counters);
            let context = Context { table, host: &program.hosts, threads: settings::threads(), counters };
            let finish = |batch: Batch| Expr::project(&program.finish, &batch, context.host);
            let batch = program.stream.next(context).and_then(|batch| batch.map(finish).transpose());
            let batch = batch.unwrap_or_else(|error| raise(error, table));
            let has_rows = batch.is_some();
            self.table().count(|counts| {
                counts.numscans += i64::from(earlier.is_none());
                counts.tuples_returned += earlier.map_or_else(|| table.live_rows() as i64, |_| 0);
            });
            self.execution =
                Some(Execution { program, batch: batch.unwrap_or_default(), next: 0, earlier: earlier.unwrap_or(0) });
            has_rows
        })
    }

    /// The node's scan slot with the next row, or empty at the end.
    #[inline]
    pub fn next_row(&mut self) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: the state is initialised.
        if unsafe { (*(*self.state).ps.state).es_direction } < 0 && !self.step_back() {
            return self.no_row();
        }
        loop {
            if let Some(Execution { program, batch, next, .. }) =
                self.execution.as_mut().filter(|execution| execution.next < execution.batch.rows)
            {
                // SAFETY: the scan slot is virtual, and the filler was made for its columns.
                unsafe {
                    let slot = (*self.state).ss_ScanTupleSlot;
                    program.filler.fill(slot, batch.columns.iter().map(|column| column.get(*next)));
                    (*slot).tts_tableOid = (*(*self.state).ss_currentRelation).rd_id;
                    if self.spec.gives_ids {
                        (*slot).tts_tid = tid_of(batch.columns[batch.columns.len() - 1].ints()[*next].cast_unsigned());
                    }
                    *next += 1;
                    return slot;
                }
            }
            if !self.next_batch() {
                return self.no_row();
            }
        }
    }

    fn no_row(&self) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: the state is initialised.
        unsafe { pg_sys::ExecClearTuple((*self.state).ss_ScanTupleSlot) }
    }

    /// Makes the row before the last one the next, by reading again from the start if it is in an earlier batch.
    /// Returns false if there is none.
    #[cold]
    fn step_back(&mut self) -> bool {
        let at_end = |execution: &Execution| usize::from(execution.batch.rows == 0);
        let wanted = self.execution.as_ref().and_then(|own| (own.earlier + own.next + at_end(own)).checked_sub(2));
        if self.execution.as_ref().is_none_or(|execution| wanted < Some(execution.earlier)) {
            self.stop();
        }
        let Some(wanted) = wanted else { return false };
        while self.execution.as_ref().is_none_or(|own| wanted >= own.earlier + own.batch.rows) {
            if !self.next_batch() {
                return false;
            }
        }
        self.execution.iter_mut().for_each(|execution| execution.next = wanted - execution.earlier);
        true
    }

    /// # Safety
    /// `slot` holds a row of the node's table.
    pub unsafe fn passes_filters(&self, slot: *mut pg_sys::TupleTableSlot) -> bool {
        // SAFETY: the caller's promise, and the state is initialised.
        unsafe {
            let (plan, context) = (&raw mut (*self.state).ps, (*self.state).ps.ps_ExprContext);
            let query_memory = memory::Context::from_raw((*(*plan).state).es_query_cxt);
            let compile =
                || query_memory.run(|| pg_sys::ExecInitQual(crate::pg::node::node_list(&self.spec.filters), plan));
            (*context).ecxt_scantuple = slot;
            pg_sys::ExecQual(*self.recheck.get_or_init(compile), context)
        }
    }

    /// Ends the execution. The next row starts another.
    pub fn stop(&mut self) {
        crate::allocator::note_use(self.counters.memory_bytes.get() as usize);
        if self.execution.take().is_some() {
            // SAFETY: nothing that pointed into the memory is left, once the context has run its callbacks.
            unsafe {
                pg_sys::ReScanExprContext(self.expressions);
                self.memory.reset();
            }
        }
    }
}
