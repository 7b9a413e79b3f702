//! Pipelines: a source's morsels, each pushed through some steps into a sink by one thread.

use std::collections::VecDeque;
use std::sync::Arc;

use doric_columns::Batch;

use crate::expr::{Expr, Input};
use crate::scan::{Opened, Scanning};
use crate::threads::{self, Runner, Worker};
use crate::{Context, Counters, Error, Result};

/// Rows whose columns stay in the processor's cache from one step to the next.
pub(crate) const BATCH_ROWS: usize = 8 << 10;
/// Rows for each thread that is worth waking.
const ROWS_PER_THREAD: usize = 16 << 10;

/// Takes rows, of which there is at least one.
pub(crate) type Next<'a> = &'a mut dyn FnMut(&Input) -> Result<()>;

/// Rows that are in no table.
pub(crate) trait Morsels: Send + Sync {
    fn count(&self) -> usize;

    /// About how many rows a morsel has.
    fn rows(&self, morsel: usize) -> usize;

    fn read(&self, morsel: usize, worker: Worker, next: Next) -> Result<()>;
}

pub(crate) enum Source {
    Scan(Scanning),
    Other(Box<dyn Morsels>),
}

pub(crate) trait Step: Send + Sync {
    /// What it evaluates, if later steps read the columns `wanted`.
    fn expressions(&self, wanted: &[usize]) -> Vec<&Expr>;

    /// The input column that a column copies, if the step keeps each row as it is.
    fn origin(&self, _column: usize) -> Option<usize> {
        None
    }

    fn push(&self, input: &Input, next: Next) -> Result<()>;
}

pub(crate) struct Pipeline {
    pub source: Source,
    steps: Vec<Arc<dyn Step>>,
}

/// One morsel of one of a stage's pipelines.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Task {
    pub pipeline: usize,
    pub morsel: usize,
    /// Its place in the order of the flow's rows.
    pub sequence: usize,
}

/// What consumes a flow's rows, with one `State` per thread.
pub(crate) trait Sink: Sync {
    type State: Send;

    fn new_state(&self) -> Self::State;

    /// The expressions that it evaluates on the rows.
    fn expressions(&self) -> Vec<&Expr>;

    /// A range of one of the scan's fields that rows must now be in to matter.
    fn narrowing(&self, _pipeline: &Pipeline, _morsel: usize) -> Option<(usize, i64, i64)> {
        None
    }

    /// Whether it does better with a scan's morsels whole than in batches.
    fn takes_whole_morsels(&self, _state: &Self::State) -> bool {
        false
    }

    /// [`Error::Stopped`] ends the task, and nothing else.
    fn consume(&self, state: &mut Self::State, task: Task, input: &Input) -> Result<()>;
}

/// Pipelines that can run at the same time.
#[derive(Default)]
pub(crate) struct Stage {
    pub pipelines: Vec<Pipeline>,
    pub tasks: Vec<Task>,
}

enum Pending {
    Ready(Pipeline),
    /// Is called once all before it has been read.
    Later(Box<dyn FnOnce(Context) -> Result<Flow>>),
}

/// The rows of an opened plan, in order.
#[derive(Default)]
pub(crate) struct Flow {
    pending: VecDeque<Pending>,
    tasks_so_far: usize,
    /// The tables that each of its rows has one row of.
    pub joined: Vec<JoinedTable>,
}

pub(crate) struct JoinedTable {
    pub columns: Vec<usize>,
    pub rows: Batch,
    /// The columns in which no two of its rows are equal.
    pub unique: Vec<usize>,
    /// The flow's column that has the number of its row.
    pub row_column: usize,
}

impl Pipeline {
    /// The scan, and its field that a column copies, if every row of the scan arrives as it is.
    pub fn field(&self, column: usize) -> Option<(&Scanning, usize)> {
        let scanning = self.plain_scan()?;
        let origin = self.steps.iter().rev().try_fold(column, |column, step| step.origin(column))?;
        Some((scanning, scanning.scan.field_of(origin)?))
    }

    pub fn plain_scan(&self) -> Option<&Scanning> {
        let Source::Scan(scanning) = &self.source else { return None };
        self.steps.iter().all(|step| step.origin(Scanning::POSITION).is_some()).then_some(scanning)
    }

    fn rows(&self, morsel: usize) -> usize {
        match &self.source {
            Source::Scan(scanning) => scanning.morsels[morsel].work(),
            Source::Other(morsels) => morsels.rows(morsel),
        }
    }

