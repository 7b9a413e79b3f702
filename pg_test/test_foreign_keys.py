"""Foreign keys from and to doric tables."""

import pytest

from harness import ledger, shapes
from harness.shapes import Layout, Shape
from harness.sqlstate import FOREIGN_KEY_VIOLATION, RESTRICT_VIOLATION
from harness.stage import Stage, each_setting
from harness.table import Model
from harness.twin import Twin
from harness.workspace import Workspace

# The referenced table t and the referencing table child. None is a heap table.
PAIRS = [
    (Shape(Model.DUPLICATE, Layout.COMPACTED, primary_key=True), None),
    (None, Shape(Model.DUPLICATE, Layout.SMALL)),
    (Shape(Model.UNIQUE, Layout.SMALL, primary_key=True), Shape(Model.AGGREGATE)),
    (Shape(Model.AGGREGATE, primary_key=True), Shape(Model.UNIQUE, Layout.COMPACTED)),
]
each_pair = pytest.mark.parametrize(("parent", "child"), PAIRS, ids=lambda s: str(s or "heap"))


def create(twin: Twin, parent: Shape | None, child: Shape | None, actions: str = "") -> None:
    """Children refer to keys 1 to 99 by their amount, and to key 1000 by default."""
    for name, shape in (("t", parent), ("child", child)):
        if shape:
            shape.create(twin, name)
        else:
            twin.run(f"CREATE TABLE {name} ({ledger.COLUMNS}, PRIMARY KEY (k))")
            twin.run(f"INSERT INTO {name} {shapes.rows(1, shapes.KEYS)}")
    add = f"ALTER TABLE child ADD FOREIGN KEY (amount) REFERENCES t {actions}"
    twin.assert_both_fail(add, FOREIGN_KEY_VIOLATION)
    twin.run(
        "DELETE FROM child WHERE amount = 0", "ALTER TABLE child ALTER amount SET DEFAULT 1000"
    )
    twin.run(add)


def assert_same_rows(twin: Twin) -> None:
    twin.assert_same("SELECT * FROM t")
    twin.assert_same("SELECT * FROM child")


@each_pair
@pytest.mark.parametrize("action", ["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"])
def test_actions(twin: Twin, parent: Shape | None, child: Shape | None, action: str) -> None:
    create(twin, parent, child, f"ON DELETE {action} ON UPDATE {action}")
    refusal = {"NO ACTION": FOREIGN_KEY_VIOLATION, "RESTRICT": RESTRICT_VIOLATION}.get(action)
    twin.run("DELETE FROM t WHERE k > 1100", "UPDATE t SET amount = 0, k = k")
    if parent and parent.model is not Model.DUPLICATE:
        # A merge replaces a row, and yet is no deletion.
        twin.run(parent.insert(1, 5), parent.insert(1, 1100))
    for statement in (
        "DELETE FROM t WHERE k = 7",
        "UPDATE t SET k = -k WHERE k = 8",
        "UPDATE t SET k = k + 5000 WHERE k BETWEEN 80 AND 120",
        "DELETE FROM t WHERE k BETWEEN 20 AND 60",
    ):
        if refusal:
            twin.assert_both_fail(statement, refusal)
        else:
            twin.run(statement)
    assert_same_rows(twin)


@each_pair
def test_a_child_needs_its_parent(twin: Twin, parent: Shape | None, child: Shape | None) -> None:
    create(twin, parent, child)
    merge = child.merge("child") if child else ""
    for statement in (
        f"INSERT INTO child VALUES (9000, 5000) {merge}",
        f"INSERT INTO child SELECT n + 9000, n FROM generate_series(1, 1201) n {merge}",
        "UPDATE child SET amount = 5000 WHERE k = 1",
        "UPDATE child SET amount = k + 2",
    ):
        twin.assert_both_fail(statement, FOREIGN_KEY_VIOLATION)
    twin.run(
        "UPDATE child SET amount = k",
        """WITH new AS (INSERT INTO t VALUES (5000) RETURNING k)
           INSERT INTO child SELECT 9000, k FROM new""",
    )
    if merge:
        # The merged value is the one that refers.
        twin.assert_both_fail(f"INSERT INTO child VALUES (1, 3000) {merge}", FOREIGN_KEY_VIOLATION)
        twin.assert_same_outcome(f"INSERT INTO child VALUES (1199, 2) {merge}")
        twin.assert_same_outcome(f"INSERT INTO child VALUES (9, -1) {merge}")
    assert_same_rows(twin)


@each_pair
def test_a_deferred_check_sees_the_final_rows(
    twin: Twin, parent: Shape | None, child: Shape | None
) -> None:
    create(twin, parent, child, "INITIALLY DEFERRED")
    orphan = "INSERT INTO child VALUES (9000, 5000)"
    # The update leaves the reference alone, but the inserted version was never checked.
    twin.run("BEGIN", orphan, "UPDATE child SET note = 'changed' WHERE k = 9000")
    twin.assert_both_fail("COMMIT", FOREIGN_KEY_VIOLATION)
    twin.run("BEGIN", orphan, "DELETE FROM child WHERE k = 9000", "DELETE FROM t WHERE k = 7")
    twin.run("INSERT INTO t VALUES (7)", "COMMIT")
    assert_same_rows(twin)


@shapes.each(*shapes.WITH_PRIMARY_KEY)
def test_a_table_that_refers_to_itself(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run(
        "UPDATE t SET amount = nullif(k / 2, 0)",
        "ALTER TABLE t ADD FOREIGN KEY (amount) REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE",
    )
    twin.assert_same_change("UPDATE t SET k = -k WHERE k < 20", "DELETE FROM t WHERE k = -11")
    twin.assert_intact()


@each_setting(*((shape, shape.layout is not Layout.BULK) for shape in shapes.WITH_PRIMARY_KEY))
def test_concurrent_parents_and_children(
    workspace: Workspace, shape: Shape, *, compacting: bool
) -> None:
    stage = Stage(workspace, compacting=compacting)
    create(stage.twin, shape, Shape(Model.UNIQUE))
    stage.play("""
        a: BEGIN; INSERT INTO child VALUES (9000, 500)
        b: UPDATE t SET amount = -1 WHERE k = 500
        b: DELETE FROM t WHERE k = 500  -- waits 23503
        a: COMMIT

        a: BEGIN; DELETE FROM t WHERE k = 501
        b: INSERT INTO child VALUES (9001, 501)  -- waits 23503
        a: COMMIT

        a: BEGIN; UPDATE t SET amount = -1 WHERE k = 502
        b: BEGIN; INSERT INTO child VALUES (9002, 502)
        a: COMMIT
        a: UPDATE t SET k = -k WHERE k = 502  -- waits
        b: ROLLBACK

        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM child
        b: INSERT INTO child VALUES (9003, 503)
        a: DELETE FROM t WHERE k = 503  -- 23503
        a: ROLLBACK""")
    stage.twin.run(
        "ALTER TABLE child DROP CONSTRAINT child_amount_fkey",
        "ALTER TABLE child ADD FOREIGN KEY (amount) REFERENCES t ON DELETE CASCADE",
    )
    # The cascade finds a child that its snapshot cannot see.
    stage.play("""
        a: BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM child
        b: INSERT INTO child VALUES (9004, 504)
        a: DELETE FROM t WHERE k = 504  -- 40001
        a: ROLLBACK""")
    assert_same_rows(stage.twin)
