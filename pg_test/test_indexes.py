"""B-trees find heap's rows whatever happens to the table, and enforce uniqueness."""

import pytest

from harness import ledger, shapes, sqlstate
from harness.constants import ROW_EXECUTOR
from harness.inspection import access_method
from harness.interleaving import vacuum_everything_dead
from harness.outcome import IN_ORDER
from harness.shapes import Shape
from harness.stage import Stage
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

# Each index, and queries that only it serves.
INDEXES = {
    "plain": (
        "(amount) INCLUDE (k)",
        ["SELECT * FROM t WHERE amount = 7", "SELECT amount, k FROM t WHERE amount >= 0"],
    ),
    "expression": ("(upper(note))", ["SELECT * FROM t WHERE upper(note) IS NULL"]),
    "partial": (
        "(note DESC) WHERE k % 2 = 0",
        ["SELECT * FROM t WHERE note > 'from' AND k % 2 = 0"],
    ),
}
INDEX_SCANS = {**ROW_EXECUTOR, "enable_seqscan": "off", "enable_bitmapscan": "off"}
BITMAP_SCANS = {**ROW_EXECUTOR, "enable_seqscan": "off", "enable_indexscan": "off"}


def create_indexes(twin: Twin, manner: str = "") -> None:
    for name, (definition, _) in INDEXES.items():
        twin.doric.run(f"CREATE INDEX {manner} {name} ON t {definition}")


def assert_indexes_agree(twin: Twin) -> None:
    with twin.doric.using(INDEX_SCANS):
        for name, (_, queries) in INDEXES.items():
            for query in queries:
                twin.doric.plan(query).assert_has(f"Scan using {name}")
                twin.assert_same(query)
        twin.assert_same("SELECT amount FROM t ORDER BY amount DESC LIMIT 40", IN_ORDER)
    with twin.doric.using(BITMAP_SCANS):
        twin.assert_same("SELECT * FROM t WHERE amount IN (7, 8) OR upper(note) = 'NOTE 500'")


def churn(twin: Twin, shape: Shape) -> None:
    twin.run(
        "UPDATE t SET amount = 7, note = NULL WHERE k % 13 = 0",
        "DELETE FROM t WHERE k % 10 = 7",
        shape.insert(1, 30),
        shape.insert(900, 2000),
    )


