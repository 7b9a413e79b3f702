//! Reads `jsonb` in PostgreSQL's stored form. Every offset is checked; bytes that are not `jsonb` have no members.
//!
//! A container is a header word, a word for each child, and the children's bytes. An object has all its keys first,
//! by length and then by bytes. A lone scalar is an array of one, with a flag.

use std::cmp::Ordering;

use doric_columns::{Strings, Vector, numeric};

use super::integer_text::after_spaces;
use super::strings::{MAX_BYTES, rewrite_some};
use crate::Result;

/// In a header, the count; in a child's word, its length or its end.
const SIZE: u32 = 0x0FFF_FFFF;
const IS_SCALAR: u32 = 1 << 28;
const IS_OBJECT: u32 = 1 << 29;
const IS_ARRAY: u32 = 1 << 30;
const HAS_END: u32 = 1 << 31;

const STRING: u32 = 0;
const NUMBER: u32 = 1;
const FALSE: u32 = 2;
const TRUE: u32 = 3;
const NULL: u32 = 4;
const CONTAINER: u32 = 5;

#[derive(Debug, Clone)]
pub enum JsonStep {
    Key(Vec<u8>),
    /// Negative from the end.
    Index(i64),
    /// A key of an object, or an index of an array, as in the path of `#>`.
    Either(Vec<u8>),
}

#[derive(Debug, Clone)]
pub enum JsonKernel {
    Value(Vec<JsonStep>),
    Text(Vec<JsonStep>),
    /// Whether it is a key, or a string among the elements.
    Has(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq)]
struct Item<'a> {
    kind: u32,
    bytes: &'a [u8],
}

#[derive(Clone, Copy)]
struct Container<'a> {
    header: u32,
    children: &'a [[u8; 4]],
    data: &'a [u8],
}

impl<'a> Container<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u32::from_le_bytes(*header);
        let children = ((header & SIZE) as usize) << u32::from(header & IS_OBJECT != 0);
        let (children, data) = rest.split_at_checked(4 * children)?;
        Some(Self { header, children: children.as_chunks().0, data })
    }

    fn is(self, flag: u32) -> bool {
        self.header & flag != 0
    }

    fn count(self) -> usize {
        (self.header & SIZE) as usize
    }

    fn child(self, index: usize) -> Option<Item<'a>> {
        let (word, mut start) = (u32::from_le_bytes(*self.children.get(index)?), 0);
        for earlier in self.children[..index].iter().rev().map(|word| u32::from_le_bytes(*word)) {
            start += (earlier & SIZE) as usize;
            if earlier & HAS_END != 0 {
                break;
            }
        }
        let (kind, end) = (word >> 28 & 7, (word & SIZE) as usize + if word & HAS_END == 0 { start } else { 0 });
        let start = if matches!(kind, NUMBER | CONTAINER) { start.next_multiple_of(4) } else { start };
        Some(Item { kind, bytes: self.data.get(start..end)? })
    }

    fn member(self, key: &[u8]) -> Option<Item<'a>> {
        let (mut low, mut high) = (0, if self.is(IS_OBJECT) { self.count() } else { 0 });
        while low < high {
            let middle = low.midpoint(high);
            let own = self.child(middle)?.bytes;
            match (own.len(), own).cmp(&(key.len(), key)) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return self.child(self.count() + middle),
                Ordering::Greater => high = middle,
            }
        }
        None
    }

    fn element(self, index: i64) -> Option<Item<'a>> {
        let index = if index < 0 { index + self.count() as i64 } else { index };
        self.child(usize::try_from(index).ok().filter(|_| self.is(IS_ARRAY))?)
    }

    fn has(self, key: &[u8]) -> bool {
        let is_element = |index| self.child(index) == Some(Item { kind: STRING, bytes: key });
        if self.is(IS_OBJECT) { self.member(key).is_some() } else { (0..self.count()).any(is_element) }
    }
}

fn follow<'a>(bytes: &'a [u8], path: &[JsonStep]) -> Option<Item<'a>> {
    let found = path.iter().try_fold(Item { kind: CONTAINER, bytes }, |item, step| {
        let container = item.container()?;
        match step {
            JsonStep::Index(index) => container.element(*index),
            JsonStep::Either(index) if container.is(IS_ARRAY) && !container.is(IS_SCALAR) => {
                container.element(str::from_utf8(after_spaces(index)).ok()?.parse().ok()?)
            }
            JsonStep::Key(key) | JsonStep::Either(key) => container.member(key),
        }
    })?;
    found.container().filter(|container| container.is(IS_SCALAR)).map_or(Some(found), |scalar| scalar.child(0))
}

