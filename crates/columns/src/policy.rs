//! Decides what background compaction merges next.
//!
//! Runs merge in tiers: a row is rewritten only when that at least doubles its run, so a logarithmic number of times.
//! Deleted rows are dropped once they are a fixed share of what must be rewritten, so each costs a bounded number of
//! row writes. With buckets, all this holds within each group of them, and a run that is too large for its group is
//! split.

use crate::buckets::Group;
use crate::directory::Merge;
use crate::segment::{MAX_RAW_BYTES, MAX_ROWS};

/// The most runs that are merged at once.
pub const FAN_IN: usize = 64;
/// The fewest runs or small segments that are worth merging.
const TIER: usize = 4;
const MAX_MERGES: usize = 8;
/// Splitting makes runs. It comes first, so that many are merged at once, until a group has this many.
const CROWD: usize = 16;
/// The percentages of deleted rows at which one segment, or else a whole sorted table, is rewritten.
const SEGMENT_WASTE: u64 = 30;
const TABLE_WASTE: u64 = 16;

/// A segment of the base. They are given by run, and in order within each.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub run: u64,
    pub rows: u64,
    pub live: u64,
    /// That of its run.
    pub group: Group,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Replaces these neighbouring segments by one, in the first one's place.
    Rewrite(std::ops::Range<usize>),
    /// Starts to merge these runs.
    Start(Vec<u64>),
    /// Goes on with this one of the merges under way.
    Continue(usize),
    /// Deals the first rows of this run out to smaller groups of buckets.
    Split(u64),
}

fn is_wasteful(rows: u64, live: u64, percent: u64) -> bool {
    (rows - live) * 100 > rows * percent
}

/// Neighbours that fit one segment, of which none is more than half.
fn small_neighbours(segments: &[Shape], raw_bytes: impl Fn(usize) -> u64) -> Option<Step> {
    let from = |start: usize| {
        let (mut rows, mut bytes, mut largest, mut best) = (0, 0, 0, None);
        for (end, segment) in (start + 1..).zip(&segments[start..]).take(FAN_IN) {
            (rows, largest) = (rows + segment.live, largest.max(segment.live));
            if rows > MAX_ROWS as u64 || largest > MAX_ROWS as u64 / 2 {
                break;
            }
            bytes += raw_bytes(end - 1) * segment.live / segment.rows;
            if bytes > MAX_RAW_BYTES as u64 / 2 {
                break;
            }
            best = (end - start >= TIER && largest * 2 <= rows).then_some(Step::Rewrite(start..end)).or(best);
        }
        best
    };
    (0..segments.len()).find_map(from)
}

/// `raw_bytes` gives the decoded size of a segment.
pub fn next_step(
    segments: &[Shape],
    merges: &[Merge],
    is_sorted: bool,
    raw_bytes: impl Fn(usize) -> u64,
) -> Option<Step> {
    let is_merging = |run: u64| merges.iter().any(|merge| merge.run == run || merge.sources.contains(&run));
    let wasteful = |segment: &Shape| !is_merging(segment.run) && is_wasteful(segment.rows, segment.live, SEGMENT_WASTE);
    let rewrite = segments.iter().position(wasteful).map(|at| Step::Rewrite(at..at + 1));
    // Merges under way are from when the table had buckets.
    if !is_sorted && merges.is_empty() {
        return small_neighbours(segments, raw_bytes).or(rewrite);
    }

    let total = |run: &[Shape]| Shape {
        rows: run.iter().map(|segment| segment.rows).sum(),
        live: run.iter().map(|segment| segment.live).sum(),
        ..run[0]
    };
    let (merging, mut idle): (Vec<Shape>, Vec<Shape>) =
        segments.chunk_by(|a, b| a.run == b.run).map(total).partition(|run| is_merging(run.run));
    let too_large: Vec<Shape> = idle.extract_if(.., |run| run.group.splits(run.live)).collect();
    idle.sort_by_key(|run| (run.group, run.live));
    let groups = || idle.chunk_by(|a, b| a.group == b.group);
    let left = |merge: &Merge| merging.iter().filter(|run| merge.sources.contains(&run.run)).map(|run| run.live).sum();
    let shortest: Option<(u64, usize)> = merges.iter().map(left).zip(0..).min();

    let start = |runs: &[Shape]| Step::Start(runs.iter().map(|run| run.run).collect());
    let live = |runs: &[Shape]| runs.iter().map(|run| run.live).sum::<u64>();
    let is_tier = |runs: &&[Shape]| {
        runs[runs.len() - 1].live * 2 <= live(runs) && shortest.is_none_or(|(left, _)| live(runs) < left)
    };
    let tiers =
        groups().filter_map(|runs| (TIER..=runs.len().min(FAN_IN)).rev().map(|count| &runs[..count]).find(is_tier));
    let tier = tiers.max_by_key(|runs| runs.len()).filter(|_| merges.len() < MAX_MERGES).map(start);
    let rows = |runs: &[Shape]| runs.iter().map(|run| run.rows).sum();
    let everything = groups().find(|runs| runs.len() <= FAN_IN && is_wasteful(rows(runs), live(runs), TABLE_WASTE));
    let split = too_large.first().map(|run| Step::Split(run.run));
    let merge = tier.or(shortest.map(|(_, merge)| Step::Continue(merge))).or(rewrite).or(everything.map(start));
    if groups().any(|runs| runs.len() >= CROWD) { merge.or(split) } else { split.or(merge) }
}
