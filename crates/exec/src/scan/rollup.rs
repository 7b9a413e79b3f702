//! Reads a rollup's pieces in the place of a table's segments, and takes deleted rows out of them.

use doric_columns::mask::{self, Mask};
use doric_columns::{Error as Damage, Field, Part, PartReader, Rows, Vector, simd};

use super::morsel::Origin;
use super::{Morsel, Scan};
use crate::aggregate::Measure;
use crate::{Context, Error, Result};

/// A segment this small costs next to nothing either way.
const FEW_ROWS: usize = 4 << 10;

#[derive(Debug, Clone)]
pub struct Rollup {
    /// The parts of these tables go with the scanned table's. One without a header is absent.
    pub bodies: usize,
    pub maps: usize,
    /// Each with its place among the scan's fields. If there are any, the first counts the rows.
    pub measures: Vec<(usize, Measure)>,
}

/// A piece without its segment's deleted rows.
pub(super) struct Corrected {
    /// Its rows that stand for nothing any more.
    pub empty: Mask,
    /// By field.
    pub measures: Vec<(usize, Vector)>,
}

impl Rollup {
    /// The work on the piece for a morsel, if there is one and that is less.
    pub(super) fn morsel(&self, context: Context, scan: &Scan, base: &Morsel) -> Option<Morsel> {
        let outline = Some(context.server.table(self.bodies).outline(base.part)).filter(|own| own.header.is_some())?;
        let mut piece = scan.morsel(base.part, outline);
        piece.origin = Origin::Piece(base.outline.deleted.as_ref().map(|own| (own.clone(), own.count_ones())));
        (piece.count() == 0 || piece.work() <= base.count().max(FEW_ROWS)).then_some(piece)
    }

    /// The table's columns that its measures are of.
    pub(super) fn sources(&self) -> impl Iterator<Item = &Field> {
        self.measures.iter().filter_map(|own| own.1.source.as_ref())
    }

    pub(super) fn correct(
        &self,
        scan: &Scan,
        piece: &PartReader,
        count: usize,
        [base, map]: &[Part; 2],
        deleted: &Mask,
    ) -> Result<Corrected> {
        let in_map = |error| Error::Storage(self.maps, error);
        let groups_of = |rows: &Rows| {
            let groups = map.read(&[Field::POSITION], |map| map.column(0, rows)).map_err(in_map)?;
            match simd::contains(groups.ints(), |group| group as usize >= count) {
                true => Err(in_map(Damage::Malformed("a map points past its piece"))),
                false => Ok(simd::map(groups.ints(), |group| group as u32)),
            }
        };
        let total = |measure: &Measure, rows: &Rows, groups: &[u32]| {
            let read = |field: &Field| base.read(std::slice::from_ref(field), |base| base.column(0, rows));
            measure.fold(&measure.shares(rows.count(), read).map_err(|error| scan.damage(error))?, groups, count)
        };
        let dead = mask::positions_in(deleted.as_raw_slice());
        let dead = Rows::Listed(&dead[..dead.partition_point(|&row| (row as usize) < deleted.len())]);
        let (dead_groups, mut live, mut measures) = (groups_of(&dead)?, None, Vec::new());
        for (field, measure) in &self.measures {
            let values = if measure.is_subtractable() {
                let all =
                    piece.column(*field, &Rows::Range(0..count)).map_err(|error| Error::Storage(self.bodies, error))?;
                Vector::from_ints(
                    simd::zip(all.ints(), total(measure, &dead, &dead_groups)?.ints(), i64::wrapping_sub),
                    None,
                )
            } else {
                if live.is_none() {
                    let rows: Vec<u32> = deleted.iter_zeros().map(|row| row as u32).collect();
                    live = Some((groups_of(&Rows::Listed(&rows))?, rows));
                }
                let (groups, rows) = live.as_ref().expect("it has just been read");
                total(measure, &Rows::Listed(rows), groups)?
            };
            measures.push((*field, values));
        }
        let mut empty = Mask::repeat(false, count);
        for group in dead_groups.into_iter().map(|group| group as usize) {
            empty.set(group, measures.first().is_none_or(|rows| rows.1.ints()[group] == 0));
        }
        Ok(Corrected { empty, measures })
    }
}
