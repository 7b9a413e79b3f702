//! Open relations and their columns.

use std::ops::Deref;
use std::ptr::NonNull;

use doric_options::Name;
use pgrx::pg_sys::{self, Oid};

use super::catalog::Type;
use super::node::Node;
use super::{c_bytes, c_text, version};

/// A relation that somebody holds open.
#[derive(Debug, Clone, Copy)]
pub struct Relation(NonNull<pg_sys::RelationData>);

/// A relation that we opened. Its lock stays until the transaction ends.
pub struct OpenRelation(Relation);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Lock {
    /// The transaction has a lock already.
    Held = pg_sys::NoLock,
    Read = pg_sys::AccessShareLock,
    Write = pg_sys::RowExclusiveLock,
    /// Excludes VACUUM, but no reader or writer.
    Maintenance = pg_sys::ShareUpdateExclusiveLock,
    Exclusive = pg_sys::AccessExclusiveLock,
}

/// The columns of a table or a slot.
#[derive(Debug, Clone, Copy)]
pub struct Descriptor(pg_sys::TupleDesc);

/// A column that has not been dropped.
#[derive(Clone, Copy)]
pub struct Column<'a>(pub &'a pg_sys::FormData_pg_attribute);

impl OpenRelation {
    pub fn open(oid: Oid, lock: Lock) -> Self {
        // SAFETY: it opens the relation or raises an error.
        Self(unsafe { Relation::from_raw(pg_sys::relation_open(oid, lock as i32)) })
    }

    /// `None` if the relation has been dropped.
    pub fn try_open(oid: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: it opens the relation or returns null.
        NonNull::new(unsafe { pg_sys::try_relation_open(oid, lock as i32) }).map(|raw| Self(Relation(raw)))
    }

    /// `None` if the relation has been dropped, or if its lock would have to be waited for.
    pub fn open_if_free(oid: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: a plain lock.
        unsafe { pg_sys::ConditionalLockRelationOid(oid, lock as i32) }.then(|| Self::try_open(oid, Lock::Held))?
    }
}

impl Deref for OpenRelation {
    type Target = Relation;

    fn deref(&self) -> &Relation {
        &self.0
    }
}

impl Drop for OpenRelation {
    fn drop(&mut self) {
        // SAFETY: we opened it.
        super::unless_unwinding(|| unsafe { pg_sys::relation_close(self.0.raw(), Lock::Held as i32) });
    }
}

impl Relation {
    /// # Safety
    /// `raw` stays open while the result is used.
    pub unsafe fn from_raw(raw: pg_sys::Relation) -> Self {
        Self(NonNull::new(raw).expect("a relation is not null"))
    }

    pub fn raw(self) -> pg_sys::Relation {
        self.0.as_ptr()
    }

    /// A copy, since an invalidation can replace the original at any lock.
    pub fn class(self) -> pg_sys::FormData_pg_class {
        // SAFETY: the relation is open.
        unsafe { *(*self.raw()).rd_rel }
    }

