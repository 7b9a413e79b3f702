"""Commands that move a table to a new file keep its rows, its options and its model."""

from dataclasses import replace

import pytest

from harness import ledger, sqlstate
from harness.cluster import Cluster
from harness.inspection import access_method, file_path, options, summary
from harness.oracle import install_merge
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace

each_rewrite = pytest.mark.parametrize(
    "rewrite",
    [
        "ALTER TABLE t ALTER amount TYPE numeric(20,1)",
        "ALTER TABLE t ALTER k TYPE bigint USING 5000 - k",
        "ALTER TABLE t ALTER note TYPE varchar(40) USING upper(note)",
        "ALTER TABLE t SET TABLESPACE elsewhere",
        "ALTER TABLE t SET UNLOGGED",
    ],
)


@pytest.fixture(scope="module", autouse=True)
def _tablespace(cluster: Cluster) -> None:
    cluster.connect().run("CREATE TABLESPACE elsewhere LOCATION ''")


def assert_rewritten_whole(twin: Twin, rewrite: str) -> None:
    file, before = file_path(twin.doric), options(twin.doric)
    twin.run(rewrite)
    assert file_path(twin.doric) != file
    assert options(twin.doric) == before
    ledger.assert_intact_and_writable(twin)


@each_rewrite
def test_a_rewrite_keeps_everything(twin: Twin, model: Model, rewrite: str) -> None:
    ledger.create_filled(twin, ledger.table(model))
    assert_rewritten_whole(twin, rewrite)


@each_rewrite
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_a_rewrite_between_uncommitted_writes(twin: Twin, rewrite: str, ending: str) -> None:
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    twin.run("BEGIN", ledger.insert(1, 10), rewrite, ledger.insert(5, 2000), ending)
    ledger.assert_intact_and_writable(twin)


def test_set_logged(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, replace(ledger.table(model), persistence="UNLOGGED"))
    assert_rewritten_whole(twin, "ALTER TABLE t SET LOGGED")


def test_vacuum_full(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    assert_rewritten_whole(twin, "VACUUM FULL t")
    twin.run("BEGIN", ledger.insert(1, 9000), "ROLLBACK")
    assert_rewritten_whole(twin, "VACUUM FULL t")
    assert_rewritten_whole(twin, "VACUUM (FULL, FREEZE, ANALYZE) t")


def test_vacuum_full_under_an_old_snapshot(workspace: Workspace, twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    old = workspace.twin()
    # It has a snapshot but no lock on the table, so the rewrite goes ahead.
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twin.run(ledger.insert(2500, 6000), ledger.insert(1, 10), "VACUUM FULL t")
    ledger.assert_intact_and_writable(twin)
    old.assert_same("SELECT * FROM t")


def test_a_new_type_that_makes_unique_keys_equal_is_refused(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    twin.assert_both_fail("ALTER TABLE t ALTER k TYPE int8 USING k / 2", sqlstate.UNIQUE_VIOLATION)
    ledger.assert_intact_and_writable(twin)


def test_a_rewrite_that_fails_midway_changes_nothing(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.assert_both_fail(
        "ALTER TABLE t ALTER amount TYPE int USING amount / (k - 3999)", sqlstate.DIVISION_BY_ZERO
    )
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("note_type", ["text", "int"], ids=["with TOAST", "without TOAST"])
def test_heap_becomes_doric(twin: Twin, model: Model, note_type: str) -> None:
    table = replace(ledger.table(model), columns=f"k int, amount bigint, note {note_type}")
    insert = "INSERT INTO t SELECT k, k, k FROM generate_series({}) k"
    twin.run(table.create_heap, insert.format("1, 3000"), "DELETE FROM t WHERE k % 10 = 0")
    has_toast = twin.doric.value(
        "SELECT reltoastrelid <> 0 FROM pg_class WHERE oid = 't'::regclass"
    )
    assert has_toast == (note_type == "text")

    twin.doric.run(f"ALTER TABLE t SET ACCESS METHOD doric, SET ({table.options})")
    install_merge(twin.heap, table)
    assert summary(twin.doric).model == model
    twin.run(insert.format("2990, 3010"), "VACUUM FULL t")
    twin.assert_intact()


def test_heap_becomes_doric_without_options(twin: Twin) -> None:
    twin.run(Table(ledger.COLUMNS).create_heap, *ledger.mixed_inserts())
    twin.doric.run("ALTER TABLE t SET ACCESS METHOD doric")
    assert summary(twin.doric).model == Model.DUPLICATE
    ledger.assert_intact_and_writable(twin)


def test_a_heap_with_duplicates_cannot_become_unique(twin: Twin) -> None:
    twin.run(Table(ledger.COLUMNS).create_heap, *ledger.mixed_inserts())
    twin.doric.assert_fails(
        "ALTER TABLE t SET ACCESS METHOD doric, SET (unique_key = 'k')", sqlstate.UNIQUE_VIOLATION
    )
    assert access_method(twin.doric) == "heap"
    twin.assert_same("SELECT * FROM t")


def test_doric_becomes_heap(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run(
        "INSERT INTO t SELECT 0, 0, string_agg(md5(n::text), '') FROM generate_series(1, 999) n"
    )
    twin.doric.run("ALTER TABLE t SET ACCESS METHOD heap")
    assert access_method(twin.doric) == "heap"
    # Left behind, they would make the table's dump fail to restore.
    assert options(twin.doric) == {}
    twin.run("UPDATE t SET amount = -amount WHERE k < 50", "VACUUM FULL t")
    twin.assert_same("SELECT * FROM t")


@pytest.mark.parametrize(
    ("model", "key"), [(Model.DUPLICATE, "amount"), (Model.UNIQUE, "k, amount")]
)
def test_vacuum_full_after_a_change_of_key_under_an_old_snapshot(
    workspace: Workspace, twin: Twin, model: Model, key: str
) -> None:
    twin.create(Table("k int, amount int", model, "k"))
    twin.run("INSERT INTO t SELECT n, -n FROM generate_series(1, 10) n")
    workspace.connect().run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twin.doric.run(f"ALTER TABLE t SET ({model}_key = '{key}')", "VACUUM FULL t")
    twin.assert_intact()