@shapes.each(*shapes.EVERY)
def test_indexes_follow_writes(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    create_indexes(twin)
    assert_indexes_agree(twin)
    for ending in ("ROLLBACK", "COMMIT"):
        twin.run("BEGIN")
        churn(twin, shape)
        assert_indexes_agree(twin)
        twin.run(ending)
    twin.doric.copy_in("COPY t FROM STDIN", b"9000\t7\tto copy\n")
    twin.heap.run("INSERT INTO t VALUES (9000, 7, 'to copy')")
    with twin.doric.using(INDEX_SCANS):
        # An update through the index that it changes must not meet its own rows.
        twin.assert_same_change("UPDATE t SET amount = amount + 1 WHERE amount > 5")
    assert_indexes_agree(twin)
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_indexes_survive_upkeep(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    churn(twin, shape)
    create_indexes(twin, "CONCURRENTLY")
    for upkeep in (
        "CALL doric.compact('t')",
        "VACUUM t",
        "REINDEX TABLE t",
        "REINDEX TABLE CONCURRENTLY t",
        "VACUUM FULL t",
        "ALTER TABLE t ALTER k TYPE int USING k + 0",
    ):
        twin.doric.run(upkeep)
        assert_indexes_agree(twin)
        churn(twin, shape)
    twin.run("TRUNCATE t")
    churn(twin, shape)
    assert_indexes_agree(twin)
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_vacuum_removes_dead_entries(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    create_indexes(twin)
    twin.run("DELETE FROM t WHERE k > 200")
    twin.compact()
    vacuum_everything_dead(twin.doric)
    assert twin.doric.value("SELECT reltuples FROM pg_class WHERE oid = 'plain'::regclass") == 200
    assert_indexes_agree(twin)


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize("upkeep", ["VACUUM t", "VACUUM FULL t", "REINDEX TABLE t"])
def test_an_old_snapshot_finds_its_rows(
    workspace: Workspace, twin: Twin, shape: Shape, upkeep: str
) -> None:
    shape.create(twin)
    create_indexes(twin)
    old = workspace.twin()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    churn(twin, shape)
    twin.compact()
    # These scans meet entries that are dead to them, and must leave them for the old snapshot.
    assert_indexes_agree(twin)
    twin.doric.run(upkeep)
    with old.doric.using(INDEX_SCANS):
        for _, queries in INDEXES.values():
            for query in queries:
                old.assert_same(query)
    assert_indexes_agree(twin)


@shapes.each(*shapes.FEW)
def test_a_build_counts_only_live_rows_as_duplicates(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("UPDATE t SET note = 'note 1' WHERE k = 2")
    twin.assert_both_fail("ALTER TABLE t ADD UNIQUE (note)", sqlstate.UNIQUE_VIOLATION)
    twin.assert_both_fail("ALTER TABLE t ADD PRIMARY KEY (amount)", sqlstate.UNIQUE_VIOLATION)
    twin.run("BEGIN", "DELETE FROM t WHERE k = 1", shape.insert(2000, 2005))
    twin.run("UPDATE t SET amount = 7 WHERE k < 50", "ALTER TABLE t ADD UNIQUE (note)")
    create_indexes(twin)
    twin.run("COMMIT")
    assert_indexes_agree(twin)


@shapes.each(*shapes.FEW)
def test_a_concurrent_build_takes_in_concurrent_writes(workspace: Workspace, shape: Shape) -> None:
    stage = Stage(workspace)
    shape.create(stage.twin)
    for n, (name, (definition, _)) in enumerate(INDEXES.items()):
        # The build waits for a before its first scan, and for b before its second.
        stage.play(f"""
            a: BEGIN; UPDATE t SET amount = 7 WHERE k < 20
            builder: CREATE INDEX CONCURRENTLY {name} ON t {definition}  -- waits
            b: BEGIN; {shape.insert(2000 + n, 3500)}; DELETE FROM t WHERE k = {107 + n}
            a: COMMIT
            a: UPDATE t SET note = NULL, amount = 7 WHERE k = {500 + n}
            b: COMMIT""")
    assert_indexes_agree(stage.twin)


@shapes.each(*shapes.FEW, *shapes.WITH_PRIMARY_KEY)
def test_unique_constraints(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("ALTER TABLE t ADD UNIQUE (note)")
    insert = f"INSERT INTO t {{}} {shape.merge()}"
    for statement in (
        insert.format("VALUES (9000, 0, 'note 1')"),
        insert.format("VALUES (2, 0, 'note 1')"),
        insert.format("VALUES (9000, 0, 'twin'), (9001, 0, 'twin')"),
        insert.format("SELECT n, 0, n % 1999 FROM generate_series(5001, 7000) n"),
        "UPDATE t SET note = 'note 1' WHERE k = 2",
        "UPDATE t SET note = (k % 1199)::text",
    ):
        twin.assert_both_fail(statement, sqlstate.UNIQUE_VIOLATION)
    if shape.primary_key:
        twin.assert_both_fail("INSERT INTO t VALUES (NULL)", sqlstate.NOT_NULL_VIOLATION)
    # A row does not collide with its own older version, nor with a deleted row.
    twin.assert_same_change("UPDATE t SET amount = amount + 1", "DELETE FROM t WHERE k = 1")
    twin.assert_same_change(insert.format("VALUES (9000, 0, 'note 1')"))
    for rows in (shapes.rows(2, 5), shapes.rows(2, 1500)):
        if shape.model is Model.DUPLICATE:
            twin.assert_both_fail(insert.format(rows), sqlstate.UNIQUE_VIOLATION)
        else:
            twin.assert_same_change(insert.format(rows))
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_a_deferrable_constraint(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("UPDATE t SET amount = k", "ALTER TABLE t ADD UNIQUE (amount) DEFERRABLE")
    twin.assert_same_change("UPDATE t SET amount = amount + 1")
    clash = "UPDATE t SET amount = 10 WHERE k = 1"
    twin.assert_both_fail(clash, sqlstate.UNIQUE_VIOLATION)
    twin.run("BEGIN", "SET CONSTRAINTS ALL DEFERRED", clash, "UPDATE t SET note = '' WHERE k = 1")
    twin.assert_both_fail("COMMIT", sqlstate.UNIQUE_VIOLATION)
    twin.run("BEGIN", "SET CONSTRAINTS ALL DEFERRED", clash, "DELETE FROM t WHERE k = 9")
    twin.compact()
    twin.run("COMMIT")
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_an_exclusion_constraint(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("ALTER TABLE t ADD EXCLUDE USING btree (note WITH =)")
    twin.assert_both_fail("UPDATE t SET note = 'note 1' WHERE k = 2", sqlstate.EXCLUSION_VIOLATION)
    twin.assert_same_change("UPDATE t SET amount = 0 WHERE k < 50")


def test_a_new_partition_inherits_an_exclusion_constraint(twin: Twin) -> None:
    table = Table("k int, v int, EXCLUDE USING btree (k WITH =, v WITH =)")
    twin.create_without_merge(table, "PARTITION BY RANGE (k)")
    twin.run("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    assert access_method(twin.doric, "low") == "doric"
    twin.assert_same_change("INSERT INTO t VALUES (1, 1), (1, 2)")
    for statement in ("INSERT INTO t VALUES (1, 1)", "UPDATE t SET v = 1 WHERE v = 2"):
        twin.assert_both_fail(statement, sqlstate.EXCLUSION_VIOLATION)
    twin.assert_intact("low")


def test_indexes_outlive_a_change_of_access_method(twin: Twin, model: Model) -> None:
    table = ledger.table(model)
    twin.run(table.create_heap, f"INSERT INTO t {shapes.rows(1, 3000)}")
    twin.run("ALTER TABLE t ADD PRIMARY KEY (k)")
    create_indexes(twin)
    twin.doric.run(f"ALTER TABLE t SET ACCESS METHOD doric, SET ({table.options})")
    assert access_method(twin.doric) == "doric"
    twin.assert_both_fail("UPDATE t SET k = 1 WHERE k = 2", sqlstate.UNIQUE_VIOLATION)
    twin.run("UPDATE t SET amount = 7 WHERE k < 50")
    assert_indexes_agree(twin)
    twin.doric.run("ALTER TABLE t SET ACCESS METHOD heap")
    assert_indexes_agree(twin)


def test_an_index_across_segments(twin: Twin) -> None:
    shape = Shape(Model.UNIQUE)
    shape.create(twin, keys=70_000)
    twin.run("DELETE FROM t WHERE k % 3 = 0")
    twin.doric.run("SET min_parallel_table_scan_size = 0", "CREATE INDEX ON t (note)")
    twin.run(shape.insert(65_000, 67_000))
    twin.compact()
    twin.doric.configure(INDEX_SCANS)
    twin.assert_same("SELECT count(*), sum(hashtext(t::text)) FROM t WHERE note > ''")


def test_reading_an_unused_ctid_does_not_hide_its_later_row(
    workspace: Workspace, twin: Twin
) -> None:
    twin.create(Table("k int PRIMARY KEY, v int"))
    twin.run("INSERT INTO t VALUES (1, 1)")
    probe = "SELECT * FROM t WHERE ctid = '(0,2)'"
    twin.assert_same(probe)
    other = workspace.twin()
    other.run("INSERT INTO t VALUES (2, 2)")
    assert other.doric.rows(probe) == [(2, 2)]
    # Had the first scan taken the row for dead, it would have killed the entry for the second.
    for reader in (twin, other):
        reader.doric.configure(INDEX_SCANS)
        reader.doric.plan("SELECT * FROM t WHERE k = 2").assert_has("Scan using t_pkey")
        reader.assert_same("SELECT * FROM t WHERE k = 2")
    other.assert_both_fail("INSERT INTO t VALUES (2, 3)", sqlstate.UNIQUE_VIOLATION)
    twin.assert_intact()


@shapes.each(*shapes.WITH_PRIMARY_KEY)
def test_many_updates_of_a_few_rows(workspace: Workspace, twin: Twin, shape: Shape) -> None:
    """Their versions fill leaf pages, from which B-trees then delete entries bottom-up."""
    shape.create(twin)
    create_indexes(twin)
    twin.run("SET synchronous_commit = off")
    updates = """DO $$BEGIN FOR n IN 1..500 LOOP
                     UPDATE t SET amount = 7 + n / 400 WHERE k = 500 + n % 3;
                     IF n % 10 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
                 END LOOP; END$$"""
    twin.run(updates, updates)
    old = workspace.twin()
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twin.run(updates, "UPDATE t SET amount = 9 WHERE k = 501")
    by_key = "SELECT * FROM t WHERE k BETWEEN 400 AND 600"
    for reader in (twin, old):
        assert_indexes_agree(reader)
        with reader.doric.using(INDEX_SCANS):
            reader.doric.plan(by_key).assert_has("Scan using t_pkey")
            reader.assert_same(by_key)
    twin.assert_intact()
