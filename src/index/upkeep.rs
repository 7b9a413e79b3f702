//! Derives the pieces that indexes lack: for a new index, and for the segments of each flush and compaction.

use std::sync::Arc;

use doric_columns::Rows;
use doric_columns::directory::SegmentEntry;
use doric_exec::derive::Recipe;
use doric_exec::threads;

use super::Index;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, memory};
use crate::store::contents::Contents;
use crate::store::pieces::Shelves;
use crate::store::reader::Reader;
use crate::store::{Directory, Store, random_id};

/// This many pieces are in memory at a time.
const SEGMENTS_AT_ONCE: usize = 8;

fn derive(directory: &Directory, index: &Index, recipe: &Recipe, segments: &[Arc<SegmentEntry>]) {
    let (file, sources) = (Store::of(index.relation), recipe.sources());
    let shelves = Shelves::read(file);
    let known = shelves.by_segment(index.signature);
    let missing: Vec<_> = segments.iter().filter(|own| !known.contains_key(&own.address.id)).collect();
    for (at, some) in missing.chunks(SEGMENTS_AT_ONCE).enumerate() {
        let read = |segment: &&Arc<SegmentEntry>| {
            let all = Rows::Range(0..segment.rows as usize);
            (segment.address.id, directory.store.read_many(segment, &sources, |reader| reader.batch(&all)), random_id())
        };
        // A key can fail on a row that is deleted, or that no query will ask about. That segment is read as it is.
        let work = |(segment, rows, id)| Ok((segment, recipe.derive(&rows, id).unwrap_or_default()));
        let pieces =
            crate::plan::with_threads(|server| threads::map(server, server.threads(), some.iter().map(read), work));
        let pieces = pieces.unwrap_or_else(|error| crate::plan::errors::raise(error));
        Shelves::add(file, directory, index.signature, &pieces, at == 0);
    }
}

/// Gives some segments their pieces in each of the table's indexes.
fn cover(directory: &Directory, segments: impl FnOnce() -> Vec<Arc<SegmentEntry>>) {
    let table = directory.store.table;
    let relations = super::of_table(table, Lock::Write);
    let segments = if relations.is_empty() { return } else { segments() };
    for relation in relations.iter().filter(|own| own.index_row().indisready) {
        memory::with_scratch(|| {
            let Ok(index) = Index::of(table, **relation) else { return };
            index.recipe().iter().for_each(|recipe| derive(directory, &index, recipe, &segments));
        });
    }
}

/// For the segments that have just been written through a directory.
pub fn cover_new(directory: &Directory) {
    Some(directory.take_written()).filter(|new| !new.is_empty()).into_iter().for_each(|new| cover(directory, || new));
}

/// For all that are committed, or are this transaction's.
pub fn catch_up(directory: &Directory) {
    if directory.store.table.class().relhasindex {
        pg::next_command();
        let snapshot = Snapshot::latest();
        cover(directory, || Reader::new(directory, &snapshot).segments());
    }
}

/// Returns the table's rows.
pub fn build(table: Relation, relation: Relation) -> usize {
    let ((index, recipe), store) = (Index::require_valid(table, relation), Store::of(table));
    crate::write::pending::flush_table(table.oid());
    let (directory, snapshot) = (Directory::open(store, Lock::Read), Snapshot::latest());
    derive(&directory, &index, &recipe, &Reader::new(&directory, &snapshot).segments());
    // A concurrent build can miss what a compaction writes meanwhile.
    crate::workers::look_at(table);
    Contents::load(store, &snapshot).live_rows()
}
