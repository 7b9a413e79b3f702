"""Background workers keep tables compact unasked, and get in nobody's way."""

import time
from collections.abc import Iterator
from dataclasses import replace

import pytest

from harness import ledger, workers
from harness.cluster import Cluster
from harness.inspection import assert_sound, summary
from harness.session import Session
from harness.table import Model
from harness.twin import Twin
from harness.waiting import wait_until
from harness.workspace import Workspace

# Longer than a worker takes to come. A slow machine can hide a fault, but cannot fail a test.
QUIET_SECONDS = 7


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster.running(workers=True) as own:
        yield own


@pytest.fixture
def elsewhere(cluster: Cluster) -> Iterator[Workspace]:
    """A workspace in a database that is newer than the launcher."""
    cluster.connect().run("CREATE DATABASE elsewhere")
    cluster.connect("elsewhere").run("CREATE EXTENSION doric")
    yield Workspace.create(cluster, "elsewhere")
    cluster.close_sessions()
    cluster.connect().run("DROP DATABASE IF EXISTS elsewhere", "DROP DATABASE IF EXISTS copy")


def small_writes(count: int, name: str = "t") -> str:
    """Single-row statements, a hundred to a transaction."""
    return f"""DO $$ BEGIN FOR n IN 1..{count} LOOP
                   INSERT INTO {name} VALUES (n, 1, 'small');
                   IF n % 100 = 0 THEN COMMIT; END IF;
               END LOOP; END $$"""


def test_one_launcher_runs_by_default(session: Session) -> None:
    assert session.value("SHOW doric.autocompact") == "on"
    wait_until(lambda: len(workers.pids(session, workers.LAUNCHER)) == 1, "the launcher runs")


def test_every_model_is_folded_in_any_database_and_the_workers_leave(elsewhere: Workspace) -> None:
    twin = elsewhere.twin()
    tables = [ledger.table(model, f"{model}_table") for model in Model]
    tables.append(replace(ledger.table(Model.UNIQUE, "unlogged"), persistence="UNLOGGED"))
    for table in tables:
        ledger.create_changed(twin, table)
    for _ in range(2):
        for table in tables:
            workers.wait_until_folded(twin.doric, table.name)
        for table in tables:
            ledger.assert_intact_and_changeable(twin, table.name)
    wait_until(lambda: not workers.pids(twin.doric, workers.COMPACTOR), "the workers have left")
    wait_until(lambda: not twin.doric.rows("TABLE doric.compactions"), "no work is shown")


def test_partitions_are_folded(session: Session) -> None:
    table = ledger.table(Model.UNIQUE)
    session.run(
        f"{table.create_heap} PARTITION BY RANGE (k) {table.storage_clause}",
        "CREATE TABLE part PARTITION OF t DEFAULT",
        small_writes(50),
    )
    workers.wait_until_folded(session, "part")
    assert summary(session, "part").rows == 50


def test_runs_stay_few(twin: Twin) -> None:
    twin.create(ledger.table(Model.DUPLICATE))
    twin.run(*(ledger.insert(n * 500, n * 500 + 1200) for n in range(100)))
    wait_until(lambda: summary(twin.doric).runs <= 16, "the runs are merged")
    twin.assert_intact()


def test_segments_with_many_deleted_rows_are_rewritten(twin: Twin) -> None:
    twin.create(ledger.table(Model.UNIQUE))
    twin.run(ledger.insert(1, 20_000))
    ledger.create_index(twin)
    twin.run("DELETE FROM t WHERE k % 2 = 0")
    wait_until(lambda: summary(twin.doric).deleted_rows == 0, "the deleted rows are dropped")
    ledger.assert_intact_and_changeable(twin)


def test_space_is_used_again_without_vacuum(twin: Twin) -> None:
    session = twin.doric
    twin.create(ledger.table(Model.UNIQUE))
    twin.run(ledger.insert(1, 30_000))
    blocks = """SELECT generate_series(first_block, first_block + blocks - 1)
                FROM doric.segments WHERE table_name = 't'::regclass"""
    first = set(session.column(blocks))

    def rewrite_is_in_the_first_blocks() -> bool:
        session.run("UPDATE t SET amount = amount")
        wait_until(lambda: summary(session).deleted_rows == 0, "the old rows are dropped")
        return not first.isdisjoint(session.column(blocks))

    wait_until(rewrite_is_in_the_first_blocks, "blocks are used again")
    twin.assert_intact()


