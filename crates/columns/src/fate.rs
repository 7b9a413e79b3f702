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

#[cfg(test)]
mod tests {
    use super::*;

    const UPSERT: Role = Role::Upsert { has_sequence: true };
    const UPDATE: Role = Role::Update { has_sequence: true };
    const DELETE: Role = Role::Delete { has_sequence: true };
    const TOMBSTONE: Role = Role::Tombstone { is_expired: false };

    /// Each row's role and sequence value.
    struct History<'a>(&'a [(Role, Option<i32>)]);

    impl Facts for History<'_> {
        fn role(&self, row: u32) -> Role {
            self.0[row as usize].0
        }

        fn is_behind(&self, row: u32, other: u32) -> bool {
            self.0[row as usize].1 < self.0[other as usize].1
        }

        fn is_worth_remembering(&self, row: u32) -> bool {
            self.0[row as usize].1.is_some()
        }
    }

    fn of_one_key(rows: &[(Role, Option<i32>)]) -> Result<Fates, u32> {
        Fates::of(&Groups::one((0..rows.len() as u32).collect()), &History(rows))
    }

    #[track_caller]
    fn assert_fate(rows: &[(Role, Option<i32>)], fate: Fate, kept: &[u32]) {
        assert_eq!(of_one_key(rows).map(|fates| (fates.of_keys, fates.kept.rows)), Ok((vec![fate], kept.to_vec())));
    }

    #[test]
    fn a_late_row_changes_nothing_and_a_tie_goes_to_the_last() {
        assert_fate(&[(Role::Stored, Some(5)), (UPSERT, Some(4)), (DELETE, None)], Fate::Unchanged, &[]);
        assert_fate(&[(Role::Stored, Some(5)), (UPSERT, Some(5)), (UPSERT, Some(4))], Fate::Lives, &[0, 1]);
    }

    #[test]
    fn a_tombstone_keeps_late_rows_out_until_it_expires() {
        assert_fate(&[(DELETE, Some(5)), (UPSERT, Some(4))], Fate::Buried, &[0]);
        assert_fate(&[(TOMBSTONE, Some(5)), (UPSERT, Some(4))], Fate::Unchanged, &[]);
        assert_fate(&[(TOMBSTONE, Some(5)), (UPSERT, Some(5))], Fate::Lives, &[1]);
        assert_fate(&[(Role::Tombstone { is_expired: true }, Some(5)), (UPSERT, Some(4))], Fate::Lives, &[1]);
        assert_fate(&[(Role::Stored, None), (DELETE, None)], Fate::Gone, &[]);
    }

    #[test]
    fn a_row_without_a_sequence_value_goes_by_the_key_s() {
        let (upsert, delete) = (Role::Upsert { has_sequence: false }, Role::Delete { has_sequence: false });
        assert_fate(&[(Role::Stored, Some(5)), (upsert, None), (UPSERT, Some(4))], Fate::Lives, &[0, 1]);
        assert_fate(&[(Role::Stored, Some(5)), (delete, None)], Fate::Buried, &[0, 1]);
        assert_fate(&[(TOMBSTONE, Some(5)), (upsert, None)], Fate::Unchanged, &[]);
    }

    #[test]
    fn an_update_needs_a_live_row_unless_it_is_late() {
        assert_eq!(of_one_key(&[(UPDATE, Some(1))]).err(), Some(0));
        assert_eq!(of_one_key(&[(Role::Stored, Some(1)), (DELETE, Some(2)), (UPDATE, Some(3))]).err(), Some(2));
        assert_fate(&[(TOMBSTONE, Some(5)), (UPDATE, Some(4))], Fate::Unchanged, &[]);
    }

    #[test]
    fn a_deletion_divides_a_key_s_lives() {
        let rows = [(Role::Stored, Some(1)), (UPDATE, Some(2)), (DELETE, Some(3)), (UPSERT, Some(4))];
        assert_fate(&rows, Fate::Lives, &[3]);
        let fates = of_one_key(&rows).expect("the update has a row");
        assert!(fates.updates && fates.deletes);
        assert!(fates.lives().iter().eq([&[0, 1][..], &[3]]));
    }
}
