//! Options as text, and how they follow changes to the table's columns.

use crate::{
    AGGREGATES, BUCKETS, Class, DELETE_COLUMN, DISTRIBUTED_BY, Function, Model, Name, Options, Problem,
    SEQUENCE_COLUMN, problem,
};

/// doric's options with their values as the user wrote them.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Settings(Vec<(String, Vec<u8>)>);

impl Settings {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.iter().find(|setting| setting.0 == name).map(|setting| setting.1)
    }

    /// Sets an option, or removes it.
    pub fn set(&mut self, name: &str, value: Option<&[u8]>) {
        match (self.0.iter().position(|setting| setting.0 == name), value) {
            (Some(index), Some(value)) => self.0[index].1 = value.to_vec(),
            (Some(index), None) => drop(self.0.remove(index)),
            (None, value) => self.0.extend(value.map(|value| (name.to_owned(), value.to_vec()))),
        }
    }

    /// Whether a change of this option on a partitioned table leaves its partitions alone.
    pub fn is_per_partition(name: &str) -> bool {
        [BUCKETS, DISTRIBUTED_BY].contains(&name)
    }

    /// Rewrites the options whose columns `edit` changes.
    fn edit_columns(&mut self, edit: impl Fn(&Name) -> Option<Name>) -> Result<(), Problem> {
        let options = Options::parse(self)?;
        for (option, names) in options.named_columns() {
            if names.iter().all(|&name| edit(name).as_ref() == Some(name)) {
                continue;
            }
            let spell = |name: &Name| {
                let column = edit(name)?.quoted();
                Some(match options.aggregate_of(name).filter(|_| option == AGGREGATES) {
                    Some(function) => [function.name().as_bytes(), b"(", &column, b")"].concat(),
                    None => column,
                })
            };
            let value = names.into_iter().filter_map(spell).collect::<Vec<_>>().join(&b", "[..]);
            self.set(option, Some(&value[..]).filter(|value| !value.is_empty()));
        }
        Ok(())
    }

    pub fn rename_column(&mut self, old: &Name, new: &Name) -> Result<(), Problem> {
        self.edit_columns(|name| Some(if name == old { new } else { name }.clone()))
    }

    /// Forgets a column, unless rows would be lost without it.
    pub fn drop_column(&mut self, column: &Name) -> Result<(), Problem> {
        let options = Options::parse(self)?;
        let refuse = |option: &str, hint: &str| {
            problem(
                Class::InvalidDefinition,
                format!("cannot drop column \"{column}\", which is in option \"{option}\""),
                hint,
            )
        };
        let replaces =
            |(function, _): &(Function, Name)| matches!(function, Function::Replace | Function::ReplaceIfNotNull);
        let key = options.key_option();
        match options.model {
            _ if options.sequence_column.as_ref() == Some(column) => refuse(SEQUENCE_COLUMN, "Reset the option first."),
            _ if options.delete_column.as_ref() == Some(column) => refuse(DELETE_COLUMN, "Reset the option first."),
            Model::Unique if options.key.contains(column) => refuse(key, "Rows could be lost. Change the key first."),
            Model::Aggregate if options.key == [column.clone()] => {
                refuse(key, "The table needs a key. Change it first.")
            }
            Model::Aggregate if options.key.contains(column) && options.aggregates.iter().any(replaces) => {
                refuse(key, "Merged rows would lose the values of a \"replace\" column. Drop that column first.")
            }
            _ => self.edit_columns(|name| (name != column).then(|| name.clone())),
        }
    }
}
