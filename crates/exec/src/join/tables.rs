//! Makes a table of the rows that a join has collected. If they do not fit in memory, both sides are split by hash.

use std::sync::Arc;

use doric_columns::{Batch, Kind, Vector, VectorBuilder};

use super::index::Index;
use super::probe::{Alone, Matching, Probe, Side, Table};
use crate::aggregate::{GroupTable, hash_rows};
use crate::buffer::Buffer;
use crate::expr::Expr;
use crate::pipeline::{Flow, JoinedTable};
use crate::sieve::KeySet;
use crate::{Context, Result};

/// About what an index takes for each row: one that is addressed directly, and one that hashes.
const DIRECT_BYTES: usize = 8;
const HASHED_BYTES: usize = 48;
const MAX_PARTITIONS: usize = 1 << 10;
/// Rows are numbered by `u32`.
const MAX_ROWS: usize = 1 << 31;

pub(super) struct Collected {
    pub buffer: Buffer,
    /// About how many rows will be tested against its keys.
    tested: f64,
    keys: Vec<(usize, Arc<KeySet>)>,
}

/// Joins the pieces of a column. Strings that repeat get one dictionary, which lets later steps work on codes.
enum Joiner {
    Plain(VectorBuilder),
    Dictionary(GroupTable, Vec<u32>),
}

impl Joiner {
    fn new(first: &Vector, rows: usize) -> Self {
        const TRIED_ROWS: usize = 512;
        if first.storage_kind() == Kind::Bytes {
            let (mut table, tried) = (GroupTable::new([Kind::Bytes].into_iter(), 0), first.rows().min(TRIED_ROWS));
            table.find_or_insert(&[first.slice(0..tried)], tried);
            if rows <= TRIED_ROWS || table.groups() <= tried / 5 * 4 {
                return Self::Dictionary(table, Vec::with_capacity(rows));
            }
        }
        Self::Plain(VectorBuilder::with_room_for(first, rows))
    }

    fn append(&mut self, piece: &Vector) {
        match self {
            Self::Plain(builder) => builder.append(piece),
            Self::Dictionary(table, codes) => {
                codes.extend(table.find_or_insert(std::slice::from_ref(piece), piece.rows()))
            }
        }
    }

    fn finish(self) -> Vector {
        match self {
            Self::Plain(builder) => builder.finish(),
            Self::Dictionary(table, codes) => table.into_keys()[0].take(&codes),
        }
    }
}

fn into_batch(context: Context, buffer: Buffer) -> Result<Batch> {
    let (rows, mut joiners) = (buffer.rows(), Vec::new());
    for batch in buffer.into_batches() {
        context.server.poll();
        let columns = batch?.columns;
        joiners.extend(columns[joiners.len()..].iter().map(|first| Joiner::new(first, rows)));
        joiners.iter_mut().zip(&columns).for_each(|(joiner, piece)| joiner.append(piece));
    }
    Ok(Batch { rows, columns: joiners.into_iter().map(Joiner::finish).collect() })
}

impl Collected {
    pub fn of(context: Context, flow: Flow, columns: &[usize], tested: f64) -> Result<Self> {
        Ok(Self { buffer: Buffer::collect(context, flow, columns)?, tested, keys: Vec::new() })
    }

    pub fn keys(&mut self, context: Context, column: usize) -> Result<Arc<KeySet>> {
        if let Some(known) = self.keys.iter().find(|own| own.0 == column) {
            return Ok(known.1.clone());
        }
        let keys = KeySet::of(context, &self.buffer, column, self.tested)?;
        self.keys.push((column, keys.clone()));
        Ok(keys)
    }

    /// The most distinct rows that some columns can have; at least one.
    pub fn distinct(&mut self, context: Context, columns: &[usize]) -> Result<usize> {
        let mut product = 1usize;
        for &column in columns {
            product = product.saturating_mul(self.keys(context, column)?.distinct);
        }
        Ok(product.min(self.buffer.rows()).max(1))
    }

    /// About how many rows share the `keys` of a row that is picked at random, as a sample shows.
    pub fn crowding(&self, keys: &[usize]) -> Result<usize> {
        const SAMPLED_BLOCKS: usize = 32;
        const SAMPLED_ROWS: usize = 1024;
        /// So few equal pairs may be chance.
        const FEW_PAIRS: usize = 3;
        let (buffer, mut hashes) = (&self.buffer, Vec::new());
        let step = buffer.blocks().div_ceil(SAMPLED_BLOCKS).max(1);
        for block in (0..buffer.blocks()).step_by(step) {
            let batch = buffer.block(block)?;
            let stride = (buffer.rows() / step / SAMPLED_ROWS) | 1;
            let rows: Vec<u32> = (0..batch.rows as u32).step_by(stride).collect();
            let keys: Vec<Vector> = keys.iter().map(|&key| batch.columns[buffer.place_of(key)].take(&rows)).collect();
            hashes.extend(hash_rows(&keys, rows.len()));
        }
        hashes.sort_unstable();
        let pairs: usize = hashes.chunk_by(|a, b| a == b).map(|own| own.len() * (own.len() - 1) / 2).sum();
        Ok(2 * pairs.saturating_sub(FEW_PAIRS) * buffer.rows() / hashes.len().pow(2).max(1))
    }

