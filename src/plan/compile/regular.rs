//! Translates PostgreSQL's regular expressions for the `regex` crate.
//!
//! Only whether a string matches is asked, so only the language of a pattern counts, not which match is preferred.
//! Each set of characters is spelled out from the collation, so the crate's own Unicode tables play no part. Whatever
//! this grammar does not know, which includes every invalid pattern, is left to PostgreSQL.

use regex::bytes::Regex;

use crate::pg::ctype::{Ctype, Ranges};

const MAX_REPEATS: usize = 255;
/// The most atoms, with repeats written out. It is far below what PostgreSQL finds too complex.
const MAX_SIZE: usize = 500;
const MAX_DEPTH: usize = 30;

struct Translator<'a> {
    rest: &'a str,
    ignores_case: bool,
    ctype: Ctype,
    out: String,
}

pub(super) fn translate(pattern: &[u8], ignores_case: bool, ctype: Ctype) -> Option<Regex> {
    let mut translator = Translator { rest: str::from_utf8(pattern).ok()?, ignores_case, ctype, out: String::new() };
    translator.ignores_case |= translator.skip("(?i)");
    translator.alternatives(0)?;
    translator.rest.is_empty().then(|| Regex::new(&translator.out).ok())?
}

impl Translator<'_> {
    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|first| self.rest = &self.rest[first.len_utf8()..])
    }

    /// Reads up to a closing parenthesis or the end, and gives the size.
    fn alternatives(&mut self, depth: usize) -> Option<usize> {
        let mut size = 1;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            size += if self.skip("|") {
                self.write("|")
            } else if self.skip("^") || self.skip(r"\A") {
                self.write(r"\A")
            } else if self.skip("$") || self.skip(r"\Z") {
                self.write(r"\z")
            } else {
                self.atom(depth)? * self.quantifier()?
            };
            (size <= MAX_SIZE).then_some(())?;
        }
        Some(size)
    }

    /// Writes something of size 1.
    fn write(&mut self, text: &str) -> usize {
        self.out.push_str(text);
        1
    }

    fn atom(&mut self, depth: usize) -> Option<usize> {
        let (is_negated, ranges) = match self.next()? {
            '(' if depth < MAX_DEPTH => {
                self.skip("?:");
                self.write("(?:");
                let size = self.alternatives(depth + 1)?;
                return self.skip(")").then(|| size + self.write(")"));
            }
            '.' => return Some(self.write("(?s:.)")),
            '[' => (self.skip("^"), self.bracket()?),
            '\\' => match self.next()? {
                name @ ('D' | 'S' | 'W') => (true, self.escape(name.to_ascii_lowercase())?),
                name => (false, self.escape(name)?),
            },
            '(' | '*' | '+' | '?' | '{' => return None,
            literal => (false, self.cases(literal)?),
        };
        let spell = |range: &std::ops::RangeInclusive<char>| {
            format!(r"\x{{{:X}}}-\x{{{:X}}}", u32::from(*range.start()), u32::from(*range.end()))
        };
        let members: String = ranges.iter().map(spell).collect();
        Some(self.write(&format!("[{}{members}]", if is_negated { "^" } else { "" })))
    }

    /// Reads a quantifier if there is one, and gives the number of copies that it stands for.
    fn quantifier(&mut self) -> Option<usize> {
        let (length, copies) = match self.rest.bytes().next() {
            Some(b'*' | b'+' | b'?') => (1, 1),
            Some(b'{') => {
                let bounds = self.rest[1..].split_once('}')?.0;
                let number = |digits: &str| digits.parse::<usize>().ok().filter(|_| !digits.starts_with('+'));
                let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
                let (least, most) = (number(least)?, number(if most.is_empty() { least } else { most })?);
                (least <= most && most <= MAX_REPEATS).then_some((bounds.len() + 2, most + 1))?
            }
            _ => return Some(1),
        };
        let (quantifier, rest) = self.rest.split_at(length);
        self.write(quantifier);
        self.rest = rest;
        self.skip("?");
        Some(copies)
    }

    /// What a character matches. Without regard to case that is its two cases, and not itself if it is neither.
    fn cases(&self, character: char) -> Option<Ranges> {
        let case = |upper| if self.ignores_case { self.ctype.in_case(character, upper) } else { Some(character) };
        [false, true].into_iter().map(|upper| case(upper).map(|own| own..=own)).collect()
    }

    fn escape(&self, name: char) -> Option<Ranges> {
        match name {
            'd' => self.ctype.class("digit"),
            's' => self.ctype.class("space"),
            'w' => Some([self.ctype.class("alnum")?, vec!['_'..='_']].concat()),
            'n' => self.cases('\n'),
            'r' => self.cases('\r'),
            't' => self.cases('\t'),
            _ => self.cases(Some(name).filter(|name| name.is_ascii_punctuation() || *name == ' ')?),
        }
    }

    /// Reads the members of a bracket expression, and its end.
    fn bracket(&mut self) -> Option<Ranges> {
        let mut ranges = Vec::new();
        loop {
            let members = match self.next()? {
                ']' if !ranges.is_empty() => return Some(ranges),
                '[' if self.skip(":") => {
                    let (name, rest) = self.rest.split_once(":]")?;
                    self.rest = rest;
                    self.ctype.class(if self.ignores_case && ["lower", "upper"].contains(&name) {
                        "alpha"
                    } else {
                        name
                    })
                }
                '\\' => self.next().and_then(|name| self.escape(name)),
                '-' if ranges.is_empty() || self.rest.starts_with(']') => self.cases('-'),
                '[' | '-' => None,
                first if !self.rest.starts_with("-]") && self.skip("-") => {
                    self.next().filter(|last| !r"[\-".contains(*last)).and_then(|last| self.range(first, last))
                }
                single => self.cases(single),
            };
            ranges.extend(members?);
        }
    }

    /// Ranges go by code point under every collation.
    fn range(&self, first: char, last: char) -> Option<Ranges> {
        (first <= last && (last.is_ascii() || !self.ignores_case)).then_some(())?;
        let mut ranges = vec![first..=last];
        if self.ignores_case {
            for character in first..=last {
                ranges.extend(self.cases(character)?);
            }
        }
        Some(ranges)
    }
}
