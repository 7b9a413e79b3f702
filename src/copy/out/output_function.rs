//! Has PostgreSQL print a column's values, on the backend thread.

use doric_columns::{Kind, Value, Values, Vector, VectorBuilder};
use pgrx::pg_sys;

use crate::datum::{Codec, DatumBuffer};
use crate::pg;
use crate::pg::catalog::{self, Type};
use crate::pg::memory::{Context, with_scratch};

/// A type's output function, or its send function. It is valid while the memory context that it was made in is.
pub struct OutputFunction {
    function: pg_sys::FmgrInfo,
    codec: Codec,
    is_binary: bool,
}

impl OutputFunction {
    pub fn of(data_type: Type, is_binary: bool) -> Self {
        let (mut oid, mut function) = (pg_sys::InvalidOid, pg_sys::FmgrInfo::default());
        let look_up = if is_binary { pg_sys::getTypeBinaryOutputInfo } else { pg_sys::getTypeOutputInfo };
        // SAFETY: catalog look-ups.
        unsafe {
            look_up(data_type.oid, &raw mut oid, &mut false);
            pg_sys::fmgr_info(oid, &raw mut function);
        }
        Self { function, codec: Codec::of(data_type), is_binary }
    }

    /// The function's name, if it comes with PostgreSQL.
    pub(super) fn name(&self) -> Option<String> {
        catalog::built_in_function(self.function.fn_oid)
    }

    pub(super) fn kind(&self) -> Kind {
        self.codec.kind
    }

    /// Rows that share an entry of a dictionary are printed once.
    pub fn print(&mut self, values: &Vector) -> Vector {
        let (mut printed, mut buffer) = (VectorBuilder::new(Kind::Bytes), DatumBuffer::default());
        let mut print = |row: usize| {
            pg::check_for_interrupts();
            let datum = self.codec.datum(values.get(row), &mut buffer);
            // SAFETY: the datum has the function's type. The result is copied before its memory is reset.
            unsafe {
                match datum {
                    None => printed.push(Value::Null),
                    Some(datum) if self.is_binary => {
                        let bytes = pg_sys::SendFunctionCall(&raw mut self.function, datum);
                        Codec::BYTEA.with_value(bytes.into(), false, |value| printed.push(value));
                    }
                    Some(datum) => {
                        printed
                            .push(Value::Bytes(pg::c_bytes(pg_sys::OutputFunctionCall(&raw mut self.function, datum))));
                    }
                }
                Context::current().reset();
            }
            printed.rows() as u32 - 1
        };
        let codes = if let Values::Bytes(strings) = &values.values { strings.shared_codes() } else { None };
        let mut known = vec![None; codes.map_or(0, <[u32]>::len)];
        let place = |row: usize| match codes.filter(|_| !values.is_null(row)) {
            Some(codes) => *known[codes[row] as usize].get_or_insert_with(|| print(row)),
            None => print(row),
        };
        let places: Vec<u32> = with_scratch(|| (0..values.rows()).map(place).collect());
        printed.finish().take(&places)
    }
}
