//! Compaction: replaces a table's state with one that holds the same rows, better arranged.
//!
//! Invariant: every snapshot sees the same row ids and values before and after. One transaction swaps the directory
//! tuples, so a crash leaves only free blocks. Writers never wait: their marks name row ids, which stay valid, and a
//! mark that is folded stays readable, as a deleted tuple, for as long as any snapshot sees its row.
//! The caller holds the table's compaction lock.

use std::sync::Arc;

use doric_columns::directory::keys::{self, Keys, Kind};
use doric_columns::directory::{Author, Difference, Entry, Layer, LayerName, MAX_CONTENT_BYTES, Merge, State};
use doric_columns::policy::{self, FAN_IN, Shape, Step};
use doric_columns::{BLOCK_ROWS, Batch, Layout, segment};
use foldhash::HashSet;
use pgrx::pg_sys;

use super::contents::{Collector, Contents, StoredSegment};
use super::merging::{GroupedRuns, Output};
use super::reader::Reader;
use super::{Directory, RunEnd, Stamp, Tuple, generation, random_id};
use crate::pg::error::serialization_failure;
use crate::pg::locks::{Purpose, TableLock};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, transaction};

/// What one step sorts.
const SORTED_BYTES: u64 = 2 * segment::MAX_RAW_BYTES as u64;

/// Nothing is written until the first change.
pub struct Compaction<'a> {
    reader: Reader<'a>,
    layout: &'a Arc<Layout>,
    next: State,
    stamp: Option<Stamp>,
    /// The rows that it masks.
    masks: Layer,
    /// The segments of the old base that it has removed.
    removed: HashSet<u64>,
}

impl<'a> Compaction<'a> {
    /// `snapshot` sees all that this transaction has written.
    pub fn begin(directory: &'a Directory, layout: &'a Arc<Layout>, snapshot: &'a Snapshot) -> Self {
        pg::next_command();
        let reader = Reader::new(directory, snapshot);
        let next = State::clone(&reader.view.state);
        Self { reader, layout, next, stamp: None, masks: Layer::default(), removed: HashSet::default() }
    }

