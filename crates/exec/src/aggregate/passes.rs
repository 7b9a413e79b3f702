//! Runs an aggregation: the pass over its rows, the DISTINCT groupings, and then the partitions as morsels.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use doric_columns::segment::Summary;
use doric_columns::{Rows, Vector, numeric};

use super::grouper::{Grouper, Shape};
use super::lanes::{Contribution, Lane, Role, from_ints};
use super::outputs::Results;
use super::partitions::Partitions;
use super::{Aggregation, Argument, Partial};
use crate::expr::{Expr, Input};
use crate::pipeline::{Flow, Morsels, Next, Pipeline, Sink, Task};
use crate::threads::{self, Worker};
use crate::{Context, Memory, Result};

/// The grouping by one set of keys.
struct Grouping {
    keys: Vec<usize>,
    shape: Shape,
    /// Each distinct argument, and the grouping by the keys and it.
    distinct: Vec<(usize, Shape)>,
}

/// Each thread has, for each grouping, its main grouper and then one per distinct argument.
struct FirstPass<'a> {
    aggregation: &'a Aggregation,
    groupings: &'a [Grouping],
    /// Whether any output reads each argument.
    is_used: Vec<bool>,
    memory: &'a Memory,
}

/// What each row of a batch stands for.
struct Weights {
    rows: ScalarBuffer<i64>,
    /// By argument.
    counts: Vec<Option<Vector>>,
}

/// The groups of one grouping, finished some partitions at a time.
struct Groups {
    aggregation: Arc<Aggregation>,
    set: usize,
    grouping: Grouping,
    partitions: Partitions,
    tasks: Vec<Range<usize>>,
    memory: Arc<Memory>,
}

impl Grouping {
    fn new(aggregation: &Aggregation, keys: Vec<usize>) -> Self {
        let shape = aggregation.shape(&keys);
        let arguments = aggregation.arguments.iter().enumerate();
        let distinct = arguments.filter(|(at, own)| own.distinct && aggregation.uses(*at)).map(|(at, argument)| {
            let keys = shape.keys.iter().copied().chain([argument.kind]).collect();
            (at, Shape { keys, lanes: shape.lanes[..1].to_vec(), counts_rows: false })
        });
        Self { keys, distinct: distinct.collect(), shape }
    }

    /// A part's rows as one partial result, if its header alone gives that.
    fn summarize(&self, aggregation: &Aggregation, pipeline: &Pipeline, morsel: usize) -> Option<Partial> {
        let scanning = pipeline
            .plain_scan()
            .filter(|own| own.is_whole(&own.morsels[morsel]) && self.distinct.is_empty())
            .filter(|_| aggregation.weight.is_none())?;
        let header = scanning.morsels[morsel].outline.header.as_ref()?;
        let column = |expr: &Expr| header.summarized(&scanning.scan.fields[pipeline.field(expr.as_column()?)?.1]);
        let single = |value: i64| Vector::from_ints(vec![value], None);
        let constant_key = |&key: &usize| match column(&aggregation.keys[key].0).map(|own| (own.nulls, &own.summary))? {
            (0, &Summary::Ints { min, max, .. }) if min == max => Some(single(min)),
            _ => None,
        };
        let contribution = |lane: &Lane| {
            let Some(argument) = lane.argument else { return Some(Contribution::Values(single(header.rows.into()))) };
            let column = column(&aggregation.arguments[argument].expr)?;
            let value = match (lane.role, &column.summary) {
                (Role::Nulls, _) => column.nulls.into(),
                (_, Summary::Empty) => return Some(Contribution::Nothing),
                (Role::Sum, Summary::Ints { sum, .. }) => *sum as i64,
                (Role::Carry, Summary::Ints { sum, .. }) => ((sum - i128::from(*sum as i64)) >> 64) as i64,
                (Role::Specials, &Summary::Ints { min, max, .. })
                    if ![min, max].into_iter().any(numeric::is_special) =>
                {
                    0
                }
                (Role::Extreme(wanted), &Summary::Ints { min, max, .. }) => [max, min][usize::from(wanted.is_lt())],
                _ => return None,
            };
            Some(Contribution::Values(single(value)))
        };
        let keys = self.keys.iter().map(constant_key).collect::<Option<_>>()?;
        let partial =
            Partial { rows: 1, keys, lanes: self.shape.lanes.iter().map(contribution).collect::<Option<_>>()? };
        scanning.scan.counters.segments_summarized.add(1);
        Some(partial)
    }

