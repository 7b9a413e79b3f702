"""Functions and triggers that look at a table during a write see what they would on heap."""

import pytest

from harness import ledger, shapes
from harness.outcome import IN_ORDER
from harness.shapes import Shape
from harness.table import Model, Table
from harness.twin import Twin

COUNTER = """CREATE FUNCTION rows_so_far() RETURNS bigint LANGUAGE plpgsql {volatility}
             AS $$ BEGIN RETURN (SELECT count(*) FROM t); END $$"""


@pytest.mark.parametrize("volatility", ["VOLATILE", "STABLE"])
def test_a_function_in_the_source_counts_the_table(
    twin: Twin, model: Model, volatility: str
) -> None:
    twin.create(ledger.table(model))
    twin.run(COUNTER.format(volatility=volatility), ledger.insert(1, 5))
    twin.run("INSERT INTO t SELECT k % 20, rows_so_far() FROM generate_series(1, 50) k")
    twin.assert_intact()


def test_a_volatile_default_counts_the_table_during_copy(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.run(
        COUNTER.format(volatility="VOLATILE"),
        "ALTER TABLE t ALTER amount SET DEFAULT rows_so_far()",
    )
    twin.copy_in("COPY t (k) FROM STDIN", b"1\n2\n1\n3\n")
    twin.assert_intact()


def test_a_function_reads_what_it_wrote(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.run(
        """DO $$ BEGIN
               FOR n IN 1..40 LOOP
                   INSERT INTO t SELECT n % 9, count(*), sum(amount) FROM t;
               END LOOP;
           END $$"""
    )
    twin.assert_intact()


@pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)
def test_an_exception_block_undoes_only_its_own_rows(twin: Twin, model: Model, count: int) -> None:
    twin.create(ledger.table(model))
    twin.run(
        f"""DO $$ BEGIN
                {ledger.insert(1, count)};
                BEGIN
                    {ledger.insert(2, count + 1)};
                    {ledger.failing_insert(3, count + 2)};
                EXCEPTION WHEN division_by_zero THEN
                    {ledger.insert(4, count + 3)};
                END;
            END $$"""
    )
    twin.assert_intact()


@pytest.mark.parametrize(
    "action",
    ["PERFORM count(*) FROM t", "INSERT INTO t VALUES (n % 4, 1000)"],
    ids=["read", "write"],
)
def test_an_exception_block_inside_an_insert_spares_the_outer_rows(
    twin: Twin, model: Model, action: str
) -> None:
    twin.create(ledger.table(model))
    twin.run(
        f"""CREATE FUNCTION attempt(n int) RETURNS bigint LANGUAGE plpgsql AS $$
            BEGIN
                {action};
                RETURN (SELECT count(*) FROM t) / (n % 3);
            EXCEPTION WHEN division_by_zero THEN
                RETURN -1;
            END $$""",
        "INSERT INTO t SELECT n + 10, attempt(n) FROM generate_series(1, 30) n",
    )
    twin.assert_intact()


def test_a_procedure_commits_and_rolls_back(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.run(
        f"""DO $$ BEGIN
                {ledger.insert(1, 10)}; COMMIT;
                {ledger.insert(2, 2000)}; ROLLBACK;
                {ledger.insert(3, 12)};
            END $$"""
    )
    twin.assert_intact()


def test_a_query_does_not_see_rows_written_while_it_runs(twin: Twin, model: Model) -> None:
    twin.create(ledger.table(model))
    twin.run(
        ledger.insert(1, 1500),
        """CREATE FUNCTION echo(n int) RETURNS int LANGUAGE sql
           AS 'INSERT INTO t VALUES (n + 1, 1000); SELECT n'""",
    )
    twin.assert_same("SELECT echo(k), amount FROM t WHERE k < 30")
    twin.assert_intact()


@pytest.mark.parametrize(
    "event",
    [
        "BEFORE INSERT ON t FOR EACH ROW",
        "AFTER INSERT ON t FOR EACH ROW",
        "AFTER INSERT ON t FOR EACH STATEMENT",
    ],
)
def test_a_trigger_on_a_duplicate_table_sees_its_row_and_the_table(twin: Twin, event: str) -> None:
    twin.create(Table(ledger.COLUMNS, key="note"))
    twin.run(
        "CREATE TABLE seen (n serial, new_row text, table_rows bigint)",
        """CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN
               INSERT INTO seen (new_row, table_rows)
               SELECT NEW::text,
                      CASE WHEN coalesce(NEW.k, 0) % 250 < 5 THEN (SELECT count(*) FROM t) END;
               RETURN NEW;
           END $$""",
        f"CREATE TRIGGER look {event} EXECUTE FUNCTION look()",
        ledger.insert(1, 10),
        ledger.insert(1, 1500),
        f"WITH written AS ({ledger.insert(1, 4)}) SELECT 1",
    )
    twin.copy_in("COPY t FROM STDIN", twin.heap.copy_out(f"({ledger.rows(1, 1200)})"))
    twin.assert_same("SELECT * FROM seen")
    twin.assert_intact()


def test_triggers_on_a_duplicate_table_change_skip_and_collect_rows(twin: Twin) -> None:
    twin.create(ledger.table(Model.DUPLICATE))
    twin.run(
        f"CREATE TABLE collected ({ledger.COLUMNS})",
        """CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN NEW.k := -NEW.k; RETURN CASE WHEN NEW.k % 3 <> 0 THEN NEW END; END $$""",
        """CREATE FUNCTION collect() RETURNS trigger LANGUAGE plpgsql AS $$
           BEGIN INSERT INTO collected TABLE arrived; RETURN NULL; END $$""",
        "CREATE TRIGGER edit BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION edit()",
        """CREATE TRIGGER collect AFTER INSERT ON t REFERENCING NEW TABLE AS arrived
           EXECUTE FUNCTION collect()""",
        *ledger.mixed_inserts(),
    )
    twin.assert_same("SELECT * FROM collected")
    twin.assert_intact()


@pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)
def test_returning_on_a_duplicate_table(twin: Twin, count: int) -> None:
    twin.create(Table(ledger.COLUMNS, key="note"))
    twin.assert_same(f"{ledger.insert(1, count)} RETURNING *, amount * 2", IN_ORDER)
    twin.assert_same(
        f"""WITH one AS ({ledger.insert(1, count)} RETURNING k),
                 other AS (INSERT INTO t SELECT -k FROM one RETURNING k)
            SELECT sum(k), (SELECT count(*) FROM t) FROM other"""
    )
    twin.assert_intact()


@shapes.each(*shapes.FEW)
def test_a_cursor_sees_earlier_changes_and_no_later_ones(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    queries = ["SELECT * FROM t", "SELECT * FROM t WHERE k = 5", "SELECT * FROM t FOR UPDATE"]
    changes = [
        "UPDATE t SET amount = -1 WHERE k = 5",
        "UPDATE t SET amount = amount + 1 WHERE k > 20",
        "DELETE FROM t WHERE k % 5 = 0",
    ]
    twin.run("BEGIN")
    for n, change in enumerate(changes):
        twin.run(change)
        twin.run(*(f"DECLARE c{n}_{m} CURSOR FOR {query}" for m, query in enumerate(queries)))
    twin.compact()
    for n in range(len(changes)):
        for m in range(len(queries)):
            twin.assert_same(f"FETCH ALL c{n}_{m}")


@shapes.each(*shapes.FEW, shapes.WITH_PRIMARY_KEY[1])
def test_an_exception_block_inside_a_change_spares_the_outer_rows(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.run(
        """CREATE FUNCTION attempt(n int) RETURNS int LANGUAGE plpgsql AS $$
           BEGIN
               UPDATE t SET amount = amount + 1 WHERE k = 1000;
               RETURN 10 / (n % 3);
           EXCEPTION WHEN division_by_zero THEN
               RETURN -1;
           END $$"""
    )
    twin.assert_same_change(
        "UPDATE t SET amount = attempt(k) WHERE k < 30",
        "DELETE FROM t WHERE CASE WHEN k < 30 THEN attempt(k) <> 5 END",
    )
    twin.assert_intact()


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize(
    "command", ["TRUNCATE t", "DROP TABLE t", "CREATE UNIQUE INDEX ON t (note)"]
)
def test_ddl_straight_after_changes(twin: Twin, shape: Shape, command: str) -> None:
    shape.create(twin)
    twin.run(
        f"""DO $$ BEGIN
                UPDATE t SET amount = -1 WHERE k > 5;
                DELETE FROM t WHERE k = 1;
                PERFORM FROM t WHERE k = 2 FOR UPDATE;
                BEGIN
                    {command};
                    PERFORM 1 / 0;
                EXCEPTION WHEN division_by_zero THEN
                    UPDATE t SET amount = amount - 1 WHERE k < 9;
                END;
            END $$"""
    )
    twin.assert_intact()
