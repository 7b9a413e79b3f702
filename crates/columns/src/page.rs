//! A segment's bytes, cut into pages that each name their segment and carry a checksum.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use crate::error::{ensure, ensure_version};
use crate::{Error, FORMAT_VERSION, Result};

/// The bytes of a PostgreSQL page that follow its header.
pub const CONTENT: usize = 8192 - 24;
/// Checksum (4 bytes), page number (4) and segment id (8).
pub(crate) const STAMP: usize = 16;
/// A multiple of 8, so that packed integers stay aligned.
pub const PAYLOAD: usize = CONTENT - STAMP;

/// The pages of one segment.
pub trait Pages: Send {
    /// The [`CONTENT`] bytes of a page, not yet verified.
    fn content(&self, page: usize) -> &[u8];

    /// Fetches pages ahead, so that another thread can read them.
    fn fetch(&self, pages: Range<usize>);

    /// Whether the page that [`Self::content`] has just given passed its check before, and has stayed in memory.
    fn is_known_sound(&self, _page: usize) -> bool {
        false
    }

    fn note_sound(&self, _page: usize) {}

    /// Starts to load some of a page's content into the processor's cache, if that needs no fetch.
    fn prefetch(&self, _page: usize, _offset: usize) {}
}

/// The pages that hold a range of a segment's bytes.
pub fn covering(bytes: &Range<u64>) -> Range<usize> {
    bytes.start as usize / PAYLOAD..(bytes.end as usize).div_ceil(PAYLOAD)
}

/// Stamped page contents, laid end to end. The last is padded with zeros.
#[derive(Debug, Clone)]
pub struct PageImages(Vec<u8>);

impl PageImages {
    pub fn new(segment: u64, bytes: &[u8]) -> Self {
        let mut images = Vec::with_capacity(bytes.len().div_ceil(PAYLOAD) * CONTENT);
        for (page, payload) in bytes.chunks(PAYLOAD).enumerate() {
            let start = images.len();
            images.extend([0; 4]);
            images.extend(name(segment, page));
            images.extend_from_slice(payload);
            images.resize(start + CONTENT, 0);
            let checksum = crc_fast::crc32_iscsi(&images[start + 4..]);
            images[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
        }
        Self(images)
    }

    pub fn count(&self) -> usize {
        self.0.len() / CONTENT
    }
}

impl Pages for PageImages {
    fn content(&self, page: usize) -> &[u8] {
        &self.0[page * CONTENT..][..CONTENT]
    }

    fn fetch(&self, _: Range<usize>) {}
}

fn name(segment: u64, page: usize) -> [u8; 12] {
    let mut name = [0; 12];
    name[..4].copy_from_slice(&(page as u32).to_le_bytes());
    name[4..].copy_from_slice(&segment.to_le_bytes());
    name
}

/// Checks that `content` is the given page of the given segment, undamaged.
pub fn verify(segment: u64, page: usize, content: &[u8]) -> Result<()> {
    let fault = if content[..4] != crc_fast::crc32_iscsi(&content[4..]).to_le_bytes() {
        "the page's checksum does not match"
    } else if content[4..STAMP] != name(segment, page) {
        "the page belongs to another segment"
    } else {
        return Ok(());
    };
    Err(Error::Page { segment, page, fault })
}

/// Random access to a segment's bytes. Each page is verified when it is first touched.
pub struct SegmentBytes<'a> {
    segment: u64,
    pages: &'a dyn Pages,
    verified: Vec<Cell<bool>>,
}

impl<'a> SegmentBytes<'a> {
    pub fn new(segment: u64, page_count: usize, pages: &'a dyn Pages) -> Self {
        Self { segment, pages, verified: vec![Cell::new(false); page_count] }
    }

    fn payload(&self, page: usize) -> Result<&'a [u8]> {
        let content = self.pages.content(page);
        if !self.verified[page].get() && !self.pages.is_known_sound(page) {
            verify(self.segment, page, content)?;
            self.pages.note_sound(page);
            self.verified[page].set(true);
        }
        Ok(&content[STAMP..])
    }

    pub fn prefetch(&self, at: u64) {
        self.pages.prefetch(at as usize / PAYLOAD, STAMP + at as usize % PAYLOAD);
    }

    /// The bytes at `start`, borrowed when they lie in one page.
    pub fn read(&self, start: u64, length: usize) -> Result<Cow<'a, [u8]>> {
        let end = (start as usize).checked_add(length).filter(|&end| end <= self.verified.len() * PAYLOAD);
        ensure(end.is_some(), "an offset points past the segment's end")?;
        let (mut page, mut offset) = (start as usize / PAYLOAD, start as usize % PAYLOAD);
        if length > 0 && offset + length <= PAYLOAD {
            return Ok(Cow::Borrowed(&self.payload(page)?[offset..offset + length]));
        }
        let mut joined = Vec::with_capacity(length);
        while joined.len() < length {
            let piece = (length - joined.len()).min(PAYLOAD - offset);
            joined.extend_from_slice(&self.payload(page)?[offset..offset + piece]);
            (page, offset) = (page + 1, 0);
        }
        Ok(Cow::Owned(joined))
    }
}

/// The content of block 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Metapage {
    /// No row id from this one on has been given out.
    pub next_row_id: u64,
}

impl Metapage {
    pub const SIZE: usize = 24;
    const MAGIC: &[u8; 8] = b"DORICTBL";

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        bytes[..8].copy_from_slice(Self::MAGIC);
        bytes[8..12].copy_from_slice(&u32::from(FORMAT_VERSION).to_le_bytes());
        bytes[12..20].copy_from_slice(&self.next_row_id.to_le_bytes());
        let checksum = crc_fast::crc32_iscsi(&bytes[..20]);
        bytes[20..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    pub fn parse(content: &[u8]) -> Result<Self> {
        ensure(content.starts_with(Self::MAGIC), "the page is not a doric metapage")?;
        ensure_version(bytemuck::pod_read_unaligned(&content[8..12]))?;
        let checksum = crc_fast::crc32_iscsi(&content[..20]);
        ensure(content[20..Self::SIZE] == checksum.to_le_bytes(), "the metapage's checksum does not match")?;
        Ok(Self { next_row_id: bytemuck::pod_read_unaligned(&content[12..20]) })
    }
}
