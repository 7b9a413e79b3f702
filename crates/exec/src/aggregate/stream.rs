//! Runs an aggregation: the scan, the DISTINCT groupings, and then the partitions, a few at a time.

use std::collections::VecDeque;
use std::ops::Range;

use doric_columns::segment::Summary;
use doric_columns::{Batch, Field, Kind, Rows, Vector, numeric};

use super::grouper::{Grouper, Shape};
use super::lanes::{Contribution, Lane, Role};
use super::outputs::Results;
use super::partitions::Partitions;
use super::{Aggregation, Memory, Partial};
use crate::expr::{Expr, Input};
use crate::scan::{Morsel, Scan, Selection, Sink};
use crate::top_n::Candidates;
use crate::{Context, Host, Result, Stream, threads};

/// Rows whose columns stay in the processor's cache from one operator to the next.
const BATCH_ROWS: usize = 8 << 10;
/// Work on a dictionary is repeated for each batch, so a part with a larger one is a single batch.
const SMALL_DICTIONARY: usize = 1 << 10;
const TASKS_PER_WAVE_AND_THREAD: usize = 8;

pub struct GroupStream {
    scan: Scan,
    plan: Plan,
    /// The main grouping's partitions, and the tasks among them that remain.
    remaining: Option<(Partitions, VecDeque<Range<usize>>)>,
    ready: Vec<Batch>,
}

struct Plan {
    aggregation: Aggregation,
    shape: Shape,
    /// Each distinct argument, and the grouping by the keys and it.
    distinct: Vec<(usize, Shape)>,
    /// The scan's fields that are read.
    fields: Vec<usize>,
    memory: Memory,
}

impl Plan {
    fn expressions(aggregation: &Aggregation) -> Vec<&Expr> {
        aggregation
            .keys
            .iter()
            .map(|key| &key.0)
            .chain(aggregation.arguments.iter().map(|argument| &argument.expr))
            .collect()
    }

    fn is_distinct(&self, lane: &Lane) -> bool {
        lane.argument.is_some_and(|argument| self.aggregation.arguments[argument].distinct)
    }

    /// A part's rows as one partial result, if its header alone gives that.
    fn summarize(&self, morsel: &Morsel, fields: &[Field]) -> Option<Partial> {
        let whole =
            morsel.filters.is_empty() && morsel.outline.deleted.is_none() && morsel.rows.len() == morsel.outline.rows;
        let header = morsel.outline.header.as_ref().filter(|_| whole && self.distinct.is_empty())?;
        let column =
            |expr: &Expr| if let Expr::Column(field) = expr { header.summarized(&fields[*field]) } else { None };
        let single = |value: i64| Vector::from_ints(vec![value], None);
        let constant_key = |(key, _): &(Expr, Kind)| match column(key).map(|column| (column.nulls, &column.summary))? {
            (0, &Summary::Ints { min, max, .. }) if min == max => Some(single(min)),
            _ => None,
        };
        let contribution = |lane: &Lane| {
            let Some(argument) = lane.argument else { return Some(Contribution::Values(single(header.rows.into()))) };
            let column = column(&self.aggregation.arguments[argument].expr)?;
            let value = match (lane.role, &column.summary) {
                (Role::Nulls, _) => column.nulls.into(),
                (_, Summary::Empty) => return Some(Contribution::Nothing),
                (Role::Sum, Summary::Ints { sum, .. }) => *sum as i64,
                (Role::Carry, Summary::Ints { sum, .. }) => ((sum - i128::from(*sum as i64)) >> 64) as i64,
                (Role::Specials, &Summary::Ints { min, max, .. })
                    if !numeric::is_special(min) && !numeric::is_special(max) =>
                {
                    0
                }
                (Role::Extreme(wanted), &Summary::Ints { min, max, .. }) => {
                    if wanted.is_lt() {
                        min
                    } else {
                        max
                    }
                }
                _ => return None,
            };
            Some(Contribution::Values(single(value)))
        };
        let keys = self.aggregation.keys.iter().map(constant_key).collect::<Option<_>>()?;
        Some(Partial { rows: 1, keys, lanes: self.shape.lanes.iter().map(contribution).collect::<Option<_>>()? })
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

    /// Keeps the groups that pass HAVING: as candidates for the first N, or else as batches.
    fn emit(
        &self,
        groups: &Partial,
        host: Option<&dyn Host>,
        (candidates, batches): &mut (Candidates, Vec<Batch>),
    ) -> Result<()> {
        let aggregation = &self.aggregation;
        let returned = |input: &Input| (0..aggregation.returned).map(|column| input.column(column)).collect();
        let results = Results { aggregation, shape: &self.shape, groups };
        Input::new(&results, Rows::Range(0..groups.rows), host).filtered(aggregation.having.iter(), &mut |input| {
            match &aggregation.top_n {
                Some(top_n) => top_n.offer(candidates, input, returned),
                None => returned(input).map(|columns| batches.push(Batch { rows: input.rows(), columns })),
            }
        })
    }
}

/// The first pass. Each thread has the main grouper, then one per distinct argument.
struct FirstPass<'a>(&'a Plan);

