//! Segments: up to 65,536 sorted rows, as one chunk per column followed by a header.

mod prefix;
mod summary;
pub(crate) mod whole_rows;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::prefix::{KeyBounds, PrefixIndex};
pub use self::summary::Summary;
use crate::buckets::{Buckets, Spread};
use crate::error::{ensure, serialize};
use crate::merge::Groups;
use crate::page::{PageImages, Pages, SegmentBytes};
use crate::{Batch, ColumnId, Field, Kind, Layout, Result, Values, Vector, encoding, simd};

pub const MAX_ROWS: usize = 1 << 16;
/// A segment ends once its raw values reach this size, so that decoding one needs bounded memory.
pub const MAX_RAW_BYTES: usize = 32 << 20;

/// Where a segment's header is. The directory keeps this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Random, so that no page or cached header of another segment, in any file, can pass for this one's.
    pub id: u64,
    /// The header's bytes, which are the segment's last.
    pub header: Range<u64>,
}

impl Address {
    pub fn pages(&self) -> usize {
        crate::page::covering(&self.header).end
    }

    pub fn bytes<'a>(&self, pages: &'a dyn Pages) -> SegmentBytes<'a> {
        SegmentBytes::new(self.id, self.pages(), pages)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    pub rows: u32,
    /// The memory that the rows take when decoded.
    pub raw_bytes: u64,
    /// Ascending by id. A column that is absent was added after the segment was written.
    pub columns: Vec<Column>,
    /// The columns that the rows are sorted by.
    pub order: Vec<ColumnId>,
    pub prefixes: PrefixIndex,
    /// The chunk of row ids, unless they are consecutive.
    pub row_ids: Option<Range<u64>>,
    /// Only in a table with buckets. It is stored after the rest, where a reader that does not know it never looks.
    #[serde(skip)]
    pub spread: Option<Spread>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub kind: Kind,
    pub nulls: u32,
    pub summary: Summary,
    /// Empty when every row is NULL.
    pub chunk: Range<u64>,
}

impl Header {
    pub fn read(address: &Address, pages: &dyn Pages) -> Result<Self> {
        let length = address.header.end.saturating_sub(address.header.start) as usize;
        let segment = address.bytes(pages);
        let bytes = segment.read(address.header.start, length)?;
        let (mut header, rest): (Self, _) = postcard::take_from_bytes(&bytes)?;
        header.spread = (!rest.is_empty()).then(|| postcard::from_bytes(rest)).transpose()?;
        let fits = |chunk: &Range<u64>| chunk.start <= chunk.end && chunk.end <= address.header.start;
        let columns_fit = header.columns.iter().all(|column| fits(&column.chunk) && column.nulls <= header.rows);
        ensure((1..=MAX_ROWS).contains(&(header.rows as usize)), "a segment has an impossible number of rows")?;
        ensure(columns_fit && header.row_ids.iter().all(fits), "a column lies outside its segment")?;
        ensure(header.columns.is_sorted_by(|a, b| a.id < b.id), "a segment's columns are out of order")?;
        Ok(header)
    }

    pub(crate) fn column_index(&self, id: ColumnId) -> Option<usize> {
        // Until a column is dropped, each is where its number says.
        let usual = usize::from(id.0).wrapping_sub(1);
        let is_there = self.columns.get(usual).is_some_and(|column| column.id == id);
        if is_there { Some(usual) } else { self.columns.binary_search_by_key(&id, |column| column.id).ok() }
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.column_index(id).map(|index| &self.columns[index])
    }

    pub fn has_tombstones(&self) -> bool {
        self.columns.last().is_some_and(|last| last.id == ColumnId::TOMBSTONE && !last.chunk.is_empty())
    }

    /// The column for `field`, if its summary speaks of values of the field's kind.
    pub fn summarized(&self, field: &Field) -> Option<&Column> {
        self.column(field.id).filter(|column| column.kind == field.kind)
    }
}

/// A segment that is ready to be written.
#[derive(Debug)]
pub struct Encoded {
    pub address: Address,
    pub rows: u32,
    /// The least and greatest row id, when the segment stores its own.
    pub id_bounds: Option<(u64, u64)>,
    /// Whether it is a flush's first segment of another bucket.
    pub starts_run: bool,
    pub images: PageImages,
}

