//! LIKE patterns, for UTF-8 and single-byte encodings under deterministic collations.

use doric_columns::{Strings, key, simd};
use memchr::memmem::Finder;

use super::kernels::starts_character;

#[derive(Debug, Clone)]
pub struct Pattern {
    /// What lies between the `%` signs. Never empty; with no `%` there is one.
    pieces: Vec<Piece>,
    utf8: bool,
}

/// Literals, with one `_` between each two.
#[derive(Debug, Clone)]
struct Piece(Vec<Finder<'static>>);

impl Pattern {
    /// `None` for a pattern that ends with its escape character, which is an error only on some rows.
    pub fn parse(pattern: &[u8], utf8: bool) -> Option<Self> {
        let (mut pieces, mut literals, mut literal) = (Vec::new(), Vec::new(), Vec::new());
        let mut bytes = pattern.iter().copied();
        loop {
            match bytes.next() {
                Some(b'\\') => literal.push(bytes.next()?),
                end @ (None | Some(b'%' | b'_')) => {
                    literals.push(Finder::new(&std::mem::take(&mut literal)).into_owned());
                    if end != Some(b'_') {
                        pieces.push(Piece(std::mem::take(&mut literals)));
                    }
                    if end.is_none() {
                        return Some(Self { pieces, utf8 });
                    }
                }
                Some(byte) => literal.push(byte),
            }
        }
    }

    /// The pattern of the strings that start with `prefix`.
    pub fn starting_with(prefix: &[u8]) -> Self {
        let piece = |literal| Piece(vec![Finder::new(literal).into_owned()]);
        Self { pieces: vec![piece(prefix), piece(&[])], utf8: false }
    }

    /// The bytes that every match starts with.
    pub fn prefix(&self) -> &[u8] {
        self.pieces[0].0[0].needle()
    }

    /// The strings that every match contains.
    pub fn literals(&self) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().flat_map(|piece| &piece.0).map(Finder::needle)
    }

    fn after_character<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let rest = text.get(1..)?;
        Some(&rest[rest.iter().take_while(|&&byte| self.utf8 && !starts_character(byte)).count()..])
    }

    /// What follows `piece`, if `text` starts with it.
    fn strip_start<'a>(&self, piece: &Piece, text: &'a [u8]) -> Option<&'a [u8]> {
        let rest = text.strip_prefix(piece.0[0].needle())?;
        piece.0[1..].iter().try_fold(rest, |rest, literal| self.after_character(rest)?.strip_prefix(literal.needle()))
    }

    /// What precedes `piece`, if `text` ends with it.
    fn strip_end<'a>(&self, piece: &Piece, text: &'a [u8]) -> Option<&'a [u8]> {
        let mut literals = piece.0.iter().rev();
        let rest = text.strip_suffix(literals.next()?.needle())?;
        literals.try_fold(rest, |rest, literal| {
            rest[..rest.iter().rposition(|&byte| !self.utf8 || starts_character(byte))?].strip_suffix(literal.needle())
        })
    }

    /// What follows the first occurrence of `piece`. The first is always the best: it leaves the most.
    fn skip_past<'a>(&self, piece: &Piece, mut text: &'a [u8]) -> Option<&'a [u8]> {
        if let [literal] = &piece.0[..] {
            return Some(&text[literal.find(text)? + literal.needle().len()..]);
        }
        loop {
            text = &text[piece.0[0].find(text)?..];
            match self.strip_start(piece, text) {
                None => text = self.after_character(text)?,
                found => return found,
            }
        }
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(rest) = self.strip_start(&self.pieces[0], text) else { return false };
        let Some((last, middle)) = self.pieces[1..].split_last() else { return rest.is_empty() };
        let between = self.strip_end(last, rest);
        between.and_then(|rest| middle.iter().try_fold(rest, |rest, piece| self.skip_past(piece, rest))).is_some()
    }

    /// Whether each row matches. Searches run across all the bytes, and so skip the entries that lack any literal.
    pub(super) fn test(&self, strings: &Strings) -> Vec<bool> {
        let literals: Vec<&Finder> =
            self.pieces.iter().flat_map(|piece| &piece.0).filter(|literal| !literal.needle().is_empty()).collect();
        let offsets = strings.entries.value_offsets();
        let entries = offsets.len() - 1;
        let is_selective = literals.iter().any(|literal| literal.needle().len() > 1);
        if !is_selective || !self.prefix().is_empty() || entries > strings.rows() * 4 {
            return strings.map(|string| self.matches(string));
        }
        let bytes = &strings.entries.value_data()[..offsets[entries] as usize];
        let is_open_ended = self.pieces[self.pieces.len() - 1].0[0].needle().is_empty();
        let is_only_literals = is_open_ended && self.pieces.iter().all(|piece| piece.0.len() == 1);
        let (mut matched, mut entry) = (vec![false; entries], 0);
        'entries: loop {
            let mut at = offsets[entry];
            for (index, literal) in literals.iter().enumerate() {
                let Some(found) = literal.find(&bytes[at as usize..]) else { break 'entries };
                let start = at + found as i64;
                at = start + literal.needle().len() as i64;
                if at > offsets[entry + 1] {
                    entry = key::gallop(entry..entries, |entry| offsets[entry + 1] < at);
                    if index > 0 || start < offsets[entry] {
                        continue 'entries;
                    }
                }
            }
            matched[entry] = is_only_literals || self.matches(strings.entry(entry));
            entry += 1;
        }
        strings.codes.as_ref().map(|codes| simd::gather(&matched, codes)).unwrap_or(matched)
    }
}

#[cfg(test)]
mod tests {
    use doric_columns::{Kind, Value, Vector};

    use super::*;

    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            (['%', rest @ ..], _) => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            (_, []) => false,
            (['_', rest @ ..], [_, text @ ..]) => by_definition(rest, text),
            (['\\', wanted, rest @ ..] | [wanted, rest @ ..], [found, text @ ..]) => {
                wanted == found && by_definition(rest, text)
            }
        }
    }

    #[test]
    fn patterns_match_as_defined() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word =
            |parts: &[&str]| -> String { (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]).collect() };
        let texts: Vec<String> = (0..300).map(|_| word(&["a", "b", "é", "語", "%"])).collect();
        let vector = Vector::from_values(Kind::Bytes, texts.iter().map(|text| Value::Bytes(text.as_bytes())));
        for _ in 0..5000 {
            let pattern = word(&["a", "ab", "é", "%", "%", "_", "\\%"]);
            let chars = |text: &str| text.chars().collect::<Vec<_>>();
            let expected: Vec<bool> = texts.iter().map(|text| by_definition(&chars(&pattern), &chars(text))).collect();
            assert_eq!(Pattern::parse(pattern.as_bytes(), true).unwrap().test(vector.strings()), expected, "{pattern}");
        }
        assert!(Pattern::parse(b"a\\", true).is_none());
    }
}
