//! Bytes that a release has written, and that every later one must read.
//!
//! A sample is the lengths and bytes of some directory entries, then the metapage, then a segment's pages. It is
//! written once, when a format version has none yet, and never again.

use std::ops::Range;
use std::sync::Arc;

use crate::buckets::{Buckets, Spread};
use crate::directory::*;
use crate::page::{CONTENT, Metapage, Pages};
use crate::segment::{self, Header};
use crate::small_run::{self, SmallRun, SmallRuns};
use crate::*;

const ROWS: usize = 1100;
const COMPRESSIONS: [Compression; 2] = [Compression::Auto, Compression::Lz4];

struct Stored(Vec<u8>);

impl Pages for Stored {
    fn content(&self, page: usize) -> &[u8] {
        &self.0[page * CONTENT..][..CONTENT]
    }

    fn fetch(&self, _: Range<usize>) {}
}

/// One column for each encoding, and then the row ids.
fn table(version: u8, compression: Compression) -> (Layout, Batch) {
    let has_plain_ids = version >= 2 && compression == Compression::Lz4;
    let scattered = |row: i64| row.wrapping_mul(0x5851_f42d_4c95_7f2d) >> 20;
    let text = |text: String| Scalar::Bytes(text.into_bytes().into());
    let columns: [(Kind, &dyn Fn(i64) -> Scalar); 9] = [
        (Kind::Int, &|row| Scalar::Int(row * 1000 + row % 3)),
        (Kind::Int, &|row| Scalar::Int(scattered(row / 9))),
        (Kind::Int, &|row| if row % 11 == 0 { Scalar::Null } else { Scalar::Int(scattered(row % 5)) }),
        (Kind::Float, &|row| Scalar::Int(float::to_ordered((row % 97) as f64 / 100.0))),
        (Kind::Decimal { scale: 2 }, &|row| Scalar::Int(row % 13 * 25)),
        (Kind::Bytes, &|row| text(format!("https://example.org/{}/comments/and/replies", row % 700))),
        (Kind::Bytes, &|row| text(format!("{row}"))),
        (Kind::Bytes, &|row| text("long ".repeat(60 + row as usize % 4))),
        (Kind::Int, &|row| Scalar::Int(if has_plain_ids { row * 2719 % 5549 } else { row / 2 + row % 2 * 5000 })),
    ];
    let vector = |&(kind, value): &(Kind, &dyn Fn(i64) -> Scalar)| {
        Vector::from_values(kind, (0..ROWS as i64).map(value).collect::<Vec<_>>().iter().map(Scalar::as_value))
    };
    let field = |(id, column): (u16, &(Kind, _))| Field { id: ColumnId(id), kind: column.0, missing: Scalar::Null };
    let layout = Layout {
        fields: (1..).zip(&columns[..8]).map(field).collect(),
        order: vec![0, 6],
        compression,
        ..Layout::default()
    };
    (layout, Batch { rows: ROWS, columns: columns.iter().map(vector).collect() })
}

/// The entries that follow the segment and the row, and the layer that one of them holds.
fn other_entries(version: u8, layer: &[u8]) -> Vec<Entry<'_>> {
    let changes = |act: Act, successor: Option<u64>| {
        let place = |row: u32| Place { id: u64::from(row) * 40, position: Some((7, row)) };
        Change::covering((0..100).map(|row| RowChange { place: place(row), act, successor }).collect()).into_iter()
    };
    let mut entries: Vec<Entry> = changes(Act::Delete, None).map(|change| Entry::Mark(change.mark)).collect();
    if version >= 2 {
        let (layers, merges) = (vec![LayerName { number: 3, bytes: 40 }], vec![Merge { run: 9, sources: vec![0, 5] }]);
        let state = State {
            id: 1 << 62,
            sequence: 3,
            rearranged: 2,
            newest_xid: 1 << 33,
            current: 6,
            sealed: vec![4],
            layers,
            merges,
            history: vec![Difference { added: vec![7], removed: vec![2, 1 << 63] }],
        };
        let successor = |act: Act| matches!(act, Act::Update { .. }).then_some(5999);
        entries.extend(Act::ALL.into_iter().flat_map(|act| changes(act, successor(act))).map(Entry::Change));
        entries.extend([Entry::Key { hash: 1 << 50, id: 9 }, Entry::Inherited { id: 9, holders: vec![1 << 33] }]);
        entries.extend([Entry::State(state), Entry::LayerPiece { layer: 3, piece: 0, bytes: layer }]);
    }
    entries
}

