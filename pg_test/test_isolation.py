"""A statement that meets a newer row version re-checks it or fails, as its isolation level says."""

import pytest

from harness import shapes, sqlstate
from harness.cluster import Cluster
from harness.shapes import Shape
from harness.stage import CREATE_GATE, SETTINGS, Stage, each_setting
from harness.twin import heap_only
from harness.workspace import Workspace

# What befalls the row with the key {k} and the amount {k}.
FIRST = [
    "UPDATE t SET amount = amount + 100 WHERE k = {k}",
    "UPDATE t SET note = 'one' WHERE k = {k}; UPDATE t SET note = note || ' two' WHERE k = {k}",
    "UPDATE t SET k = -k WHERE k = {k}",
    "DELETE FROM t WHERE k = {k}",
    "DELETE FROM t WHERE k = {k}; INSERT INTO t VALUES ({k}, {k}, 'another row')",
]
SECOND = {
    "update by key": "UPDATE t SET amount = amount * 2 WHERE k = {k} RETURNING old.*, new.*",
    "update by value": "UPDATE t SET note = note || '!' WHERE amount = {k} AND k < 100",
    "delete": "DELETE FROM t WHERE amount = {k} AND k < 100 RETURNING *",
    "lock": "SELECT * FROM t WHERE amount = {k} AND k < 100 FOR UPDATE",
    "join": "UPDATE t SET amount = t.amount + o.amount FROM t o WHERE t.k = {k} AND o.k = 250",
    "lock join": "SELECT * FROM t JOIN t o ON o.k = t.amount + 200 WHERE t.k = {k} FOR SHARE OF t",
    "merge": (
        "MERGE INTO t USING (VALUES ({k})) s (n) ON k = n"
        " WHEN MATCHED AND amount > 100 THEN DELETE WHEN MATCHED THEN UPDATE SET amount = 0"
        " WHEN NOT MATCHED THEN INSERT VALUES (n + 5000) RETURNING merge_action(), t.*"
    ),
}

SCRIPTS = {
    "three updaters queue": """
        a: BEGIN; UPDATE t SET amount = amount + 1 WHERE k = 1
        b: BEGIN; UPDATE t SET amount = amount + 10 WHERE k = 1  -- waits
        a: COMMIT
        c: UPDATE t SET amount = amount * 2 WHERE k = 1 RETURNING *  -- waits
        b: UPDATE t SET amount = amount + 100 WHERE k = 1
        b: COMMIT""",
    "a whole-table change re-checks many rows": """
        a: BEGIN; UPDATE t SET amount = amount + 50; DELETE FROM t WHERE k % 7 = 0
        b: UPDATE t SET amount = -amount WHERE amount < 80  -- waits
        a: COMMIT
        a: BEGIN; UPDATE t SET amount = 0 WHERE k % 2 = 0
        b: DELETE FROM t WHERE amount <> 0  -- waits
        a: COMMIT""",
    "rows change between a statement's snapshot and its scan": """
        gate: SELECT pg_advisory_lock(1)
        a: UPDATE t SET amount = amount + 1 WHERE k = (SELECT 1 + gate()) RETURNING *  -- waits
        b: SELECT * FROM t WHERE k = (SELECT 1 + gate())  -- waits
        c: SELECT * FROM t WHERE k = (SELECT 2 + gate()) FOR UPDATE  -- waits
        d: UPDATE t SET amount = amount + 10 WHERE k < 5
        d: UPDATE t SET amount = amount + 100 WHERE k = 1; DELETE FROM t WHERE k = 2
        gate: SELECT pg_advisory_unlock(1)""",
    "repeatable read keeps its rows and minds only newer versions": """
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t
        b: UPDATE t SET amount = -1 WHERE k = 1; DELETE FROM t WHERE k = 2
        b: SELECT * FROM t WHERE k = 3 FOR UPDATE
        a: SELECT * FROM t WHERE k = 1
        a: SELECT * FROM t WHERE k = 2
        a: SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        a: UPDATE t SET amount = amount + 1 WHERE k > 2
        a: SELECT * FROM t
        a: SAVEPOINT s; DELETE FROM t WHERE k = 1  -- 40001
        a: ROLLBACK TO s; SELECT * FROM t WHERE k = 2 FOR KEY SHARE  -- 40001
        a: ROLLBACK TO s; UPDATE t SET amount = 0  -- 40001
        a: ROLLBACK TO s; COMMIT""",
}


@each_setting(*SETTINGS)
@pytest.mark.parametrize("second", SECOND.values(), ids=SECOND)
def test_a_waiter_wakes_to_a_changed_row(
    workspace: Workspace, shape: Shape, second: str, *, compacting: bool
) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    cases = [(first, "READ COMMITTED", "COMMIT", "") for first in FIRST]
    cases += [
        (FIRST[3], "READ COMMITTED", "ROLLBACK", ""),
        (FIRST[0], "REPEATABLE READ", "ROLLBACK", ""),
        (FIRST[0], "REPEATABLE READ", "COMMIT", " 40001"),
        (FIRST[3], "SERIALIZABLE", "COMMIT", " 40001"),
    ]
    stage.play(
        "".join(
            f"""
            a: BEGIN; {first.format(k=key)}
            b: BEGIN ISOLATION LEVEL {level}
            b: {second.format(k=key)}  -- waits{failure}
            a: {ending}
            b: COMMIT"""
            for key, (first, level, ending, failure) in enumerate(cases, start=1)
        )
    )


