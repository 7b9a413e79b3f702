//! Decides what becomes of each key, given rows that may come too late, delete it, or need it to exist.

use crate::merge::Groups;

/// What a row does to its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Stored,
    /// A stored deletion, which keeps out late rows until it has expired.
    Tombstone {
        is_expired: bool,
    },
    /// Without a sequence value of its own, a row leaves the key's as it is.
    Upsert {
        has_sequence: bool,
    },
    /// As `Upsert`, for a key that must have a row.
    Update {
        has_sequence: bool,
    },
    Delete {
        has_sequence: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// All that arrived came too late.
    Unchanged,
    Lives,
    /// It is deleted, and gets a tombstone.
    Buried,
    Gone,
}

/// What is known of the rows, by number.
pub trait Facts {
    fn role(&self, row: u32) -> Role;

    /// Whether a row's sequence value is below another's.
    fn is_behind(&self, row: u32, other: u32) -> bool;

    /// Whether a tombstone with this row's sequence value could keep any row out.
    fn is_worth_remembering(&self, row: u32) -> bool;
}

#[derive(Debug, Default)]
pub struct Fates {
    pub of_keys: Vec<Fate>,
    /// For each key that gets a row or a tombstone, the rows that merge into it.
    pub kept: Groups,
    /// The rows that made up a key's row before a later one deleted it, if one of them arrived.
    pub ended: Groups,
    /// Whether a row has met a live one without deleting it, and whether any row deletes.
    pub updates: bool,
    pub deletes: bool,
}

impl Fate {
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Lives | Self::Buried)
    }
}

impl Fates {
    /// Each group is a key's stored row, if it has one, and its rows in their order of arrival. The error is the
    /// earliest update of a key that has no row.
    pub fn of(groups: &Groups, facts: &impl Facts) -> Result<Self, u32> {
        let (keys, mut life) = (groups.ends.len(), Vec::new());
        let mut fates =
            Self { of_keys: Vec::with_capacity(keys), kept: Groups::with_room_for(keys), ..Self::default() };
        let stray = groups.iter().filter_map(|group| fates.add(group, facts, &mut life).err()).min();
        stray.map_or(Ok(fates), Err)
    }

    fn add(&mut self, group: &[u32], facts: &impl Facts, life: &mut Vec<u32>) -> Result<(), u32> {
        // The row that has the key's sequence value, and the last that has changed the key.
        let (mut latest, mut winner) = (None, None);
        life.clear();
        for &row in group {
            let role = facts.role(row);
            let (has_sequence, deletes) = match role {
                Role::Stored | Role::Tombstone { .. } => {
                    life.extend((role == Role::Stored).then_some(row));
                    latest = Some(row).filter(|_| role != Role::Tombstone { is_expired: true });
                    continue;
                }
                // A new row has a sequence value, if only the default.
                Role::Upsert { has_sequence } => (has_sequence || life.is_empty(), false),
                Role::Update { has_sequence } => (has_sequence, false),
                Role::Delete { has_sequence } => (has_sequence, true),
            };
            self.updates |= !deletes && !life.is_empty();
            self.deletes |= deletes;
            if has_sequence && latest.is_some_and(|latest| facts.is_behind(row, latest)) {
                continue;
            }
            match role {
                Role::Update { .. } if life.is_empty() => return Err(row),
                _ if !deletes => life.push(row),
                _ if winner.is_some() && !life.is_empty() => self.ended.push(life.drain(..)),
                _ => life.clear(),
            }
            (latest, winner) = (if has_sequence { Some(row) } else { latest }, Some(row));
        }
        self.of_keys.push(match (winner, latest) {
            (None, _) => Fate::Unchanged,
            _ if !life.is_empty() => {
                self.kept.push(life.iter().copied());
                Fate::Lives
            }
            (Some(deletion), Some(latest)) if facts.is_worth_remembering(latest) => {
                self.kept.push((latest != deletion).then_some(latest).into_iter().chain([deletion]));
                Fate::Buried
            }
            _ => Fate::Gone,
        });
        Ok(())
    }

    /// For each of [`Self::kept`], whether it is a tombstone.
    pub fn burials(&self) -> impl Iterator<Item = bool> {
        self.of_keys.iter().filter(|fate| fate.is_stored()).map(|&fate| fate == Fate::Buried)
    }

    /// The rows of every life that a key has had.
    pub fn lives(&self) -> Groups {
        let mut lives = self.ended.clone();
        self.kept.iter().zip(self.burials()).filter(|own| !own.1).for_each(|own| lives.push(own.0.iter().copied()));
        lives
    }
}
