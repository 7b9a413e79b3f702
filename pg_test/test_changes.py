"""UPDATE, DELETE and MERGE, in one session."""

import pytest

from harness import ledger, shapes, sqlstate
from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.inspection import assert_sound
from harness.shapes import Shape
from harness.table import Model, Table
from harness.twin import Twin

SOURCE = "(SELECT k, k % 5 AS n FROM generate_series(1100, 1300) k) s"
# Every key comes twice.
TWICE = "(SELECT n / 2 AS k FROM generate_series(2, 1101) n) s"

CHANGES = [
    "UPDATE t SET amount = amount + 1 WHERE k = 7",
    "UPDATE t SET amount = NULL, note = 'again' WHERE k = 7",
    "UPDATE t SET amount = 0 WHERE k = -1",
    "UPDATE t SET amount = 0 WHERE k = 8 AND note = 'not its note'",
    "UPDATE t SET note = NULL WHERE amount BETWEEN 10 AND 12",
    "UPDATE t SET k = -k WHERE k IN (20, 21, 900)",
    "UPDATE t SET k = NULL WHERE k = 22",
    "UPDATE t SET k = 20 WHERE k = 23",
    "UPDATE t SET k = k WHERE k < 50",
    "DELETE FROM t WHERE k = 30",
    "DELETE FROM t WHERE k = 30",
    "DELETE FROM t WHERE note IS NULL AND k % 2 = 0",
    "DELETE FROM t WHERE NOT (amount <> 40)",
    f"UPDATE t SET (amount, note) = (SELECT n, t.note || n) FROM {SOURCE} WHERE t.k = s.k",
    f"DELETE FROM t USING {SOURCE} WHERE t.k = s.k AND n = 0",
    f"UPDATE t SET amount = amount + 1 FROM {TWICE} WHERE t.k = s.k",
    "UPDATE t SET amount = t.amount + 1 FROM t other WHERE other.k / 2 = t.k",
    f"DELETE FROM t USING {TWICE} WHERE t.k = s.k AND t.k % 9 = 0",
    "UPDATE t SET amount = (SELECT max(amount) FROM t) - amount",
    f"""MERGE INTO t USING {SOURCE} ON t.k = s.k
        WHEN MATCHED AND n = 1 THEN DELETE
        WHEN MATCHED AND n = 2 THEN DO NOTHING
        WHEN MATCHED THEN UPDATE SET amount = amount + n
        WHEN NOT MATCHED THEN INSERT VALUES (s.k, n, 'merged')
        WHEN NOT MATCHED BY SOURCE AND t.k % 50 = 1 THEN DELETE
        WHEN NOT MATCHED BY SOURCE AND t.k % 50 = 2 THEN UPDATE SET k = t.k + 5000""",
    "DELETE FROM t WHERE k > 100",
    "DELETE FROM t",
]


