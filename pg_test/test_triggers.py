"""Triggers see what they would on heap, where a merge is INSERT ... ON CONFLICT DO UPDATE."""

import pytest

from harness import shapes, sqlstate
from harness.shapes import Shape
from harness.table import Model, Table
from harness.twin import Twin, for_heap, heap_only

KEYED = shapes.keyed(*shapes.FEW)

CHANGES = [
    "UPDATE t SET amount = amount + 1 WHERE k = 7",
    "UPDATE t SET note = 'many' WHERE k > 100",
    "UPDATE t SET k = k + 5000 WHERE k BETWEEN 598 AND 602",
    "DELETE FROM t WHERE k % 50 = 0",
    "DELETE FROM t WHERE k = -1",
    """MERGE INTO t USING generate_series(45, 55) n ON k = n
       WHEN MATCHED AND n < 48 THEN DELETE WHEN MATCHED THEN UPDATE SET amount = 0
       WHEN NOT MATCHED THEN INSERT VALUES (n, n)""",
]


def create_trigger(twin: Twin, name: str, event: str, body: str) -> None:
    twin.run(
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$",
        f"CREATE TRIGGER {name} {event} EXECUTE FUNCTION {name}()",
    )


def log_events(twin: Twin, levels: tuple[str, ...] = ("ROW", "STATEMENT")) -> None:
    twin.run("CREATE TABLE log (n serial, event text, old_row text, new_row text)")
    body = """INSERT INTO log (event, old_row, new_row)
              VALUES (concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME), OLD, NEW);
              RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END"""
    for timing in ("BEFORE", "AFTER"):
        for level in levels:
            event = f"{timing} INSERT OR UPDATE OR DELETE ON t FOR EACH {level}"
            create_trigger(twin, f"{timing}_{level}", event, body)


def log_transition_tables(twin: Twin) -> None:
    for event, ages in {"INSERT": ["new"], "UPDATE": ["old", "new"], "DELETE": ["old"]}.items():
        tables = " ".join(f"{age} TABLE {age}_rows" for age in ages)
        body = "".join(
            f"""INSERT INTO log (event, {age}_row)
                SELECT TG_NAME, r::text FROM {age}_rows r ORDER BY k;"""
            for age in ages
        )
        create_trigger(
            twin, f"all_{event}", f"AFTER {event} ON t REFERENCING {tables}", f"{body} RETURN NULL"
        )


def assert_same_log(twin: Twin, *, in_order: bool = True) -> None:
    twin.assert_same(f"SELECT {'n, ' * in_order}event, old_row, new_row FROM log")
    twin.run("TRUNCATE log RESTART IDENTITY")


def create(twin: Twin, shape: Shape, *, partitioned: bool) -> None:
    if partitioned:
        shape.create_partitioned(twin)
    else:
        shape.create(twin)


each_target = pytest.mark.parametrize("partitioned", [False, True], ids=["table", "parent"])


@shapes.each(*shapes.FEW)
@each_target
def test_changes_fire_triggers(twin: Twin, shape: Shape, *, partitioned: bool) -> None:
    create(twin, shape, partitioned=partitioned)
    log_events(twin)
    log_transition_tables(twin)
    for statement in CHANGES:
        twin.assert_same_change(statement)
        assert_same_log(twin, in_order=False)


@shapes.each(*KEYED, shapes.WITH_PRIMARY_KEY[2])
@each_target
def test_a_merge_fires_insert_and_update_triggers(
    twin: Twin, shape: Shape, *, partitioned: bool
) -> None:
    create(twin, shape, partitioned=partitioned)
    twin.run("DELETE FROM t WHERE k % 3 = 0")
    log_events(twin)
    log_transition_tables(twin)
    for statement in (
        shape.insert(595, 605),
        shape.insert(1000, 2100),
        f"WITH w AS ({shape.insert(1, 9)}) SELECT 1",
        f"WITH w AS ({shape.insert(11, 19)} RETURNING k) SELECT * FROM w",
        "INSERT INTO t VALUES (20, 1), (21, 1) ON CONFLICT (k) DO UPDATE SET note = 'explicit'",
        "INSERT INTO t VALUES (23, 1), (24, 1) ON CONFLICT DO NOTHING",
    ):
        twin.assert_same_change(statement)
        assert_same_log(twin)

    data = b"26\t1\ta\n27\t2\tb\n701\t3\tc\n702\t4\td\n"
    assert twin.doric.copy_in("COPY t FROM STDIN", data) == 4
    rows = "(26, 1, 'a'), (27, 2, 'b'), (701, 3, 'c'), (702, 4, 'd')"
    twin.heap.run(for_heap(f"INSERT INTO t VALUES {rows} {shape.merge()}"))
    assert_same_log(twin)
    twin.assert_same("SELECT * FROM t")


