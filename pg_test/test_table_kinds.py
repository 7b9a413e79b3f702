"""The other ways to make a doric table: temporary, unlogged, from a query, alike, partitioned."""

from dataclasses import replace

import pytest

from harness import ledger
from harness.constants import EAGER_PARALLELISM
from harness.inspection import access_method, options, summary
from harness.oracle import create_oracle, install_merge
from harness.session import Session
from harness.sqlstate import CHECK_VIOLATION, OBJECT_NOT_IN_PREREQUISITE_STATE
from harness.table import Model, Table
from harness.twin import Twin
from harness.workspace import Workspace


@pytest.mark.parametrize("persistence", ["TEMPORARY", "UNLOGGED"])
def test_tables_without_wal(twin: Twin, model: Model, persistence: str) -> None:
    ledger.create_filled(twin, replace(ledger.table(model), persistence=persistence))
    twin.compact()
    twin.run("VACUUM ANALYZE t")
    ledger.assert_intact_and_writable(twin)


@pytest.mark.parametrize("persistence", ["TEMPORARY", "UNLOGGED"])
def test_changes_and_indexes_without_wal(twin: Twin, model: Model, persistence: str) -> None:
    ledger.create_changed(twin, replace(ledger.table(model), persistence=persistence))
    ledger.assert_intact_with_index(twin)
    twin.compact()
    twin.run("VACUUM t")
    ledger.assert_intact_and_changeable(twin)


def test_a_temporary_tables_index_is_emptied_on_commit(twin: Twin, model: Model) -> None:
    table = replace(ledger.table(model), persistence="TEMPORARY")
    twin.doric.run(f"{table.create_doric} ON COMMIT DELETE ROWS")
    twin.heap.run(f"{table.create_heap} ON COMMIT DELETE ROWS")
    install_merge(twin.heap, table)
    ledger.create_index(twin)
    for ending in ("COMMIT", "ROLLBACK", "COMMIT"):
        twin.run("BEGIN", *ledger.mixed_inserts(), *ledger.mixed_changes())
        ledger.assert_intact_with_index(twin)
        twin.run("SELECT FROM t FOR UPDATE", ending)
        ledger.assert_intact_with_index(twin)


@pytest.mark.parametrize("ending", ["", "DISCARD TEMP;"], ids=["on commit", "discarded"])
def test_a_temporary_table_ends_with_changes_pending(session: Session, ending: str) -> None:
    table = replace(ledger.table(Model.UNIQUE), persistence="TEMPORARY")
    for _ in range(2):
        session.run("BEGIN", f"{table.create_doric} ON COMMIT DROP", "CREATE INDEX ON t (amount)")
        session.run(*ledger.mixed_inserts(), *ledger.mixed_changes(), f"{ending} COMMIT")
        assert session.value("SELECT to_regclass('t')") is None


def test_a_temporary_table_larger_than_its_buffers(twin: Twin) -> None:
    twin.run("SET temp_buffers = '800kB'")
    twin.create(replace(ledger.table(Model.DUPLICATE), persistence="TEMPORARY"))
    twin.run(ledger.insert(1, 140_000))
    twin.assert_same("SELECT k % 5, max(note), sum(amount) FROM t GROUP BY 1")


def test_a_temporary_table_is_emptied_on_commit(twin: Twin, model: Model) -> None:
    table = replace(ledger.table(model), persistence="TEMPORARY")
    twin.doric.run(f"{table.create_doric} ON COMMIT DELETE ROWS")
    twin.heap.run(f"{table.create_heap} ON COMMIT DELETE ROWS")
    install_merge(twin.heap, table)
    for _ in range(2):
        twin.run("BEGIN", *ledger.mixed_inserts())
        twin.assert_intact()
        twin.run("COMMIT")
        twin.assert_intact()


def test_another_sessions_temporary_table_does_not_break_the_views(
    workspace: Workspace, twin: Twin
) -> None:
    workspace.connect().run(
        replace(ledger.table(Model.UNIQUE, "private"), persistence="TEMPORARY").create_doric,
        ledger.insert(1, 3000, "private"),
    )
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    for view in ("tables", "segments", "columns"):
        assert "t" in [row[0] for row in twin.doric.rows(f"SELECT * FROM doric.{view}")]


@pytest.mark.parametrize("prefix", ["", "EXPLAIN ANALYZE"])
def test_create_table_as_merges_by_its_options(twin: Twin, model: Model, prefix: str) -> None:
    table = ledger.table(model)
    query = f"({ledger.rows(1, 3000)}) UNION ALL ({ledger.rows(2000, 4000)})"
    twin.doric.run(f"{prefix} CREATE TABLE t {table.storage_clause} AS {query}")
    create_oracle(twin.heap, table)
    twin.heap.run(f"INSERT INTO t {query}")
    ledger.assert_intact_and_writable(twin)


def test_create_table_as_from_a_parallel_plan(twin: Twin) -> None:
    twin.run(f"CREATE TABLE source AS {ledger.rows(1, 5000)}")
    twin.doric.configure(EAGER_PARALLELISM)
    twin.doric.run(f"CREATE TABLE t {ledger.table(Model.UNIQUE).storage_clause} AS TABLE source")
    twin.heap.run("CREATE TABLE t AS TABLE source")
    twin.assert_intact()


