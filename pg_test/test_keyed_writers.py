"""Writers to a keyed table wait for each other only where their keys meet."""

import pytest

from harness import shapes
from harness.shapes import Layout, Shape
from harness.stage import CREATE_GATE, KEYED_SETTINGS, Stage, each_setting
from harness.table import Model
from harness.workspace import Workspace

# Key 1 is stored and key 5000 is not. {merge} follows each INSERT that merges.
SCRIPTS = {
    "three writers of a new key": """
        a: BEGIN; INSERT INTO t VALUES (5000, 1, 'a') {merge}
        b: BEGIN; INSERT INTO t VALUES (5000, 10, 'b') {merge}  -- waits
        a: ROLLBACK
        c: INSERT INTO t VALUES (5000, 100, 'c') {merge} RETURNING *  -- waits
        b: INSERT INTO t VALUES (5000, 1000, 'b') {merge}
        b: COMMIT""",
    "merges meet changes": """
        a: BEGIN; UPDATE t SET amount = 50 WHERE k = 1; DELETE FROM t WHERE k = 2
        a: UPDATE t SET k = 5000 WHERE k = 3
        b: INSERT INTO t VALUES (1, 7) {merge}  -- waits
        c: INSERT INTO t VALUES (2, 7) {merge}  -- waits
        d: INSERT INTO t VALUES (3, 7), (5000, 7) {merge}  -- waits
        a: COMMIT""",
    "changes follow a merge": """
        a: BEGIN; {bulk}
        b: UPDATE t SET amount = amount * 2 WHERE k = 1 RETURNING *  -- waits
        c: DELETE FROM t WHERE k = 2 RETURNING *  -- waits
        d: SELECT * FROM t WHERE k = 3 FOR SHARE  -- waits
        a: COMMIT""",
    "a merge locks as an update of other columns does": """
        a: BEGIN; SELECT * FROM t WHERE k < 3 FOR KEY SHARE
        b: INSERT INTO t VALUES (1, 7) {merge}
        b: {bulk}
        b: SELECT * FROM t WHERE k < 5 FOR UPDATE SKIP LOCKED
        a: SELECT * FROM t WHERE k = 9 FOR SHARE
        b: {bulk}  -- waits
        a: COMMIT
        a: BEGIN; INSERT INTO t VALUES (1, 7) {merge}
        b: SELECT * FROM t WHERE k = 1 FOR KEY SHARE
        a: COMMIT""",
    "an update onto a key in doubt": """
        a: BEGIN; INSERT INTO t VALUES (5000, 7) {merge}; DELETE FROM t WHERE k = 9
        b: UPDATE t SET k = 5000 WHERE k = 1  -- waits 23505
        c: UPDATE t SET k = 9 WHERE k = 2  -- waits
        a: COMMIT
        a: BEGIN; INSERT INTO t VALUES (5001, 7) {merge}; DELETE FROM t WHERE k = 8
        b: UPDATE t SET k = 5001 WHERE k = 3  -- waits
        c: UPDATE t SET k = 8 WHERE k = 4  -- waits 23505
        a: ROLLBACK""",
    "explicit actions": """
        a: BEGIN; INSERT INTO t VALUES (5000, 1), (5001, 1), (5002, 1) {merge}
        b: INSERT INTO t VALUES (5000, 2) ON CONFLICT DO NOTHING RETURNING *  -- waits
        c: INSERT INTO t VALUES (5001) ON CONFLICT (k) DO UPDATE SET amount = -t.amount  -- waits
        d: MERGE INTO t USING (SELECT) ON k = 5002 {or_insert} (5002)  -- waits 23505
        a: COMMIT
        a: BEGIN; INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET amount = 0 WHERE false
        b: INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING
        b: DELETE FROM t WHERE k = 1  -- waits
        a: COMMIT""",
    "repeatable read": """
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t
        b: INSERT INTO t VALUES (5000, 1) {merge}; UPDATE t SET amount = 0 WHERE k = 1
        a: SAVEPOINT s; INSERT INTO t VALUES (5000) ON CONFLICT DO NOTHING  -- 40001
        a: ROLLBACK TO s; INSERT INTO t VALUES (1, 7) {merge} RETURNING *  -- 40001
        a: ROLLBACK TO s; {bulk}  -- 40001
        a: ROLLBACK TO s; INSERT INTO t VALUES (2, 7), (5001, 7) {merge}
        a: COMMIT""",
    "a waiter does not hold the keys that it has not reached": """
        a: BEGIN; INSERT INTO t VALUES (1, 1) {merge}
        b: INSERT INTO t VALUES (1, 20), (2, 20) {merge}  -- waits
        a: INSERT INTO t VALUES (2, 1) {merge}
        a: COMMIT""",
    "a deadlock on keys": """
        a: BEGIN; INSERT INTO t VALUES (5000, 1) {merge}
        b: BEGIN; SET LOCAL deadlock_timeout = '10ms'; INSERT INTO t VALUES (1, 2) {merge}
        a: INSERT INTO t VALUES (1, 3) {merge}  -- waits
        b: INSERT INTO t VALUES (5000, 4) {merge}  -- 40P01
        b: ROLLBACK
        a: COMMIT""",
}


