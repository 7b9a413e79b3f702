//! One thread's first pass over its rows: reduce where that is cheap, and partition what is left.

use doric_columns::Kind;

use super::dense::{Dense, Domain};
use super::lanes::{Contribution, Lane, States, Targets};
use super::partitions::Chunk;
use super::{GroupTable, Partial};
use crate::{Memory, Result};

/// A table with this many groups no longer fits the processor's cache.
const CACHED_GROUPS: usize = 1 << 16;
/// A table that merges this many rows per group is worth keeping outside the cache, up to a size.
const GOOD_REDUCTION: usize = 4;
const MAX_GROUPS: usize = 1 << 20;
const MAX_KEY_BYTES: usize = 32 << 20;
/// After a table that merged fewer rows per group than this, so many rows skip the table.
const POOR_REDUCTION: usize = 2;
const BYPASSED_ROWS: usize = 2 << 20;

/// The keys and lanes of one grouping.
#[derive(Debug, Clone)]
pub(super) struct Shape {
    pub keys: Vec<Kind>,
    /// The first counts the rows of the input.
    pub lanes: Vec<Lane>,
    /// Whether any output reads that count.
    pub counts_rows: bool,
}

/// Groups and their states.
pub(super) struct Hashed<'a> {
    table: GroupTable,
    states: States<'a>,
    rows: usize,
}

impl<'a> Hashed<'a> {
    pub fn new(shape: &'a Shape, expected_groups: usize) -> Self {
        let table = GroupTable::new(shape.keys.iter().copied(), expected_groups);
        Self { table, states: States::new(&shape.lanes), rows: 0 }
    }

    pub fn absorb(&mut self, partial: &Partial) -> Result<()> {
        self.rows += partial.rows;
        let groups = self.table.find_or_insert(&partial.keys, partial.rows);
        self.states.absorb(self.table.groups(), Targets::Each(&groups), &partial.lanes)
    }

    pub fn drain(self) -> Result<Partial> {
        let rows = self.table.groups();
        Ok(Partial { rows, keys: self.table.into_keys(), lanes: self.states.into_contributions(rows)? })
    }
}

pub(super) struct Grouper<'a> {
    shape: &'a Shape,
    memory: &'a Memory,
    dense: Option<Dense<'a>>,
    /// The keys of the last batch that had no array, and the rows of all such that were like it.
    scattered: Option<(Domain, usize)>,
    hashed: Hashed<'a>,
    rows_to_bypass: usize,
    chunks: Vec<Chunk>,
}

impl<'a> Grouper<'a> {
    pub fn new(shape: &'a Shape, memory: &'a Memory) -> Self {
        Self {
            shape,
            memory,
            dense: None,
            scattered: None,
            hashed: Hashed::new(shape, 0),
            rows_to_bypass: 0,
            chunks: Vec::new(),
        }
    }

    /// Whether it is partitioning rows as they come, which works best on large batches.
    pub fn is_bypassing(&self) -> bool {
        self.rows_to_bypass > 0
    }

    /// Whether finishing it is worth a thread.
    pub fn holds_many_groups(&self) -> bool {
        self.hashed.table.groups().max(self.dense.as_ref().map_or(0, Dense::slots)) >= CACHED_GROUPS / 8
    }

    pub fn absorb(&mut self, partial: Partial) -> Result<()> {
        let Some(domain) = Domain::of(&partial.keys) else { return self.hash(partial) };
        if !self.dense.as_ref().is_some_and(|dense| dense.covers(&domain)) {
            let lanes = &self.shape.lanes;
            let dense = Dense::new(lanes, domain.clone(), partial.rows, self.dense.as_ref()).or_else(|| {
                let rows =
                    partial.rows + self.scattered.take().filter(|own| domain.is_like(&own.0)).map_or(0, |own| own.1);
                let dense = Dense::for_scattered_keys(lanes, domain.clone(), rows, self.memory);
                self.scattered = dense.is_none().then_some((domain, rows));
                dense
            });
            let Some(dense) = dense else {
                return self.hash(partial);
            };
            if let Some(earlier) = self.dense.replace(dense) {
                self.retire(earlier)?;
            }
        }
        self.dense.as_mut().map_or(Ok(()), |dense| dense.absorb(&partial))
    }

    /// Many groups gain nothing from passing through the table.
    fn retire(&mut self, dense: Dense) -> Result<()> {
        let partial = dense.drain()?;
        self.rows_to_bypass = self.rows_to_bypass.max(usize::from(partial.rows >= CACHED_GROUPS / 2));
        self.hash(partial)
    }

    fn hash(&mut self, mut partial: Partial) -> Result<()> {
        if !self.shape.counts_rows {
            partial.lanes[0] = Contribution::Nothing;
        }
        // Few rows would make a chunk that is all overhead.
        if self.is_bypassing() && partial.rows >= CACHED_GROUPS / 8 {
            self.rows_to_bypass = self.rows_to_bypass.saturating_sub(partial.rows);
            return self.partition(&partial);
        }
        self.hashed.absorb(&partial)?;
        let (groups, rows) = (self.hashed.table.groups(), self.hashed.rows);
        let limit = if rows >= groups * GOOD_REDUCTION { MAX_GROUPS } else { CACHED_GROUPS };
        if groups >= limit || self.hashed.table.key_bytes() >= MAX_KEY_BYTES {
            self.rows_to_bypass = if rows < groups * POOR_REDUCTION { BYPASSED_ROWS } else { 0 };
            let full = std::mem::replace(&mut self.hashed, Hashed::new(self.shape, groups.min(CACHED_GROUPS)));
            self.partition(&full.drain()?)?;
        }
        Ok(())
    }

    fn partition(&mut self, partial: &Partial) -> Result<()> {
        if partial.rows > 0 {
            self.chunks.push(Chunk::new(partial, self.memory)?);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Chunk>> {
        if let Some(dense) = self.dense.take() {
            self.retire(dense)?;
        }
        let rest = std::mem::replace(&mut self.hashed, Hashed::new(self.shape, 0));
        self.partition(&rest.drain()?)?;
        Ok(self.chunks)
    }
}
