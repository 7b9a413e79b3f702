//! The types whose ordinary values are converted here. Each function declines whatever else it is given.

use std::ops::Range;
use std::sync::Arc;

use doric_columns::{Kind, Value, Vector, VectorBuilder, float, numeric};
use doric_exec::expr::Zone;

use crate::numbers::{self, Decimal};
use crate::{Format, datetime};

/// The most that `char(n)` may add for each byte of a column's share of the input. A short line can stand for megabytes.
const MAX_PADDING: usize = 64;

/// The precision and scale of a `numeric`.
#[derive(Debug, Clone, Copy)]
pub struct Digits {
    pub precision: u32,
    pub scale: u8,
}

/// `decimals` are those of a second, up to 6.
#[derive(Debug, Clone)]
pub enum Type {
    Integer {
        bytes: usize,
    },
    /// A `numeric` that is held as a scaled integer.
    Decimal(Digits),
    Numeric(Option<Digits>),
    Real,
    Double,
    Boolean,
    Date,
    Time {
        decimals: u32,
    },
    /// With a zone, that of times without an offset, it is a `timestamptz`.
    Timestamp {
        decimals: u32,
        zone: Option<Arc<Zone>>,
    },
    Text {
        most: Option<usize>,
    },
    Padded {
        length: usize,
    },
    Uuid,
    /// The field's bytes as they are.
    Unconverted,
}

/// One column of some rows.
pub trait Fields: Sized {
    fn rows(&self) -> usize;

    /// Gives `out` a value for each row. `push` does that for a field that is not NULL, or makes its line unsure.
    fn fill(self, out: &mut VectorBuilder, push: impl FnMut(&[u8], &mut VectorBuilder) -> Option<()>);

    #[inline(never)]
    fn ints(self, convert: impl Fn(&[u8]) -> Option<i64>) -> Vector {
        let mut out = VectorBuilder::with_capacity(Kind::Int, self.rows(), 0);
        self.fill(&mut out, |field, out| convert(field).map(|value| out.push(Value::Int(value))));
        out.finish()
    }

    /// `convert` says whether the field itself is the value, or what it has put in the buffer.
    #[inline(never)]
    fn strings(self, room: usize, mut convert: impl FnMut(&[u8], &mut Vec<u8>) -> Option<Stored>) -> Vector {
        let (mut out, mut buffer) = (VectorBuilder::with_capacity(Kind::Bytes, self.rows(), room), Vec::new());
        self.fill(&mut out, |field, out| {
            buffer.clear();
            let stored = convert(field, &mut buffer)?;
            out.push(Value::Bytes(if let Stored::Field = stored { field } else { &buffer }));
            Some(())
        });
        out.finish()
    }
}

pub enum Stored {
    Field,
    Buffer,
}

impl Type {
    /// `room` is the column's share of the input's bytes.
    pub(crate) fn read_text(&self, fields: impl Fields, is_utf8: bool, room: usize) -> Vector {
        match *self {
            Self::Integer { bytes } => {
                let unused = 64 - 8 * bytes;
                fields.ints(|text| numbers::integer(text).filter(|value| value << unused >> unused == *value))
            }
            Self::Decimal(digits) => fields.ints(|text| Decimal::of_text(text)?.scaled(digits)),
            Self::Numeric(digits) => {
                fields.strings(room, |text, out| write_numeric(Decimal::of_text(text)?, digits, out))
            }
            Self::Real => fields.ints(|text| numbers::real(text).map(float::to_ordered)),
            Self::Double => fields.ints(|text| numbers::double(text).map(float::to_ordered)),
            Self::Boolean => fields.ints(boolean),
            Self::Date => fields.ints(datetime::date),
            Self::Time { decimals } => fields.ints(|text| with_decimals(datetime::time(text)?, decimals)),
            Self::Timestamp { decimals, ref zone } => {
                fields.ints(|text| with_decimals(datetime::timestamp(text, zone.as_deref())?, decimals))
            }
            Self::Text { most: None } | Self::Unconverted => fields.strings(room, |_, _| Some(Stored::Field)),
            Self::Text { .. } | Self::Padded { .. } => fields.strings(room, self.fitter(is_utf8, room)),
            Self::Uuid => fields.strings(room, uuid),
        }
    }