    /// A key that can address the rows directly, and leaves few for the other keys to tell apart.
    fn direct_key(&mut self, context: Context, keys: &[usize]) -> Result<Option<(usize, Arc<KeySet>)>> {
        for (at, &column) in keys.iter().enumerate() {
            let own = self.keys(context, column)?;
            if own.members.is_exact() && !own.is_hashed && (keys.len() == 1 || own.distinct * 2 > self.buffer.rows()) {
                return Ok(Some((at, own)));
            }
        }
        Ok(None)
    }

    /// The join of these rows, which are the side `own`, with those of `flow`.
    pub fn join(mut self, context: Context, own: Side, flow: Flow, other: Side, matching: Matching) -> Result<Flow> {
        let (rows, is_direct) = (self.buffer.rows(), self.direct_key(context, &own.keys)?.is_some());
        let index_bytes = rows * if is_direct { DIRECT_BYTES } else { HASHED_BYTES };
        let bytes = self.buffer.bytes() + index_bytes;
        let has_room =
            || rows < MAX_ROWS && context.memory.reserve(self.buffer.spilled_bytes() + index_bytes).is_some();
        if bytes <= context.memory.share(16) || has_room() {
            return self.build(context, own, flow, other, matching);
        }
        let count = if own.keys.is_empty() { 1 } else { (bytes / context.memory.share(8) + 1).next_power_of_two() };
        let scatter =
            |flow, side: &Side| Buffer::scatter(context, flow, &side.columns, &side.keys, count.min(MAX_PARTITIONS));
        context.counters.note_build(rows, "partitioned");
        self.keys.clear();
        let partitions = scatter(Flow::of_morsels(self.buffer), &own)?.into_iter().zip(scatter(flow, &other)?);
        let join = |(ours, theirs): (Buffer, Buffer)| {
            let (mut sides, matching) = ([(ours, own.clone()), (theirs, other.clone())], matching.clone());
            // One key can fill a partition, but seldom on both sides.
            let must_probe = |side: &Side| matching.can_stop_early() && side.alone != Alone::Dropped;
            sides.sort_by_key(|side| (must_probe(&side.1), side.0.bytes() + side.0.rows()));
            let [(buffer, own), (larger, other)] = sides;
            let smaller = Self { buffer, tested: larger.rows() as f64, keys: Vec::new() };
            Flow::later(move |context| smaller.build(context, own, Flow::of_morsels(larger), other, matching))
        };
        Ok(partitions.map(join).fold(Flow::default(), Flow::chain))
    }

    fn build(mut self, context: Context, own: Side, flow: Flow, other: Side, mut matching: Matching) -> Result<Flow> {
        let (direct, places) = (self.direct_key(context, &own.keys)?, self.buffer.columns.clone());
        let (rows, mut probe_keys) = (into_batch(context, self.buffer)?, other.keys.clone());
        let key =
            |column: &usize| places.iter().position(|own| own == column).and_then(|at| rows.columns.get(at).cloned());
        let keys: Vec<Vector> = own.keys.iter().filter_map(key).collect();
        let index = match direct.filter(|_| rows.rows > 0) {
            Some((at, set)) => {
                let others = own.keys.iter().zip(&other.keys).enumerate().filter(|own| own.0 != at);
                matching.conditions.splice(..0, others.map(|(_, (&a, &b))| Expr::Column(a).equals(Expr::Column(b))));
                probe_keys = vec![probe_keys[at]];
                Index::direct(context, set, &keys[at])
            }
            None => Index::hashed(context, &keys, rows.rows),
        };
        context.counters.note_build(rows.rows, index.method());
        let is_unique = |keys: &KeySet| keys.members.is_exact() && !keys.is_hashed && keys.distinct == rows.rows;
        let unique = self.keys.iter().filter(|own| is_unique(&own.1)).map(|own| own.0).collect();
        let is_in_every_row =
            matching.pairs && other.alone == Alone::Dropped && own.alone == Alone::Dropped && rows.rows > 0;
        let joined = is_in_every_row.then(|| JoinedTable {
            columns: places.clone(),
            rows: rows.clone(),
            unique,
            row_column: own.row_column,
        });
        let table = Table { _memory: context.memory.take(rows.bytes() + index.bytes()), rows, index };
        let mut flow =
            Probe::join(table, Side { columns: places, ..own }, flow, Side { keys: probe_keys, ..other }, matching);
        flow.joined.extend(joined);
        Ok(flow)
    }
}
