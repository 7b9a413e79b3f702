//! `lower` and `upper`.

use std::sync::Arc;

use doric_columns::{Strings, Values, Vector, simd};

use super::strings::rewrite;
use crate::Result;

/// A locale's mapping to one case, which any thread may use.
pub trait CaseMap: Send + Sync + std::fmt::Debug {
    fn write(&self, text: &str, out: &mut Vec<u8>);
}

#[derive(Debug, Clone)]
pub struct Casing {
    /// The first of the ASCII letters that change.
    from: u8,
    /// Absent if only ASCII letters have case.
    map: Option<Arc<dyn CaseMap>>,
    /// Whether ASCII text needs no map. In Turkish it does.
    is_plain: bool,
}

impl Casing {
    pub fn new(upper: bool, map: Option<Arc<dyn CaseMap>>) -> Self {
        let plain = Self { from: if upper { b'a' } else { b'A' }, map, is_plain: true };
        let mapped = Self { is_plain: false, ..plain.clone() };
        let ascii: Vec<u8> = (1..0x80).collect();
        if plain.of(&ascii) == mapped.of(&ascii) { plain } else { mapped }
    }

    /// Whether it takes each ASCII letter to its lower case in ASCII.
    pub fn lowers_ascii(&self) -> bool {
        self.is_plain && self.from == b'A'
    }

    pub fn of(&self, string: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(string, &mut out);
        out
    }

    fn map_for(&self, bytes: &[u8]) -> Option<&dyn CaseMap> {
        self.map.as_deref().filter(|_| !(self.is_plain && bytes.is_ascii()))
    }

    fn ascii(&self) -> impl Fn(u8) -> u8 + use<> {
        let from = self.from;
        move |byte| byte ^ (u8::from(byte.wrapping_sub(from) < 26) << 5)
    }

    fn write(&self, string: &[u8], out: &mut Vec<u8>) {
        match self.map_for(string) {
            Some(map) => map.write(&String::from_utf8_lossy(string), out),
            None => out.extend(string.iter().copied().map(self.ascii())),
        }
    }

    pub(super) fn apply(&self, strings: &Strings) -> Result<Vector> {
        let offsets = strings.entries.value_offsets();
        let bytes = &strings.entries.value_data()[offsets[0] as usize..offsets[offsets.len() - 1] as usize];
        if offsets.len() > strings.rows() + 1 || self.map_for(bytes).is_some() {
            return rewrite(strings, |string, out| self.write(string, out));
        }
        // No length changes, so one pass does all entries.
        let changed = Strings::new(simd::map(offsets, |offset| offset - offsets[0]), simd::map(bytes, self.ascii()));
        Ok(Vector { values: Values::Bytes(Strings { codes: strings.codes.clone(), ..changed }), nulls: None })
    }
}
