//! Merges a large batch in slices of neighbouring keys. One is encoded on other threads while the next is merged, and
//! only so many stored rows are in memory, however wide they are.

use doric_columns::Batch;
use doric_columns::lookup::Probes;
use doric_columns::merge::Groups;
use doric_columns::segment::MAX_ROWS;

use super::commit::Form;
use super::keyed::Survey;
use super::small::SMALL_ROWS;
use super::writer::{Rest, Writer};
use crate::pg::locks::{Purpose, TableLock};
use crate::pg::snapshot::Snapshot;
use crate::settings;
use crate::store::Directory;
use crate::store::contents::Contents;

const SLICED_ROWS: usize = 16 * SMALL_ROWS;

impl Writer {
    fn keys_per_slice(&self, contents: &Contents) -> usize {
        let headers = contents.parts.iter().filter_map(|part| Some(contents.store.header(part.segment()?)));
        let (bytes, rows) =
            headers.fold((1, 1), |sum, own| (sum.0 + own.raw_bytes as usize, sum.1 + own.rows as usize));
        let whole_segments = MAX_ROWS
            * settings::threads()
            * self.definition.layout.buckets.as_ref().map_or(1, |own| own.count as usize);
        let is_read = !self.stores_rows_as_given();
        let fitting = if is_read { settings::load_buffer() / bytes.div_ceil(rows) } else { usize::MAX };
        whole_segments.min(fitting).max(SMALL_ROWS)
    }

    pub(super) fn may_slice(&self, rows: usize) -> bool {
        self.definition.model.merges() && rows >= SLICED_ROWS
    }

    /// A batch's rows by key, if it has enough keys to be sliced.
    pub(super) fn group_for_slices(&self, given: &Batch) -> Option<Groups> {
        let groups = self.may_slice(given.rows).then(|| Probes::of(&self.definition.keys_of(given), given.rows).0);
        groups.filter(|groups| groups.ends.len() >= SMALL_ROWS)
    }

    /// Returns the rows that must be merged again.
    pub(super) fn write_in_slices(&mut self, directory: &Directory, given: &Batch, arriving: &Groups) -> Option<Batch> {
        let (key_count, snapshot) = (Survey::count_keys(directory), Snapshot::latest());
        let survey = Survey::new(directory, key_count, &snapshot);
        let size = self.keys_per_slice(survey.reader.kept_contents());
        let store = |writer: &mut Self| writer.store_slices(directory, given, arriving, &survey, size);
        // Two batches whose slices took turns could each win keys that the other then waits for. So a batch takes all
        // that are free before another starts to, and before it waits.
        let rests = match arriving.ends.len() > size {
            true => TableLock::exclusive(self.table, Purpose::Publishing).during(|| store(self)),
            false => store(self),
        };
        (!rests.is_empty()).then(|| Batch::concat(&rests.into_iter().map(Rest::wait).collect::<Vec<_>>()))
    }

    fn store_slices(
        &mut self,
        directory: &Directory,
        given: &Batch,
        arriving: &Groups,
        survey: &Survey,
        size: usize,
    ) -> Vec<Rest> {
        let (mut earlier, mut rests, mut run, mut start) = (None, Vec::new(), None, 0);
        let ends = arriving.ends.chunks(size).map(|ends| Some(ends[ends.len() - 1] as usize));
        for end in ends.chain([None]) {
            let next = end.map(|end| {
                let rows = given.take(&arriving.rows[std::mem::replace(&mut start, end)..end]);
                let prepared = self.merge(directory, rows, Some(survey));
                self.start_encoding(prepared, true)
            });
            if let Some((prepared, job)) = std::mem::replace(&mut earlier, next) {
                // The slices make one run, unless each is dealt out to buckets.
                run = run.filter(|_| self.definition.layout.buckets.is_none());
                let form = Form::Segments(super::finish_job(job));
                rests.extend(self.store(directory, prepared, &form, &mut run));
            }
        }
        rests
    }
}