    fn absorb(
        &self,
        groupers: &mut [Grouper],
        rows: usize,
        keys: &[Vector],
        arguments: &[Option<Vector>],
        weights: Option<&Weights>,
    ) -> Result<()> {
        let keys: Vec<Vector> = self.keys.iter().map(|&key| keys[key].clone()).collect();
        for (grouper, (argument, _)) in groupers[1..].iter_mut().zip(&self.distinct) {
            let keys = keys.iter().chain(&arguments[*argument]).cloned().collect();
            grouper.absorb(Partial { rows, keys, lanes: vec![Contribution::Ones] })?;
        }
        // The distinct groupings bring every group, so the rows may not be needed.
        if !self.shape.counts_rows && !self.distinct.is_empty() {
            return Ok(());
        }
        let contribution = |lane: &Lane| match lane.argument {
            None => weights.map_or(Contribution::Ones, |own| from_ints(own.rows.clone())),
            Some(argument) if self.distinct.iter().any(|own| own.0 == argument) => Contribution::Nothing,
            Some(argument) => arguments[argument].as_ref().map_or(Contribution::Nothing, |values| match weights {
                Some(own) => lane.weighted(values, &own.rows, own.counts[argument].as_ref()),
                None => lane.contribution(values),
            }),
        };
        groupers[0].absorb(Partial { rows, keys, lanes: self.shape.lanes.iter().map(contribution).collect() })
    }

    /// Feeds the distinct values of one argument, with their keys, to the main grouping.
    fn absorb_distinct(&self, main: &mut Grouper, argument: usize, mut groups: Partial) -> Result<()> {
        let values = groups.keys.pop().expect("the argument is the last key");
        let contribution = |lane: &Lane| match lane.argument == Some(argument) {
            true => lane.contribution(&values),
            false => Contribution::Nothing,
        };
        main.absorb(Partial { lanes: self.shape.lanes.iter().map(contribution).collect(), ..groups })
    }

    /// `states` has each thread's groupers.
    fn partition<'a>(&'a self, context: Context<'a>, mut states: Vec<Vec<Grouper<'a>>>) -> Result<Partitions> {
        let mut take_next = || states.iter_mut().map(|groupers| groupers.remove(0)).collect::<Vec<_>>();
        let (mut mains, memory) = (take_next(), &**context.memory);
        for (argument, shape) in &self.distinct {
            let partitions = partitions_of(context, take_next())?;
            let mut tasks = partitions.tasks().into_iter();
            let threads = context.server.threads().min(tasks.len()).max(1);
            mains.extend((mains.len()..threads).map(|_| Grouper::new(&self.shape, memory)));
            threads::run(
                context.server,
                &mut mains[..threads],
                |_| tasks.next(),
                |main, task, worker| {
                    self.absorb_distinct(main, *argument, partitions.finish(&task, shape, memory, worker)?)
                },
            )?;
        }
        partitions_of(context, mains)
    }
}

/// Finishes the groupers' last rows, on threads.
fn partitions_of(context: Context, groupers: Vec<Grouper>) -> Result<Partitions> {
    let busy = groupers.iter().filter(|grouper| grouper.holds_many_groups()).count();
    Ok(Partitions::new(threads::map(context.server, busy, groupers, Grouper::finish)?.into_iter().flatten().collect()))
}

impl<'a> Sink for FirstPass<'a> {
    type State = Vec<Vec<Grouper<'a>>>;