    /// The columns that are read, and whether only the backend thread can do the work.
    fn needs(&self, sink: &[&Expr]) -> (Vec<usize>, bool) {
        let (mut exprs, mut wanted) = (sink.to_vec(), Expr::columns_of(sink.iter().copied()));
        for step in self.steps.iter().rev() {
            let own = step.expressions(&wanted);
            wanted.extend(Expr::columns_of(own.iter().copied()));
            exprs.extend(own);
        }
        if let Source::Scan(scanning) = &self.source {
            exprs.extend(&scanning.scan.filters);
        }
        (wanted, exprs.into_iter().any(Expr::needs_host))
    }

    pub fn push(&self, input: &Input, sink: Next) -> Result<()> {
        fn through(steps: &[Arc<dyn Step>], input: &Input, sink: Next) -> Result<()> {
            let Some((step, rest)) = steps.split_first() else { return sink(input) };
            step.push(input, &mut |input| through(rest, input, sink))
        }
        through(&self.steps, input, sink)
    }
}

impl Stage {
    /// Does some of the stage's tasks, and adds to `states` if more threads are worth using.
    pub fn run<S: Sink>(&self, context: Context, tasks: &[Task], sink: &S, states: &mut Vec<S::State>) -> Result<()> {
        let (exprs, mut rest) = (sink.expressions(), tasks);
        let mut needs: Vec<Option<(Vec<usize>, bool)>> = vec![None; self.pipelines.len()];
        while let Some(first) = rest.first() {
            // What needs the backend thread is asked again after each task: it may have been a parameter's value.
            needs[first.pipeline].take_if(|needs| needs.1);
            let mut is_hosted =
                |task: &Task| needs[task.pipeline].get_or_insert_with(|| self.pipelines[task.pipeline].needs(&exprs)).1;
            let count = rest.iter().take_while(|task| !is_hosted(task)).count();
            let own;
            (own, rest) = rest.split_at(count.max(1));
            let rows: usize = own.iter().map(|task| self.pipelines[task.pipeline].rows(task.morsel)).sum();
            let threads = context.server.threads().min(own.len()).min(rows / ROWS_PER_THREAD).max(1);
            states.extend((states.len()..threads).map(|_| sink.new_state()));
            context.counters.threads.raise_to(threads);
            let wanted = |task: Task| needs[task.pipeline].as_ref().map_or(&[][..], |needs| &needs.0);
            self.run_together(context, own, wanted, sink, &mut states[..threads])?;
        }
        Ok(())
    }

    fn run_together<'a, S: Sink>(
        &self,
        context: Context,
        tasks: &[Task],
        wanted: impl Fn(Task) -> &'a [usize] + Sync,
        sink: &S,
        states: &mut [S::State],
    ) -> Result<()> {
        let mut tasks = tasks.iter().copied().peekable();
        let next = |runner| loop {
            let suits = |task: &Task| match &self.pipelines[task.pipeline] {
                Pipeline { source: Source::Scan(scanning), .. } => scanning.morsels[task.morsel].suits_helper(),
                _ => true,
            };
            let task = tasks.next_if(|task| runner == Runner::Backend || suits(task))?;
            let pipeline = &self.pipelines[task.pipeline];
            let Source::Scan(scanning) = &pipeline.source else { return Some((task, None)) };
            let fetched = (runner == Runner::Helper).then(|| wanted(task));
            if let Some(part) = scanning.open(context, task.morsel, sink.narrowing(pipeline, task.morsel), fetched) {
                return Some((task, Some(part)));
            }
        };
        let work = |state: &mut S::State, (task, part): (Task, Option<Opened>), worker: Worker| {
            let (pipeline, is_whole) = (&self.pipelines[task.pipeline], sink.takes_whole_morsels(state));
            let next = &mut |input: &Input| pipeline.push(input, &mut |input| sink.consume(state, task, input));
            let outcome = match (&pipeline.source, part) {
                (Source::Other(morsels), _) => morsels.read(task.morsel, worker, next),
                (Source::Scan(scanning), part) => {
                    let (part, narrowing) = (part.expect("it was opened"), sink.narrowing(pipeline, task.morsel));
                    scanning.read(task.morsel, &part, narrowing, (!is_whole).then(|| wanted(task)), worker, next)
                }
            };
            if outcome == Err(Error::Stopped) { Ok(()) } else { outcome }
        };
        threads::run(context.server, states, next, work)
    }
}