impl<'a> Sink for FirstPass<'a> {
    type State = Vec<Grouper<'a>>;

    fn expressions(&self) -> Vec<&Expr> {
        Plan::expressions(&self.0.aggregation)
    }

    fn consume(&self, groupers: &mut Self::State, selection: &Selection) -> Result<()> {
        let plan = self.0;
        let mut whole = groupers.iter().any(Grouper::is_bypassing);
        for &field in &plan.fields {
            whole |= selection.reader.dictionary_entries(field)? > SMALL_DICTIONARY;
        }
        selection.input.for_each_piece(if whole { usize::MAX } else { BATCH_ROWS }, |input| {
            let mut keys =
                self.expressions().into_iter().map(|expr| expr.evaluate(input)).collect::<Result<Vec<_>>>()?;
            let (rows, arguments) = (input.rows(), keys.split_off(plan.aggregation.keys.len()));
            for (grouper, (argument, _)) in groupers[1..].iter_mut().zip(&plan.distinct) {
                let keys = keys.iter().chain([&arguments[*argument]]).cloned().collect();
                grouper.absorb(Partial { rows, keys, lanes: vec![Contribution::Ones] })?;
            }
            // Otherwise the distinct groupings bring every group, and nothing else is needed of the rows.
            if plan.shape.counts_rows || plan.distinct.is_empty() {
                let contribution = |lane: &Lane| match lane.argument {
                    None => Contribution::Ones,
                    Some(_) if plan.is_distinct(lane) => Contribution::Nothing,
                    Some(argument) => lane.contribution(&arguments[argument]),
                };
                groupers[0].absorb(Partial {
                    rows,
                    keys,
                    lanes: plan.shape.lanes.iter().map(contribution).collect(),
                })?;
            }
            Ok(())
        })
    }
}

/// Finishes the groupers' last rows, on threads.
fn partitions_of(context: Context, groupers: Vec<Grouper>) -> Result<Partitions> {
    let busy = groupers.iter().filter(|grouper| grouper.holds_many_groups()).count();
    let mut chunks: Vec<Vec<_>> = (0..busy.max(1)).map(|_| Vec::new()).collect();
    let mut groupers = groupers.into_iter();
    let finish = |chunks: &mut Vec<_>, grouper: Grouper| grouper.finish().map(|finished| chunks.extend(finished));
    threads::run(context.table, &mut chunks, |_| groupers.next(), finish, finish)?;
    Ok(Partitions::new(chunks.into_iter().flatten().collect()))
}

impl GroupStream {
    pub fn new(scan: Scan, aggregation: Aggregation, memory: Memory) -> Self {
        let shape = aggregation.shape();
        let arguments = aggregation.arguments.iter().enumerate().filter(|(_, argument)| argument.distinct);
        let distinct = arguments.map(|(index, argument)| {
            let keys = shape.keys.iter().copied().chain([argument.kind]).collect();
            (index, Shape { keys, lanes: shape.lanes[..1].to_vec(), counts_rows: false })
        });
        let (distinct, fields) = (distinct.collect(), Expr::columns_of(Plan::expressions(&aggregation)));
        Self { scan, plan: Plan { aggregation, shape, distinct, fields, memory }, remaining: None, ready: Vec::new() }
    }