@each_setting(*SETTINGS)
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_interleavings(
    workspace: Workspace, shape: Shape, script: str, *, compacting: bool
) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    stage.twin.run(CREATE_GATE)
    stage.play(script)


@shapes.each(*shapes.FEW)
def test_a_row_that_moved_to_another_partition_cannot_be_followed(
    workspace: Workspace, shape: Shape
) -> None:
    stage = Stage(workspace)
    shape.create_partitioned(stage.twin)
    stage.play("""
        a: BEGIN; UPDATE t SET k = 5000 WHERE k = 1
        b: UPDATE t SET amount = 0 WHERE k = 1  -- waits 40001
        c: SELECT * FROM t WHERE k = 1 FOR KEY SHARE  -- waits 40001
        a: COMMIT
        a: BEGIN; UPDATE t SET amount = -1 WHERE k = 2
        b: UPDATE t SET k = 5001 WHERE k = 2 RETURNING *  -- waits
        a: COMMIT""")


# A read, and a write that changes its answer. Each session reads for one key and writes the other.
SKEWS = {
    "by key": ("SELECT * FROM t WHERE k = {}", "UPDATE t SET amount = 0 WHERE k = {}"),
    "count": ("SELECT count(*) FROM t", "DELETE FROM t WHERE k = {}"),
    "missing key": ("SELECT * FROM t WHERE k = -{}", "INSERT INTO t VALUES (-{})"),
    "skipped range": (
        "SELECT * FROM t WHERE amount > 500",
        "UPDATE t SET amount = 999 WHERE k = {}",
    ),
    "empty index range": (
        "SET LOCAL enable_seqscan = off; SET LOCAL doric.vectorize = off;"
        " SELECT * FROM t WHERE note = 'new'",
        "INSERT INTO t VALUES (5000 + {}, 0, 'new')",
    ),
    "indexed row": (
        "SET LOCAL enable_seqscan = off; SET LOCAL doric.vectorize = off;"
        " SELECT * FROM t WHERE note = 'note {}'",
        "DELETE FROM t WHERE note = 'note {}'",
    ),
}


@each_setting(*SETTINGS)
@pytest.mark.parametrize("reads_first", [True, False], ids=["reads first", "writes first"])
def test_serializable_refuses_write_skew(
    workspace: Workspace, shape: Shape, *, compacting: bool, reads_first: bool
) -> None:
    """Doric may fail sooner than heap does, so only the verdict is compared."""
    twin, ones, others = workspace.twin(), workspace.twin(), workspace.twin()
    shape.create(twin)
    twin.run("CREATE INDEX ON t (note)")
    for n, (name, (read, write)) in enumerate(SKEWS.items(), start=1):
        for one, other in ((ones.heap, others.heap), (ones.doric, others.doric)):
            reads = [(one, read.format(n)), (other, read.format(n + 700))]
            writes = [(one, write.format(n + 700)), (other, write.format(n))]
            begins = [(s, "BEGIN ISOLATION LEVEL SERIALIZABLE") for s in (one, other)]
            work = [*reads, *writes] if reads_first else [*writes, *reads]
            states = []
            for session, statement in [*begins, *work, (one, "COMMIT"), (other, "COMMIT")]:
                states.append(session.start(statement).sqlstate())
                if compacting and one is ones.doric:
                    twin.compact()
            assert sqlstate.SERIALIZATION_FAILURE in states, f"{name}: {states}"


def test_prepared_transactions_keep_their_rows_and_locks_across_a_restart() -> None:
    # Inside a literal the comment is plain text, so each side's transaction gets its own name.
    name = heap_only("pending")
    with Cluster.running() as cluster:
        # One at a time, since a server takes few prepared transactions.
        for shape, ending in zip(
            (shapes.WITH_PRIMARY_KEY[0], *shapes.FEW[1:]),
            ("COMMIT", "ROLLBACK", "COMMIT"),
            strict=True,
        ):
            workspace = Workspace.create(cluster)
            twin = workspace.twin()
            shape.create(twin)
            twin.run(
                "BEGIN",
                "UPDATE t SET amount = amount + 1 WHERE k = 1 OR k > 100",
                "DELETE FROM t WHERE k = 2",
                "SELECT * FROM t WHERE k = 3 FOR SHARE",
                "INSERT INTO t VALUES (5000, 1)",
                f"PREPARE TRANSACTION '{name}'",
            )
            cluster.stop("immediate")
            cluster.start()

            upsert = "INSERT INTO t VALUES (5000, 2) ON CONFLICT (k) DO UPDATE SET amount = 9"
            Stage(workspace, compacting=True).play(f"""
                a: SELECT * FROM t
                a: SELECT * FROM t FOR UPDATE SKIP LOCKED
                a: SELECT * FROM t WHERE k = 3 FOR SHARE
                a: UPDATE t SET amount = amount * 10 WHERE k IN (1, 2)  -- waits
                b: DELETE FROM t WHERE k = 3  -- waits
                c: {upsert}  -- waits
                d: {ending} PREPARED '{name}'""")
