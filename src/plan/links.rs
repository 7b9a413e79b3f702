//! What ties a running query to PostgreSQL: its tables, the nodes whose rows it fetches, its memory and its threads.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use doric_columns::{Batch, Vector, VectorBuilder};
use doric_exec::{Context, Counters, Error, Memory, Server, Table};
use once_cell::sync::Lazy;
use pgrx::pg_sys;

use super::compile::{Compiler, Hosts};
use super::indexes::UsedIndex;
use super::scan::TableScan;
use super::tree::PlanNode;
use crate::datum::Codec;
use crate::pg::slot::Slot;
use crate::settings;
use crate::shared::threads::Turn;
use crate::store::Returns;

/// A batch of fetched rows ends at this size.
const FETCHED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Links {
    tables: Vec<Source>,
    inputs: Vec<Input>,
    /// The nodes that EXPLAIN ANALYZE must be told the rows of.
    pub counted: Vec<(PlanNode, Arc<Counters>)>,
    returns: Returns,
}

/// A table, or one side of the pieces of one of its indexes.
struct Source {
    scan: &'static TableScan,
    pieces: Option<(&'static UsedIndex, usize)>,
    started: OnceCell<&'static dyn Table>,
}

/// A node that PostgreSQL runs.
struct Input {
    node: PlanNode,
    codecs: Vec<Codec>,
    /// A subquery's nodes serve each place that calls it, so another may have read this one.
    is_shared: bool,
    is_started: Cell<bool>,
}

struct Backend<'a> {
    links: &'a Links,
    hosts: &'a Hosts,
}

/// One execution's memory, and what it has done.
pub struct Resources {
    pub memory: Arc<Memory>,
    pub counters: Arc<Counters>,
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

impl Resources {
    pub fn new() -> Self {
        // A statement can have several executions at once, and they share one budget.
        static RESERVED: Lazy<Arc<AtomicUsize>> = Lazy::new(Arc::default);
        let memory = Memory::new(settings::work_mem(), RESERVED.clone(), spill_path(), settings::temp_file_limit());
        Self { memory, counters: Arc::default() }
    }

    pub fn run<R>(&self, compiler: &Compiler, links: &Links, work: impl FnOnce(Context) -> R) -> R {
        crate::hooks::stop_threads_at_exit();
        let (_turn, server) = (Turn::take(), &Backend { links, hosts: &compiler.hosts });
        let result = work(Context { server, memory: &self.memory, kinds: &compiler.kinds, counters: &self.counters });
        links.returns.release();
        crate::allocator::note_use(self.memory.peak_bytes());
        result
    }
}

/// Lends threads to work that reads no table and evaluates no expression.
pub fn with_threads<R>(work: impl FnOnce(&dyn Server) -> R) -> R {
    crate::hooks::stop_threads_at_exit();
    let _turn = Turn::take();
    work(&Backend { links: &Links::default(), hosts: &Hosts::default() })
}

impl Links {
    pub fn add_table(&mut self, scan: &'static TableScan) -> usize {
        self.tables.push(Source { scan, pieces: None, started: OnceCell::new() });
        self.tables.len() - 1
    }

    pub fn add_pieces(&mut self, scan: &'static TableScan, index: &'static UsedIndex, side: usize) -> usize {
        self.tables.push(Source { scan, pieces: Some((index, side)), started: OnceCell::new() });
        self.tables.len() - 1
    }

    pub fn add_input(&mut self, node: PlanNode, codecs: Vec<Codec>, is_shared: bool) -> usize {
        self.inputs.push(Input { node, codecs, is_shared, is_started: Cell::new(false) });
        self.inputs.len() - 1
    }

    pub fn has_inputs(&self) -> bool {
        !self.inputs.is_empty()
    }

    /// Has the nodes that were fetched from start again.
    pub fn rewind_inputs(&self) {
        self.inputs.iter().filter(|own| own.is_started.take()).for_each(|own| own.node.rescan());
    }

    pub fn raise(&self, error: Error) -> ! {
        match error {
            Error::Storage(table, error) => match self.tables[table] {
                Source { scan, pieces: Some((index, side)), .. } => index.pieces(scan.contents(), side).fail(&error),
                Source { scan, .. } => scan.contents().fail(&error),
            },
            other => super::errors::raise(other),
        }
    }
}

impl Server for Backend<'_> {
    fn table(&self, table: usize) -> &dyn Table {
        let (Source { scan, pieces, started }, returns) = (&self.links.tables[table], &self.links.returns);
        *started.get_or_init(|| match *pieces {
            Some((index, side)) => index.start(scan.contents(), side, returns),
            None => scan.start(returns),
        })
    }

    fn fetch(&self, input: usize, columns: &[usize], rows: usize) -> (Batch, bool) {
        let Input { node, codecs, is_shared, is_started } = &self.links.inputs[input];
        let mut builders: Vec<_> = columns.iter().map(|&at| VectorBuilder::new(codecs[at].kind)).collect();
        let (mut count, mut is_last) = (0, false);
        if !is_started.replace(true) && *is_shared {
            node.rescan();
        }
        node.in_query_memory(|| {
            while count < rows && builders.iter().map(VectorBuilder::bytes).sum::<usize>() < FETCHED_BYTES {
                // SAFETY: the node is initialised, and the codecs were made for its targets.
                let Some(slot) = (unsafe { Slot::if_full(pg_sys::ExecProcNode(node.raw_state())) }) else {
                    is_last = true;
                    break;
                };
                columns.last().inspect(|&&last| slot.extract(last as i16 + 1));
                for (&at, builder) in columns.iter().zip(&mut builders) {
                    slot.with_value(at as i16 + 1, codecs[at], |value| builder.push(value));
                }
                count += 1;
            }
        });
        (Batch { rows: count, columns: builders.into_iter().map(VectorBuilder::finish).collect() }, is_last)
    }

    fn evaluate(&self, id: usize, arguments: &[Vector], rows: usize) -> Vector {
        self.hosts.evaluate(id, arguments, rows)
    }

    fn poll(&self) {
        self.links.returns.release();
        crate::pg::check_for_interrupts();
    }

    fn threads(&self) -> usize {
        settings::threads().min(Turn::share())
    }
}