    fn new_state(&self) -> Self::State {
        let groupers = |own: &'a Grouping| {
            let shapes = [&own.shape].into_iter().chain(own.distinct.iter().map(|distinct| &distinct.1));
            shapes.map(|shape| Grouper::new(shape, self.memory)).collect()
        };
        self.groupings.iter().map(groupers).collect()
    }

    fn expressions(&self) -> Vec<&Expr> {
        self.aggregation.expressions()
    }

    fn takes_whole_morsels(&self, state: &Self::State) -> bool {
        state.iter().flatten().any(Grouper::is_bypassing)
    }

    fn consume(&self, state: &mut Self::State, _: Task, input: &Input) -> Result<()> {
        let keys: Vec<Vector> = self.aggregation.keys.iter().map(|key| key.0.evaluate(input)).collect::<Result<_>>()?;
        let of_used = |part: fn(&Argument) -> Option<&Expr>| {
            let used = self.aggregation.arguments.iter().zip(&self.is_used);
            let values =
                used.map(|(own, &is_used)| part(own).filter(|_| is_used).map(|own| own.evaluate(input)).transpose());
            values.collect::<Result<Vec<_>>>()
        };
        let arguments = of_used(|own| Some(&own.expr))?;
        let weights = match &self.aggregation.weight {
            Some(rows) => {
                Some(Weights { rows: rows.evaluate(input)?.ints_or(1), counts: of_used(|own| own.count.as_ref())? })
            }
            None => None,
        };
        self.groupings.iter().zip(state).try_for_each(|(own, groupers)| {
            input.worker.poll().and_then(|()| own.absorb(groupers, input.rows(), &keys, &arguments, weights.as_ref()))
        })
    }
}

impl Morsels for Groups {
    /// With no keys there is one group, even of no rows.
    fn count(&self) -> usize {
        self.tasks.len().max(self.grouping.keys.is_empty().into())
    }

    fn rows(&self, morsel: usize) -> usize {
        self.tasks.get(morsel).map_or(1, |task| self.partitions.rows_of(task))
    }

    fn read(&self, morsel: usize, worker: Worker, next: Next) -> Result<()> {
        let Grouping { keys, shape, .. } = &self.grouping;
        let groups = &match self.tasks.get(morsel) {
            Some(task) => self.partitions.finish(task, shape, &self.memory, worker)?,
            None => Partial { rows: 1, keys: Vec::new(), lanes: vec![Contribution::Nothing; shape.lanes.len()] },
        };
        let results = Results { aggregation: &self.aggregation, set: self.set, keys, shape, groups };
        next(&Input::new(&|column, rows| results.column(column, rows), Rows::Range(0..groups.rows), worker))
    }
}

pub(crate) fn open(context: Context, mut rows: Flow, mut aggregation: Aggregation) -> Result<Flow> {
    std::mem::take(&mut rows.joined).iter().for_each(|table| aggregation.group_by_row(table));
    let sets = aggregation.sets.clone().unwrap_or_else(|| vec![(0..aggregation.keys.len()).collect()]);
    let groupings: Vec<Grouping> = sets.into_iter().map(|keys| Grouping::new(&aggregation, keys)).collect();
    let is_used = (0..aggregation.arguments.len()).map(|argument| aggregation.uses(argument)).collect();
    let sink = FirstPass { aggregation: &aggregation, groupings: &groupings, is_used, memory: context.memory };
    let mut states = vec![sink.new_state()];
    while let Some(stage) = rows.next(context)? {
        let mut tasks = Vec::new();
        for &task in &stage.tasks {
            let only = groupings.first().filter(|_| groupings.len() == 1);
            match only.and_then(|own| own.summarize(&aggregation, &stage.pipelines[task.pipeline], task.morsel)) {
                Some(partial) => states[0][0][0].absorb(partial)?,
                None => tasks.push(task),
            }
        }
        stage.run(context, &tasks, &sink, &mut states)?;
    }
    let partition = |own| Grouping::partition(own, context, states.iter_mut().map(|state| state.remove(0)).collect());
    let all: Vec<Partitions> = groupings.iter().map(partition).collect::<Result<_>>()?;
    drop(states);
    let aggregation = Arc::new(aggregation);
    let groups = |(set, (grouping, partitions)): (usize, (Grouping, Partitions))| {
        let (aggregation, tasks, memory) = (aggregation.clone(), partitions.tasks(), context.memory.clone());
        Flow::of_morsels(Groups { aggregation, set, grouping, partitions, tasks, memory })
    };
    Ok(groupings.into_iter().zip(all).enumerate().map(groups).fold(Flow::default(), Flow::chain))
}