@each_setting(*KEYED_SETTINGS)
@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_one_key(workspace: Workspace, shape: Shape, script: str, *, compacting: bool) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    or_insert = "WHEN NOT MATCHED THEN INSERT VALUES"
    stage.play(script.format(merge=shape.merge(), bulk=shape.insert(1, 1500), or_insert=or_insert))


@each_setting(*KEYED_SETTINGS)
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_small_against_bulk(
    workspace: Workspace, shape: Shape, ending: str, *, compacting: bool
) -> None:
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)

    def evens(last: int) -> str:
        """Its range holds odd keys that it does not write."""
        return f"INSERT INTO t SELECT n, 1 FROM generate_series(2, {last}, 2) n {shape.merge()}"

    stage.play(f"""
        a: BEGIN; {evens(4000)}
        b: {shape.insert(7, 7)}; {shape.insert(3001, 3001)}
        b: UPDATE t SET amount = 0 WHERE k = 9; DELETE FROM t WHERE k = 11
        b: {shape.insert(8, 8)}  -- waits
        c: {shape.insert(3002, 3002)}  -- waits
        a: {ending}

        a: BEGIN; {shape.insert(13, 13)}; {shape.insert(5001, 5001)}
        b: {evens(6000)}
        c: {shape.insert(15, 15)}; {shape.insert(5003, 5003)}
        a: {shape.insert(7000, 7000)}
        b: {evens(8000)}  -- waits
        a: {ending}""")


@each_setting(
    (Shape(Model.AGGREGATE), True), (Shape(Model.AGGREGATE, Layout.SMALL, primary_key=True), False)
)
@pytest.mark.parametrize("last", [1210, 30_000])
def test_beside_a_load_that_has_not_flushed(
    workspace: Workspace, shape: Shape, last: int, *, compacting: bool
) -> None:
    """Whichever writer is taken to be first, the sums are the same."""
    stage = Stage(workspace, compacting=compacting)
    shape.create(stage.twin)
    stage.twin.run(CREATE_GATE)
    rows = (
        f"SELECT n, CASE n WHEN {last} THEN gate() ELSE 1 END FROM generate_series(1190, {last}) n"
    )
    stage.play(f"""
        gate: SELECT pg_advisory_lock(1)
        a: SET doric.work_mem = '1MB'
        a: INSERT INTO t {rows} {shape.merge()}  -- waits
        b: INSERT INTO t VALUES (1, 10), (90000, 10) {shape.merge()}
        b: INSERT INTO t VALUES (1195, 10) {shape.merge()}  -- may wait
        c: INSERT INTO t VALUES ({last - 1}, 10) {shape.merge()}  -- may wait
        gate: SELECT pg_advisory_unlock(1)""")


@shapes.each(*shapes.FEW)
def test_a_unique_index_makes_writers_wait(workspace: Workspace, shape: Shape) -> None:
    stage = Stage(workspace, compacting=True)
    shape.create(stage.twin)
    stage.twin.run("ALTER TABLE t ADD UNIQUE (note)")
    stage.play(f"""
        a: BEGIN; {shape.insert(2000, 3500)}; DELETE FROM t WHERE k = 1
        b: INSERT INTO t VALUES (5000, 0, 'from 2000: 2000')  -- waits 23505
        c: INSERT INTO t VALUES (5001, 0, 'note 1')  -- waits
        d: INSERT INTO t VALUES (5002, 0, 'from 2000: 2001') ON CONFLICT DO NOTHING  -- waits
        a: COMMIT
        a: BEGIN; INSERT INTO t VALUES (5003, 0, 'new'); DELETE FROM t WHERE k = 2
        b: INSERT INTO t VALUES (5004, 0, 'new')  -- waits
        c: INSERT INTO t VALUES (5005, 0, 'note 2')  -- waits 23505
        a: ROLLBACK""")


@shapes.each(Shape(Model.UNIQUE), *shapes.WITH_PRIMARY_KEY[:2])
def test_new_keys_stay_taken_while_their_writer_updates_them(
    workspace: Workspace, shape: Shape
) -> None:
    stage = Stage(workspace)
    shape.create(stage.twin, keys=0)
    stage.twin.run(CREATE_GATE)
    ending = "waits 23505" if shape.model is Model.DUPLICATE else "waits"
    stage.play(f"""
        gate: SELECT pg_advisory_lock(1)
        a: BEGIN; {shape.insert(1, 200)}
        a: UPDATE t SET amount = CASE k WHEN 200 THEN gate() ELSE 1 END  -- waits
        b: INSERT INTO t VALUES (100, 7) {shape.merge()}  -- {ending}
        gate: SELECT pg_advisory_unlock(1)
        a: COMMIT""")
