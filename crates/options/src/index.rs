//! The options of doric's three kinds of index.

use crate::names::Lexer;
use crate::{AGGREGATES, Class, Name, Problem, Settings, invalid, problem};

const FPP: &str = "fpp";
const NGRAM: &str = "ngram";
const DEFAULT_FPP: f64 = 0.01;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Prefix,
    Bloom,
    Rollup,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Prefix, Self::Bloom, Self::Rollup];

    pub fn name(self) -> &'static str {
        ["doric_prefix", "doric_bloom", "doric_rollup"][self as usize]
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|own| own.name().as_bytes() == name)
    }

    fn options(self) -> &'static [&'static str] {
        [&[][..], &[FPP, NGRAM], &[AGGREGATES]][self as usize]
    }
}

/// What a rollup keeps of a column's values in each group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Total {
    Count,
    Sum,
    Min,
    Max,
}

impl Total {
    const ALL: [Self; 4] = [Self::Count, Self::Sum, Self::Min, Self::Max];

    pub fn name(self) -> &'static str {
        ["count", "sum", "min", "max"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct IndexOptions {
    pub fpp: f64,
    pub ngram: Option<usize>,
    /// `count(*)` is left out, since every rollup with this option has it.
    pub aggregates: Option<Vec<(Total, Name)>>,
}

fn totals(value: &[u8]) -> Result<Vec<(Total, Name)>, Problem> {
    let call = |lexer: &mut Lexer| {
        let (name, ()) = (lexer.name()?, lexer.eat(b'(')?);
        let total = Total::ALL.into_iter().find(|own| own.name().as_bytes() == name.0)?;
        let column = if total == Total::Count && lexer.eat(b'*').is_some() { None } else { Some(lexer.name()?) };
        lexer.eat(b')').map(|()| column.map(|column| (total, column)))
    };
    match Lexer(value).list(call) {
        Some(calls) => Ok(calls.into_iter().flatten().collect()),
        None => invalid(
            AGGREGATES,
            value,
            "List sum, min, max or count of columns, as in 'sum(a), max(b)'. A sum also serves avg.",
        ),
    }
}

fn number<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.trim().parse().ok()
}

impl IndexOptions {
    pub fn parse(method: Method, settings: &[(String, Vec<u8>)]) -> Result<Self, Problem> {
        let mut options = Self { fpp: DEFAULT_FPP, ngram: None, aggregates: None };
        for (at, (name, value)) in settings.iter().enumerate() {
            if settings[..at].iter().any(|earlier| earlier.0 == *name) {
                return problem(
                    Class::InvalidValue,
                    format!("parameter \"{name}\" specified more than once"),
                    "Name it once.",
                );
            }
            match method.options().iter().find(|own| *own == name).copied() {
                Some(FPP) => match number(value).filter(|&rate| rate > 0.0 && rate <= 0.5) {
                    Some(rate) => options.fpp = rate,
                    None => return invalid(name, value, "Write a number above 0 and at most 0.5."),
                },
                Some(NGRAM) => match number(value).filter(|length| (2..=8).contains(length)) {
                    None => return invalid(name, value, "Write a whole number from 2 to 8."),
                    length => options.ngram = length,
                },
                Some(_) => options.aggregates = Some(totals(value)?),
                None => {
                    let known = Some(method.options().join(" and ")).filter(|own| !own.is_empty());
                    let hint = format!("A {} index takes {}.", method.name(), known.as_deref().unwrap_or("no options"));
                    return problem(Class::InvalidValue, format!("unrecognized parameter \"{name}\""), hint);
                }
            }
        }
        Ok(options)
    }
}

impl Settings {
    /// Follows a column's new name in a rollup's options.
    pub fn rename_rollup_column(&mut self, old: &Name, new: &Name) -> Result<(), Problem> {
        let totals = self.get(AGGREGATES).map(totals).transpose()?.unwrap_or_default();
        if totals.iter().any(|own| own.1 == *old) {
            let spell = |(total, name): &(Total, Name)| {
                [total.name().as_bytes(), b"(", &if name == old { new } else { name }.quoted(), b")"].concat()
            };
            self.set(AGGREGATES, Some(&totals.iter().map(spell).collect::<Vec<_>>().join(&b", "[..])));
        }
        Ok(())
    }
}
