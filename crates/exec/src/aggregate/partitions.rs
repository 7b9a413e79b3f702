//! Partial results arranged by the top bits of their keys' hash, so that each partition can be finished alone.

use std::ops::Range;

use doric_columns::{Batch, Kind, Value, Vector, VectorBuilder, simd};

use super::Partial;
use super::grouper::{Hashed, Shape};
use super::lanes::Contribution;
use super::table::hash_rows;
use crate::memory::Stash;
use crate::threads::Worker;
use crate::{Memory, Result};

const PARTITION_BITS: u32 = 9;
const PARTITIONS: usize = 1 << PARTITION_BITS;
/// Neighbouring partitions are finished together until they have this many rows.
const TASK_ROWS: usize = 8 << 10;
/// Pieces of chunks are joined until they have this many rows.
const BATCH_ROWS: usize = 16 << 10;

/// The rows of one partial result, in order of partition.
pub(super) struct Chunk {
    /// For each key and lane, its value in every row if it has no column.
    constants: Vec<Option<Constant>>,
    /// A piece for each partition.
    columns: Stash,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Constant {
    Identity,
    One,
}

/// The rows in order of partition, where each partition starts, and where the last ends. There are `count`, a power
/// of two, and higher bits of `partitions` are ignored.
pub(crate) fn by_partition(partitions: &[u16], count: usize) -> (Vec<u32>, Vec<u32>) {
    let (mut next, mut starts) = (vec![0u32; count], vec![0; count + 1]);
    let (next, last) = (&mut next[..count], count - 1);
    partitions.iter().for_each(|&partition| next[usize::from(partition) & last] += 1);
    for (partition, next) in next.iter_mut().enumerate() {
        starts[partition + 1] = starts[partition] + std::mem::replace(next, starts[partition]);
    }
    let mut order = vec![0; partitions.len()];
    for (row, &partition) in (0..).zip(partitions) {
        let next = &mut next[usize::from(partition) & last];
        order[*next as usize] = row;
        *next += 1;
    }
    (order, starts)
}

impl Chunk {
    pub fn new(partial: &Partial, memory: &Memory) -> Result<Self> {
        let partitions =
            simd::map(&hash_rows(&partial.keys, partial.rows), |hash| (hash >> (64 - PARTITION_BITS)) as u16);
        let (order, starts) = by_partition(&partitions, PARTITIONS);
        let lanes = partial.lanes.iter().map(|lane| match lane {
            Contribution::Nothing => Err(Constant::Identity),
            Contribution::Ones => Err(Constant::One),
            Contribution::Values(values) => Ok(values),
        });
        let all = partial.keys.iter().map(Ok).chain(lanes);
        let constants = all.clone().map(std::result::Result::err).collect();
        let batch =
            Batch { rows: partial.rows, columns: all.flatten().map(|column| column.take(&order).owned()).collect() };
        Ok(Self { constants, columns: memory.stash(batch, starts)? })
    }
}

/// Joins the pieces that many chunks have of the same partitions.
struct Pieces<'a> {
    shape: &'a Shape,
    /// The form of each key and lane: a constant if all chunks agree on one.
    columns: Vec<std::result::Result<VectorBuilder, Constant>>,
    rows: usize,
}

impl<'a> Pieces<'a> {
    fn new(shape: &'a Shape, constants: &[Option<Constant>]) -> Self {
        let kinds = shape.keys.iter().copied().chain(shape.lanes.iter().map(|lane| lane.kind()));
        let column =
            |(kind, constant): (Kind, &Option<Constant>)| constant.map_or_else(|| Ok(VectorBuilder::new(kind)), Err);
        Self { shape, columns: kinds.zip(constants).map(column).collect(), rows: 0 }
    }

    fn append(&mut self, constants: &[Option<Constant>], stored: &Batch, rows: Range<usize>) {
        let mut stored = stored.columns.iter();
        for (index, (column, constant)) in self.columns.iter_mut().zip(constants).enumerate() {
            let Ok(builder) = column else { continue };
            let value = match constant {
                None => {
                    stored.next().into_iter().for_each(|stored| builder.append_range(stored, rows.clone()));
                    continue;
                }
                Some(Constant::One) => Value::Int(1),
                Some(Constant::Identity) => self.shape.lanes[index - self.shape.keys.len()].identity(),
            };
            builder.repeat(value, rows.len());
        }
        self.rows += rows.len();
    }

    fn finish(self) -> Partial {
        let mut columns = self.columns.into_iter().map(|column| column.map(VectorBuilder::finish));
        let keys: Vec<Vector> = columns.by_ref().take(self.shape.keys.len()).flatten().collect();
        let lanes = columns.map(|column| match column {
            Ok(values) => Contribution::Values(values),
            Err(Constant::Identity) => Contribution::Nothing,
            Err(Constant::One) => Contribution::Ones,
        });
        Partial { rows: self.rows, keys, lanes: lanes.collect() }
    }
}

/// All threads' chunks of one grouping.
pub(super) struct Partitions {
    chunks: Vec<Chunk>,
    constants: Vec<Option<Constant>>,
}

impl Partitions {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        let agreed = |(column, constant): (usize, &Option<Constant>)| {
            constant.filter(|_| chunks.iter().all(|chunk| chunk.constants[column] == *constant))
        };
        let constants =
            chunks.first().map_or_else(Vec::new, |first| first.constants.iter().enumerate().map(agreed).collect());
        Self { chunks, constants }
    }

    pub fn rows_of(&self, partitions: &Range<usize>) -> usize {
        self.chunks.iter().map(|chunk| chunk.columns.rows_of(partitions).len()).sum()
    }

    /// Ranges of partitions that have rows, each a good size to finish at once.
    pub fn tasks(&self) -> Vec<Range<usize>> {
        let tasks = (self.rows_of(&(0..PARTITIONS)) / TASK_ROWS).next_power_of_two().min(PARTITIONS);
        let size = PARTITIONS / tasks;
        (0..tasks).map(|task| task * size..(task + 1) * size).filter(|task| self.rows_of(task) > 0).collect()
    }

    /// The finished groups of some partitions.
    pub fn finish(&self, partitions: &Range<usize>, shape: &Shape, memory: &Memory, worker: Worker) -> Result<Partial> {
        let mut hashed = Hashed::new(shape, self.rows_of(partitions).min(BATCH_ROWS * 4));
        let mut pieces = Pieces::new(shape, &self.constants);
        for chunk in &self.chunks {
            chunk.columns.read(partitions, memory, |batch, rows| pieces.append(&chunk.constants, batch, rows))?;
            if pieces.rows >= BATCH_ROWS {
                worker.poll()?;
                hashed.absorb(&std::mem::replace(&mut pieces, Pieces::new(shape, &self.constants)).finish())?;
            }
        }
        hashed.absorb(&pieces.finish())?;
        hashed.drain()
    }
}
