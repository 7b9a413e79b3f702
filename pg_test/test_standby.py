"""A streaming standby gives the primary's answers, and takes over after promotion."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pytest

from harness import ledger, plan, sqlstate, visits, workers
from harness.cluster import Cluster
from harness.inspection import options
from harness.interleaving import vacuum_everything_dead
from harness.outcome import Failure, Outcome
from harness.table import Model
from harness.waiting import wait_until
from harness.workspace import Workspace


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    """A primary of its own, whose base backup is small."""
    with Cluster.running() as primary:
        yield primary


@contextmanager
def standby_of(primary: Cluster) -> Iterator[Cluster]:
    with Cluster.temporary() as standby:
        standby.become_standby_of(primary)
        standby.start({"cluster_name": standby.directory.name, "max_standby_streaming_delay": "0"})
        yield standby


@pytest.fixture(scope="module")
def standby(cluster: Cluster) -> Iterator[Cluster]:
    with standby_of(cluster) as following:
        yield following


def caught_up(primary: Workspace, standby: Cluster) -> Workspace:
    """Waits for replay, and returns the workspace as the standby has it."""
    # Asked of the primary, because replay would cancel a query that polled the standby.
    source = primary.connect()
    target = source.value("SELECT pg_logical_emit_message(false, 'test', '', flush => true)::text")
    replayed = f"""SELECT FROM pg_stat_replication
                   WHERE application_name = '{standby.directory.name}'
                     AND replay_lsn >= '{target}'"""
    wait_until(lambda: source.rows(replayed), "the standby has caught up")
    return replace(primary, cluster=standby)


def assert_unchanged_or_conflict(after: Outcome, before: Outcome) -> None:
    if isinstance(after, Failure):
        assert after.sqlstate == sqlstate.SERIALIZATION_FAILURE
    else:
        assert after == before


def test_a_standby_follows_every_change(
    standby: Cluster, workspace: Workspace, model: Model
) -> None:
    twin = workspace.twin()
    ledger.create_filled(twin, ledger.table(model))
    # One session throughout, so that whatever it has cached must be noticed as stale.
    reader = caught_up(workspace, standby).twin()
    assert options(reader.doric) == options(twin.doric)
    reader.doric.plan("SELECT sum(amount) FROM t").assert_has(plan.AGGREGATE)
    for upkeep in ("CALL doric.compact('t')", "VACUUM t", "VACUUM FULL t", "ANALYZE t"):
        reader.assert_intact()
        twin.doric.run(upkeep)
        twin.run(ledger.insert(100, 5000), ledger.insert(1, 10))
        caught_up(workspace, standby)
    reader.assert_intact()

    twin.run("TRUNCATE t", ledger.insert(7, 2000), "BEGIN", ledger.insert(1, 3000))
    caught_up(workspace, standby)
    reader.assert_intact()
    reader.doric.assert_fails(ledger.insert(1, 1), sqlstate.READ_ONLY_SQL_TRANSACTION)
    reader.doric.assert_fails("CALL doric.compact('t')", sqlstate.READ_ONLY_SQL_TRANSACTION)


def test_reused_space_gives_the_old_answer_or_a_conflict(
    standby: Cluster, workspace: Workspace
) -> None:
    twin = workspace.twin()
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    reader = caught_up(workspace, standby).connect()
    query = "SELECT * FROM t ORDER BY k"
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = reader.outcome(query)
    for first in (2, 3, 4):
        twin.compact()
        vacuum_everything_dead(twin.doric)
        twin.run(ledger.insert(first, 4000))
    caught_up(workspace, standby).twin().assert_intact()
    assert_unchanged_or_conflict(reader.outcome(query), before)


def test_a_promoted_standby_goes_on_merging(cluster: Cluster, workspace: Workspace) -> None:
    twin = workspace.twin()
    logged = ledger.table(Model.AGGREGATE)
    twin.create(logged)
    twin.run(ledger.insert(1, 2000))
    with standby_of(cluster) as successor:
        twin.run(*ledger.mixed_inserts())
        ledger.create_filled(twin, replace(logged, name="unlogged", persistence="UNLOGGED"))
        twin.run("BEGIN", ledger.insert(1, 6000))
        promoted = caught_up(workspace, successor)
        assert successor.connect().value("SELECT pg_promote()")
        ledger.assert_intact_and_writable(promoted.twin())
        ledger.assert_intact_and_writable(promoted.twin(), "unlogged")


def test_a_standby_follows_updates_deletes_and_indexes(
    standby: Cluster, workspace: Workspace, model: Model
) -> None:
    twin = workspace.twin()
    ledger.create_changed(twin, ledger.table(model))
    reader = caught_up(workspace, standby).twin()
    for upkeep in ("VACUUM t", "CALL doric.compact('t')", "VACUUM t", "REINDEX TABLE t"):
        ledger.assert_intact_with_index(reader)
        twin.doric.run(upkeep)
        twin.run(ledger.insert(900, 2500), *ledger.mixed_changes())
        caught_up(workspace, standby)
    ledger.assert_intact_with_index(reader)
    for statement in ("DELETE FROM t", "UPDATE t SET amount = 0", "SELECT FROM t FOR SHARE"):
        reader.doric.assert_fails(statement, sqlstate.READ_ONLY_SQL_TRANSACTION)


@pytest.mark.parametrize("settings", [{}, ledger.THROUGH_AN_INDEX], ids=["scan", "index"])
def test_workers_and_vacuum_leave_the_old_answer_or_a_conflict(
    cluster: Cluster, standby: Cluster, workspace: Workspace, settings: dict[str, str]
) -> None:
    twin = workspace.twin()
    ledger.create_changed(twin, ledger.table(Model.UNIQUE))
    reader = caught_up(workspace, standby).connect()
    query = "SELECT * FROM t WHERE amount > 0 ORDER BY k"
    reader.configure(settings)
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = reader.outcome(query)
    changes = ["UPDATE t SET amount = amount + 1", *ledger.mixed_changes()]
    with workers.autocompact(cluster):
        for _ in range(2):
            twin.doric.run(*changes)
            workers.wait_until_folded(twin.doric)
            vacuum_everything_dead(twin.doric)
    following = caught_up(workspace, standby)
    assert_unchanged_or_conflict(reader.outcome(query), before)
    # Only now, because pruning the heap table would raise a conflict and hide a missing one.
    twin.heap.run(*changes, *changes)
    caught_up(workspace, standby)
    ledger.assert_intact_with_index(following.twin())


def test_workers_start_on_promotion(cluster: Cluster, workspace: Workspace) -> None:
    ledger.create_changed(workspace.twin(), ledger.table(Model.UNIQUE))
    with standby_of(cluster) as successor, workers.autocompact(successor):
        twin = caught_up(workspace, successor).twin()
        assert not workers.pids(twin.doric, workers.COMPACTOR)
        assert twin.doric.value("SELECT pg_promote()")
        workers.wait_until_folded(twin.doric)
        ledger.assert_intact_and_changeable(twin)


def test_a_standby_uses_rollups_and_skipping_indexes(
    standby: Cluster, workspace: Workspace
) -> None:
    twin = workspace.twin()
    visits.create(twin, visits.table(Model.UNIQUE))
    reader = caught_up(workspace, standby).twin()
    for upkeep in ("CALL doric.compact('t')", "VACUUM t", "REINDEX TABLE t"):
        visits.assert_useful(reader)
        twin.doric.run(upkeep)
        twin.run(*visits.changes(), visits.insert(5000, 7000))
        caught_up(workspace, standby)
    visits.assert_useful(reader)


def test_a_rollups_reused_space_gives_the_old_answer_or_a_conflict(
    standby: Cluster, workspace: Workspace
) -> None:
    twin = workspace.twin()
    visits.create(twin, visits.table(Model.UNIQUE))
    reader = caught_up(workspace, standby).connect()
    query = "SELECT city, sum(pv) FROM t GROUP BY 1 ORDER BY 1"
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = reader.outcome(query)
    for first in (2, 3, 4):
        twin.compact()
        vacuum_everything_dead(twin.doric)
        twin.doric.run(visits.insert(first, 4000))
    caught_up(workspace, standby)
    assert_unchanged_or_conflict(reader.outcome(query), before)