    fn directory(&self) -> &'a Directory {
        self.reader.directory
    }

    /// Whether this transaction wrote the state, so that others still go by an earlier one.
    fn is_private(&self) -> bool {
        transaction::is_own(self.reader.view.xmin)
    }

    /// Raises an error if the snapshot is from before another transaction's compaction.
    pub fn require_latest_state(&self) {
        if !self.is_private() && self.directory().latest().state.id != self.reader.view.state.id {
            serialization_failure("concurrent compaction");
        }
    }

    fn stamp(&mut self) -> Stamp {
        self.require_latest_state();
        let new = || Stamp { author: Author::Compaction, command: pg::writing_command(), frozen: false };
        *self.stamp.get_or_insert_with(new)
    }

    fn output(&mut self) -> Output<'a> {
        Output { directory: self.directory(), layout: self.layout, stamp: self.stamp() }
    }

    fn delete(&mut self, keys: Keys, test: impl Fn(&Tuple) -> bool) {
        let mut doomed = Vec::new();
        self.directory()
            .search_visible(keys, self.reader.snapshot, |tuple| doomed.extend(test(&tuple).then(|| tuple.tid())));
        if !doomed.is_empty() {
            doomed.sort_unstable_by_key(|&tid| pgrx::itemptr::item_pointer_get_both(tid));
            let command = self.stamp().command;
            for tid in doomed {
                pg::check_for_interrupts();
                self.directory().delete(tid, command);
            }
        }
    }

    /// They stay readable to us. Inherited locks stay while someone holds them.
    fn delete_deltas(&mut self) {
        let is_held = |tuple: &Tuple| {
            tuple.key() & 1 == 1
                && matches!(tuple.entry(), Entry::Inherited { holders, .. }
                    if holders.iter().any(|&holder| transaction::if_unfinished(holder).is_some()))
        };
        for generation in self.reader.view.state.clone().open_generations() {
            Kind::deltas()
                .for_each(|kind| self.delete(kind.of(generation), |tuple| kind != Kind::RowMark || !is_held(tuple)));
        }
    }

    fn remove_segments(&mut self, test: impl Fn(u64) -> bool) {
        for segment in &self.reader.view.clone().segments {
            if test(segment.entry.address.id) && self.removed.insert(segment.entry.address.id) {
                self.delete(keys::base_segment(segment.entry.address.id), |_| true);
            }
        }
    }

    fn remove_parts(&mut self, contents: &Contents, parts: impl IntoIterator<Item = usize>) {
        let ids: HashSet<u64> =
            parts.into_iter().filter_map(|part| Some(contents.parts[part].segment()?.address.id)).collect();
        self.remove_segments(|segment| ids.contains(&segment));
    }

    /// Sends later transactions to a new generation, so that this one can be closed once it is folded.
    pub fn seal(&mut self) {
        let has_deltas = Kind::deltas().any(|kind| self.directory().has_any(kind.of(self.next.current), |_| true));
        if has_deltas && !self.is_private() {
            self.stamp();
            self.next.seal();
        }
    }

    /// Makes the deltas part of the base: small runs become segments, and marks become masks.
    pub fn fold(&mut self) {
        let (contents, view) = (self.reader.unmasked_contents(), self.reader.view.clone());
        self.delete_deltas();
        let base: HashSet<u64> = view.segments.iter().map(|segment| segment.entry.address.id).collect();
        for part in &contents.parts {
            let Some(entry) = part.segment() else { continue };
            if !base.contains(&entry.address.id) {
                if part.deleted_rows() == part.rows {
                    continue;
                }
                self.directory().insert(&Entry::Segment((**entry).clone()), self.stamp());
            }
            if let Some(deleted) = &part.deleted {
                self.masks.0.insert(entry.address.id, deleted.iter_ones().map(|position| position as u32).collect());
            }
        }
        // Without a key, rows stay in their order of arrival among the segments.
        let small: Vec<Vec<usize>> =
            contents.runs(self.layout).into_iter().filter(|run| contents.parts[run[0]].segment().is_none()).collect();
        let is_sorted = !self.layout.keeps_arrival_order();
        for runs in small.chunk_by(|a, b| is_sorted || a[0] + 1 == b[0]).flat_map(|runs| runs.chunks(FAN_IN)) {
            contents.merge_runs(runs, &self.output());
        }
    }

    /// What the policy knows of the base's segments.
    fn shapes(&self) -> Vec<Shape> {
        let (store, view, mut shapes) = (self.directory().store, &self.reader.view, Vec::new());
        let live =
            |own: &StoredSegment| u64::from(own.entry.rows).saturating_sub(view.masked_rows(own.entry.address.id));
        for run in view.segments.chunk_by(|a, b| a.entry.run == b.entry.run) {
            // Tiny runs merge whatever their buckets, or each bucket would collect some.
            let group = match self.layout.buckets.is_some() && run.iter().map(live).sum::<u64>() >= BLOCK_ROWS as u64 {
                true => self.layout.group_of(run.iter().map(|own| store.header(&own.entry))),
                false => self.layout.all_buckets(),
            };
            shapes.extend(run.iter().map(|own| Shape {
                run: own.entry.run,
                rows: own.entry.rows.into(),
                live: live(own),
                group,
            }));
        }
        shapes
    }

    /// Makes a run of some of the segments that are in an earlier key's order, if there are any. No other step may meet one.
    fn sort_some(&mut self) -> bool {
        let (store, view, order) = (self.directory().store, self.reader.view.clone(), self.layout.order_fields());
        let (headers, mut bytes) = (view.segments.iter().map(|own| store.header(&own.entry)), 0);
        let unsorted = headers.enumerate().filter(|own| !own.1.is_sorted_by(&order));
        let chosen = unsorted
            .take_while(|own| (bytes += own.1.raw_bytes, bytes <= SORTED_BYTES.max(own.1.raw_bytes)).1)
            .take(FAN_IN);
        let parts: Vec<usize> = chosen.map(|own| own.0).collect();
        if !parts.is_empty() {
            let contents = Collector::default().finish(store, &view).with_masks(&view, |at| parts.contains(&at));
            contents.merge_runs(&Vec::from_iter(parts.iter().map(|&part| vec![part])), &self.output());
            self.remove_parts(&contents, parts.iter().copied());
        }
        !parts.is_empty()
    }

    /// Takes one bounded step towards fewer runs and deleted rows, and the table's buckets. Returns false if none is
    /// needed.
    pub fn merge_step(&mut self) -> bool {
        let (store, view) = (self.directory().store, self.reader.view.clone());
        if self.sort_some() {
            return true;
        }
        let (shapes, is_sorted) = (self.shapes(), !self.layout.keeps_arrival_order());
        let raw_bytes = |segment: usize| store.header(&view.segments[segment].entry).raw_bytes;
        let Some(step) = policy::next_step(&shapes, &self.next.merges, is_sorted, raw_bytes) else { return false };
        let is_read = |at: usize| match &step {
            Step::Rewrite(parts) => parts.contains(&at),
            Step::Continue(merge) => self.next.merges[*merge].sources.contains(&shapes[at].run),
            Step::Start(sources) => sources.contains(&shapes[at].run),
            Step::Split(run) => shapes[at].run == *run,
        };
        let contents = Collector::default().finish(store, &view).with_masks(&view, is_read);
        match step {
            Step::Rewrite(parts) => self.rewrite(&contents, parts),
            Step::Continue(merge) => self.advance_merge(&contents, merge),
            Step::Split(run) => {
                let run: Vec<usize> = (0..shapes.len()).filter(|&at| shapes[at].run == run).collect();
                let parts = contents.first_to_split(&run);
                let groups = shapes[run[0]].group.divide(parts.iter().map(|&at| shapes[at].live).sum());
                contents.deal_runs(&[parts.to_vec()], &groups, &self.output());
                self.remove_parts(&contents, parts.iter().copied());
            }
            Step::Start(sources) => {
                self.next.merges.push(Merge { run: store.take_row_ids(1), sources });
                self.advance_merge(&contents, self.next.merges.len() - 1);
            }
        }
        true
    }

    /// Replaces neighbouring segments by one.
    fn rewrite(&mut self, contents: &Contents, parts: std::ops::Range<usize>) {
        let live =
            |part: usize| contents.rows_with_ids(part, &self.layout.fields, &contents.parts[part].live_positions());
        let batch = Batch::concat(&parts.clone().map(live).collect::<Vec<_>>());
        let (run, next_ordinal) = contents.parts[parts.start].place();
        if batch.rows > 0 {
            let encoded =
                segment::encode(self.layout, &batch, &(0..batch.rows as u32).collect::<Vec<_>>(), random_id());
            self.directory().append_segments(&mut RunEnd { run, next_ordinal }, &[encoded], self.stamp());
        }
        self.remove_parts(contents, parts);
    }

    fn advance_merge(&mut self, contents: &Contents, merge: usize) {
        let Merge { run, sources } = self.next.merges[merge].clone();
        let mut runs = contents.runs(self.layout);
        runs.retain(|parts| sources.contains(&contents.parts[parts[0]].place().0));
        let written = contents.parts.iter().map(|part| part.place()).filter(|place| place.0 == run);
        let end = RunEnd { run, next_ordinal: written.map(|place| place.1 + 1).max().unwrap_or(0) };
        let moved = contents.merge_some(&runs, end, &self.output());
        let parts = runs.concat().into_iter().map(|part| &contents.parts[part]);
        if moved.len() == parts.map(|part| part.rows - part.deleted_rows()).sum::<usize>() {
            self.next.merges.remove(merge);
        }
        let mut by_part = vec![Vec::new(); contents.parts.len()];
        moved.into_iter().for_each(|(part, position)| by_part[part].push(position));
        for (part, positions) in contents.parts.iter().zip(by_part).filter(|own| !own.1.is_empty()) {
            self.masks.0.extend(part.segment().map(|entry| (entry.address.id, positions.into_iter().collect())));
        }
    }

    /// Removes all rows, and returns them.
    fn take_all(&mut self) -> Contents {
        let contents = self.reader.contents();
        self.delete_deltas();
        self.remove_segments(|_| true);
        self.next.merges.clear();
        contents
    }

    /// Removes all rows, for the caller to write them again under new ids.
    pub fn discard_all(&mut self) -> Contents {
        self.stamp();
        // A table that never had a row gets a state here, and no tuple may come before the metapage.
        self.directory().store.take_row_ids(1);
        self.next.rearranged = self.next.sequence + 1;
        self.take_all()
    }

    /// One pass towards a single run with no deleted rows. Returns whether another is needed.
    fn merge_all(&mut self) -> bool {
        let contents = self.reader.contents();
        let order = self.layout.order_fields();
        let is_whole = |part: usize| contents.is_sorted(part, &order) && contents.parts[part].deleted.is_none();
        let runs = contents.runs(self.layout);
        if runs.len() <= 1 && (0..contents.parts.len()).all(is_whole) {
            self.fold();
        } else {
            let contents = self.take_all();
            runs.chunks(FAN_IN).for_each(|runs| contents.merge_runs(runs, &self.output()));
        }
        runs.len() > FAN_IN
    }

    /// As [`Self::merge_all`], towards a run for each group of buckets, in a table that has no deltas.
    fn merge_buckets(&mut self) -> bool {
        let contents = self.reader.contents();
        let GroupedRuns { groups, mut inside, strays } = contents.runs_by_group(self.layout);
        if !strays.is_empty() {
            strays.chunks(FAN_IN).for_each(|runs| contents.deal_runs(runs, &groups, &self.output()));
            self.remove_parts(&contents, strays.concat());
            return true;
        }
        // Every segment with a mask goes, so none is left whose rows a merge has moved.
        inside
            .retain(|runs| runs.len() > 1 || runs.iter().flatten().any(|&part| contents.parts[part].deleted.is_some()));
        inside.iter().flat_map(|runs| runs.chunks(FAN_IN)).for_each(|runs| contents.merge_runs(runs, &self.output()));
        self.remove_parts(&contents, inside.concat().concat());
        self.next.merges.clear();
        inside.iter().any(|runs| runs.len() > FAN_IN)
    }

    /// Merges the new masks with the layers that are not much larger, or are mostly about segments that have gone.
    fn write_masks(&mut self) {
        let view = self.reader.view.clone();
        let masked = |id: u64| view.masked_rows(id) + self.masks.0.get(&id).map_or(0, |masked| masked.len());
        let emptied = view.segments.iter().filter(|own| masked(own.entry.address.id) >= own.entry.rows.into());
        let emptied: HashSet<u64> = emptied.map(|own| own.entry.address.id).collect();
        self.remove_segments(|segment| emptied.contains(&segment));

        let segments = view.segments.iter().map(|own| own.entry.address.id).chain(self.masks.0.keys().copied());
        let kept: HashSet<u64> = segments.filter(|segment| !self.removed.contains(segment)).collect();
        let size = |layer: &Layer| -> u64 {
            layer.0.iter().filter(|own| kept.contains(own.0)).map(|own| own.1.serialized_size() as u64 + 10).sum()
        };
        let is_stale = |(name, layer): (&LayerName, &std::rc::Rc<Layer>)| size(layer) * 2 < name.bytes;
        let fresh = view.state.layers.iter().zip(&view.layers).position(is_stale).unwrap_or(view.layers.len());
        let mut layer = std::mem::take(&mut self.masks);
        while let Some(&last) = self.next.layers.last()
            && (self.next.layers.len() > fresh || last.bytes <= 2 * size(&layer))
        {
            self.next.layers.pop();
            layer.add(&view.layers[self.next.layers.len()]);
            self.delete(
                keys::layer(last.number),
                |tuple| matches!(tuple.entry(), Entry::LayerPiece { layer, .. } if layer == last.number),
            );
        }
        layer.0.retain(|segment, _| kept.contains(segment));
        let (number, bytes) = (random_id(), layer.to_bytes());
        for (piece, bytes) in (0..).zip(bytes.chunks(MAX_CONTENT_BYTES)) {
            self.directory().insert(&Entry::LayerPiece { layer: number, piece, bytes }, self.stamp());
        }
        self.next.layers.extend((!bytes.is_empty()).then_some(LayerName { number, bytes: bytes.len() as u64 }));
    }

    /// Whether nobody can write into a sealed generation again, and nothing in it is left.
    fn is_finished(&self, generation: u64) -> bool {
        let (directory, table) = (self.directory(), self.directory().store.table.oid());
        let lock = TableLock::exclusive(table, Purpose::Generation(generation));
        let is_sealed = !self.is_private() && self.reader.view.state.sealed.contains(&generation);
        is_sealed && !generation::joined(table).contains(&generation) && lock.try_take() && {
            lock.release();
            !Kind::deltas()
                .any(|kind| directory.has_any(kind.of(generation), |tuple| tuple.is_visible(&Snapshot::committed())))
        }
    }

    /// Writes the new state, if anything has changed. Returns whether a sealed generation is still open.
    pub fn finish(mut self) -> bool {
        let open: Vec<u64> = self.next.sealed.iter().copied().filter(|&sealed| !self.is_finished(sealed)).collect();
        if self.stamp.is_some() || open != self.next.sealed {
            self.write_masks();
            self.delete(keys::state(self.next.sequence), |_| true);
            let (stamp, xid) = (self.stamp(), transaction::widen(transaction::current_xid()));
            let difference = Difference {
                added: self.directory().added_segments.take(),
                removed: self.removed.into_iter().collect(),
            };
            self.next.advance(random_id(), xid, difference);
            self.reader.directory.insert(&Entry::State(State { sealed: open.clone(), ..self.next }), stamp);
            pg::next_command();
        }
        !open.is_empty()
    }
}