@shapes.each(*KEYED)
def test_a_repeated_key_fires_row_triggers_each_time(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    log_events(twin, ("ROW",))
    rows = ["(1, 5)", "(9000, 6)", "(1, 7)", "(9000, 8)"]
    twin.doric.run(f"INSERT INTO t VALUES {', '.join(rows)}")
    twin.heap.run(*(for_heap(f"INSERT INTO t VALUES {row} {shape.merge()}") for row in rows))
    assert_same_log(twin, in_order=False)
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_before_triggers_change_and_skip_rows(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for event, body in {
        "INSERT": "NEW.k := NEW.k + 2; RETURN CASE WHEN NEW.k % 5 <> 0 THEN NEW END",
        "UPDATE": "NEW.note := OLD.amount; RETURN CASE WHEN OLD.k % 4 <> 0 THEN NEW END",
        "DELETE": "RETURN CASE WHEN OLD.k % 3 <> 0 THEN OLD END",
    }.items():
        create_trigger(twin, f"edit_{event}", f"BEFORE {event} ON t FOR EACH ROW", body)
    twin.assert_same(f"{shape.insert(1190, 1210)} RETURNING *")
    twin.assert_same_change(shape.insert(100, 1300), *CHANGES[:5])
    twin.assert_intact()


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize("timing", ["BEFORE", "AFTER"])
def test_a_trigger_sees_the_changes_so_far(twin: Twin, shape: Shape, timing: str) -> None:
    shape.create(twin)
    twin.run("CREATE TABLE seen (event text, table_rows bigint, marked bigint)")
    create_trigger(
        twin,
        "look",
        f"{timing} INSERT OR UPDATE OR DELETE ON t FOR EACH ROW",
        """INSERT INTO seen SELECT TG_OP, count(*), count(*) FILTER (WHERE note < 'n') FROM t;
           RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END""",
    )
    twin.run("UPDATE t SET note = 'marked' WHERE k < 9", "DELETE FROM t WHERE k < 5")
    twin.run(shape.insert(1, 12))
    twin.assert_same("SELECT * FROM seen")


@shapes.each(*shapes.FEW)
def test_a_function_in_an_update_sees_the_changes_so_far(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run(
        """CREATE FUNCTION marked() RETURNS bigint LANGUAGE plpgsql
           AS 'BEGIN RETURN (SELECT count(*) FROM t WHERE amount < 0); END'""",
        "UPDATE t SET amount = -1 - marked() WHERE k < 30",
    )
    twin.assert_same("SELECT amount FROM t")


@shapes.each(*shapes.FEW)
def test_a_trigger_that_changes_its_own_row(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    body = "UPDATE t SET note = 'touched' WHERE k = OLD.k; RETURN coalesce(NEW, OLD)"
    event = "UPDATE OF amount OR DELETE ON t FOR EACH ROW"
    create_trigger(twin, "late", f"AFTER {event}", body)
    twin.assert_same_change("UPDATE t SET amount = 0 WHERE k < 9")
    create_trigger(twin, "early", f"BEFORE {event}", body)
    for statement in ("UPDATE t SET amount = 1 WHERE k = 1", "DELETE FROM t WHERE k < 9"):
        twin.assert_both_fail(statement, sqlstate.TRIGGERED_DATA_CHANGE_VIOLATION)
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_a_deferred_trigger_finds_row_versions_that_are_gone(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    log_events(twin, ("STATEMENT",))
    twin.run(
        """CREATE CONSTRAINT TRIGGER deferred AFTER INSERT OR UPDATE OR DELETE ON t
           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION after_statement()""",
        "BEGIN",
        shape.insert(1195, 1205),
        "UPDATE t SET amount = -amount WHERE k > 1190",
        "DELETE FROM t WHERE k > 1180",
    )
    twin.compact()
    twin.run("COMMIT")
    assert_same_log(twin, in_order=False)


@shapes.each(*KEYED)
def test_copy_options_keep_the_triggers_of_a_merge(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    log_events(twin)
    for clause in ("WHERE k > 0", "(FREEZE)", "(ON_ERROR ignore)"):
        twin.run("BEGIN", "TRUNCATE t", "INSERT INTO t VALUES (2, 7, 'old')")
        twin.doric.copy_in(f"COPY t FROM STDIN {clause}", b"1\t1\ta\n2\t2\tb\n")
        twin.heap.run(for_heap(f"INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b') {shape.merge()}"))
        twin.run("COMMIT")
        assert_same_log(twin)
        twin.assert_intact()


@pytest.mark.parametrize("model", [Model.DUPLICATE, Model.UNIQUE])
def test_generated_and_identity_columns_follow_changes(twin: Twin, model: Model) -> None:
    columns = """k int GENERATED ALWAYS AS IDENTITY, v int,
                 stored int GENERATED ALWAYS AS (v * 2) STORED CHECK (stored < 9000),
                 computed int GENERATED ALWAYS AS (v + 1) VIRTUAL"""
    twin.create_without_merge(Table(columns, model, "k"))
    create_trigger(
        twin, "edit", "BEFORE UPDATE ON t FOR EACH ROW", "NEW.v := NEW.v + 10; RETURN NEW"
    )
    merge = heap_only("ON CONFLICT (k) DO UPDATE SET v = excluded.v") * (model is Model.UNIQUE)
    for statement in (
        "INSERT INTO t (v) SELECT generate_series(1, 1500)",
        "UPDATE t SET v = v + 1 WHERE stored > 100",
        "UPDATE t SET k = DEFAULT WHERE computed = 5",
        f"INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (1, 70), (4, 80) {merge}",
    ):
        twin.assert_same(f"{statement} RETURNING old.*, new.*")
    twin.run("DROP TRIGGER edit ON t")
    twin.assert_same_change("UPDATE t SET v = v + 1")
    twin.assert_both_fail("UPDATE t SET k = 0", sqlstate.GENERATED_ALWAYS)
    twin.assert_both_fail("UPDATE t SET v = 5000 WHERE k = 2", sqlstate.CHECK_VIOLATION)
    twin.assert_intact()
