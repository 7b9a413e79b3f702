//! A column's nesting, and the assembly of its values from their leaves' levels.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Repetition};
use parquet::schema::types::Type as Node;

use super::leaf::{Leaf, Place, inconsistent};
use super::scalar::Scalar;
use crate::{Error, Result};

pub struct Shape {
    form: Form,
    /// The definition level from which it is not null.
    defined: i16,
    /// Its places among the column's leaves. There is at least one.
    leaves: Range<usize>,
}

enum Form {
    Leaf,
    Record(Vec<(String, Shape)>),
    /// A map's members are records of a key and a value. `depth` is the repetition level of a further member.
    List {
        member: Box<Shape>,
        depth: i16,
        is_map: bool,
    },
}

pub enum Item<'a> {
    Scalar(Scalar<'a>),
    Record(Vec<(&'a str, Item<'a>)>),
    List(Vec<Item<'a>>),
    Map(Vec<Item<'a>>),
}

/// The levels of a node's parent.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
}

fn is_repeated(node: &Node) -> bool {
    node.get_basic_info().repetition() == Repetition::REPEATED
}

impl Shape {
    pub fn of(column: &Node) -> Result<Self> {
        Self::field(column, Levels::default(), &mut 0)
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self.form, Form::Leaf)
    }

    /// A repeated field without an annotation is a list of its own values.
    fn field(node: &Node, above: Levels, leaves: &mut usize) -> Result<Self> {
        if is_repeated(node) {
            return Self::list(above, false, leaves, |within, leaves| Self::value(node, within, leaves));
        }
        Self::value(node, Levels { definition: above.definition + i16::from(node.is_optional()), ..above }, leaves)
    }

    fn list(
        own: Levels,
        is_map: bool,
        leaves: &mut usize,
        member: impl FnOnce(Levels, &mut usize) -> Result<Self>,
    ) -> Result<Self> {
        let within = Levels { definition: own.definition + 1, repetition: own.repetition + 1 };
        let member = Box::new(member(within, leaves)?);
        let leaves = member.leaves.clone();
        Ok(Self { form: Form::List { member, depth: within.repetition, is_map }, defined: own.definition, leaves })
    }

    fn record(node: &Node, own: Levels, leaves: &mut usize) -> Result<Self> {
        let first = *leaves;
        let fields = node.get_fields().iter().map(|field| Ok((field.name().into(), Self::field(field, own, leaves)?)));
        let form = Form::Record(fields.collect::<Result<_>>()?);
        if *leaves == first {
            return Err(Error::unsupported("a Parquet group without fields"));
        }
        Ok(Self { form, defined: own.definition, leaves: first..*leaves })
    }

    /// The node, whatever its repetition.
    fn value(node: &Node, own: Levels, leaves: &mut usize) -> Result<Self> {
        if node.is_primitive() {
            *leaves += 1;
            return Ok(Self { form: Form::Leaf, defined: own.definition, leaves: *leaves - 1..*leaves });
        }
        let about = node.get_basic_info();
        if let Some(LogicalType::Variant(_)) = about.logical_type_ref() {
            return Err(Error::unsupported("Parquet type VARIANT"));
        }
        let repeated = match node.get_fields() {
            [only] if is_repeated(only) => only,
            _ => return Self::record(node, own, leaves),
        };
        let inside = if repeated.is_group() { repeated.get_fields() } else { &[] };
        // Older writers have no group between a list and its element, and say so by these names.
        let is_element = repeated.name() == "array" || repeated.name().strip_suffix("_tuple") == Some(node.name());
        match (about.converted_type(), inside) {
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [_, _]) => {
                Self::list(own, true, leaves, |within, leaves| Self::record(repeated, within, leaves))
            }
            (ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [element])
                if !is_element && !is_repeated(element) =>
            {
                Self::list(own, false, leaves, |within, leaves| Self::field(element, within, leaves))
            }
            (ConvertedType::LIST, _) => {
                Self::list(own, false, leaves, |within, leaves| Self::value(repeated, within, leaves))
            }
            _ => Self::record(node, own, leaves),
        }
    }

    /// Passes over the one level that each leaf has for a null or an empty list.
    fn skip(&self, definition: i16, leaves: &[Leaf], places: &mut [Place]) -> Result<()> {
        self.leaves.clone().try_for_each(|at| match leaves[at].definition(places[at]) == definition {
            true => leaves[at].take(&mut places[at]).map(drop),
            false => Err(inconsistent()),
        })
    }

    /// Takes the next value.
    pub fn take<'a>(&'a self, leaves: &'a [Leaf], places: &mut [Place]) -> Result<Item<'a>> {
        let first = self.leaves.start;
        let definition = leaves[first].definition(places[first]);
        if definition < self.defined {
            return self.skip(definition, leaves, places).map(|()| Item::Scalar(Scalar::Null));
        }
        match &self.form {
            Form::Leaf => leaves[first].take(&mut places[first]).map(Item::Scalar),
            Form::Record(fields) => {
                let fields = fields.iter().map(|(name, shape)| Ok((&**name, shape.take(leaves, places)?)));
                fields.collect::<Result<_>>().map(Item::Record)
            }
            Form::List { member, depth, is_map } => {
                let mut members = Vec::new();
                if definition == self.defined {
                    self.skip(definition, leaves, places)?;
                }
                while definition > self.defined
                    && (members.is_empty() || leaves[first].repetition(places[first]) == *depth)
                {
                    members.push(member.take(leaves, places)?);
                }
                Ok(if *is_map { Item::Map(members) } else { Item::List(members) })
            }
        }
    }
}