impl Flow {
    pub fn of(source: Source) -> Self {
        Self { pending: [Pending::Ready(Pipeline { source, steps: Vec::new() })].into(), ..Self::default() }
    }

    pub fn of_morsels(morsels: impl Morsels + 'static) -> Self {
        Self::of(Source::Other(Box::new(morsels)))
    }

    /// A flow that is made when the rows before it have all been read.
    pub fn later(make: impl FnOnce(Context) -> Result<Self> + 'static) -> Self {
        Self { pending: [Pending::Later(Box::new(make))].into(), ..Self::default() }
    }

    pub fn chain(mut self, other: Self) -> Self {
        self.pending.extend(other.pending);
        self.joined.clear();
        self
    }

    pub fn then(self, step: Arc<dyn Step>) -> Self {
        let add = |pending| match (pending, step.clone()) {
            (Pending::Ready(mut pipeline), step) => {
                pipeline.steps.push(step);
                Pending::Ready(pipeline)
            }
            (Pending::Later(make), step) => Pending::Later(Box::new(|context| Ok(make(context)?.then(step)))),
        };
        Self { pending: self.pending.into_iter().map(add).collect(), ..self }
    }

    pub fn filtered(self, conditions: Vec<Expr>) -> Self {
        if conditions.is_empty() { self } else { self.then(Arc::new(Filter(conditions))) }
    }

    pub fn computing(self, columns: Vec<(usize, Expr)>) -> Self {
        let (columns, exprs): (Vec<_>, _) = columns.into_iter().unzip();
        if columns.is_empty() { self } else { self.then(Arc::new(Compute { columns, exprs })) }
    }

    pub fn counted(self, counters: Arc<Counters>) -> Self {
        counters.openings.add(1);
        self.then(counters)
    }

    /// The earlier stages must have been run.
    pub fn next(&mut self, context: Context) -> Result<Option<Stage>> {
        let mut stage = Stage::default();
        while let Some(pending) =
            self.pending.pop_front_if(|own| stage.tasks.is_empty() || matches!(own, Pending::Ready(_)))
        {
            match pending {
                Pending::Later(make) => {
                    stage.pipelines.clear();
                    make(context)?.pending.into_iter().rev().for_each(|own| self.pending.push_front(own));
                }
                Pending::Ready(pipeline) => {
                    let morsels = match &pipeline.source {
                        Source::Scan(scanning) => scanning.morsels.len(),
                        Source::Other(morsels) => morsels.count(),
                    };
                    let task = |(morsel, sequence)| Task { pipeline: stage.pipelines.len(), morsel, sequence };
                    stage.tasks.extend((0..morsels).zip(self.tasks_so_far..).map(task));
                    self.tasks_so_far += morsels;
                    stage.pipelines.push(pipeline);
                }
            }
        }
        Ok((!stage.tasks.is_empty()).then_some(stage))
    }

    /// Gives every row to `sink`.
    pub fn drain<S: Sink>(mut self, context: Context, sink: &S) -> Result<Vec<S::State>> {
        let mut states = Vec::new();
        while let Some(stage) = self.next(context)? {
            stage.run(context, &stage.tasks, sink, &mut states)?;
        }
        Ok(states)
    }
}

struct Filter(Vec<Expr>);

impl Step for Filter {
    fn expressions(&self, _: &[usize]) -> Vec<&Expr> {
        self.0.iter().collect()
    }

    fn push(&self, input: &Input, next: Next) -> Result<()> {
        input.filtered(self.0.iter(), next)
    }
}

struct Compute {
    columns: Vec<usize>,
    exprs: Vec<Expr>,
}

impl Step for Compute {
    fn expressions(&self, wanted: &[usize]) -> Vec<&Expr> {
        self.columns.iter().zip(&self.exprs).filter(|own| wanted.contains(own.0)).map(|own| own.1).collect()
    }

    fn origin(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|&own| own == column).map_or(Some(column), |at| self.exprs[at].as_column())
    }

    fn push(&self, input: &Input, next: Next) -> Result<()> {
        input.extended(&self.columns, &|at, rows| input.with(rows.clone(), |rows| self.exprs[at].evaluate(rows)), next)
    }
}

impl Step for Counters {
    fn expressions(&self, _: &[usize]) -> Vec<&Expr> {
        Vec::new()
    }

    fn origin(&self, column: usize) -> Option<usize> {
        Some(column)
    }

    fn push(&self, input: &Input, next: Next) -> Result<()> {
        self.rows.add(input.rows());
        next(input)
    }
}
