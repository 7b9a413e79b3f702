//! `doric.check`: tests every rule of the storage format, and reports instead of raising errors.

use std::sync::Arc;

use doric_columns::buckets::Spread;
use doric_columns::directory::{Author, Entry, SegmentEntry, keys};
use doric_columns::lookup::Probes;
use doric_columns::page::{self, Pages};
use doric_columns::run_merge::RunMerge;
use doric_columns::segment::{Header, PrefixIndex, Summary};
use doric_columns::{Batch, Error, Field, Layout, Part, Rows, Scalar, key};

use super::pages::{Returns, SegmentPages};
use super::pieces::Shelves;
use super::reader::Reader;
use super::{Directory, Location, Store};
use crate::pg::relation::Lock;
use crate::pg::snapshot::Snapshot;

#[derive(Debug)]
pub struct Fault {
    /// In the main fork.
    pub block: Option<u32>,
    pub text: String,
}

impl Fault {
    fn new(location: Location, error: &Error) -> Self {
        match location {
            Location::Block(block) => Self { block: Some(block), text: error.to_string() },
            Location::DirectoryBlock(block) => {
                Self { block: None, text: format!("block {block} of the directory: {error}") }
            }
            Location::Unknown => Self { block: None, text: error.to_string() },
        }
    }
}

fn require(holds: bool, fault: &'static str) -> doric_columns::Result<()> {
    if holds { Ok(()) } else { Err(Error::Malformed(fault)) }
}

/// `unique_keys` says that no two live rows may have the same key in storage.
pub fn check(store: Store, layout: &Layout, unique_keys: bool, snapshot: &Snapshot) -> Vec<Fault> {
    let (mut faults, mut segments, mut deltas) = (Vec::new(), Vec::new(), Vec::new());
    let directory = Directory::open(store, Lock::Read);
    directory.for_each(snapshot, |tuple| match tuple.parse() {
        Ok((author, entry)) => {
            if keys::of(&entry, author) != tuple.key() {
                let error = Error::Malformed("an entry is stored under the wrong key");
                faults.push(Fault::new(Location::DirectoryBlock(tuple.block()), &error));
            }
            deltas.extend(matches!(author, Author::Writer { .. }).then(|| author.generation()));
            deltas.dedup();
            segments.extend(if let Entry::Segment(segment) = entry { Some(Arc::new(segment)) } else { None });
        }
        Err(error) => faults.push(Fault::new(Location::DirectoryBlock(tuple.block()), &error)),
    });
    let metapage = store.try_metapage().inspect_err(|error| faults.push(Fault::new(Location::Block(0), error)));

    let mut extents: Vec<_> = segments.iter().flat_map(|segment| segment.extents.clone()).collect();
    extents.sort_unstable_by_key(|extent| extent.start);
    let shared = extents.windows(2).filter(|pair| pair[1].start < pair[0].end);
    faults.extend(
        shared
            .map(|pair| Fault::new(Location::Block(pair[1].start), &Error::Malformed("two segments share the block"))),
    );
    segments.iter().for_each(|segment| faults.extend(check_segment(store, segment)));

    // The rules that span segments can only be tested on sound ones.
    if let (Ok(metapage), true) = (metapage, faults.is_empty()) {
        let reader = Reader::new(&directory, snapshot);
        let is_open = |generation: &u64| reader.view.state.open_generations().any(|open| open == *generation);
        let outcome = require(deltas.iter().all(is_open), "a closed generation has an entry")
            .and_then(|()| check_rows(&reader, layout, unique_keys, metapage.next_row_id));
        faults.extend(outcome.err().map(|error| Fault::new(Location::Unknown, &error)));
    }
    faults
}

/// Tests an index's list of pieces, and the pieces for the segments that a snapshot sees.
pub fn check_index(store: Store, index: Store, snapshot: &Snapshot) -> Vec<Fault> {
    let shelves = match Shelves::try_read(index) {
        Ok(shelves) => shelves,
        Err((block, error)) => return vec![Fault::new(Location::Block(block), &error)],
    };
    let seen = Reader::new(&Directory::open(store, Lock::Read), snapshot).segments();
    let seen: foldhash::HashSet<u64> = seen.iter().map(|segment| segment.address.id).collect();
    let entries = shelves.pieces().filter(|piece| seen.contains(&piece.segment)).flat_map(|piece| &piece.segments);
    entries.flat_map(|entry| check_segment(index, &Arc::new(entry.clone()))).collect()
}