/// Encodes the rows `order` of `batch`, which are in the layout's order.
///
/// A column past the layout's fields holds row ids that the rows keep.
pub fn encode(layout: &Layout, batch: &Batch, order: &[u32], id: u64) -> Encoded {
    let (mut bytes, mut raw_bytes) = (Vec::new(), 8 * (order.len() * layout.fields.len()) as u64);
    let mut kept = Vec::new();
    let encode_column = |(field, column): (&Field, &Vector)| {
        let vector = column.take(order);
        if let Values::Bytes(strings) = &vector.values {
            raw_bytes += (0..order.len()).map(|row| strings.get(row).len() as u64).sum::<u64>();
        }
        kept.extend(layout.stores_whole_rows.then(|| (field.id, vector.clone())));
        let nulls = vector.some_nulls().map_or(0, |nulls| nulls.null_count());
        let (chunk, summary) = match nulls == order.len() {
            true => (0..0, Summary::Empty),
            false => encoding::encode(&vector, field.kind, layout.compression, &mut bytes),
        };
        Column { id: field.id, kind: field.kind, nulls: nulls as u32, summary, chunk }
    };
    let mut columns: Vec<Column> = layout.fields.iter().zip(&batch.columns).map(encode_column).collect();
    columns.extend(layout.stores_whole_rows.then(|| whole_rows::encode(kept, order.len(), &mut bytes)));
    columns.sort_by_key(|column| column.id);

    let ids = batch.columns.get(layout.fields.len()).map(|ids| simd::gather(ids.ints(), order));
    let id_bounds = ids.as_deref().map(simd::bounds).map(|(least, most)| (least.cast_unsigned(), most.cast_unsigned()));
    let consecutive = |ids: &[i64]| ids.is_sorted_by(|a, b| a + 1 == *b);
    let row_ids = ids.filter(|ids| !consecutive(ids)).map(|ids| encoding::encode_row_ids(&ids, &mut bytes));

    let (rows, start) = (order.len() as u32, bytes.len() as u64);
    let prefixes = PrefixIndex::build(&layout.keys(batch), order);
    serialize(
        &Header { rows, raw_bytes, columns, order: layout.order_ids(), prefixes, row_ids, spread: None },
        &mut bytes,
    );
    if let Some(buckets @ Buckets { fields, .. }) = &layout.buckets {
        let columns = fields.iter().map(|&field| layout.fields[field].id).collect();
        serialize(&Spread::of(columns, &buckets.values(batch), order.iter().map(|&row| row as usize)), &mut bytes);
    }
    let address = Address { id, header: start..bytes.len() as u64 };
    Encoded { address, rows, id_bounds, starts_run: false, images: PageImages::new(id, &bytes) }
}

/// A segment without columns, whose bytes before the header say something of `rows` rows.
pub(crate) fn encode_opaque(mut bytes: Vec<u8>, rows: usize, id: u64) -> Encoded {
    let (rows, start, prefixes) = (rows as u32, bytes.len() as u64, PrefixIndex::build(&[], &[]));
    let header =
        Header { rows, raw_bytes: 0, columns: Vec::new(), order: Vec::new(), prefixes, row_ids: None, spread: None };
    serialize(&header, &mut bytes);
    let address = Address { id, header: start..bytes.len() as u64 };
    Encoded { address, rows, id_bounds: None, starts_run: false, images: PageImages::new(id, &bytes) }
}

/// Cuts some runs of `batch` into segments, as ranges of the runs' rows.
pub fn cut(batch: &Batch, runs: &Groups) -> Vec<Range<usize>> {
    let mut sizes = vec![8 * batch.columns.len(); batch.rows];
    for column in &batch.columns {
        if let Values::Bytes(strings) = &column.values {
            sizes.iter_mut().enumerate().for_each(|(row, size)| *size += strings.get(row).len());
        }
    }
    let (mut segments, mut start, mut bytes) = (Vec::new(), 0, 0);
    let mut ends = runs.ends.iter().peekable();
    for (index, &row) in runs.rows.iter().enumerate() {
        bytes += sizes[row as usize];
        if ends.next_if_eq(&&(index as u32 + 1)).is_some() || index + 1 - start == MAX_ROWS || bytes >= MAX_RAW_BYTES {
            segments.push(start..index + 1);
            (start, bytes) = (index + 1, 0);
        }
    }
    segments
}