@shapes.each(*shapes.EVERY)
def test_changes_one_after_another(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for statement in CHANGES:
        twin.assert_same_change(statement)
        twin.assert_same("SELECT count(*), count(note), min(k), max(k), sum(amount) FROM t")
        if shape.layout is shapes.Layout.COMPACTED:
            twin.compact()
    twin.assert_same_change(shape.insert(1, 10))
    twin.assert_intact()


@shapes.each(*shapes.EVERY)
def test_returning_old_and_new_rows(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("BEGIN")
    for statement in CHANGES:
        action = "merge_action(), " if statement.startswith("MERGE") else ""
        twin.assert_same(f"{statement} RETURNING {action}t.*, old.*, new.*, old IS NULL")
    twin.assert_intact()
    twin.run("ROLLBACK")
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_changes_on_the_row_executor(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.doric.configure(ROW_EXECUTOR)
    twin.assert_same_change(*CHANGES)


@shapes.each(*shapes.FEW)
def test_changes_inside_with(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.assert_same(
        """WITH gone AS (DELETE FROM t WHERE k < 10 RETURNING *),
                raised AS (UPDATE t SET amount = amount + 1 WHERE k > 20 RETURNING amount)
           SELECT (SELECT sum(amount) FROM gone), (SELECT sum(amount) FROM raised), sum(amount)
           FROM t"""
    )
    twin.assert_same_change(
        # A row that the statement has changed already is passed over.
        """WITH first AS (UPDATE t SET amount = -1 WHERE k < 40 RETURNING k)
           DELETE FROM t WHERE k < 60 AND (SELECT count(*) FROM first) > 0""",
        f"""WITH gone AS (DELETE FROM t WHERE k % 3 = 0 RETURNING *)
            INSERT INTO t SELECT k, -amount, note FROM gone {shape.merge()}""",
    )
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_merge_may_not_change_a_row_twice(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for action in ("DELETE", "UPDATE SET amount = 0"):
        twin.assert_both_fail(
            f"MERGE INTO t USING {TWICE} ON t.k = s.k WHEN MATCHED THEN {action}",
            sqlstate.CARDINALITY_VIOLATION,
        )
    twin.assert_intact()


@shapes.each(*shapes.keyed(*shapes.EVERY, *shapes.WITH_PRIMARY_KEY))
def test_landing_on_another_rows_key_is_a_violation(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    merge = "MERGE INTO t USING (VALUES (1), (2)) s (k) ON"
    for statement in (
        "UPDATE t SET k = 2 WHERE k = 1",
        "UPDATE t SET k = 5000 WHERE k IN (1, 900)",
        "UPDATE t SET k = CASE k WHEN 1200 THEN 1 ELSE -k END WHERE k > 1",
        "UPDATE t SET k = 5000 + k % 1199",
        f"{merge} false WHEN NOT MATCHED THEN INSERT VALUES (s.k)",
        f"{merge} false WHEN NOT MATCHED THEN INSERT VALUES (5000)",
        f"{merge} t.k = s.k WHEN MATCHED THEN UPDATE SET k = t.k + 10",
    ):
        twin.assert_both_fail(statement, sqlstate.UNIQUE_VIOLATION)
    # A key that was deleted or moved away is free, and its old values are forgotten.
    twin.assert_same_change(
        "DELETE FROM t WHERE k = 2",
        "UPDATE t SET k = 2 WHERE k = 1",
        "UPDATE t SET k = -k WHERE k > 2",
        shape.insert(-5, 1500),
    )
    twin.assert_intact()


def test_null_and_equal_keys_collide_in_an_update(twin: Twin, merging_model: Model) -> None:
    twin.create_without_merge(Table("k numeric, v int", merging_model, "k", {"v": "sum"}))
    twin.run("INSERT INTO t VALUES (NULL, 1), (1.0, 2), (2, 3)")
    for key in ("NULL", "1.000"):
        twin.assert_both_fail(f"UPDATE t SET k = {key} WHERE v = 3", sqlstate.UNIQUE_VIOLATION)
    twin.assert_same_change("UPDATE t SET k = 1.00 WHERE k = 1", "DELETE FROM t WHERE k IS NULL")


def test_update_and_delete_ignore_the_sequence_column(twin: Twin) -> None:
    twin.create(Table("k int, version int", Model.UNIQUE, "k", sequence_column="version"))
    twin.run("INSERT INTO t VALUES (1, 9), (2, 9)")
    twin.assert_same_change("UPDATE t SET version = 3 WHERE k = 1", "DELETE FROM t WHERE k = 2")
    twin.run("INSERT INTO t VALUES (1, 4), (2, 1)")
    assert twin.doric.rows("SELECT * FROM t ORDER BY k") == [(1, 4), (2, 1)]


@shapes.each(*shapes.FEW)
def test_a_failed_change_leaves_nothing(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("ALTER TABLE t ADD CHECK (amount >= 0), ALTER amount SET NOT NULL")
    for statement, state in (
        ("UPDATE t SET amount = 1100 - k", sqlstate.CHECK_VIOLATION),
        ("UPDATE t SET amount = nullif(k, 1100)", sqlstate.NOT_NULL_VIOLATION),
        ("DELETE FROM t WHERE 1 / (k - 1100) < 9", sqlstate.DIVISION_BY_ZERO),
    ):
        twin.assert_both_fail(statement, state)
    twin.assert_intact()


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize("scope", ["k = 5", "k < 1150"])
def test_savepoints(twin: Twin, shape: Shape, scope: str) -> None:
    shape.create(twin)
    update = f"UPDATE t SET amount = amount + 1 WHERE {scope}"
    delete = f"DELETE FROM t WHERE {scope}"
    twin.assert_same_change("BEGIN", update, "SAVEPOINT a", update, "SAVEPOINT b", delete)
    twin.compact()
    twin.assert_same_change(shape.insert(5, 6), "ROLLBACK TO b", update, "RELEASE b")
    twin.assert_same_change("ROLLBACK TO a", delete, "ROLLBACK TO a", update, "COMMIT")
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_where_current_of(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run("BEGIN")
    for name, query in {
        "one": "SELECT * FROM t WHERE k = 5",
        "filtered": "SELECT k FROM t WHERE note = 'note 700'",
        "locked": "SELECT * FROM t WHERE k > 1100 ORDER BY k FOR UPDATE",
    }.items():
        twin.run(f"DECLARE {name} CURSOR FOR {query}")
        twin.assert_same(f"FETCH {name}")
        # The later statements must follow the row to its newest version.
        update = f"UPDATE t SET amount = amount + 1 WHERE CURRENT OF {name}"
        twin.assert_same_change(update, update)
        twin.compact()
        twin.assert_same_change(update, f"DELETE FROM t WHERE CURRENT OF {name}", update)
    twin.run(
        """DO $$ DECLARE walk CURSOR FOR SELECT k FROM t WHERE k % 11 = 0; BEGIN
               FOR r IN walk LOOP UPDATE t SET amount = -r.k WHERE CURRENT OF walk; END LOOP;
           END $$""",
        "COMMIT",
    )
    twin.assert_intact()


@shapes.each(*shapes.FEW, shapes.WITH_PRIMARY_KEY[1])
def test_rows_move_between_partitions(twin: Twin, shape: Shape) -> None:
    shape.create_partitioned(twin)
    twin.assert_same("UPDATE t SET k = 5000 WHERE k = 1 RETURNING old.*, new.*")
    twin.assert_same_change(
        "UPDATE t SET k = -k, amount = amount + 1 WHERE k BETWEEN 500 AND 2000",
        """MERGE INTO t USING generate_series(2, 9) n ON k = n
           WHEN MATCHED THEN UPDATE SET k = k + 6000""",
    )
    twin.assert_both_fail("UPDATE low SET k = 7000 WHERE k = 10", sqlstate.CHECK_VIOLATION)
    if shape.has_unique_keys:
        twin.assert_both_fail("UPDATE t SET k = 2400 WHERE k = 10", sqlstate.UNIQUE_VIOLATION)
    twin.assert_intact("low")
    twin.assert_intact("high")


@shapes.each(Shape(Model.DUPLICATE), Shape(Model.UNIQUE, primary_key=True), Shape(Model.AGGREGATE))
def test_big_statements(twin: Twin, shape: Shape) -> None:
    shape.create(twin, keys=140_000)
    twin.doric.configure(TINY_MEMORY)
    for statement in (
        "UPDATE t SET amount = amount + k WHERE k % 5 <> 0",
        "DELETE FROM t WHERE k <= 105000",
        "UPDATE t SET k = -t.k FROM (VALUES (1), (2)) twice WHERE t.k % 2 = 0",
        """MERGE INTO t USING generate_series(120000, 150000) n ON k = n
           WHEN MATCHED THEN UPDATE SET note = NULL WHEN NOT MATCHED THEN INSERT VALUES (n, 1)""",
    ):
        twin.run(statement)
        twin.assert_same("SELECT count(*), sum(k), sum(hashtext(t::text)) FROM t")
    assert_sound(twin.doric)


def test_long_values_and_altered_columns(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    added = ", SET (aggregates = 'sum(amount), replace(note), max(extra)')"
    alter = "ALTER TABLE t ADD extra int DEFAULT 7"
    twin.heap.run(alter)
    twin.doric.run(alter + (added if model is Model.AGGREGATE else ""))
    long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 9000) n)"
    twin.assert_same_change(
        f"UPDATE t SET note = {long} WHERE k IN (5, 3000)",
        "UPDATE t SET amount = 0 WHERE k < 10",
        "UPDATE t SET extra = NULL WHERE k % 2 = 0",
    )
    twin.compact()
    twin.assert_intact()


@shapes.each(*shapes.WITH_PRIMARY_KEY)
def test_big_statements_write_segments_and_few_marks(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.compact()
    twin.run(ledger.insert(10_001, 30_000), "UPDATE t SET amount = 1", "DELETE FROM t WHERE k > 99")
    toast = twin.doric.value(
        "SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass"
    )
    assert twin.doric.value(f"SELECT count(*) FROM {toast}") < 500
    twin.assert_intact()
