//! Converts between PostgreSQL's datums and doric's values, for every type.

use doric_columns::{ColumnId, Field, Kind, Value, float, numeric};
use pgrx::pg_sys::{self, Datum};

use crate::pg::catalog::Type;
use crate::pg::error::{Code, report};
use crate::pg::relation::{Column, Descriptor};

const VARLENA: i16 = -1;
const HEADER: usize = pg_sys::VARHDRSZ;

/// How the values of one type are held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Codec {
    pub kind: Kind,
    /// The type's length: -1 for a varlena, -2 for a C string.
    length: i16,
}

/// Holds a datum that is passed by reference. Words, so that any type is aligned.
#[derive(Debug, Default, Clone)]
pub struct DatumBuffer {
    words: Vec<u64>,
    numeric: Vec<u8>,
}

impl Codec {
    pub const BYTEA: Self = Self { kind: Kind::Bytes, length: VARLENA };

    pub fn of(data_type: Type) -> Self {
        let base = data_type.base();
        let (length, by_value) = base.storage();
        let digits = 0..=i32::from(numeric::MAX_PRECISION);
        let kind = match base.precision_and_scale() {
            Some((precision, scale)) if digits.contains(&precision) && digits.contains(&scale) => {
                Kind::Decimal { scale: scale as u8 }
            }
            _ if [pg_sys::FLOAT4OID, pg_sys::FLOAT8OID].contains(&base.oid) => Kind::Float,
            _ if by_value => Kind::Int,
            _ => Kind::Bytes,
        };
        Self { kind, length }
    }

    /// For `smallint`, `integer` or `bigint`.
    pub fn integer(oid: pg_sys::Oid) -> Self {
        let length = match oid {
            pg_sys::INT2OID => 2,
            pg_sys::INT4OID => 4,
            _ => 8,
        };
        Self { kind: Kind::Int, length }
    }

    /// For a `numeric` that is known to fit 18 digits with exactly this scale.
    pub fn decimal(scale: u8) -> Self {
        Self { kind: Kind::Decimal { scale }, length: VARLENA }
    }

    /// Calls `take` with the value of a datum, detoasted.
    ///
    /// # Safety
    /// Unless `is_null`, `datum` is a valid datum of the codec's type.
    #[inline(always)]
    pub unsafe fn with_value<R>(self, datum: Datum, is_null: bool, take: impl FnOnce(Value) -> R) -> R {
        let bits = datum.value() as u64;
        let mut detoasted: *mut pg_sys::varlena = std::ptr::null_mut();
        let value = match (self.kind, self.length) {
            _ if is_null => Value::Null,
            (Kind::Int, length) => Value::Int(bits.cast_signed() << (64 - 8 * length) >> (64 - 8 * length)),
            (Kind::Float, 4) => Value::Int(float::to_ordered(f32::from_bits(bits as u32).into())),
            (Kind::Float, _) => Value::Int(float::to_ordered(f64::from_bits(bits))),
            // SAFETY: the caller's promise; what is toasted or compressed is replaced by a plain copy.
            (kind, VARLENA) => unsafe {
                let mut varlena = datum.cast_mut_ptr::<pg_sys::varlena>();
                if pgrx::varatt_is_1b_e(varlena) || pgrx::varatt_is_4b_c(varlena) {
                    varlena = pg_sys::detoast_attr(varlena);
                    detoasted = varlena;
                }
                let bytes =
                    std::slice::from_raw_parts(pgrx::vardata_any(varlena).cast(), pgrx::varsize_any_exhdr(varlena));
                if let Kind::Decimal { scale } = kind { Value::Int(scaled(bytes, scale)) } else { Value::Bytes(bytes) }
            },
            // SAFETY: the caller's promise.
            (_, ..VARLENA) => Value::Bytes(unsafe { crate::pg::c_bytes(datum.cast_mut_ptr()) }),
            // SAFETY: the caller's promise.
            (_, length) => Value::Bytes(unsafe { std::slice::from_raw_parts(datum.cast_mut_ptr(), length as usize) }),
        };
        let taken = take(value);
        if !detoasted.is_null() {
            // SAFETY: the copy is ours, and `take` cannot keep a reference to it.
            unsafe { pg_sys::pfree(detoasted.cast()) };
        }
        taken
    }

