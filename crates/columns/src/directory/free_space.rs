//! Chooses blocks for new segments.

use std::ops::Range;

/// The blocks of a main fork that no entry names.
pub struct FreeSpace {
    /// Descending, so that the lowest is taken first.
    gaps: Vec<Range<u32>>,
    /// All blocks from here on are free.
    end: u32,
}

impl FreeSpace {
    /// Keeps a segment's entry small and its reads mostly sequential.
    const MAX_EXTENTS: usize = 64;

    pub fn around(mut used: Vec<Range<u32>>) -> Self {
        used.sort_unstable_by_key(|extent| extent.start);
        // Block 0 is the metapage.
        let (mut gaps, mut end) = (Vec::new(), 1);
        for extent in used {
            gaps.extend((end < extent.start).then_some(end..extent.start));
            end = end.max(extent.end);
        }
        gaps.reverse();
        Self { gaps, end }
    }

    /// The first block past all that are in use.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Takes `pages` blocks; `None` if the file cannot grow that far.
    pub fn take(&mut self, pages: usize) -> Option<Vec<Range<u32>>> {
        let (mut extents, mut wanted) = (Vec::new(), u32::try_from(pages).ok()?);
        while wanted > 0 && extents.len() + 1 < Self::MAX_EXTENTS {
            let Some(gap) = self.gaps.pop() else { break };
            let end = gap.end.min(gap.start.saturating_add(wanted));
            self.gaps.extend((end < gap.end).then_some(end..gap.end));
            wanted -= end - gap.start;
            extents.push(gap.start..end);
        }
        if wanted > 0 {
            let end = self.end.checked_add(wanted).filter(|&end| end < u32::MAX)?;
            extents.push(std::mem::replace(&mut self.end, end)..end);
        }
        Some(extents)
    }
}
