//! Finds many keys' rows in a table, on threads.

use doric_columns::lookup::{Match, Probes};
use doric_columns::{Batch, ColumnId, Field, Kind, Part, Rows, Scalar};

use crate::threads::{self, Runner};
use crate::{Error, Outline, Result, Server};

/// The live rows of one part that have one of the keys.
pub struct Hits {
    pub part: usize,
    /// By ascending position.
    pub matches: Vec<Match>,
    pub ids: Vec<i64>,
    pub values: Batch,
}

pub struct Search<'a> {
    pub probes: &'a Probes,
    pub key_fields: &'a [Field],
    /// What to read of the rows that are found.
    pub value_fields: &'a [Field],
}

impl Search<'_> {
    /// Searches the server's table 0. The result is in the order of its parts.
    pub fn run(&self, server: &dyn Server) -> Result<Vec<Hits>> {
        let (table, mut hits) = (server.table(0), Vec::new());
        let (mut dense, ids) = (Vec::new(), Field { id: ColumnId::ROW_ID, kind: Kind::Int, missing: Scalar::Null });
        for at in 0..table.parts() {
            let outline = table.outline(at);
            match outline.header.as_ref().and_then(|header| self.probes.few_candidates(header)) {
                None => dense.push((at, outline)),
                Some(rows) if rows.is_empty() => {}
                // A helper would need every page to be fetched for it.
                Some(rows) => {
                    server.poll();
                    hits.extend(self.in_part(at, &table.open(at), &outline, &Rows::of_positions(&rows))?);
                }
            }
        }
        let mut found: Vec<Vec<Hits>> = (0..server.threads().min(dense.len()).max(1)).map(|_| Vec::new()).collect();
        let mut dense = dense.into_iter();
        let open = |runner: Runner| {
            let (at, outline) = dense.next()?;
            let part = table.open(at);
            if runner == Runner::Helper {
                part.fetch(self.key_fields.iter().chain(self.value_fields).chain([&ids]));
            }
            Some((at, part, outline))
        };
        threads::run(server, &mut found, open, |found, (at, part, outline), _| {
            found.extend(self.in_part(at, &part, &outline, &Rows::Range(0..outline.rows))?);
            Ok(())
        })?;
        hits.extend(found.into_iter().flatten());
        hits.sort_unstable_by_key(|own| own.part);
        Ok(hits)
    }

    fn in_part(&self, at: usize, part: &Part, outline: &Outline, rows: &Rows) -> Result<Option<Hits>> {
        let read = || {
            let mut matches = self.probes.find(part, self.key_fields, rows)?;
            outline.deleted.as_ref().inspect(|deleted| matches.retain(|own| !deleted[own.position as usize]));
            if matches.is_empty() {
                return Ok(None);
            }
            let positions: Vec<u32> = matches.iter().map(|own| own.position).collect();
            let rows = Rows::of_positions(&positions);
            part.read(self.value_fields, |reader| {
                let values = reader.batch(&rows)?.map(doric_columns::Vector::owned);
                Ok(Some(Hits { part: at, matches, ids: reader.row_ids(&rows)?, values }))
            })
        };
        read().map_err(|error| Error::Storage(0, error))
    }
}