    /// The datum for a value; `None` for NULL. It is valid until `buffer` is used again.
    #[inline(always)]
    pub fn datum(self, value: Value, buffer: &mut DatumBuffer) -> Option<Datum> {
        let bytes = match (value, self.kind) {
            (Value::Null, _) => return None,
            (Value::Int(ordered), Kind::Float) if self.length == 4 => {
                return Some((float::from_ordered(ordered) as f32).to_bits().cast_signed().into());
            }
            (Value::Int(ordered), Kind::Float) => return Some(float::from_ordered(ordered).to_bits().into()),
            (Value::Int(scaled), Kind::Decimal { scale }) => {
                buffer.numeric.clear();
                numeric::write(scaled, scale, &mut buffer.numeric);
                &buffer.numeric
            }
            (Value::Int(value), _) => return Some(value.into()),
            (Value::Bytes(bytes), _) => bytes,
        };
        assert!(
            self.length < 0 || bytes.len() == self.length as usize,
            "a stored value has the wrong length for its type"
        );
        let header = if self.length == VARLENA { HEADER } else { 0 };
        let words = (header + bytes.len()) / 8 + 1;
        if buffer.words.len() < words {
            buffer.words = vec![0; words];
        }
        let target: &mut [u8] = bytemuck::cast_slice_mut(&mut buffer.words);
        target[..HEADER].copy_from_slice(&(((header + bytes.len()) as u32) << 2).to_le_bytes());
        target[header..header + bytes.len()].copy_from_slice(bytes);
        target[header + bytes.len()] = 0;
        Some(target.as_ptr().into())
    }
}

fn scaled(bytes: &[u8], scale: u8) -> i64 {
    match numeric::read(bytes) {
        Some((value, own)) if own == scale || numeric::is_special(value) => value,
        _ => report(Code::ERRCODE_DATATYPE_MISMATCH, "numeric value does not have the precision and scale of its type")
            .raise(),
    }
}

/// A column as storage reads it.
pub fn field(descriptor: Descriptor, column: Column) -> (Field, Codec) {
    let (codec, mut is_null) = (Codec::of(column.data_type()), true);
    // SAFETY: the column is the descriptor's, and its missing value has its type.
    let missing = unsafe {
        let datum = pg_sys::getmissingattr(descriptor.raw(), column.number().into(), &raw mut is_null);
        codec.with_value(datum, is_null, |value| value.to_scalar())
    };
    (Field { id: ColumnId(column.number().cast_unsigned()), kind: codec.kind, missing }, codec)
}

/// Puts values into some columns of a virtual slot; its other columns are NULL.
#[derive(Debug, Clone)]
pub struct SlotFiller {
    /// The index in the slot of each value.
    columns: Vec<(usize, Codec, DatumBuffer)>,
}

impl SlotFiller {
    pub fn new(columns: impl Iterator<Item = (usize, Codec)>) -> Self {
        Self { columns: columns.map(|(index, codec)| (index, codec, DatumBuffer::default())).collect() }
    }

    /// The fields of all of a descriptor's columns, and a filler for them.
    pub fn for_all_columns(descriptor: Descriptor) -> (Vec<Field>, Self) {
        let (fields, codecs): (Vec<Field>, Vec<Codec>) =
            descriptor.columns().map(|column| field(descriptor, column)).unzip();
        let filler = Self::new(fields.iter().map(|field| usize::from(field.id.0) - 1).zip(codecs));
        (fields, filler)
    }

    /// The slot's contents are valid until the next call.
    ///
    /// # Safety
    /// `slot` is a valid virtual slot whose columns have the codecs' types.
    #[inline]
    pub unsafe fn fill<'a>(&mut self, slot: *mut pg_sys::TupleTableSlot, values: impl Iterator<Item = Value<'a>>) {
        // SAFETY: the caller's promise; a slot's arrays are as long as its descriptor.
        let (slot, datums, nulls) = unsafe {
            if u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0 {
                pg_sys::ExecClearTuple(slot);
            }
            let count = (*(*slot).tts_tupleDescriptor).natts as usize;
            let (datums, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            (&mut *slot, std::slice::from_raw_parts_mut(datums, count), std::slice::from_raw_parts_mut(nulls, count))
        };
        nulls.fill(true);
        for ((index, codec, buffer), value) in self.columns.iter_mut().zip(values) {
            let datum = codec.datum(value, buffer);
            (datums[*index], nulls[*index]) = (datum.unwrap_or(Datum::null()), datum.is_none());
        }
        // This is `ExecStoreVirtualTuple`, without the cost of a guarded call for each row.
        slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        slot.tts_nvalid = nulls.len() as i16;
    }
}