    pub(crate) fn read_binary(&self, fields: impl Fields, format: &Format, room: usize) -> Vector {
        let within = |field: &[u8], bytes, range: Range<i64>| signed(field, bytes).filter(|own| range.contains(own));
        match *self {
            Self::Integer { bytes } => fields.ints(|field| signed(field, bytes)),
            Self::Decimal(digits) => fields.ints(|field| Decimal::of_binary(field)?.scaled(digits)),
            Self::Numeric(digits) => {
                fields.strings(room, |field, out| write_numeric(Decimal::of_binary(field)?, digits, out))
            }
            Self::Real => {
                fields.ints(|field| Some(float::to_ordered(f32::from_be_bytes(field.try_into().ok()?).into())))
            }
            Self::Double => fields.ints(|field| Some(float::to_ordered(f64::from_be_bytes(field.try_into().ok()?)))),
            Self::Boolean => fields.ints(|field| within(field, 1, 0..2)),
            Self::Date => fields.ints(|field| within(field, 4, datetime::DAYS)),
            Self::Time { decimals } => {
                fields.ints(|field| with_decimals(within(field, 8, 0..datetime::DAY)?, decimals))
            }
            Self::Timestamp { decimals, .. } => {
                fields.ints(|field| with_decimals(within(field, 8, datetime::TIMES)?, decimals))
            }
            Self::Text { .. } | Self::Padded { .. } => {
                let mut fit = self.fitter(format.is_utf8, room);
                fields
                    .strings(room, |field, out| (format.valid_length(field) == field.len()).then(|| fit(field, out))?)
            }
            Self::Uuid => fields.strings(room, |field, _| (field.len() == 16).then_some(Stored::Field)),
            Self::Unconverted => fields.strings(room, |_, _| Some(Stored::Field)),
        }
    }

    /// Holds strings to the type's length.
    fn fitter(&self, is_utf8: bool, room: usize) -> impl FnMut(&[u8], &mut Vec<u8>) -> Option<Stored> {
        let characters = move |text: &[u8]| text.iter().filter(|&&byte| !is_utf8 || byte & 0xC0 != 0x80).count();
        let mut padding_left = MAX_PADDING * room;
        move |text, out| match *self {
            Self::Text { most: Some(most) } => {
                (text.len() <= most || characters(text) <= most).then_some(Stored::Field)
            }
            Self::Padded { length } => {
                let padding = length.checked_sub(characters(text))?;
                padding_left = padding_left.checked_sub(padding)?;
                out.extend_from_slice(text);
                out.resize(text.len() + padding, b' ');
                Some(Stored::Buffer)
            }
            _ => Some(Stored::Field),
        }
    }
}

/// A big-endian integer of so many bytes.
#[inline(always)]
fn signed(field: &[u8], bytes: usize) -> Option<i64> {
    match *field {
        _ if field.len() != bytes => None,
        [only] => Some(only.cast_signed().into()),
        [high, low] => Some(i16::from_be_bytes([high, low]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => field.try_into().ok().map(i64::from_be_bytes),
    }
}

/// Microseconds that need no rounding.
#[inline(always)]
fn with_decimals(time: i64, decimals: u32) -> Option<i64> {
    (decimals >= 6 || time % 10i64.pow(6 - decimals) == 0).then_some(time)
}

fn write_numeric(value: Decimal, digits: Option<Digits>, out: &mut Vec<u8>) -> Option<Stored> {
    let value = digits.map_or(Some(value), |digits| value.fit(digits))?;
    numeric::write_wide(value.signed(), value.scale, out);
    Some(Stored::Buffer)
}

fn boolean(text: &[u8]) -> Option<i64> {
    match text {
        b"t" | b"true" | b"1" | b"T" | b"True" | b"TRUE" | b"y" | b"Y" | b"yes" | b"on" => Some(1),
        b"f" | b"false" | b"0" | b"F" | b"False" | b"FALSE" | b"n" | b"N" | b"no" | b"off" => Some(0),
        _ => None,
    }
}

/// With all the usual hyphens, or none.
fn uuid(text: &[u8], out: &mut Vec<u8>) -> Option<Stored> {
    let groups: &[Range<usize>] = match text.len() {
        32 => &[0..16, 16..32],
        36 if [8, 13, 18, 23].iter().all(|&at| text[at] == b'-') => &[0..8, 9..13, 14..18, 19..23, 24..36],
        _ => return None,
    };
    for &[high, low] in groups.iter().flat_map(|group| text[group.clone()].as_chunks().0) {
        out.push((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8);
    }
    Some(Stored::Buffer)
}
