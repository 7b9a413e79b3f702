//! Columns of integers, decimals and floats: packed directly, or through a sorted dictionary.

use std::cell::OnceCell;

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use super::blocks::{Body, Codec, Stage};
use super::packed::{Packed, bit_width};
use super::sequence::Sequence;
use crate::{Kind, Members, Result, Rows, Vector, float, simd};

const MAX_EXPONENT: u8 = 10;

#[derive(Serialize, Deserialize)]
pub struct IntEncoding {
    /// Set when the stored integers stand for floats that are short decimals.
    decimals: Option<Decimals>,
    /// Ascending distinct values; with it, `packed` holds indexes into it.
    dictionary: Option<Packed>,
    packed: Sequence,
    #[serde(skip)]
    decoded_dictionary: OnceCell<Vec<i64>>,
}

/// Floats that are exactly `integer / 10^exponent`, rounded to single precision if `single`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Decimals {
    exponent: u8,
    single: bool,
}

impl Decimals {
    fn decoder(self) -> impl Fn(i64) -> i64 + Copy {
        let power = 10u64.pow(self.exponent.min(MAX_EXPONENT).into()) as f64;
        move |integer| {
            let value = integer as f64 / power;
            float::to_ordered(if self.single { f64::from(value as f32) } else { value })
        }
    }

    fn encode(self, values: &[i64]) -> Option<Vec<i64>> {
        let (power, decode) = (10u64.pow(self.exponent.into()) as f64, self.decoder());
        let exact = |&value: &i64| {
            Some((float::from_ordered(value) * power).round() as i64).filter(|&integer| decode(integer) == value)
        };
        values.iter().map(exact).collect()
    }

    fn find(values: &[i64]) -> Option<(Self, Vec<i64>)> {
        let mut forms = (0..=MAX_EXPONENT).flat_map(|exponent| [false, true].map(|single| Self { exponent, single }));
        forms.find_map(|form| Some((form, form.encode(values)?)))
    }
}

/// The values, with each NULL replaced by a neighbour so that it widens no block.
pub fn fill_with_neighbours(mut values: Vec<i64>, vector: &Vector) -> Vec<i64> {
    if let Some(nulls) = vector.some_nulls() {
        let mut previous = nulls.valid_indices().next().map_or(0, |row| values[row]);
        for (value, valid) in values.iter_mut().zip(nulls) {
            previous = if valid { *value } else { previous };
            *value = previous;
        }
    }
    values
}

/// The ascending distinct values and each row's index into them, unless there are more than `limit`.
fn sorted_dictionary(values: &[i64], limit: usize) -> Option<(Vec<i64>, Vec<i64>)> {
    let mut codes = HashMap::with_capacity(limit.min(4096));
    for &value in values {
        codes.insert(value, 0);
        if codes.len() > limit {
            return None;
        }
    }
    let mut distinct: Vec<i64> = codes.keys().copied().collect();
    distinct.sort_unstable();
    codes.extend(distinct.iter().copied().zip(0..));
    Some((distinct, values.iter().map(|value| codes[value]).collect()))
}

impl IntEncoding {
    pub fn forget_values(&mut self) {
        self.decoded_dictionary.take();
    }

    pub fn encode(vector: &Vector, kind: Kind, codec: Codec, body: &mut Vec<u8>) -> Self {
        let values = fill_with_neighbours(vector.ints().to_vec(), vector);
        let (decimals, values) = match (kind == Kind::Float).then(|| Decimals::find(&values)).flatten() {
            Some((decimals, integers)) => (Some(decimals), integers),
            None => (None, values),
        };
        let start = body.len();
        let packed = Sequence::encode(&values, codec, body);
        let mut encoding = Self { decimals, dictionary: None, packed, decoded_dictionary: OnceCell::new() };

        // A dictionary is slower to read, so it must save a third.
        let (rows, bits) = (values.len(), (body.len() - start) * 8);
        let dictionary_bits = |entries: usize| rows * bit_width(entries as u64) + entries * bits / rows;
        let limit = (1..=16).map(|width| (1 << width) - 1).rfind(|&entries| dictionary_bits(entries) < bits * 2 / 3);
        if let Some((distinct, codes)) = limit.filter(|_| bits > 8 * rows).and_then(|n| sorted_dictionary(&values, n)) {
            body.truncate(start);
            encoding.dictionary = Some(Packed::encode(&distinct, codec, body));
            encoding.packed = Sequence::encode(&codes, codec, body);
        }
        encoding
    }

    pub fn rows(&self) -> usize {
        self.packed.rows()
    }

    fn whole_dictionary(&self, dictionary: &Packed, body: Body) -> Result<&[i64]> {
        if let Some(decoded) = self.decoded_dictionary.get() {
            return Ok(decoded);
        }
        let decoded = dictionary.read(body, &Rows::Range(0..dictionary.rows()), |value| value)?;
        Ok(self.decoded_dictionary.get_or_init(|| decoded))
    }

    pub fn prefetch(&self, body: Body, row: usize, stage: Stage) {
        self.packed.prefetch(body, row, stage);
    }

    pub fn get(&self, body: Body, row: usize) -> Result<i64> {
        let packed = self.packed.get(body, row)?;
        let value = self.dictionary.as_ref().map_or(Ok(packed), |dictionary| dictionary.get(body, packed as usize))?;
        Ok(self.decimals.map_or(value, |decimals| decimals.decoder()(value)))
    }

    pub fn read(&self, body: Body, rows: &Rows) -> Result<Vec<i64>> {
        if rows.count() == 1 {
            return Ok(vec![self.get(body, rows.get(0))?]);
        }
        let values = match &self.dictionary {
            None => self.packed.read(body, rows)?,
            Some(dictionary) => simd::gather(
                self.whole_dictionary(dictionary, body)?,
                &self.packed.read_codes(body, rows, dictionary.rows())?,
            ),
        };
        Ok(match self.decimals {
            Some(decimals) => simd::map(&values, decimals.decoder()),
            None => values,
        })
    }

    pub fn keep(&self, body: Body, low: i64, high: i64, inside: bool, words: &mut [u64]) -> Result<bool> {
        if self.decimals.is_some() {
            return Ok(false);
        }
        let (low, high) = match &self.dictionary {
            None => (low, high),
            Some(dictionary) => {
                let values = self.whole_dictionary(dictionary, body)?;
                let first = values.partition_point(|&value| value < low);
                (first as i64, values.partition_point(|&value| value <= high) as i64 - 1)
            }
        };
        self.packed.keep(body, low, high, inside, words).map(|()| true)
    }

    pub fn keep_among(&self, body: Body, members: &Members, words: &mut [u64]) -> Result<bool> {
        if self.decimals.is_some() {
            return Ok(false);
        }
        let Some(dictionary) = &self.dictionary else {
            return self.packed.keep_among(body, members, words).map(|()| true);
        };
        let codes = Members::of_flags(self.whole_dictionary(dictionary, body)?, |value| members.may_contain(value));
        self.packed.keep_among(body, &codes, words).map(|()| true)
    }

    pub fn steps(&self) -> Vec<&'static str> {
        let own = [self.decimals.map(|_| "decimal"), self.dictionary.as_ref().map(|_| "dictionary")];
        own.into_iter().chain(self.packed.steps()).flatten().collect()
    }
}
