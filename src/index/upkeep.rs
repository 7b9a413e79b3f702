//! Derives the pieces that indexes lack: for a new index, and for the segments of each flush and compaction.

use std::cell::LazyCell;
use std::sync::Arc;

use doric_columns::directory::SegmentEntry;
use doric_columns::{Batch, Field, Rows};
use doric_exec::derive::Recipe;
use doric_exec::expr::Expr;
use doric_exec::threads;

use super::Index;
use super::definition::has_expression;
use crate::pg::relation::{Lock, Relation};
use crate::pg::snapshot::Snapshot;
use crate::pg::{self, memory};
use crate::store::contents::{Contents, StoredPart};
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
        // A key can fail on a row that was deleted before the index was made. That segment is read as it is.
        let work = |(segment, rows, id)| Ok((segment, recipe.derive(&rows, id).unwrap_or_default()));
        let pieces =
            crate::plan::with_threads(|server| threads::map(server, server.threads(), some.iter().map(read), work));
        let pieces = pieces.unwrap_or_else(|error| crate::plan::errors::raise(error));
        Shelves::add(file, directory, index.signature, &pieces, at == 0);
    }
}

/// Calls `work` for each of a table's indexes that takes new rows.
fn for_each_ready(table: Relation, wanted: impl Fn(Relation) -> bool, mut work: impl FnMut(&Index, &Recipe)) {
    for relation in
        super::of_table(table, Lock::Write).iter().filter(|own| own.index_row().indisready && wanted(***own))
    {
        memory::with_scratch(|| {
            let Ok(index) = Index::of(table, **relation) else { return };
            index.recipe().iter().for_each(|recipe| work(&index, recipe));
        });
    }
}

/// Gives some segments their pieces in each of the table's indexes.
fn cover(directory: &Directory, segments: impl FnOnce() -> Vec<Arc<SegmentEntry>>) {
    let segments = LazyCell::new(segments);
    for_each_ready(directory.store.table, |_| true, |index, recipe| derive(directory, index, recipe, &segments));
}

/// As with any index, a live row on which a key fails is an error. PostgreSQL's executor and ANALYZE count on that.
fn check_keys(recipe: &Recipe, rows: impl Iterator<Item = Batch>) {
    if recipe.keys.iter().any(Expr::can_fail) {
        rows.for_each(|rows| drop(recipe.keys_of(&rows).unwrap_or_else(|error| crate::plan::errors::raise(error))));
    }
}

/// For some `rows` of a batch that is being written, which has the given fields.
pub fn check_rows(table: Relation, fields: &[Field], batch: &Batch, rows: impl Iterator<Item = u32> + Clone) {
    for_each_ready(table, has_expression, |_, recipe| {
        let column =
            |wanted: &Field| batch.columns[fields.iter().take_while(|own| own.id != wanted.id).count()].clone();
        let own = Batch { rows: batch.rows, columns: recipe.fields.iter().map(column).collect() };
        check_keys(recipe, std::iter::once_with(|| own.take(&Vec::from_iter(rows.clone()))));
    });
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
    let contents = Contents::load(store, &snapshot);
    let live = |(at, part): (usize, &StoredPart)| contents.rows_with_ids(at, &recipe.fields, &part.live_positions());
    check_keys(&recipe, contents.parts.iter().enumerate().map(live));
    derive(&directory, &index, &recipe, &Reader::new(&directory, &snapshot).segments());
    // A concurrent build can miss what a compaction writes meanwhile.
    crate::workers::look_at(table);
    contents.live_rows()
}