fn layer() -> Layer {
    Layer([(7, (3..900).chain([1050]).collect())].into())
}

fn write(layout: &Layout, batch: &Batch) -> Vec<u8> {
    let encoded = segment::encode(layout, batch, &(0..ROWS as u32).collect::<Vec<_>>(), 7);
    let (extents, ids) = (vec![1..2, 2..1 + encoded.images.count() as u32], 0..=5549);
    let segment = SegmentEntry { address: encoded.address, extents, run: 0, ordinal: 0, rows: ROWS as u32, ids };
    let mut content = small_run::describe(&layout.fields);
    small_run::append_row(&Batch { rows: ROWS, columns: batch.columns[..8].to_vec() }, 0, &mut content);
    let row = Entry::KeyedRow {
        hash: key::stored_hash(&layout.keys(batch), 0),
        run: SmallRun { first_id: 9, rows: 1, content: &content },
    };
    let (layer, author) = (layer().to_bytes(), Author::Writer { full_xid: 1 << 40, generation: 6 });
    let entries = [Entry::Segment(segment), row].into_iter().chain(other_entries(FORMAT_VERSION, &layer));
    let entries: Vec<Vec<u8>> = entries.map(|entry| entry.to_bytes(author)).collect();
    let mut bytes = postcard::to_stdvec(&entries).unwrap();
    bytes.extend(Metapage { next_row_id: 6000 }.to_bytes());
    (0..encoded.images.count()).for_each(|page| bytes.extend(encoded.images.content(page)));
    bytes
}

fn check(version: u8, bytes: &[u8], layout: &Layout, batch: &Batch) {
    let (entries, rest) = postcard::take_from_bytes::<Vec<&[u8]>>(bytes).unwrap();
    let entries: Vec<Entry> = entries.into_iter().map(|entry| Entry::parse(entry).unwrap().1).collect();
    let [Entry::Segment(segment), Entry::KeyedRow { hash, run }, rest_of_entries @ ..] = &entries[..] else {
        panic!("wrong entries")
    };
    let stored_layer = if let Some(Entry::LayerPiece { bytes, .. }) = entries.last() { *bytes } else { &[] };
    assert_eq!(*hash, key::stored_hash(&layout.keys(batch), 0));
    assert_eq!(rest_of_entries, other_entries(version, stored_layer));
    assert!(version == 1 || Layer::parse(stored_layer) == Ok(layer()));
    assert_eq!(Metapage::parse(rest), Ok(Metapage { next_row_id: 6000 }));

    let (pages, mut small) = (Box::new(Stored(rest[Metapage::SIZE..].to_vec())), SmallRuns::default());
    let header = Arc::new(Header::read(&segment.address, &*pages).unwrap());
    let spread = |buckets: &Buckets| Spread::of(vec![ColumnId(6), ColumnId(3)], &buckets.values(batch), 0..ROWS);
    assert_eq!(header.spread, layout.buckets.as_ref().map(spread));
    let stored = Part::Segment { address: segment.address.clone(), header, first_id: 0, pages };
    assert_eq!(stored.read(&[], |reader| reader.row_ids(&Rows::Range(0..ROWS))).unwrap(), batch.columns[8].ints());
    small.push(run);
    for (part, rows) in [(stored, ROWS), (Part::Small(small), 1)] {
        let read = part.read(&layout.fields, |reader| reader.batch(&Rows::Range(0..rows))).unwrap();
        read.columns
            .iter()
            .zip(&batch.columns)
            .for_each(|(read, written)| assert!(read.iter().eq(written.iter().take(rows))));
    }
}

fn check_sample(version: u8, variant: &str, layout: &Layout, batch: &Batch) {
    let name = format!("format-{version}-{variant}.bin").to_lowercase();
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(name);
    if version == FORMAT_VERSION && !path.exists() {
        std::fs::write(&path, write(layout, batch)).unwrap();
        panic!("wrote the missing sample {}; commit it", path.display());
    }
    check(version, &std::fs::read(path).unwrap(), layout, batch);
}

#[test]
fn every_released_format_is_read() {
    for (version, compression) in (1..=FORMAT_VERSION).flat_map(|version| COMPRESSIONS.map(|own| (version, own))) {
        let (layout, batch) = table(version, compression);
        check_sample(version, &format!("{compression:?}"), &layout, &batch);
    }
}

#[test]
fn a_range_of_hashes_is_read() {
    let (layout, batch) = table(2, Compression::Auto);
    check_sample(2, "buckets", &Layout { buckets: Some(Buckets { fields: vec![5, 2], count: 8 }), ..layout }, &batch);
}
