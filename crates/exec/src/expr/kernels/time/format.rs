//! `to_char` of timestamps, for formats that have only numbers.

use std::sync::Arc;

use doric_columns::Vector;

use super::super::strings::write_each;
use super::calendar::extract_from_day;
use super::{DAY, HOUR, MINUTE, SECOND, TIMESTAMP_INFINITIES, TimeField, Zone};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Piece {
    Byte(u8),
    /// A field, and the least number of its digits.
    Date(TimeField, usize),
    /// The whole units since the start of a larger one, and the number of their digits.
    Clock(i64, i64, usize),
}

const KEYWORDS: [(&str, Piece); 12] = [
    ("YYYY", Piece::Date(TimeField::Year, 4)),
    ("IYYY", Piece::Date(TimeField::IsoYear, 4)),
    ("Q", Piece::Date(TimeField::Quarter, 1)),
    ("MM", Piece::Date(TimeField::Month, 2)),
    ("IW", Piece::Date(TimeField::Week, 2)),
    ("DDD", Piece::Date(TimeField::DayOfYear, 3)),
    ("DD", Piece::Date(TimeField::Day, 2)),
    ("HH24", Piece::Clock(HOUR, DAY, 2)),
    ("MI", Piece::Clock(MINUTE, HOUR, 2)),
    ("SS", Piece::Clock(SECOND, MINUTE, 2)),
    ("MS", Piece::Clock(1000, SECOND, 3)),
    ("US", Piece::Clock(1, SECOND, 6)),
];

#[derive(Debug, Clone)]
pub struct TimeFormat {
    pieces: Vec<Piece>,
    zone: Arc<Zone>,
}

impl TimeFormat {
    /// `None` for a format with anything but the keywords above, separators, digits and quoted text.
    pub fn parse(format: &[u8], zone: Arc<Zone>) -> Option<Self> {
        let (mut pieces, mut rest) = (Vec::new(), str::from_utf8(format).ok()?);
        while let Some(&first) = rest.as_bytes().first() {
            let keyword =
                KEYWORDS.iter().find(|(name, _)| rest.starts_with(name) || rest.starts_with(&name.to_lowercase()));
            rest = match (keyword, first) {
                // `SSSS` is a keyword of its own.
                (Some((name, piece)), _) if pieces.last() != Some(piece) => {
                    pieces.push(*piece);
                    &rest[name.len()..]
                }
                (None, b'"') => {
                    let (quoted, after) = rest[1..].split_once('"').filter(|(quoted, _)| !quoted.contains('\\'))?;
                    pieces.extend(quoted.bytes().map(Piece::Byte));
                    after
                }
                (None, b' ' | b'-' | b'/' | b':' | b'.' | b',' | b'_' | b'0'..=b'9') => {
                    pieces.push(Piece::Byte(first));
                    &rest[1..]
                }
                _ => return None,
            };
        }
        (!pieces.is_empty()).then_some(Self { pieces, zone })
    }

    fn write(&self, local: i64, out: &mut Vec<u8>) {
        for piece in &self.pieces {
            let (number, width) = match *piece {
                Piece::Byte(byte) => {
                    out.push(byte);
                    continue;
                }
                Piece::Date(field, width) => (extract_from_day(field, local.div_euclid(DAY)).abs(), width),
                Piece::Clock(unit, within, width) => (local.rem_euclid(within) / unit, width),
            };
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(number);
            out.extend(std::iter::repeat_n(b'0', width.saturating_sub(digits.len())).chain(digits.bytes()));
        }
    }

    pub(in super::super) fn apply(&self, times: &[i64]) -> Result<Vector> {
        let local = self.zone.map(times, |_, local| local);
        write_each(times.len(), |row, out| {
            self.write(local[row], out);
            Ok(!TIMESTAMP_INFINITIES.contains(&times[row]))
        })
    }
}
