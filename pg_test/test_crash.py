"""After kill -9, committed rows are whole and all others are gone."""

from collections.abc import Iterator
from dataclasses import replace

import pytest

from harness import ledger, visits, workers
from harness.cluster import Cluster
from harness.constants import TINY_MEMORY
from harness.inspection import file_bytes, options, summary
from harness.interleaving import start_blocked, vacuum_everything_dead
from harness.table import Model
from harness.waiting import wait_until
from harness.workspace import Workspace

ENDLESS_LOAD = """INSERT INTO t SELECT k, 1, md5(k::text)
                  FROM (SELECT generate_series(1, 2000000000) AS k)"""
LOADED_BYTES = 1_000_000


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster.running() as own:
        yield own


@pytest.fixture(autouse=True)
def _checkpoint(cluster: Cluster) -> None:
    """Recovery then replays all that the test wrote, and nothing older."""
    cluster.connect().run("CHECKPOINT")


def crash_during_a_load(workspace: Workspace) -> None:
    loader, observer = workspace.connect(), workspace.connect()
    goal = file_bytes(observer) + LOADED_BYTES
    loader.configure(TINY_MEMORY)
    load = loader.start(ENDLESS_LOAD)
    wait_until(lambda: load.done() or file_bytes(observer) > goal, "the load has written segments")
    assert not load.done(), load.outcome()
    # Any commit flushes the load's WAL too, so recovery has its pages to replay.
    observer.run("CREATE TABLE flushed ()", "DROP TABLE flushed")
    workspace.cluster.crash(loader)


def test_a_killed_load_leaves_nothing(workspace: Workspace, model: Model) -> None:
    twin = workspace.twin()
    ledger.create_filled(twin, ledger.table(model))
    before = options(twin.doric)
    crash_during_a_load(workspace)
    twin = workspace.twin()
    assert options(twin.doric) == before
    ledger.assert_intact_and_writable(twin)


def test_a_killed_loads_space_is_used_again(workspace: Workspace) -> None:
    workspace.twin().create(ledger.table(Model.DUPLICATE))
    crash_during_a_load(workspace)
    twin = workspace.twin()
    size = file_bytes(twin.doric)
    vacuum_everything_dead(twin.doric)
    twin.run(ledger.insert(1, 3000))
    assert file_bytes(twin.doric) <= size
    twin.assert_intact()


def test_an_unlogged_table_is_reset(workspace: Workspace, model: Model) -> None:
    ledger.create_filled(workspace.twin(), replace(ledger.table(model), persistence="UNLOGGED"))
    workspace.connect().run("CHECKPOINT")
    crash_during_a_load(workspace)
    twin = workspace.twin()
    assert twin.doric.value("SELECT count(*) FROM t") == 0
    ledger.assert_intact_and_writable(twin)


def test_compactions_and_rewrites_are_replayed(workspace: Workspace) -> None:
    twin = workspace.twin()
    changes = {
        "compacted": ["CALL doric.compact('compacted')", "VACUUM compacted"],
        "vacuumed": ["VACUUM FULL vacuumed"],
        "relogged": ["ALTER TABLE relogged SET UNLOGGED", "ALTER TABLE relogged SET LOGGED"],
        "interrupted": ["BEGIN", "CALL doric.compact('interrupted')"],
    }
    victim = workspace.connect()
    for name, statements in changes.items():
        ledger.create_filled(twin, ledger.table(Model.AGGREGATE, name))
        victim.run(*statements)
    twin.run(ledger.insert(2, 3000, "compacted"))
    workspace.cluster.crash(victim)
    for name in changes:
        ledger.assert_intact_and_writable(workspace.twin(), name)


def test_a_prepared_transaction_survives(workspace: Workspace) -> None:
    twin = workspace.twin()
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    first, second = ledger.insert(2, 5000), ledger.insert(1, 10)
    twin.doric.run("BEGIN", first, "PREPARE TRANSACTION 'pending'")
    workspace.cluster.crash(twin.doric)

    twin = workspace.twin()
    waiter = workspace.connect()
    try:
        twin.assert_same("SELECT * FROM t")
        waiting = start_blocked(waiter, second, twin.doric)
    finally:
        twin.doric.run("COMMIT PREPARED 'pending'")
    assert waiting.sqlstate() is None
    twin.heap.run(first, second)
    twin.assert_intact()


def test_only_committed_updates_and_deletes_are_replayed(
    workspace: Workspace, model: Model
) -> None:
    twin, victim = workspace.twin(), workspace.connect()
    ledger.create_changed(twin, ledger.table(model))
    twin.compact()
    twin.run("VACUUM t", *ledger.mixed_changes())
    victim.run("BEGIN", *ledger.mixed_changes(), "SELECT FROM t FOR UPDATE", "DELETE FROM t")
    twin.doric.run("CREATE TABLE flushed ()")
    workspace.cluster.crash(victim)
    ledger.assert_intact_and_changeable(workspace.twin())


def test_a_killed_worker_is_replaced(cluster: Cluster, workspace: Workspace) -> None:
    twin = workspace.twin()
    workers.create_large(twin)
    with workers.autocompact(cluster):
        worker = workers.catch_compactor(twin.doric)["pid"]
        with cluster.crashing(twin.doric, worker):
            pass
        twin = workspace.twin()
        wait_until(lambda: workers.is_mostly_live(twin.doric), "the work is done")
    ledger.assert_intact_and_changeable(twin)


def test_an_unlogged_table_is_reset_with_its_index(cluster: Cluster, workspace: Workspace) -> None:
    twin = workspace.twin()
    ledger.create_changed(twin, replace(ledger.table(Model.UNIQUE), persistence="UNLOGGED"))
    with workers.autocompact(cluster):
        workers.wait_until_folded(twin.doric)
        twin.run(*ledger.mixed_changes(), "CHECKPOINT")
        cluster.crash(twin.doric)
        twin = workspace.twin()
        stored = summary(twin.doric)
        assert (stored.rows, stored.deleted_rows, stored.segments) == (0, 0, 0)
        ledger.assert_intact_and_changeable(twin)
        workers.wait_until_folded(twin.doric)
    ledger.assert_intact_with_index(twin)


def test_rollups_and_skipping_indexes_are_replayed(workspace: Workspace) -> None:
    twin, victim = workspace.twin(), workspace.connect()
    visits.create(twin, visits.table(Model.UNIQUE))
    visits.create(twin, replace(visits.table(Model.UNIQUE, "unlogged"), persistence="UNLOGGED"))
    visits.create(twin, visits.table(Model.DUPLICATE, "built"), indexed=False)
    visits.create_indexes(twin.doric, "built")
    twin.run(*visits.changes())
    twin.compact()
    twin.run("VACUUM t", visits.insert(5000, 7000))
    victim.run("BEGIN", visits.insert(1, 3000), "CALL doric.compact('t')")
    twin.doric.run("CREATE TABLE flushed ()")
    workspace.cluster.crash(victim)
    twin = workspace.twin()
    for name in ("t", "built"):
        visits.assert_useful(twin, name)
    for name in ("t", "unlogged"):
        visits.assert_maintained(twin, name)