def test_a_materialized_view_is_filled_and_refreshed(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    query = "SELECT k / 2 AS pair, sum(amount) AS total FROM t GROUP BY 1"
    twin.doric.run(
        f"CREATE MATERIALIZED VIEW m USING doric WITH (duplicate_key = 'total') AS {query}"
    )
    twin.heap.run(f"CREATE MATERIALIZED VIEW m AS {query}")
    twin.assert_intact("m")
    twin.run(ledger.insert(4000, 6000), "REFRESH MATERIALIZED VIEW m WITH NO DATA")
    twin.assert_both_fail("SELECT count(*) FROM m", OBJECT_NOT_IN_PREREQUISITE_STATE)
    twin.run("REFRESH MATERIALIZED VIEW m")
    twin.assert_intact("m")
    assert options(twin.doric, "m") == {"duplicate_key": "total"}


def test_a_materialized_view_is_refreshed_concurrently(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    twin.doric.run("CREATE MATERIALIZED VIEW m USING doric AS TABLE t")
    twin.heap.run("CREATE MATERIALIZED VIEW m AS TABLE t")
    twin.run("CREATE UNIQUE INDEX ON m (k)", *ledger.mixed_changes(), ledger.insert(5000, 5010))
    twin.run("REFRESH MATERIALIZED VIEW CONCURRENTLY m")
    twin.assert_intact("m")


def test_like_including_all_copies_the_options(twin: Twin, model: Model) -> None:
    template = replace(ledger.table(model, "template"), other_options={"compression": "lz4"})
    twin.doric.run(
        template.create_doric, "CREATE TABLE t (LIKE template INCLUDING ALL) USING doric"
    )
    create_oracle(twin.heap, ledger.table(model))
    assert options(twin.doric) == options(twin.doric, "template")
    twin.run(*ledger.mixed_inserts())
    twin.assert_intact()


def test_other_kinds_of_like_copy_no_options(session: Session) -> None:
    session.run(
        ledger.table(Model.UNIQUE).create_doric,
        "CREATE TABLE bare (LIKE t) USING doric",
        "CREATE TABLE on_heap (LIKE t INCLUDING ALL)",
    )
    assert options(session, "bare") == options(session, "on_heap") == {}


def test_doric_as_the_default_access_method(session: Session) -> None:
    session.run(
        "SET default_table_access_method = doric",
        "CREATE TABLE t (k int) WITH (unique_key = 'k')",
        "INSERT INTO t VALUES (1), (1)",
        "SELECT * INTO copied FROM t",
    )
    assert access_method(session, "copied") == "doric"
    assert session.rows("SELECT * FROM copied") == [(1,)]


def test_partitions_take_their_parents_model(twin: Twin, model: Model) -> None:
    table = ledger.table(model)
    twin.doric.run(
        f"{table.create_heap} PARTITION BY RANGE (k) {table.storage_clause}",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (2500)",
        "CREATE TABLE high PARTITION OF t DEFAULT",
    )
    create_oracle(twin.heap, table)
    twin.run(*ledger.mixed_inserts())
    twin.copy_in("COPY t FROM STDIN", twin.heap.copy_out(f"({ledger.rows(1000, 4500)})"))
    twin.doric.run(ledger.insert(1, 10, "low"))
    twin.heap.run(ledger.insert(1, 10))
    twin.assert_same("SELECT * FROM t")
    twin.assert_same("SELECT k % 3, count(*), sum(amount) FROM t WHERE k > 2400 GROUP BY 1")
    assert " on high" not in twin.doric.plan("SELECT * FROM t WHERE k < 100")

    twin.compact()
    for partition in ("low", "high"):
        stored = summary(twin.doric, partition)
        assert (stored.model, stored.runs, stored.small_runs) == (model, 1, 0)
    twin.assert_same("SELECT * FROM t")
    twin.run(*ledger.mixed_changes(), "UPDATE t SET k = k + 10000 WHERE k < 2000")
    twin.assert_same("SELECT * FROM t")


def test_doric_and_heap_partitions_share_a_parent(twin: Twin) -> None:
    twin.run(
        f"CREATE TABLE t ({ledger.COLUMNS}) PARTITION BY LIST ((k % 2))",
        "CREATE TABLE even PARTITION OF t FOR VALUES IN (0)",
    )
    twin.create(Table("note text, amount bigint, k int", key="k", name="odd"))
    twin.run("ALTER TABLE t ATTACH PARTITION odd FOR VALUES IN (1)", *ledger.mixed_inserts())
    twin.assert_both_fail(ledger.insert(2, 2, "odd"), CHECK_VIOLATION)
    twin.assert_same("SELECT * FROM t")
    twin.assert_same("SELECT count(*), max(note) FROM t")
    twin.assert_intact("odd")
    twin.run(*ledger.mixed_changes(), "UPDATE t SET k = k + 1 WHERE k % 5 = 0")
    twin.assert_same("SELECT * FROM t")
    twin.assert_intact("odd")


def test_a_parents_totals_include_its_inheriting_children(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.DUPLICATE))
    twin.run("CREATE TABLE child () INHERITS (t)", ledger.insert(5000, 5100, "child"))
    twin.assert_same("SELECT count(*), max(k) FROM t")
    twin.assert_same("SELECT count(*), max(k) FROM ONLY t")