def test_nothing_is_folded_until_autocompact_is_on(cluster: Cluster, workspace: Workspace) -> None:
    with workers.autocompact(cluster, "off"):
        twin = workspace.twin()
        ledger.create_changed(twin, ledger.table(Model.UNIQUE))
        temporary = replace(ledger.table(Model.UNIQUE, "private"), persistence="TEMPORARY")
        twin.doric.run(temporary.create_doric, small_writes(6000, "private"))
        before = summary(twin.doric)
        time.sleep(QUIET_SECONDS)
        assert before.small_runs > 0
        assert summary(twin.doric) == before
        assert summary(twin.doric, "private").segments == 0
    workers.wait_until_folded(twin.doric)
    ledger.assert_intact_with_index(twin)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_tables_are_found_again_after_a_restart(elsewhere: Workspace, mode: str) -> None:
    cluster = elsewhere.cluster
    cluster.stop()
    cluster.start({"doric.autocompact": "off"})
    try:
        ledger.create_filled(elsewhere.twin(), ledger.table(Model.AGGREGATE))
    finally:
        cluster.stop(mode)
        cluster.start()
    twin = elsewhere.twin()
    workers.wait_until_folded(twin.doric)
    twin.assert_intact()


def test_open_transactions_hold_up_no_other_work(workspace: Workspace, twin: Twin) -> None:
    locker, writer, reader = workspace.connect(), workspace.twin(), workspace.twin()
    ledger.create_filled(twin, ledger.table(Model.UNIQUE, "locked"))
    locker.run("BEGIN", "LOCK locked")
    ledger.create_changed(twin, ledger.table(Model.UNIQUE))
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
    twin.run(ledger.insert(7000, 7010))
    writer.run("BEGIN", "SELECT FROM t WHERE k = 7000 FOR UPDATE", "DELETE FROM t WHERE k = 7001")
    workers.wait_until_folded(twin.doric)
    writer.run("UPDATE t SET amount = 0 WHERE k = 7000", "COMMIT")
    ledger.assert_intact_with_index(reader)
    ledger.assert_intact_with_index(twin)
    locker.run("COMMIT")
    workers.wait_until_folded(twin.doric, "locked")


def test_work_is_shown_and_can_be_interrupted(twin: Twin) -> None:
    workers.create_large(twin)
    for interrupt in ("pg_cancel_backend", "pg_terminate_backend"):
        work = workers.catch_compactor(twin.doric)
        assert {"pid", "database", "table_name", "phase", "rows_done", "started_at"} <= set(work)
        assert work["database"] == "postgres"
        assert str(work["table_name"]).split(".")[-1] == "t"
        assert work["phase"] and work["started_at"]
        twin.doric.run(f"SELECT {interrupt}({work['pid']})")
    wait_until(lambda: workers.is_mostly_live(twin.doric), "another worker has done the work")
    ledger.assert_intact_with_index(twin)


def test_workers_give_way_to_ddl(twin: Twin) -> None:
    workers.create_large(twin)
    # A worker that held on would finish too, so this shows only that the DDL is safe beside it.
    for statement in ("ALTER TABLE t ADD extra int DEFAULT 7", "VACUUM FULL t", "TRUNCATE t"):
        workers.catch_compactor(twin.doric)
        twin.doric.run(statement)
        twin.heap.run(statement)
        twin.assert_same("SELECT count(*), sum(amount), sum(extra), max(note) FROM t")
        assert_sound(twin.doric)
    twin.doric.run(ledger.insert(1, 150_000))
    workers.catch_compactor(twin.doric)
    twin.doric.run("DROP TABLE t")
    wait_until(lambda: not workers.pids(twin.doric, workers.COMPACTOR), "the workers have left")


def test_workers_give_way_to_copying_and_dropping_a_database(elsewhere: Workspace) -> None:
    cluster = elsewhere.cluster
    workers.create_large(elsewhere.twin())
    # PostgreSQL fails either statement if another process stays in the database.
    for statement in ("CREATE DATABASE copy TEMPLATE elsewhere", "DROP DATABASE elsewhere"):
        workers.catch_compactor(elsewhere.connect())
        cluster.close_sessions()
        cluster.connect().run(statement)
    copy = replace(elsewhere, database="copy").twin()
    ledger.assert_intact_and_changeable(copy)
    workers.wait_until_folded(copy.doric)


def test_a_temporary_table_is_folded_by_its_writer(twin: Twin, model: Model) -> None:
    twin.create(replace(ledger.table(model), persistence="TEMPORARY"))
    ledger.create_index(twin)
    twin.run(small_writes(10_000))
    assert summary(twin.doric).small_runs < 5000
    ledger.assert_intact_and_changeable(twin)


# Logical replication's launcher takes one process.
@pytest.mark.parametrize("processes", [0, 2], ids=["no launcher", "only a launcher"])
def test_without_workers_a_writer_folds(processes: int) -> None:
    with Cluster.running(f"--set=max_worker_processes={processes}", workers=True) as cramped:
        session = cramped.connect()
        session.run(ledger.table(Model.UNIQUE).create_doric, small_writes(125_000))
        assert summary(session).small_runs < 110_000
        assert session.rows("SELECT count(*), sum(amount) FROM t") == [(125_000, 125_000)]
        assert_sound(session)