pub(crate) fn print(bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    follow(bytes, &[])?.write_json(out)
}

pub fn write_quoted(string: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in string {
        match b"\"\\\x08\x0C\n\r\t".iter().position(|&special| special == byte) {
            Some(index) => out.extend([b'\\', b"\"\\bfnrt"[index]]),
            None if byte < b' ' => out.extend(format!("\\u{byte:04x}").bytes()),
            None => out.push(byte),
        }
    }
    out.push(b'"');
}

impl<'a> Item<'a> {
    fn container(self) -> Option<Container<'a>> {
        Container::new(self.bytes).filter(|_| self.kind == CONTAINER)
    }

    fn write_value(self, out: &mut Vec<u8>) {
        if self.kind != CONTAINER {
            out.extend((IS_ARRAY | IS_SCALAR | 1).to_le_bytes());
            out.extend((HAS_END | self.kind << 28 | self.bytes.len() as u32).to_le_bytes());
        }
        out.extend_from_slice(self.bytes);
    }

    /// Values nest more deeply than a thread's stack allows, so the open containers are kept in a list.
    fn write_json(self, out: &mut Vec<u8>) -> Option<()> {
        let (mut open, mut next, start): (Vec<(Container, usize)>, _, _) = (Vec::new(), Some(self), out.len());
        while out.len() - start <= MAX_BYTES {
            match next.take() {
                Some(Item { kind: STRING, bytes }) => write_quoted(bytes, out),
                // A number keeps its length word, which is one byte if that is odd.
                Some(Item { kind: NUMBER, bytes }) => {
                    numeric::print(bytes.get(if bytes.first()? & 1 == 1 { 1.. } else { 4.. })?, out)?;
                }
                Some(Item { kind: FALSE, .. }) => out.extend(b"false"),
                Some(Item { kind: TRUE, .. }) => out.extend(b"true"),
                Some(Item { kind: NULL, .. }) => out.extend(b"null"),
                Some(item) => {
                    let container = item.container()?;
                    out.push(if container.is(IS_OBJECT) { b'{' } else { b'[' });
                    open.push((container, 0));
                }
                None => {}
            }
            let Some((container, done)) = open.pop() else { break };
            if done == container.count() {
                out.push(if container.is(IS_OBJECT) { b'}' } else { b']' });
                continue;
            }
            out.extend(if done == 0 { &b""[..] } else { b", " });
            if container.is(IS_OBJECT) {
                write_quoted(container.child(done)?.bytes, out);
                out.extend(b": ");
            }
            next = Some(container.child(container.children.len() - container.count() + done)?);
            open.push((container, done + 1));
        }
        Some(())
    }

    fn write_text(self, out: &mut Vec<u8>) -> Option<()> {
        match self.kind {
            NULL => return None,
            STRING => out.extend_from_slice(self.bytes),
            _ => self.write_json(out)?,
        }
        Some(())
    }
}

impl JsonKernel {
    pub(super) fn apply(&self, values: &Strings) -> Result<Vector> {
        match self {
            Self::Value(path) => {
                rewrite_some(values, |value, out| follow(value, path).map(|item| item.write_value(out)).is_some())
            }
            Self::Text(path) => {
                rewrite_some(values, |value, out| follow(value, path).and_then(|item| item.write_text(out)).is_some())
            }
            Self::Has(key) => {
                let has = |value: &[u8]| Container::new(value).is_some_and(|container| container.has(key)).into();
                Ok(Vector::from_ints(values.map(has), None))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use doric_columns::{Kind, Value};

    use super::*;

    #[test]
    fn damaged_values_do_not_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || (random.u32(..16) << 28 | random.u32(..3) << random.u32(..4)).to_le_bytes();
        let values: Vec<Vec<u8>> = (0..50_000).map(|row| (0..row % 16).flat_map(|_| word()).collect()).collect();
        let vector = Vector::from_values(Kind::Bytes, values.iter().map(|value| Value::Bytes(value)));
        for path in [vec![], vec![JsonStep::Index(-1)], vec![JsonStep::Either(Vec::new()); 2]] {
            for kernel in [JsonKernel::Value(path.clone()), JsonKernel::Text(path), JsonKernel::Has(Vec::new())] {
                assert_eq!(kernel.apply(vector.strings()).unwrap().rows(), values.len());
            }
        }
    }
}
