//! Bloom filters for the 64 *stripes* of a segment's rows. They are interleaved: bit `i` of each word belongs to stripe
//! `i`. So one look-up, within one page, tells which stripes may have a token.

use std::ops::Range;

use foldhash::HashSet;

use crate::error::ensure;
use crate::key::hash_on;
use crate::page::{PAYLOAD, SegmentBytes};
use crate::segment::{Encoded, encode_opaque};
use crate::{Batch, ColumnId, Field, Part, Result, Value, Vector};

const STRIPES: usize = u64::BITS as usize;
const PAGE_WORDS: usize = PAYLOAD / 8;
/// A stripe with more distinct tokens than this is never ruled out, which bounds a filter's size.
const MAX_TOKENS: usize = 1 << 16;
const MAX_PROBES: u32 = 24;
/// The only letters outside ASCII whose lower case has an ASCII letter, in some locale.
const LOWERED_TO_ASCII: [&str; 5] = ["\u{130}", "\u{212a}", "\u{cc}", "\u{cd}", "\u{128}"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// The words that each token sets a bit in. Each halves the false positives.
    pub probes: u32,
    /// The bytes in each substring that is a token too, from 2 to 8.
    pub gram: Option<usize>,
}

/// A hash of something that a column holds. It is part of the storage format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Token(u64);

impl Token {
    const SUBSTRINGS: u64 = 1 << 16;

    pub fn of_value(column: ColumnId, value: Value) -> Self {
        Self(hash_on(column.0.into(), value))
    }

    fn of_gram(column: ColumnId, gram: u64) -> Self {
        Self(hash_on(Self::SUBSTRINGS | u64::from(column.0), Value::Int(gram.cast_signed())))
    }

    /// Stands for any string in which lowering the case makes new ASCII letters.
    pub fn of_odd_case(column: ColumnId) -> Self {
        Self(hash_on(Self::SUBSTRINGS | u64::from(column.0), Value::Null))
    }
}

/// Each run of `length` bytes as a number, with ASCII letters in lower case.
fn grams(text: &[u8], length: usize) -> impl Iterator<Item = u64> {
    let shift = move |gram: &mut u64, byte: &u8| {
        *gram = (*gram << 8 | u64::from(byte.to_ascii_lowercase())) & (u64::MAX >> (64 - 8 * length));
        Some(*gram)
    };
    text.iter().scan(0, shift).skip(length - 1)
}

/// The rows of a stripe, in a segment of `rows` rows.
pub fn stripe_rows(stripe: usize, rows: usize) -> Range<usize> {
    let size = rows.div_ceil(STRIPES);
    rows.min(stripe * size)..rows.min((stripe + 1) * size)
}

impl Shape {
    pub fn new(false_positives: f64, gram: Option<usize>) -> Self {
        Self { probes: (-false_positives.log2()).ceil().clamp(1.0, MAX_PROBES.into()) as u32, gram }
    }

    /// The tokens of every string that contains `text`, with its ASCII letters in any case.
    pub fn substring_tokens(self, column: ColumnId, text: &[u8]) -> impl Iterator<Item = Token> {
        self.gram.into_iter().flat_map(|length| grams(text, length)).map(move |gram| Token::of_gram(column, gram))
    }

