"""Rows that give some columns of a unique table, through INSERT, COPY and doric.upsert."""

import json
from collections.abc import Callable

import psycopg
import pytest

from harness import ledger, shapes, sqlstate
from harness.inspection import summary
from harness.interleaving import start_blocked
from harness.parquet import file_of, load
from harness.session import Session
from harness.shapes import Layout, Shape
from harness.table import Model, Table
from harness.twin import Twin, heap_only
from harness.workspace import Workspace

PARTIAL = "SET enable_unique_key_partial_update = on"
LENIENT = "SET enable_insert_strict = off"
ORDERS = """CREATE TABLE order_tbl (order_id int, order_amount int, order_status varchar(100))
            USING doric WITH (unique_key = 'order_id')"""
UNIQUE = [Shape(Model.UNIQUE, layout) for layout in Layout] + [
    Shape(Model.UNIQUE, primary_key=True)
]
# Gives order 1 a status.
Interface = Callable[[Session, str], object]


def by_insert(session: Session, status: str) -> None:
    session.run(PARTIAL, f"INSERT INTO order_tbl (order_id, order_status) VALUES (1, '{status}')")


def by_copy(session: Session, status: str) -> None:
    session.run(PARTIAL)
    session.copy_in("COPY order_tbl (order_id, order_status) FROM STDIN", f"1\t{status}\n".encode())


def by_copy_option(session: Session, status: str) -> None:
    statement = "COPY order_tbl (order_status, order_id) FROM STDIN (FORMAT csv, partial_columns)"
    session.copy_in(statement, f"{status},1\n".encode())


def by_parquet(session: Session, status: str) -> None:
    file = file_of({"order_status": [status], "order_id": [1]})
    session.copy_in("COPY order_tbl FROM STDIN (FORMAT parquet, partial_columns)", file)


def by_parquet_and_setting(session: Session, status: str) -> None:
    session.run(PARTIAL)
    load(session, file_of({"order_id": [1], "order_status": [status]}), "order_tbl")


def by_function(session: Session, status: str) -> None:
    assert session.value(upsert("order_tbl", {"order_id": 1, "order_status": status})) == 1


def upsert(table: str, *rows: object) -> str:
    return f"SELECT doric.upsert('{table}', $json${json.dumps(rows)}$json$)"


def set_note(first: int, last: int) -> str:
    merge = heap_only("ON CONFLICT (k) DO UPDATE SET note = excluded.note")
    return f"""INSERT INTO t (note, k) SELECT nullif('n' || k % 9, 'n3'), k
               FROM generate_series({first}, {last}) k {merge}"""


@pytest.mark.parametrize(
    "interface",
    [by_insert, by_copy, by_copy_option, by_parquet, by_parquet_and_setting, by_function],
)
@pytest.mark.parametrize("is_watched", [False, True])
def test_the_other_columns_stay(session: Session, interface: Interface, is_watched: bool) -> None:
    session.run(ORDERS, "INSERT INTO order_tbl VALUES (1, 100, 'Pending')")
    if is_watched:
        session.run("CREATE UNIQUE INDEX ON order_tbl (order_amount)")
    interface(session, "To be shipped")
    assert session.rows("TABLE order_tbl") == [(1, 100, "To be shipped")]


