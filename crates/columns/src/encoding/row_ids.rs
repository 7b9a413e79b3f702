//! The row ids of a segment that compaction wrote.
//!
//! Merging keeps the order of each run that it reads, so the ids form a few ascending sequences, the sources. The
//! chunk holds the set of ids, the rank in it at which each source starts, and each row's source.

use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::blocks::Codec;
use super::packed::Packed;
use super::{open_chunk, write_chunk};
use crate::error::ensure;
use crate::page::SegmentBytes;
use crate::{Error, Result, Rows};

#[derive(Serialize, Deserialize)]
struct RowIds {
    /// A Roaring bitmap in its portable 64-bit form.
    ids: Vec<u8>,
    first_ranks: Vec<u32>,
    sources: Packed,
}

pub fn encode_row_ids(ids: &[i64], out: &mut Vec<u8>) -> Range<u64> {
    let mut by_id: Vec<(i64, usize)> = ids.iter().copied().zip(0..).collect();
    by_id.sort_unstable();
    let (mut first_ranks, mut sources) = (Vec::new(), vec![0; ids.len()]);
    for (rank, &(_, row)) in by_id.iter().enumerate() {
        if rank == 0 || row < by_id[rank - 1].1 {
            first_ranks.push(rank as u32);
        }
        sources[row] = first_ranks.len() as i64 - 1;
    }
    let mut set: RoaringTreemap = by_id.iter().map(|&(id, _)| id.cast_unsigned()).collect();
    set.optimize();
    let (mut ids, mut body) = (Vec::new(), Vec::new());
    set.serialize_into(&mut ids).expect("writing to memory cannot fail");
    let sources = Packed::encode(&sources, Codec::None, &mut body);
    write_chunk(&RowIds { ids, first_ranks, sources }, &body, out)
}

pub fn decode_row_ids(bytes: &SegmentBytes, chunk: &Range<u64>, rows: usize) -> Result<Vec<i64>> {
    const FAULT: &str = "the row ids do not match the rows";
    let (RowIds { ids, first_ranks: mut next_ranks, sources }, body) = open_chunk(bytes, chunk)?;
    let set = RoaringTreemap::deserialize_from(&ids[..]).map_err(|_| Error::Malformed(FAULT))?;
    ensure(set.len() == rows as u64, FAULT)?;
    let ascending: Vec<i64> = set.iter().map(u64::cast_signed).collect();
    let sources = sources.read_codes(body, &Rows::Range(0..rows), next_ranks.len())?;
    let next_id = |source: u32| {
        let rank = &mut next_ranks[source as usize];
        let id = ascending.get(*rank as usize).copied().ok_or(Error::Malformed(FAULT))?;
        *rank += 1;
        Ok(id)
    };
    sources.into_iter().map(next_id).collect()
}
