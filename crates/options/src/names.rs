//! Column names as SQL spells them, inside an option's value. They are bytes in the server's encoding.

use std::fmt;

/// PostgreSQL cuts identifiers to this many bytes.
const MAX_BYTES: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Name(pub Vec<u8>);

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.0))
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl Name {
    /// The name as it must be written to be read back.
    pub fn quoted(&self) -> Vec<u8> {
        if self.0.iter().all(|&byte| is_word_byte(byte) && !byte.is_ascii_uppercase()) {
            return self.0.clone();
        }
        let doubled = self.0.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
        [b'"'].into_iter().chain(doubled).chain([b'"']).collect()
    }
}

pub(crate) struct Lexer<'a>(pub &'a [u8]);

impl Lexer<'_> {
    pub fn eat(&mut self, wanted: u8) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(&[wanted])?;
        Some(())
    }

    pub fn name(&mut self) -> Option<Name> {
        let mut name = Vec::new();
        if self.eat(b'"').is_some() {
            loop {
                let end = self.0.iter().position(|&byte| byte == b'"')?;
                let doubled = usize::from(self.0.get(end + 1) == Some(&b'"'));
                name.extend_from_slice(&self.0[..end + doubled]);
                self.0 = &self.0[end + 1 + doubled..];
                if doubled == 0 {
                    break;
                }
            }
        } else {
            let text = self.0.trim_ascii_start();
            let (word, rest) = text.split_at(text.iter().take_while(|&&byte| is_word_byte(byte)).count());
            (name, self.0) = (word.to_ascii_lowercase(), rest);
        }
        name.truncate(str::from_utf8(&name).map_or(MAX_BYTES, |name| name.floor_char_boundary(MAX_BYTES)));
        (!name.is_empty()).then_some(Name(name))
    }

    /// Items with commas between them, up to the end.
    pub fn list<T>(mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(&mut self)?];
        while self.eat(b',').is_some() {
            items.push(item(&mut self)?);
        }
        self.0.trim_ascii().is_empty().then_some(items)
    }
}