/// Takes the compaction lock, if it is free or `waits`, until the transaction ends.
pub fn lock(table: pg_sys::Oid, waits: bool) -> bool {
    let lock = TableLock::exclusive(table, Purpose::Compaction);
    waits.then(|| lock.take()).is_some() || lock.try_take()
}

/// Leaves what is committed now as one run, or one for each group of buckets, with no deleted rows.
pub fn compact(directory: &Directory, layout: &Arc<Layout>) {
    // A transaction that keeps one snapshot will see its own output, so that must hold just what it saw before.
    let snapshot = Snapshot::of_transaction().unwrap_or_else(Snapshot::latest);
    let pass = |work: &dyn Fn(&mut Compaction) -> bool| {
        let mut compaction = Compaction::begin(directory, layout, &snapshot);
        compaction.seal();
        let needs_more = work(&mut compaction);
        compaction.finish();
        needs_more
    };
    let is_unsorted = |entry: &Arc<_>| !directory.store.header(entry).is_sorted_by(&layout.order_fields());
    if layout.buckets.is_some() || Reader::new(directory, &snapshot).segments().iter().any(is_unsorted) {
        pass(&|compaction| {
            compaction.fold();
            true
        });
        while pass(&|compaction| compaction.sort_some()) {}
    }
    if layout.buckets.is_none() {
        while pass(&|compaction| compaction.merge_all()) {}
    } else {
        while pass(&|compaction| compaction.merge_buckets()) {}
    }
}
