//! An index while a scan uses it.

use std::cell::OnceCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use doric_exec::Counters;
use pgrx::pg_sys::Oid;

use crate::index::Index;
use crate::pg::relation::{Lock, OpenRelation, Relation};
use crate::store::contents::Contents;
use crate::store::pieces::{Pieces, Shelves};
use crate::store::{Returns, Store};

pub struct UsedIndex {
    /// After an error it is PostgreSQL that closes it.
    open: ManuallyDrop<OpenRelation>,
    pub index: Index,
    pub counters: Arc<Counters>,
    /// Kept across rescans, so that a cursor that starts again gets its rows in the same order.
    pieces: OnceCell<[Pieces; 2]>,
}

impl UsedIndex {
    /// `None` if the index has been dropped or changed for the worse since the plan was made.
    pub fn open(table: Relation, oid: Oid) -> Option<Self> {
        let open = OpenRelation::try_open(oid, Lock::Read)?;
        let index = Index::of(table, *open).ok()?;
        Some(Self { open: ManuallyDrop::new(open), index, counters: Arc::default(), pieces: OnceCell::new() })
    }

    pub fn close(self) {
        drop(ManuallyDrop::into_inner(self.open));
    }

    /// The bodies of the pieces for a table's parts, or with `side` 1 their maps.
    pub fn pieces(&self, contents: &Contents, side: usize) -> &Pieces {
        let file = Store::of(self.index.relation);
        &self.pieces.get_or_init(|| Shelves::read(file).for_parts(file, self.index.signature, contents))[side]
    }

    /// Counts a scan, whose threads hand pins back through `returns`.
    pub fn start(&self, contents: &Contents, side: usize, returns: &Returns) -> &Pieces {
        self.index.relation.count(|counts| counts.numscans += i64::from(side == 0));
        let pieces = self.pieces(contents, side);
        pieces.returns.replace(returns.clone());
        pieces
    }
}