fn check_segment(store: Store, entry: &Arc<SegmentEntry>) -> Vec<Fault> {
    crate::pg::check_for_interrupts();
    let (pages, blocks) = (SegmentPages::new(store, entry.clone(), Returns::default()), store.table.blocks());
    let damage = |(page, block): (usize, u32)| {
        let sound = require(block < blocks, "the file ends before it")
            .and_then(|()| page::verify(entry.address.id, page, pages.content(page)));
        sound.err().map(|error| Fault::new(Location::Block(block), &error))
    };
    let mut faults: Vec<Fault> = entry.blocks().enumerate().filter_map(damage).collect();
    if faults.is_empty() {
        faults.extend(
            check_values(entry, pages).err().map(|error| Fault::new(Location::in_segment(entry, &error), &error)),
        );
    }
    faults
}

fn check_values(entry: &SegmentEntry, pages: SegmentPages) -> doric_columns::Result<()> {
    let header = Arc::new(Header::read(&entry.address, &pages)?);
    require(header.rows == entry.rows, "a segment's header differs from its directory entry")?;
    let fields: Vec<Field> =
        header.columns.iter().map(|column| Field { id: column.id, kind: column.kind, missing: Scalar::Null }).collect();
    let part = Part::Segment {
        address: entry.address.clone(),
        header: header.clone(),
        first_id: *entry.ids.start(),
        pages: Box::new(pages),
    };
    let all = Rows::Range(0..part.rows());
    let (batch, ids) = part.read(&fields, |reader| Ok::<_, Error>((reader.batch(&all)?, reader.row_ids(&all)?)))?;
    require(ids.iter().all(|id| entry.ids.contains(&id.cast_unsigned())), "a row id is outside its segment's bounds")?;
    for (column, values) in header.columns.iter().zip(&batch.columns) {
        let nulls = values.some_nulls().map_or(0, |nulls| nulls.null_count());
        require(
            nulls == column.nulls as usize && Summary::of(values) == column.summary,
            "a column differs from its summary",
        )?;
    }
    let key = |id| fields.iter().position(|field| field.id == id).map(|field| batch.columns[field].clone());
    if let Some(spread) = &header.spread {
        let values = spread.columns.iter().copied().map(key).collect::<Option<Vec<_>>>();
        let actual = values.map(|values| Spread::of(spread.columns.clone(), &values, 0..batch.rows));
        require(actual.as_ref() == Some(spread), "a segment's rows differ from its range of hashes")?;
    }
    let keys = header
        .order
        .iter()
        .copied()
        .map(key)
        .collect::<Option<Vec<_>>>()
        .ok_or(Error::Malformed("a key column is missing"))?;
    require(
        (1..batch.rows).all(|row| key::compare(&keys, row - 1, &keys, row).is_le()),
        "a segment's rows are out of order",
    )?;
    require(
        PrefixIndex::build(&keys, &(0..entry.rows).collect::<Vec<_>>()) == header.prefixes,
        "the prefix index differs from the keys",
    )
}

fn check_rows(reader: &Reader, layout: &Layout, unique_keys: bool, next_row_id: u64) -> doric_columns::Result<()> {
    let (contents, mut ids) = (reader.contents(), roaring::RoaringTreemap::new());
    for (index, part) in contents.parts.iter().enumerate() {
        let own = contents.row_ids(index);
        require(own.iter().all(|&id| id < next_row_id), "a row has an id that was never given out")?;
        let live = part.live_positions();
        require(live.iter().all(|&position| ids.insert(own[position as usize])), "two rows have the same id")?;
        match part.segment() {
            Some(entry) => require(
                contents.store.header(entry).order == layout.order_ids(),
                "a segment is not in the table's order",
            )?,
            None => {
                let rows = contents.rows_with_ids(index, &layout.fields, &live);
                let (fields, probes) = (layout.order_fields(), Probes { keys: layout.keys(&rows), rows: rows.rows });
                let is_found = |row: usize| reader.find_key(&fields, &probes, row, true).len() == 1;
                require(!unique_keys || (0..rows.rows).all(is_found), "a row cannot be found by its key")?;
            }
        }
    }
    let fields = layout.order_fields();
    let (keys_only, runs) = (Layout { order: (0..fields.len()).collect(), fields, ..layout.clone() }, contents.runs());
    let mut previous: Option<Batch> = None;
    for batch in
        RunMerge::new(&keys_only, runs.iter().map(|parts| contents.read_run(parts, &keys_only, 1 << 20, usize::MAX)))
    {
        let batch = Batch::concat(&previous.take().into_iter().chain([batch]).collect::<Vec<_>>());
        let keys = keys_only.keys(&batch);
        for ordering in (1..batch.rows).map(|row| key::compare(&keys, row - 1, &keys, row)) {
            require(ordering.is_le(), "a run's segments are out of order")?;
            require(ordering.is_lt() || !unique_keys, "two live rows have the same key")?;
        }
        previous = Some(batch.slice(batch.rows.saturating_sub(1)..batch.rows));
    }
    Ok(())
}
