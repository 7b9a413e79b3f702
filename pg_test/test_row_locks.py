"""Row locks conflict, wait and pass to newer row versions as on heap."""

import itertools

import pytest

from harness import shapes, sqlstate
from harness.constants import TINY_MEMORY
from harness.interleaving import start_blocked
from harness.shapes import Shape
from harness.stage import CREATE_GATE, SETTINGS, Stage, each_setting
from harness.table import Model
from harness.waiting import wait_until
from harness.workspace import Workspace

# Weakest first. Two modes conflict if their ranks add up to 3 or more.
MODES = ["KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE"]

SCRIPTS = {
    "nowait and skip locked": """
        a: BEGIN; SELECT * FROM t WHERE k IN (1, 3) FOR SHARE; DELETE FROM t WHERE k = 4
        a: UPDATE t SET amount = 0 WHERE k = 5
        b: SELECT * FROM t WHERE k < 9 FOR UPDATE NOWAIT  -- 55P03
        b: SELECT * FROM t WHERE k < 9 FOR SHARE SKIP LOCKED
        b: SELECT * FROM t WHERE k < 9 FOR KEY SHARE SKIP LOCKED
        b: BEGIN; SELECT * FROM t ORDER BY k LIMIT 2 FOR UPDATE SKIP LOCKED
        c: SELECT * FROM t ORDER BY k LIMIT 2 FOR UPDATE SKIP LOCKED
        c: SELECT * FROM t WHERE k = 2 FOR SHARE NOWAIT  -- 55P03
        a: COMMIT
        b: COMMIT""",
    "a writer waits for every sharer": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR SHARE
        b: BEGIN; SELECT * FROM t WHERE k = 1 FOR SHARE
        c: UPDATE t SET amount = amount + 1 WHERE k = 1  -- waits
        a: COMMIT
        b: SELECT * FROM t WHERE k = 1
        b: COMMIT""",
    "a sharer upgrades ahead of a waiter": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR SHARE
        b: UPDATE t SET amount = amount * 10 WHERE k = 1  -- waits
        a: UPDATE t SET amount = amount + 1 WHERE k = 1
        a: COMMIT""",
    "a savepoint gives back only its own locks": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        a: SAVEPOINT s; SELECT * FROM t WHERE k < 3 FOR UPDATE; DELETE FROM t WHERE k = 1
        b: UPDATE t SET amount = 0 WHERE k < 3  -- waits
        a: ROLLBACK TO s
        b: DELETE FROM t WHERE k = 1  -- waits
        a: COMMIT""",
    "many locks": """
        a: BEGIN; SELECT count(*) FROM (SELECT FROM t WHERE k <> 600 FOR NO KEY UPDATE)
        b: SELECT * FROM t FOR SHARE SKIP LOCKED
        b: SELECT count(*) FROM (SELECT FROM t FOR KEY SHARE)
        b: DELETE FROM t WHERE k > 1190  -- waits
        a: COMMIT""",
    "a key share passes to later versions": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        b: UPDATE t SET amount = amount + 1 WHERE k = 1
        b: UPDATE t SET amount = amount + 1
        b: SELECT * FROM t WHERE k < 3 FOR UPDATE SKIP LOCKED
        b: DELETE FROM t WHERE k = 1  -- waits
        a: COMMIT""",
    "a key share reaches uncommitted versions": """
        b: BEGIN; UPDATE t SET amount = 5 WHERE k < 3; UPDATE t SET amount = 6 WHERE k < 3
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        b: COMMIT
        b: DELETE FROM t WHERE k = 2
        b: DELETE FROM t WHERE k = 1  -- waits
        a: COMMIT""",
    "a key share outlives an aborted update": """
        b: BEGIN; UPDATE t SET amount = 5 WHERE k = 1
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        b: ROLLBACK
        b: DELETE FROM t WHERE k = 1  -- waits
        a: COMMIT""",
    "a key share waits for a later version's deleter": """
        b: BEGIN; UPDATE t SET amount = 5 WHERE k = 1; DELETE FROM t WHERE k = 1
        a: SELECT * FROM t WHERE k = 1 FOR KEY SHARE  -- waits
        b: COMMIT""",
    "an update keeps its transaction's stronger lock": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR UPDATE; UPDATE t SET amount = 5 WHERE k = 1
        b: SELECT * FROM t WHERE k = 1 FOR KEY SHARE  -- waits
        a: COMMIT""",
    "a deadlock on rows": """
        a: BEGIN; UPDATE t SET amount = -1 WHERE k = 1
        b: BEGIN; DELETE FROM t WHERE k = 2
        c: BEGIN; SET LOCAL deadlock_timeout = '10ms'; SELECT * FROM t WHERE k = 3 FOR UPDATE
        a: UPDATE t SET amount = -1 WHERE k = 2  -- waits
        b: DELETE FROM t WHERE k = 3  -- waits
        c: SELECT * FROM t WHERE k = 1 FOR SHARE  -- 40P01
        c: ROLLBACK
        b: COMMIT
        a: COMMIT""",
    "a deadlock on upgrades": """
        a: BEGIN; SELECT * FROM t WHERE k = 1 FOR SHARE
        b: BEGIN; SET LOCAL deadlock_timeout = '10ms'; SELECT * FROM t WHERE k = 1 FOR SHARE
        a: UPDATE t SET amount = -1 WHERE k = 1  -- waits
        b: UPDATE t SET amount = -2 WHERE k = 1  -- 40P01
        b: ROLLBACK
        a: COMMIT""",
}


@each_setting(*SETTINGS)
def test_the_conflict_matrix(workspace: Workspace, shape: Shape, *, compacting: bool) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    actions = [(f"SELECT * FROM t WHERE k = {{}} FOR {mode}", n) for n, mode in enumerate(MODES)]
    actions += [
        ("UPDATE t SET amount = amount + 1 WHERE k = {}", 2),
        ("UPDATE t SET k = -k WHERE k = {}", 3 if shape.has_unique_keys else 2),
        ("DELETE FROM t WHERE k = {}", 3),
    ]
    pairs = enumerate(itertools.product(actions, repeat=2), start=1)
    stage.play(
        "".join(
            f"""
            a: BEGIN; {first.format(key)}
            b: {second.format(key)}{"  -- waits" * (held + wanted >= 3)}
            a: COMMIT"""
            for key, ((first, held), (second, wanted)) in pairs
        )
    )


@each_setting(*SETTINGS)
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_locks(workspace: Workspace, shape: Shape, script: str, *, compacting: bool) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    stage.play(script)


@shapes.each(*shapes.FEW)
def test_a_lock_wait_can_time_out(workspace: Workspace, shape: Shape) -> None:
    holder, waiter = workspace.twin(), workspace.twin()
    shape.create(holder)
    holder.run("BEGIN", "DELETE FROM t WHERE k = 5")
    waiter.run("SET lock_timeout = '10ms'")
    waiter.assert_both_fail("UPDATE t SET amount = 0", sqlstate.LOCK_NOT_AVAILABLE)
    holder.run("ROLLBACK")
    waiter.run("RESET lock_timeout")
    waiter.assert_same_change("UPDATE t SET amount = amount + 1")


@shapes.each(*shapes.FEW)
def test_a_terminated_waiter_leaves_no_row_locked(workspace: Workspace, shape: Shape) -> None:
    twin, holder, victim = workspace.twin(), workspace.twin(), workspace.connect()
    shape.create(twin, keys=200)
    holder.run("BEGIN", "UPDATE t SET amount = -1 WHERE k = 200")
    update = start_blocked(victim, "UPDATE t SET amount = -2", twin.heap)
    twin.heap.run(f"SELECT pg_terminate_backend({victim.pid})")
    assert update.sqlstate() == sqlstate.ADMIN_SHUTDOWN
    alive = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {victim.pid}"
    wait_until(lambda: twin.heap.value(alive) == 0, "the backend has exited")
    holder.run("ROLLBACK")
    twin.assert_same("SELECT * FROM t FOR UPDATE SKIP LOCKED")
    twin.assert_same_change("UPDATE t SET amount = amount + 1")
    twin.assert_intact()


@each_setting((Shape(Model.DUPLICATE), False), (Shape(Model.UNIQUE, primary_key=True), True))
def test_beside_a_big_update_that_is_paused_midway(
    workspace: Workspace, shape: Shape, *, compacting: bool
) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin, keys=30_000)
    stage.twin.run(CREATE_GATE)
    # Rows long done with, rows that may still be buffered, and rows not yet reached.
    keys = (1, 19_999, 20_001, 30_000)
    attempts = "\n".join(
        f"c: SELECT * FROM t WHERE k = {key} FOR UPDATE NOWAIT  -- 55P03" for key in keys
    )
    stage.play(f"""
        gate: SELECT pg_advisory_lock(1)
        a: BEGIN; SET LOCAL doric.work_mem = '{TINY_MEMORY["doric.work_mem"]}'
        a: UPDATE t SET amount = amount + CASE k WHEN 20000 THEN 1 + gate() ELSE 1 END  -- waits
        b: BEGIN; SELECT k FROM t WHERE k IN {keys} FOR KEY SHARE
        c: UPDATE t SET amount = amount + 1000 WHERE k IN (20002, 29000)
        c: DELETE FROM t WHERE k = 20003
        c: UPDATE t SET amount = amount + 1000 WHERE k = 19998  -- may wait
        d: UPDATE t SET amount = amount + 1000 WHERE k = 2  -- may wait
        gate: SELECT pg_advisory_unlock(1)
        a: COMMIT
        {attempts}
        c: DELETE FROM t WHERE k = 19997
        c: DELETE FROM t WHERE k = 19999  -- waits
        b: COMMIT""")
