//! Variable-length integers, and as much of the delta encodings as tells what decoding a page will take.

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        Some(self.take(length as u64)?.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }

    pub fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    /// Passes over up to `most` lengths in DELTA_BINARY_PACKED, and adds them up.
    pub fn sum_of_lengths(&mut self, most: u64) -> Option<u64> {
        let (block, miniblocks, count) = (self.unsigned()?, self.unsigned()?, self.unsigned()?);
        let per_miniblock = block.checked_div(miniblocks).filter(|&own| own > 0 && count <= most)?;
        let mut length = self.signed()? as u32;
        let (mut sum, mut left) = (u64::from(length), count.saturating_sub(1));
        while left > 0 {
            let least = self.signed()? as u32;
            for &width in self.take(miniblocks)? {
                let (used, width) = (left.min(per_miniblock), u64::from(width));
                if used == 0 {
                    break;
                }
                // Some writers leave out the padding of the last miniblock.
                let bytes = (per_miniblock.checked_mul(width)? / 8).min(self.0.len() as u64);
                let packed = self.take(bytes).filter(|_| width <= 32)?;
                for bit in (0..used).map(|index| index * width) {
                    let bytes = packed.get(bit as usize / 8..)?.iter().take(5);
                    let word = bytes.rfold(0, |word, &byte| word << 8 | u64::from(byte));
                    length = length.wrapping_add(least).wrapping_add((word >> (bit % 8) & ((1 << width) - 1)) as u32);
                    sum += u64::from(length);
                }
                left -= used;
            }
        }
        Some(sum)
    }
}
