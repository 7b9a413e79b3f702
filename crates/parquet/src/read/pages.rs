//! A column chunk's pages, each charged for what decoding it will take before the library sees it.
//!
//! The library would decompress gzip and Brotli without a limit, so that is done here.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::Result as LibraryResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::budget::{Budget, Charge};
use super::delta::Cursor;
use super::source::Source;
use crate::{Error, Result};

/// What the library holds for a value of a dictionary, at most.
const ENTRY_BYTES: usize = 32;
/// What a member of a list takes, from its levels to its place in a row.
const MEMBER_BYTES: usize = 96;
/// Early writers left the header of the dictionary out of a chunk's size.
const UNCOUNTED_BYTES: i64 = 100;
const INFLATION_STEP: usize = 1 << 20;

/// The memory of a chunk's pages. Decoded values keep their pages alive.
pub struct Held {
    dictionary: Charge,
    earlier: Charge,
    current: Charge,
}

pub struct Pages {
    inner: SerializedPageReader<Source>,
    /// That which is left to us.
    compression: Compression,
    leaf: ColumnDescPtr,
    held: Arc<Held>,
    has_dictionary: bool,
    /// The chunk ends by this count, and not by its size.
    values_left: i64,
}

impl Held {
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { dictionary: Charge::new(budget), earlier: Charge::new(budget), current: Charge::new(budget) })
    }

    /// Comes when the values that have been decoded are dropped.
    pub fn release_values(&self) {
        self.earlier.reduce_to(0);
    }
}

impl Pages {
    pub fn open(source: &Source, chunk: &ColumnChunkMetaData, held: Arc<Held>) -> Result<Self> {
        if chunk.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Error::unsupported("a Parquet column that is stored in another file"));
        }
        if chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).min(chunk.compressed_size()) < 0 {
            return Err(Error::damaged("a column's place is negative"));
        }
        let (compression, theirs) = match chunk.compression() {
            Compression::LZO => return Err(Error::unsupported("Parquet compression LZO")),
            own @ (Compression::GZIP(_) | Compression::BROTLI(_)) => (own, Compression::UNCOMPRESSED),
            other => (Compression::UNCOMPRESSED, other),
        };
        // Some writers give an offset of 0 for a dictionary that they do not have.
        let dictionary = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
        let builder = chunk.clone().into_builder().set_compression(theirs).set_dictionary_page_offset(dictionary);
        let chunk =
            builder.set_total_compressed_size(chunk.compressed_size().saturating_add(UNCOUNTED_BYTES)).build()?;
        let inner = SerializedPageReader::new(Arc::new(source.clone()), &chunk, 0, None)?;
        Ok(Self {
            inner,
            compression,
            leaf: chunk.column_descr_ptr(),
            held,
            has_dictionary: false,
            values_left: chunk.num_values(),
        })
    }

    /// The first `levels` bytes are not compressed.
    fn inflate(&self, page: &mut Bytes, levels: usize, charge: &Charge) -> Result<()> {
        let (levels, values) = page.split_at_checked(levels).ok_or_else(|| Error::damaged("a page is too short"))?;
        let mut inflater: Box<dyn Read> = match self.compression {
            Compression::GZIP(_) if !values.is_empty() => Box::new(flate2::bufread::MultiGzDecoder::new(values)),
            Compression::BROTLI(_) if !values.is_empty() => {
                Box::new(brotli_decompressor::Decompressor::new(values, 4096))
            }
            _ => return charge.add(page.len()),
        };
        let mut inflated = levels.to_vec();
        while let count @ 1.. =
            inflater.by_ref().take(INFLATION_STEP as u64).read_to_end(&mut inflated).map_err(Error::damaged)?
        {
            charge.add(count)?;
        }
        drop(inflater);
        *page = inflated.into();
        Ok(())
    }

    /// What follows a data page's levels.
    fn values<'a>(&self, page: &'a Page) -> Option<Cursor<'a>> {
        let mut cursor = Cursor(page.buffer());
        match *page {
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                cursor.take(u64::from(def_levels_byte_len) + u64::from(rep_levels_byte_len))?;
            }
            Page::DataPage { num_values, def_level_encoding, rep_level_encoding, .. } => {
                let levels =
                    [(self.leaf.max_rep_level(), rep_level_encoding), (self.leaf.max_def_level(), def_level_encoding)];
                for (greatest, encoding) in levels.into_iter().filter(|own| own.0 > 0) {
                    let length = match encoding {
                        Encoding::RLE => u32::from_le_bytes(cursor.take(4)?.try_into().ok()?).into(),
                        _ => (u64::from(num_values) * u64::from(greatest.ilog2() + 1)).div_ceil(8),
                    };
                    cursor.take(length)?;
                }
            }
            Page::DictionaryPage { .. } => {}
        }
        Some(cursor)
    }

    /// The library decodes all of a page's lengths at once, and copies each shared prefix.
    fn admit_strings(&self, page: &Page) -> Result<()> {
        let (count, malformed) = (page.num_values(), || Error::damaged("a page's lengths are malformed"));
        self.held.current.add(8 * count as usize)?;
        let mut values = self.values(page).ok_or_else(malformed)?;
        if page.encoding() == Encoding::DELTA_BYTE_ARRAY && !values.0.is_empty() {
            self.held.current.add(values.sum_of_lengths(count.into()).ok_or_else(malformed)? as usize)?;
        }
        if values.0.is_empty() { Ok(()) } else { values.sum_of_lengths(count.into()).map(drop).ok_or_else(malformed) }
    }

    fn admit(&self, page: &mut Page) -> Result<()> {
        let (Held { dictionary, earlier, current }, count) = (&*self.held, page.num_values() as usize);
        let last = current.bytes();
        current.reduce_to(0);
        earlier.add(last)?;
        match page {
            Page::DictionaryPage { buf, .. } => {
                self.inflate(buf, 0, dictionary)?;
                let is_possible = count <= 8 * buf.len().max(1);
                return if is_possible {
                    dictionary.add(ENTRY_BYTES * count)
                } else {
                    Err(Error::damaged("a dictionary is too short"))
                };
            }
            Page::DataPage { buf, .. } => self.inflate(buf, 0, current)?,
            Page::DataPageV2 { buf, is_compressed: false, .. } => current.add(buf.len())?,
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                self.inflate(buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize, current)?;
            }
        }
        // One row may have all of the page's values.
        if self.leaf.max_rep_level() > 0 {
            current.add(MEMBER_BYTES * count)?;
        }
        match page.encoding() {
            Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY => self.admit_strings(page),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY if !self.has_dictionary => {
                Err(Error::damaged("a dictionary is missing"))
            }
            _ => Ok(()),
        }
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> LibraryResult<Option<Page>> {
        if self.values_left <= 0 {
            return Ok(None);
        }
        let Some(mut page) = self.inner.get_next_page()? else { return Ok(None) };
        match page.is_dictionary_page() {
            true => self.has_dictionary = true,
            false => self.values_left -= i64::from(page.num_values()),
        }
        self.admit(&mut page)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> LibraryResult<Option<PageMetadata>> {
        if self.values_left > 0 { self.inner.peek_next_page() } else { Ok(None) }
    }

    fn skip_next_page(&mut self) -> LibraryResult<()> {
        self.get_next_page().map(drop)
    }

    fn at_record_boundary(&mut self) -> LibraryResult<bool> {
        Ok(self.values_left <= 0 || self.inner.at_record_boundary()?)
    }
}

impl Iterator for Pages {
    type Item = LibraryResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