@shapes.each(*UNIQUE)
def test_small_and_large_statements(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    twin.doric.run(PARTIAL)
    twin.assert_same_change(set_note(5, 5), set_note(1, 300), set_note(50, 1200))
    twin.assert_same(f"{set_note(10, 30)} RETURNING old.*, new.*")
    twin.assert_same_change(shape.insert(1190, 1210))
    for missing in (set_note(1210, 1211), set_note(1, 1211), f"{set_note(1211, 1211)} RETURNING k"):
        twin.doric.assert_fails(missing, sqlstate.INTEGRITY_CONSTRAINT_VIOLATION, "(k)=(1211)")
    twin.assert_intact()
    twin.run("ALTER TABLE t ALTER amount SET DEFAULT 77")
    twin.doric.run(LENIENT)
    twin.assert_same_change(set_note(1205, 1215), set_note(900, 2500))
    twin.assert_intact()


@pytest.mark.parametrize("options", ["", ", distributed_by = 'k', buckets = 2"])
def test_a_batch_of_several_slices(twin: Twin, options: str) -> None:
    columns = "k int, amount bigint DEFAULT 5, note text"
    twin.heap.run(f"CREATE TABLE t ({columns}, PRIMARY KEY (k))")
    twin.doric.run(f"CREATE TABLE t ({columns}) USING doric WITH (unique_key = 'k'{options})")
    twin.doric.run("SET doric.threads = 1", PARTIAL, LENIENT)
    twin.run(f"INSERT INTO t {shapes.rows(1, 150000)} WHERE k % 5 > 0")
    twin.assert_same_change(set_note(1, 140000).replace(" k /*", " k ORDER BY k % 1009 /*"))
    assert summary(twin.doric).runs == 2 or options
    twin.compact()
    twin.assert_intact()


def test_partitions_with_other_column_numbers(twin: Twin) -> None:
    Shape(Model.UNIQUE).create_partitioned(twin)
    twin.doric.run(PARTIAL)
    twin.assert_same_change(set_note(590, 610), set_note(100, 2400))
    twin.doric.run(
        upsert("t", {"k": 1, "amount": 5}, {"k": 700, "note": "x"}, {"k": 701, "amount": 6})
    )
    twin.heap.run(
        "UPDATE t SET amount = 5 + k / 701 WHERE k IN (1, 701)",
        "UPDATE t SET note = 'x' WHERE k = 700",
    )
    twin.assert_same("TABLE t")


def test_a_parent_without_a_key(session: Session) -> None:
    session.run(
        "CREATE TABLE p (k int, a int, b int) PARTITION BY RANGE (k)",
        "CREATE TABLE t PARTITION OF p DEFAULT USING doric WITH (unique_key = 'k')",
        "INSERT INTO p VALUES (1, 2, 3)",
        PARTIAL,
        "INSERT INTO p (k, b) VALUES (1, 4)",
    )
    session.copy_in("COPY p (k, a) FROM STDIN", b"1\t5\n")
    assert session.rows("TABLE p") == [(1, 5, 4)]


def test_the_list_needs_the_whole_key(session: Session) -> None:
    session.run(
        "CREATE TABLE t (a int DEFAULT 1, b int, c int) USING doric WITH (unique_key = 'a, b')",
        "INSERT INTO t VALUES (1, 1, 1)",
        PARTIAL,
    )
    session.assert_fails(
        "INSERT INTO t (b, c) VALUES (1, 2)", sqlstate.INVALID_COLUMN_REFERENCE, '"a"'
    )
    rows = upsert("t", {"a": 1, "b": 1, "c": 5}, {"a": 1, "c": 5})
    session.assert_fails(rows, sqlstate.INVALID_COLUMN_REFERENCE, "row 2", '"b"')
    with pytest.raises(psycopg.errors.InvalidColumnReference):
        session.copy_in("COPY t (a, c) FROM STDIN", b"1\t2\n")
    assert session.rows("TABLE t") == [(1, 1, 1)]


def test_what_is_no_partial_update(twin: Twin) -> None:
    twin.create(ledger.table(Model.AGGREGATE))
    twin.doric.run(PARTIAL, ORDERS, "INSERT INTO order_tbl VALUES (1, 100, 'Pending')")
    twin.run("INSERT INTO t VALUES (1, 2, 'a')", "INSERT INTO t (k, amount) VALUES (1, 3), (2, 3)")
    twin.assert_intact()
    twin.doric.run("INSERT INTO order_tbl (order_id) VALUES (1), (2) ON CONFLICT DO NOTHING")
    twin.doric.copy_in("COPY order_tbl (order_id) FROM STDIN (partial_columns off)", b"1\n")
    assert twin.doric.value("SELECT count(*) + count(order_amount) FROM order_tbl") == 2
    twin.doric.assert_fails(
        "COPY t (k) FROM '/dev/null' (partial_columns)", sqlstate.WRONG_OBJECT_TYPE
    )
    twin.doric.assert_fails(upsert("t", {"k": 1}), sqlstate.WRONG_OBJECT_TYPE, "unique_key")


def test_a_prepared_statement_follows_the_setting(session: Session) -> None:
    session.run(
        ORDERS,
        "INSERT INTO order_tbl VALUES (1, 100, 'a'), (2, 200, 'a'), (3, 300, 'a')",
        "SET plan_cache_mode = force_generic_plan",
        "PREPARE p(int) AS INSERT INTO order_tbl (order_id, order_status) VALUES ($1, 'b')",
        *("EXECUTE p(1)", "BEGIN", PARTIAL.replace("SET", "SET LOCAL"), "EXECUTE p(2)"),
        *("COMMIT", "EXECUTE p(3)"),
    )
    assert session.column("SELECT order_amount FROM order_tbl ORDER BY order_id") == [
        None,
        200,
        None,
    ]


@pytest.mark.parametrize("keys", [3, 2000])
@pytest.mark.parametrize("returning", ["", "RETURNING *"])
def test_constraints_and_generated_columns_see_the_merged_row(
    session: Session, keys: int, returning: str
) -> None:
    def give(column: str, value: str, last: int = keys) -> str:
        return f"INSERT INTO t (k, {column}) SELECT generate_series(1, {last}), {value} {returning}"

    session.run(
        """CREATE TABLE t (k int, low int NOT NULL, high int, CHECK (low <= high),
                           span int GENERATED ALWAYS AS (high - low) STORED)
           USING doric WITH (unique_key = 'k')""",
        PARTIAL,
        f"INSERT INTO t SELECT generate_series(1, {keys}), 10, 20",
        give("high", "50"),
        LENIENT,
    )
    session.assert_fails(give("high", "5"), sqlstate.CHECK_VIOLATION)
    session.assert_fails(give("low", "NULL::int"), sqlstate.NOT_NULL_VIOLATION, "low")
    session.assert_fails(give("high", "60", keys + 1), sqlstate.NOT_NULL_VIOLATION, "low")
    assert session.rows("SELECT low, high, span, count(*) FROM t GROUP BY 1, 2, 3") == [
        (10, 50, 40, keys)
    ]


def test_a_row_without_a_sequence_value_applies_and_keeps_it(session: Session) -> None:
    session.run(
        Table("k int, version int, a int, b int", Model.UNIQUE, "k", {}, "version").create_doric,
        "INSERT INTO t VALUES (1, 5, 0, 0)",
        upsert(
            "t", {"k": 1, "a": 1}, {"k": 1, "version": 4, "b": 1}, {"k": 1, "version": None, "b": 2}
        ),
    )
    assert session.rows("TABLE t") == [(1, 5, 1, 0)]
    session.run(PARTIAL, "INSERT INTO t (k, version, b) VALUES (1, 6, 3), (1, 5, 4)")
    assert session.rows("TABLE t") == [(1, 6, 1, 3)]


@pytest.mark.parametrize("index", ["", "CREATE UNIQUE INDEX ON t (email)"])
def test_a_generated_key_or_sequence_goes_by_its_inputs(session: Session, index: str) -> None:
    session.run(
        """CREATE TABLE t (email text, major int, minor int, note text,
                           k text GENERATED ALWAYS AS (lower(email)) STORED,
                           v int GENERATED ALWAYS AS (100 * major + minor) STORED)
           USING doric WITH (unique_key = 'k', sequence_column = 'v')""",
        index,
        "INSERT INTO t VALUES ('a', 2, 0, 'first')",
        upsert("t", {"email": "A", "major": 1, "minor": 9}, {"email": "A", "note": "second"}),
    )
    assert session.rows("TABLE t") == [("A", 2, 0, "second", "a", 200)]
    session.run(PARTIAL, "INSERT INTO t (email, major, minor) VALUES ('a', 2, 1), ('A', 2, 0)")
    for row, lacking in [({"note": "x"}, '"email"'), ({"email": "a", "major": 3}, '"minor"')]:
        session.assert_fails(upsert("t", row), sqlstate.INVALID_COLUMN_REFERENCE, lacking)
    assert session.rows("TABLE t") == [("a", 2, 1, "second", "a", 201)]


def test_a_batch_takes_the_free_keys_of_all_its_slices_before_it_waits(
    workspace: Workspace,
) -> None:
    holder, first, second, observer = (workspace.connect() for _ in range(4))
    holder.run(
        "CREATE TABLE t (k int, v int) USING doric WITH (unique_key = 'k')",
        "INSERT INTO t SELECT generate_series(1, 150000), 0",
        *("BEGIN", "INSERT INTO t VALUES (1, 1)"),
    )
    first.run("SET doric.threads = 1")
    waiting = [
        start_blocked(first, "INSERT INTO t SELECT generate_series(1, 150000), 2", observer),
        start_blocked(second, "INSERT INTO t SELECT generate_series(60000, 150000), 3", observer),
    ]
    holder.run("COMMIT")
    assert [each.sqlstate() for each in waiting] == [None, None]
    assert holder.rows("SELECT v, count(*) FROM t GROUP BY 1 ORDER BY 1") == [
        (2, 59999),
        (3, 90001),
    ]


def test_two_transactions_keep_both_changes(workspace: Workspace) -> None:
    first, second, observer = (workspace.connect() for _ in range(3))
    first.run(ORDERS, "INSERT INTO order_tbl VALUES (1, 100, 'Pending')", "BEGIN")
    by_function(first, "Paid")
    waiting = start_blocked(
        second, upsert("order_tbl", {"order_id": 1, "order_amount": 7}), observer
    )
    first.run("COMMIT")
    assert waiting.sqlstate() is None
    assert first.rows("TABLE order_tbl") == [(1, 7, "Paid")]


def test_triggers_and_privileges_go_by_the_named_columns(session: Session, role: str) -> None:
    session.run(
        ORDERS,
        "INSERT INTO order_tbl VALUES (1, 100, 'Pending')",
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM 1 / 0; END$$",
        """CREATE TRIGGER guard AFTER UPDATE OF order_amount ON order_tbl
           FOR EACH ROW EXECUTE FUNCTION fail()""",
        f"GRANT INSERT, UPDATE (order_status) ON order_tbl TO {role}",
        f"SET ROLE {role}",
    )
    for interface in (by_insert, by_copy, by_function):
        interface(session, "Paid")
    amount = upsert("order_tbl", {"order_id": 1, "order_amount": 7})
    session.assert_fails(amount, sqlstate.INSUFFICIENT_PRIVILEGE)
    session.run("RESET ROLE", f"REVOKE INSERT ON order_tbl FROM {role}")
    session.assert_fails(amount, sqlstate.DIVISION_BY_ZERO)
    session.run(f"SET ROLE {role}")
    session.assert_fails(upsert("order_tbl"), sqlstate.INSUFFICIENT_PRIVILEGE)


@pytest.mark.parametrize("interface", [by_insert, by_copy_option, by_function])
def test_a_partitions_triggers_go_by_the_named_columns(
    session: Session, interface: Interface
) -> None:
    session.run(
        ORDERS.replace("USING", "PARTITION BY LIST (order_id) USING"),
        "CREATE TABLE rest PARTITION OF order_tbl DEFAULT",
        "INSERT INTO order_tbl VALUES (1, 100, 'Pending')",
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM 1 / 0; END$$",
        """CREATE TRIGGER guard AFTER UPDATE OF order_amount ON rest
           FOR EACH ROW EXECUTE FUNCTION fail()""",
    )
    interface(session, "Paid")
    assert session.rows("TABLE order_tbl") == [(1, 100, "Paid")]
    amount = upsert("order_tbl", {"order_id": 1, "order_amount": 7})
    session.assert_fails(amount, sqlstate.DIVISION_BY_ZERO)


@pytest.mark.parametrize("index", ["", "CREATE UNIQUE INDEX ON t (serial)"])
def test_json_rows_combine_in_order(session: Session, index: str) -> None:
    session.run(
        """CREATE TABLE t (k int, serial int GENERATED BY DEFAULT AS IDENTITY,
                           "A b" text DEFAULT 'd', tags int[], doc jsonb,
                           price numeric(5, 2), at date)
           USING doric WITH (unique_key = 'k')""",
        index,
    )
    rows = [
        {"k": 1, "A b": "it's", "tags": [1, None], "doc": "text"},
        {"k": "2", "price": 1.005, "doc": {"a": [1]}},
        {"k": 1, "tags": None, "at": "2027-01-02"},
        {"k": 2, "A b": None, "price": "3"},
        {"k": 3},
    ]
    assert session.value(upsert("t", *rows)) == 5
    assert session.value(upsert("t")) == 0
    assert session.value("""SELECT doric.upsert('t', '{"k": 3, "tags": "{4}"}')""") == 1
    assert session.column('SELECT (k, "A b", tags, doc, price, at)::text FROM t ORDER BY k') == [
        '''(1,it's,,"""text""",,2027-01-02)''',
        '(2,,,"{""a"": [1]}",3.00,)',
        "(3,d,{4},,,)",
    ]


def test_many_json_rows(twin: Twin) -> None:
    Shape(Model.UNIQUE).create(twin)
    twin.doric.run(
        "SET doric.work_mem = '1MB'",
        """SELECT doric.upsert('t', jsonb_agg(CASE n % 2
               WHEN 0 THEN jsonb_build_object('k', n % 3001, 'amount', n)
               ELSE jsonb_build_object('k', n % 3001, 'note', 'n' || n) END ORDER BY n))
           FROM generate_series(1, 20000) n""",
    )
    twin.heap.run(
        """INSERT INTO t SELECT n % 3001, max(n) FILTER (WHERE n % 2 = 0),
                                'n' || max(n) FILTER (WHERE n % 2 = 1)
           FROM generate_series(1, 20000) n GROUP BY 1
           ON CONFLICT (k) DO UPDATE SET amount = excluded.amount, note = excluded.note"""
    )
    twin.assert_intact()


def test_bad_json_names_the_row_and_column_and_keeps_nothing(session: Session) -> None:
    session.run(ORDERS)
    good = {"order_id": 1, "order_amount": 1}
    session.assert_fails(upsert("order_tbl", good, 5), sqlstate.INVALID_PARAMETER_VALUE, "row 2")
    session.assert_fails("SELECT doric.upsert('order_tbl', '7')", sqlstate.INVALID_PARAMETER_VALUE)
    unknown = upsert("order_tbl", good, {**good, "amount": 1})
    session.assert_fails(unknown, sqlstate.UNDEFINED_COLUMN, "row 2", '"amount"')
    for column, value in [
        ("order_amount", "x"),
        ("order_amount", [1]),
        ("order_status", "x" * 101),
    ]:
        with pytest.raises(psycopg.DataError) as raised:
            session.run(upsert("order_tbl", good, good, {**good, column: value}))
        assert f"row 3, column {column}" in (raised.value.diag.context or "")
    assert session.rows("TABLE order_tbl") == []
