//! A table's state, which each compaction replaces, and the layers of masks that it names.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::keys::GENERATIONS;
use crate::error::serialize;
use crate::{Error, Result};

/// Each open generation costs every lookup a probe, so long transactions can keep no more than this many.
const MAX_SEALED: usize = 8;

/// The states and segment ids that a history may hold together.
const HISTORY_ITEMS: usize = 96;

/// A table that was never compacted has the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    /// Random, so that what is remembered of one state cannot pass for another's.
    pub id: u64,
    pub sequence: u64,
    /// The sequence of the last state that gave every row a new id, after a change of key.
    pub rearranged: u64,
    /// The greatest 64-bit transaction id of any compaction so far.
    pub newest_xid: u64,
    /// The generation that a transaction's first write joins.
    pub current: u64,
    /// Earlier generations that may still have, or get, entries.
    pub sealed: Vec<u64>,
    /// Largest first.
    pub layers: Vec<LayerName>,
    pub merges: Vec<Merge>,
    /// What the last few states changed, oldest first and ending with this one, so that a reader who knows one of them
    /// need not list the segments again.
    pub history: Vec<Difference>,
}

/// The ids of the segments that a state has added to the base, and removed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub added: Vec<u64>,
    pub removed: Vec<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerName {
    pub number: u64,
    pub bytes: u64,
}

/// A merge under way. Each step moves the least remaining rows of `sources` to the end of `run`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merge {
    pub run: u64,
    pub sources: Vec<u64>,
}

/// By segment id, the positions whose rows are deleted or have moved to another segment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layer(pub BTreeMap<u64, RoaringBitmap>);

impl State {
    pub fn open_generations(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.sealed.iter().copied().chain([self.current])
    }

    /// Every generation that was open at some time from this state to `later`, oldest first.
    pub fn generations_until(&self, later: &Self) -> Vec<u64> {
        self.sealed.iter().copied().chain(self.current..=later.current.max(self.current)).collect()
    }

    /// What has changed since an earlier state, if the history goes back so far.
    pub fn differences_since(&self, earlier: &Self) -> Option<&[Difference]> {
        let count = usize::try_from(self.sequence.checked_sub(earlier.sequence)?).ok()?;
        Some(&self.history[self.history.len().checked_sub(count)?..])
    }

    /// Makes this the state that follows.
    pub fn advance(&mut self, id: u64, xid: u64, difference: Difference) {
        (self.id, self.sequence, self.newest_xid) = (id, self.sequence + 1, self.newest_xid.max(xid));
        self.history.push(difference);
        while self.history.iter().map(|own| 1 + own.added.len() + own.removed.len()).sum::<usize>() > HISTORY_ITEMS {
            self.history.remove(0);
        }
    }

    /// Starts a new generation, unless too many are open.
    pub fn seal(&mut self) {
        if self.sealed.len() < MAX_SEALED {
            self.sealed.push(self.current);
            while self.sealed.iter().any(|open| open % GENERATIONS == self.current % GENERATIONS) {
                self.current += 1;
            }
        }
    }
}

impl Layer {
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(segment, positions)| *self.0.entry(*segment).or_default() |= positions);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (segment, positions) in &self.0 {
            let mut positions = positions.clone();
            positions.optimize();
            serialize(segment, &mut bytes);
            positions.serialize_into(&mut bytes).expect("writing to memory cannot fail");
        }
        bytes
    }

    pub fn parse(mut bytes: &[u8]) -> Result<Self> {
        let mut layer = Self::default();
        while !bytes.is_empty() {
            let segment;
            (segment, bytes) = postcard::take_from_bytes(bytes)?;
            let positions = RoaringBitmap::deserialize_from(&mut bytes);
            layer.0.insert(segment, positions.map_err(|_| Error::Malformed("a mask cannot be parsed"))?);
        }
        Ok(layer)
    }
}