    fn partition(&self, context: Context) -> Result<Partitions> {
        let (plan, counters) = (&self.plan, context.counters);
        let new_main = || Grouper::new(&plan.shape, &plan.memory);
        let (mut mains, mut morsels) = (vec![new_main()], Vec::new());
        for morsel in self.scan.morsels(context) {
            match plan.summarize(&morsel, &self.scan.fields) {
                Some(partial) => {
                    mains[0].absorb(partial).map(|()| counters.segments_summarized.update(|count| count + 1))?
                }
                None => morsels.push(morsel),
            }
        }

        let sink = FirstPass(plan);
        let new_state = |_| {
            let distinct = plan.distinct.iter().map(|(_, shape)| Grouper::new(shape, &plan.memory));
            [mains.pop().unwrap_or_else(new_main)].into_iter().chain(distinct).collect::<Vec<_>>()
        };
        let mut states: Vec<_> = (0..self.scan.threads(context, &morsels, &sink)).map(new_state).collect();
        self.scan.run(context, &morsels, &sink, &mut states)?;

        let mut take_next = || states.iter_mut().map(|groupers| groupers.remove(0)).collect::<Vec<_>>();
        let mut mains = take_next();
        for (argument, shape) in &plan.distinct {
            let partitions = partitions_of(context, take_next())?;
            let mut tasks = partitions.tasks().into_iter();
            let threads = context.threads.min(tasks.len()).max(1);
            mains.extend((mains.len()..threads).map(|_| new_main()));
            let feed = |main: &mut Grouper, task| {
                plan.absorb_distinct(main, *argument, partitions.finish(&task, shape, &plan.memory)?)
            };
            threads::run(context.table, &mut mains[..threads], |_| tasks.next(), feed, feed)?;
        }
        let partitions = partitions_of(context, mains)?;
        counters.memory_bytes.update(|bytes| bytes.max(plan.memory.reserved_bytes()));
        counters.spilled_bytes.update(|bytes| bytes + plan.memory.spilled_bytes());
        Ok(partitions)
    }

    fn collect(&mut self, states: Vec<(Candidates, Vec<Batch>)>) {
        let (candidates, batches): (Vec<_>, Vec<_>) = states.into_iter().unzip();
        self.ready.extend(batches.into_iter().flatten());
        self.ready.extend(self.plan.aggregation.top_n.as_ref().and_then(|top_n| top_n.finish(candidates)));
    }
}

impl Stream for GroupStream {
    fn next(&mut self, context: Context) -> Result<Option<Batch>> {
        if self.remaining.is_none() {
            let partitions = self.partition(context)?;
            let tasks: VecDeque<_> = partitions.tasks().into();
            // With no GROUP BY there is one group, even of no rows.
            if tasks.is_empty() && self.plan.aggregation.keys.is_empty() {
                let empty = Partial {
                    rows: 1,
                    keys: Vec::new(),
                    lanes: vec![Contribution::Nothing; self.plan.shape.lanes.len()],
                };
                let mut state = Default::default();
                self.plan.emit(&empty, Some(context.host), &mut state)?;
                self.collect(vec![state]);
            }
            self.remaining = Some((partitions, tasks));
        }
        while self.ready.is_empty()
            && let Some((partitions, tasks)) = self.remaining.as_mut().filter(|remaining| !remaining.1.is_empty())
        {
            let (plan, partitions) = (&self.plan, &*partitions);
            let sort_keys = plan.aggregation.top_n.iter().flat_map(|top_n| &top_n.keys).map(|key| &key.expr);
            let hosted = plan.aggregation.having.iter().chain(sort_keys).any(Expr::needs_host);
            let threads = if hosted { 1 } else { context.threads.min(tasks.len()) };
            let count = if plan.aggregation.top_n.is_some() { usize::MAX } else { threads * TASKS_PER_WAVE_AND_THREAD };
            let mut wave = tasks.drain(..count.min(tasks.len()));
            let mut states = vec![Default::default(); threads];
            let finish = |task| partitions.finish(&task, &plan.shape, &plan.memory);
            threads::run(
                context.table,
                &mut states,
                |_| wave.next(),
                |state, task| plan.emit(&finish(task)?, Some(context.host), state),
                |state, task| plan.emit(&finish(task)?, None, state),
            )?;
            drop(wave);
            self.collect(states);
        }
        Ok(self.ready.pop())
    }
}
