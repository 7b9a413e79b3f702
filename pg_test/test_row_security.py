"""Policies and views' check options bind writes, and a merge as they bind ON CONFLICT."""

import psycopg
import pytest

from harness import shapes
from harness.shapes import Shape
from harness.sqlstate import INSUFFICIENT_PRIVILEGE, WITH_CHECK_OPTION_VIOLATION
from harness.table import Model
from harness.twin import Twin


def secure(twin: Twin, role: str, *policies: str) -> None:
    twin.run(
        f"GRANT ALL ON t TO {role}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        *(f"CREATE POLICY policy_{n} ON t {policy}" for n, policy in enumerate(policies)),
        f"SET ROLE {role}",
    )


@shapes.each(*shapes.FEW)
def test_changes_reach_only_the_rows_that_policies_allow(
    twin: Twin, shape: Shape, role: str
) -> None:
    shape.create(twin)
    secure(twin, role, "USING (note LIKE '%1') WITH CHECK (amount < 500)")
    twin.assert_same_change(
        "UPDATE t SET amount = 0 WHERE k = 2",
        "UPDATE t SET amount = amount + 1",
        # The hidden row must not leak through an error.
        "DELETE FROM t WHERE k = 2 AND 1 / (amount - 2) = 0",
        "DELETE FROM t WHERE k < 100",
        "MERGE INTO t USING generate_series(1, 300) n ON k = n WHEN MATCHED THEN DELETE",
    )
    twin.assert_same("SELECT * FROM t FOR UPDATE")
    twin.assert_both_fail("UPDATE t SET amount = k", INSUFFICIENT_PRIVILEGE)
    with pytest.raises(psycopg.errors.FeatureNotSupported):
        twin.doric.copy_in("COPY t (k) FROM STDIN", b"2\n")
    if shape.has_unique_keys:
        hidden = f"INSERT INTO t VALUES (2, 0, 'mine 1') {shape.merge()}"
        twin.assert_both_fail(hidden, INSUFFICIENT_PRIVILEGE)
    twin.run("RESET ROLE")
    twin.assert_intact()


@shapes.each(*shapes.keyed(*shapes.FEW))
@pytest.mark.parametrize("partitioned", [False, True], ids=["table", "parent"])
def test_a_merge_obeys_insert_and_update_policies(
    twin: Twin, shape: Shape, role: str, *, partitioned: bool
) -> None:
    (shape.create_partitioned if partitioned else shape.create)(twin)
    secure(
        twin,
        role,
        "FOR SELECT USING (true)",
        "FOR INSERT WITH CHECK (note <> 'no insert')",
        "FOR UPDATE USING (k <> 13) WITH CHECK (note <> 'no update' AND amount < 5000)",
    )
    for form in ("{}", "WITH w AS ({}) SELECT 1"):
        insert = form.format(f"INSERT INTO t VALUES {{}} {shape.merge()}")
        for row in ("9000, 1, 'no insert'", "1, 1, 'no insert'", "1, 1, 'no update'", "13, 1, ''"):
            twin.assert_both_fail(insert.format(f"({row})"), INSUFFICIENT_PRIVILEGE)
        twin.assert_same_change(
            insert.format("(9000, 1, 'no update'), (700, 1, 'fine')"),
            form.format(shape.insert(20, 1500)),
        )
        twin.run("RESET ROLE", "DELETE FROM t WHERE k = 9000", f"SET ROLE {role}")
    # Only the sum breaks the policy.
    large = f"INSERT INTO t VALUES (5, 4999, 'large') {shape.merge()}"
    if shape.model is Model.AGGREGATE:
        twin.assert_both_fail(large, INSUFFICIENT_PRIVILEGE)
    else:
        twin.assert_same_change(large)


@shapes.each(*shapes.FEW)
def test_a_views_check_option(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("CREATE VIEW v AS SELECT note, amount, k FROM t WHERE amount < 90 WITH CHECK OPTION")
    insert = f"INSERT INTO v (k, amount, note) VALUES ({{}}, 'new') {shape.merge('v')}"
    for statement in ("UPDATE v SET amount = amount + 1", *map(insert.format, ["0, 90", "1, 90"])):
        twin.assert_both_fail(statement, WITH_CHECK_OPTION_VIOLATION)
    if shape.model is Model.AGGREGATE:
        twin.assert_both_fail(insert.format("80, 10"), WITH_CHECK_OPTION_VIOLATION)
    twin.assert_same_change(
        insert.format("80, 9"), "UPDATE v SET amount = amount - 1", "DELETE FROM v WHERE k > 500"
    )
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_a_check_option_binds_only_the_write_through_its_view(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("CREATE VIEW v AS SELECT * FROM t WHERE amount < 90 WITH CHECK OPTION")
    direct = f"INSERT INTO t VALUES (9000, 95) {shape.merge()}"
    through_view = f"INSERT INTO v VALUES (9001, {{}}) {shape.merge('v')}"
    for a, b in [(direct, through_view), (through_view, direct)]:
        for both in (f"WITH a AS ({a}) {b}", f"WITH a AS ({a}), b AS ({b}) SELECT 1"):
            twin.assert_both_fail(both.format(99), WITH_CHECK_OPTION_VIOLATION)
            twin.assert_same_change(both.format(1))
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_changes_need_their_privileges(twin: Twin, shape: Shape, role: str) -> None:
    shape.create(twin)
    twin.run(f"GRANT SELECT (k), UPDATE (amount) ON t TO {role}", f"SET ROLE {role}")
    twin.run("UPDATE t SET amount = 0 WHERE k = 1")
    for statement in (
        "UPDATE t SET note = '' WHERE k = 1",
        "UPDATE t SET amount = 0 WHERE k = 1 RETURNING note",
        "DELETE FROM t WHERE k = 1",
        "SELECT note FROM t WHERE k = 1",
    ):
        twin.assert_both_fail(statement, INSUFFICIENT_PRIVILEGE)
    twin.run("RESET ROLE")
    twin.assert_intact()