    /// A token's words, of `words` in all.
    fn places(self, Token(hash): Token, words: usize) -> impl Iterator<Item = usize> {
        let scaled = |hash: u64, count: usize| (((hash >> 32) * count as u64) >> 32) as usize;
        let (span, start) = (words.min(PAGE_WORDS), scaled(hash, words / PAGE_WORDS) * PAGE_WORDS);
        let next = |hash: &u64| Some((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        std::iter::successors(next(&hash), next).take(self.probes as usize).map(move |own| start + scaled(own, span))
    }

    /// `None` if there are too many.
    fn tokens(self, column: ColumnId, values: &Vector, all: &mut HashSet<Token>) -> Option<()> {
        let mut substrings = HashSet::default();
        for value in values.iter() {
            all.insert(Token::of_value(column, value));
            let (Some(length), Value::Bytes(text)) = (self.gram, value) else { continue };
            for gram in grams(text, length) {
                substrings.insert(gram);
                (substrings.len() <= MAX_TOKENS).then_some(())?;
            }
            let has = |letter: &&str| text.windows(letter.len()).any(|own| own == letter.as_bytes());
            all.extend((!text.is_ascii() && LOWERED_TO_ASCII.iter().any(has)).then(|| Token::of_odd_case(column)));
        }
        all.extend(substrings.into_iter().map(|gram| Token::of_gram(column, gram)));
        (all.len() <= MAX_TOKENS).then_some(())
    }

    /// The filters for a segment's rows, which have the given fields.
    pub fn encode(self, fields: &[Field], batch: &Batch, id: u64) -> Encoded {
        let of_stripe = |stripe| {
            let (rows, mut all) = (batch.slice(stripe_rows(stripe, batch.rows)), HashSet::default());
            all.reserve(rows.rows * fields.len());
            fields.iter().zip(&rows.columns).try_for_each(|(field, own)| self.tokens(field.id, own, &mut all))?;
            Some(Vec::from_iter(all))
        };
        let stripes: Vec<Option<Vec<Token>>> = (0..STRIPES).map(of_stripe).collect();
        let most = stripes.iter().flatten().map(Vec::len).max().unwrap_or(0);
        // At this size half of the bits are set.
        let words = (most as f64 * f64::from(self.probes) / std::f64::consts::LN_2) as usize + STRIPES;
        let mut filter = vec![0u64; if words > PAGE_WORDS { words.next_multiple_of(PAGE_WORDS) } else { words }];
        let words = filter.len();
        for (stripe, tokens) in stripes.into_iter().enumerate() {
            let set = |place: usize| filter[place] |= 1 << stripe;
            match tokens {
                Some(tokens) => tokens.into_iter().flat_map(|token| self.places(token, words)).for_each(set),
                None => (0..words).for_each(set),
            }
        }
        encode_opaque(bytemuck::cast_slice(&filter).to_vec(), batch.rows, id)
    }
}

/// The stored filters of one segment.
pub struct Filter<'a> {
    shape: Shape,
    bytes: SegmentBytes<'a>,
    words: usize,
}

impl<'a> Filter<'a> {
    pub fn open(shape: Shape, part: &'a Part) -> Result<Self> {
        let Part::Segment { address, pages, .. } = part else { unreachable!("a piece is a segment") };
        let words = address.header.start as usize / 8;
        ensure(words > 0, "a bloom filter is empty")?;
        Ok(Self { shape, bytes: address.bytes(pages.as_ref()), words })
    }

    /// A bit for each stripe that may have the token.
    pub fn stripes(&self, token: Token) -> Result<u64> {
        let word =
            |place: usize| self.bytes.read(8 * place as u64, 8).map(|own| bytemuck::pod_read_unaligned::<u64>(&own));
        self.shape.places(token, self.words).try_fold(u64::MAX, |stripes, place| Ok(stripes & word(place)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segment::Header;
    use crate::{Kind, Scalar};

    const COLUMN: ColumnId = ColumnId(3);

    fn piece(shape: Shape, column: Vector) -> Part {
        let field = Field { id: COLUMN, kind: column.storage_kind(), missing: Scalar::Null };
        let Encoded { address, images, .. } =
            shape.encode(&[field], &Batch { rows: column.rows(), columns: vec![column] }, 7);
        let header = Header::read(&address, &images).unwrap().into();
        Part::Segment { address, header, first_id: 0, pages: Box::new(images) }
    }

    #[test]
    fn every_value_is_found_and_few_others() {
        for (rows, rate) in [(65_536, 0.01), (65_536, 0.001), (3_000, 0.1), (5, 0.01)] {
            let shape = Shape::new(rate, None);
            let part = piece(shape, Vector::from_ints((0..rows as i64).collect(), None));
            let filter = Filter::open(shape, &part).unwrap();
            let stripes = |value: usize| filter.stripes(Token::of_value(COLUMN, Value::Int(value as i64))).unwrap();
            assert!((0..STRIPES).all(|own| stripe_rows(own, rows).all(|row| stripes(row) >> own & 1 == 1)));
            let false_ones: u32 = (rows..rows + 5_000).map(|value| stripes(value).count_ones()).sum();
            assert!(f64::from(false_ones) < 1.2 * rate * 5_000.0 * 64.0, "{rows} rows at {rate}: {false_ones}");
        }
    }

    #[test]
    fn substrings_are_found_in_any_ascii_case() {
        let (shape, texts) = (Shape::new(0.0001, Some(3)), ["Hello, World", "2\u{212a}", "ab"]);
        let part = piece(shape, Vector::from_values(Kind::Bytes, texts.map(|own| Value::Bytes(own.as_bytes()))));
        let filter = Filter::open(shape, &part).unwrap();
        let find =
            |text: &[u8]| shape.substring_tokens(COLUMN, text).fold(7, |all, own| all & filter.stripes(own).unwrap());
        assert_eq!([b"LO, wor".as_slice(), b"word", b"ab"].map(find), [1, 0, 7]);
        assert_eq!(filter.stripes(Token::of_odd_case(COLUMN)), Ok(2));
    }

    #[test]
    fn hashes_are_those_of_the_format() {
        let shape = Shape::new(0.1, Some(3));
        let tokens =
            [Token::of_value(COLUMN, Value::Bytes(b"doric"))].into_iter().chain(shape.substring_tokens(COLUMN, b"Abc"));
        let places: Vec<usize> = tokens.flat_map(|token| shape.places(token, 10 * PAGE_WORDS)).collect();
        assert_eq!(places, [3337, 3280, 3098, 3526, 7690, 7940, 7665, 7864]);
    }
}