    pub fn oid(self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).rd_id }
    }

    /// The table whose new contents this one holds during a rewrite, or else this one.
    pub fn owner_oid(self) -> Oid {
        Some(self.class().relrewrite).filter(|&original| original != pg_sys::InvalidOid).unwrap_or(self.oid())
    }

    /// The name that users know it by.
    pub fn name(self) -> String {
        // SAFETY: it returns a C string or null.
        unsafe { c_text(pg_sys::get_rel_name(self.owner_oid())) }
    }

    pub fn is_partitioned(self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn is_index(self) -> bool {
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&(self.class().relkind as u8))
    }

    /// Whether it is a doric table or materialized view with storage of its own.
    pub fn is_doric(self) -> bool {
        // SAFETY: the relation is open.
        std::ptr::eq(unsafe { (*self.raw()).rd_tableam }, crate::table_am::routine())
    }

    pub fn is_temporary(self) -> bool {
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
    }

    /// Whether it is another session's temporary table, whose pages we cannot see.
    pub fn is_foreign_temporary(self) -> bool {
        // SAFETY: the relation is open.
        self.is_temporary() && unsafe { !(*self.raw()).rd_islocaltemp }
    }

    /// The `RelationNeedsWAL` macro.
    pub fn needs_wal(self) -> bool {
        // SAFETY: the relation is open.
        let (relation, level) = unsafe { (&*self.raw(), pg_sys::wal_level) };
        let is_new = relation.rd_createSubid != 0 || relation.rd_firstRelfilelocatorSubid != 0;
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
            && (level >= pg_sys::WalLevel::WAL_LEVEL_REPLICA as i32 || !is_new)
    }

    pub fn blocks(self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.raw(), pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    pub fn descriptor(self) -> Descriptor {
        // SAFETY: the relation is open.
        Descriptor(unsafe { (*self.raw()).rd_att })
    }

    pub fn triggers(self) -> Option<pg_sys::TriggerDesc> {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).trigdesc.as_ref().copied() }
    }

    /// The numbers of the columns that one is computed from, if it is a stored generated column.
    pub fn inputs_of(self, column: Column) -> Option<Vec<i16>> {
        (column.0.attgenerated as u8 == pg_sys::ATTRIBUTE_GENERATED_STORED).then(|| {
            // SAFETY: the relation is open. The new file of a rewrite has no expressions.
            let expression = Node::at(unsafe { pg_sys::build_column_default(self.raw(), column.number().into()) });
            let read = expression.into_iter().flat_map(Node::find_all::<pg_sys::Var>);
            read.map(|var| var.varattno).filter(|&number| number > 0).collect()
        })
    }

    /// Autovacuum and automatic ANALYZE go by these counts.
    pub fn count_changes(self, [inserted, updated, deleted]: [usize; 3]) {
        // SAFETY: the relation is open. The first call makes this subtransaction's counts, if any are kept.
        unsafe {
            pg_sys::pgstat_count_heap_insert(self.raw(), inserted as i64);
            if let Some(own) = (*self.raw()).pgstat_info.as_ref().and_then(|status| status.trans.as_mut()) {
                own.tuples_updated += updated as i64;
                own.tuples_deleted += deleted as i64;
            }
        }
    }

    pub fn has_insert_rule(self) -> bool {
        // SAFETY: the relation is open, and its rules are as many as it says.
        unsafe {
            let Some(all) = (*self.raw()).rd_rules.as_ref() else { return false };
            (0..all.numLocks as usize).any(|at| (**all.rules.add(at)).event == pg_sys::CmdType::CMD_INSERT)
        }
    }

    pub fn index_oids(self) -> Vec<Oid> {
        // SAFETY: the relation is open, and the result is our own copy of a list of OIDs.
        unsafe {
            let list = pg_sys::RelationGetIndexList(self.raw());
            let indexes = super::node::oids(list);
            pg_sys::list_free(list);
            indexes
        }
    }

    pub fn indexes(self, lock: Lock) -> Vec<OpenRelation> {
        self.index_oids().into_iter().map(|index| OpenRelation::open(index, lock)).collect()
    }

    /// An index's row of `pg_index`. An invalidation can change it at any lock.
    pub fn index_row(&self) -> &pg_sys::FormData_pg_index {
        // SAFETY: the relation is open.
        unsafe { (*self.raw()).rd_index.as_ref() }.expect("the relation is an index")
    }

    /// Adds to the counts that `pg_stat_all_tables` shows.
    pub fn count(self, add: impl FnOnce(&mut pg_sys::PgStat_TableCounts)) {
        // SAFETY: the relation is open. This is the `pgstat_should_count_relation` macro.
        unsafe {
            if (*self.raw()).pgstat_info.is_null() && (*self.raw()).pgstat_enabled {
                pg_sys::pgstat_assoc_relation(self.raw());
            }
            if let Some(status) = (*self.raw()).pgstat_info.as_mut() {
                add(&mut status.counts);
            }
        }
    }

    /// The partitioned tables above it, nearest first.
    pub fn ancestors(self) -> Vec<Oid> {
        if !self.class().relispartition {
            return Vec::new();
        }
        // SAFETY: it returns a list of OIDs.
        super::node::oids(unsafe { version::get_partition_ancestors(self.oid()) })
    }
}

impl Descriptor {
    /// # Safety
    /// `raw` stays valid while the result is used.
    pub unsafe fn from_raw(raw: pg_sys::TupleDesc) -> Self {
        Self(raw)
    }

    pub fn raw(self) -> pg_sys::TupleDesc {
        self.0
    }

    fn count(self) -> i16 {
        // SAFETY: the descriptor is valid.
        unsafe { (*self.0).natts as i16 }
    }

    pub fn columns<'a>(self) -> impl Iterator<Item = Column<'a>> {
        (1..=self.count()).filter_map(move |number| self.column(number))
    }

    pub fn column<'a>(self, number: i16) -> Option<Column<'a>> {
        let index = (1..=self.count()).contains(&number).then(|| number as usize - 1)?;
        // SAFETY: the descriptor is valid, and the index is below its count.
        let attribute = unsafe { version::attribute(self.0, index) };
        (!attribute.attisdropped).then_some(Column(attribute))
    }

    pub fn constraints(self) -> Option<pg_sys::TupleConstr> {
        // SAFETY: the descriptor is valid.
        unsafe { (*self.0).constr.as_ref().copied() }
    }
}

impl Column<'_> {
    pub fn number(self) -> i16 {
        self.0.attnum
    }

    pub fn name(self) -> Name {
        // SAFETY: a name ends with a zero byte.
        Name(unsafe { c_bytes(self.0.attname.data.as_ptr()) }.to_vec())
    }

    pub fn is_generated(self) -> bool {
        self.0.attgenerated != 0
    }

    pub fn has_name(self, name: &Name) -> bool {
        // SAFETY: a name ends with a zero byte.
        name.0 == unsafe { c_bytes(self.0.attname.data.as_ptr()) }
    }

    pub fn data_type(self) -> Type {
        Type { oid: self.0.atttypid, modifier: self.0.atttypmod, collation: self.0.attcollation }
    }
}
