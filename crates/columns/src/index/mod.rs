//! What an index stores: a *piece* for each of its table's segments, and *shelves* that list the pieces.
//!
//! A piece is a function of an immutable segment, deleted rows included. So it has no visibility of its own, and a
//! segment that lacks one is simply read.

pub mod bloom;

use serde::{Deserialize, Serialize};

use crate::directory::SegmentEntry;
use crate::error::{ensure, ensure_version, serialize};
use crate::page::{PAYLOAD, PageImages, Pages, STAMP, verify};
use crate::{FORMAT_VERSION, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub segment: u64,
    /// A hash of all that its meaning depends on, and that DDL can change without building the index again.
    pub signature: u64,
    /// In the index's file: its body and, for a rollup, its map. Empty if none could be derived.
    pub segments: Vec<SegmentEntry>,
}

/// One page of an index's list of pieces. The first is block 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shelf {
    pub next: Option<u32>,
    pub pieces: Vec<Piece>,
}

impl Shelf {
    /// What a link to another shelf takes at most.
    const LINK_BYTES: usize = 5;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION];
        serialize(self, &mut bytes);
        bytes
    }

    /// Adds a piece, or gives it back if there is no room.
    pub fn add(&mut self, piece: Piece) -> Option<Piece> {
        self.pieces.push(piece);
        (self.to_bytes().len() + Self::LINK_BYTES > PAYLOAD).then(|| self.pieces.pop())?
    }

    pub fn to_page(&self, block: u32) -> Vec<u8> {
        PageImages::new(block.into(), &self.to_bytes()).content(0).to_vec()
    }

    /// Block 0 is blank until the first piece has been written.
    pub fn parse(block: u32, content: &[u8]) -> Result<Self> {
        if block == 0 && content.iter().all(|&byte| byte == 0) {
            return Ok(Self::default());
        }
        verify(block.into(), 0, content)?;
        ensure_version(content[STAMP].into())?;
        let shelf: Self = postcard::from_bytes(&content[STAMP + 1..])?;
        let mut entries = shelf.pieces.iter().flat_map(|piece| &piece.segments);
        let is_whole =
            |own: &SegmentEntry| own.extents.iter().map(ExactSizeIterator::len).sum::<usize>() == own.address.pages();
        ensure(entries.all(is_whole), "a piece's extents differ from its size")?;
        Ok(shelf)
    }
}
