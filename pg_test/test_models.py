"""The rules by which unique and aggregate tables merge rows."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

import pytest

from harness import ledger, sqlstate
from harness.constants import CREATE_CASELESS_COLLATION
from harness.session import Session
from harness.table import Model, Table
from harness.twin import Twin
from harness.waiting import HANG_SECONDS

# A way to write rows, each given as the SQL of its values.
Delivery = Callable[[Twin, list[str]], None]


def in_one_statement(twin: Twin, rows: list[str]) -> None:
    twin.run(f"INSERT INTO t VALUES ({'), ('.join(rows)})")


def one_by_one(twin: Twin, rows: list[str]) -> None:
    for row in rows:
        in_one_statement(twin, [row])


def into_segments(twin: Twin, rows: list[str]) -> None:
    """Each row meets its forerunners in encoded form."""
    for row in rows:
        in_one_statement(twin, [row])
        twin.compact()


every_delivery = pytest.mark.parametrize("deliver", [in_one_statement, one_by_one, into_segments])


def test_each_model_by_example(session: Session) -> None:
    """Written out, so that the oracle is not the only statement of the rules."""
    expected = {
        Model.DUPLICATE: [(1, 5, "a"), (1, 7, None), (2, 1, "b")],
        Model.UNIQUE: [(1, 7, None), (2, 1, "b")],
        Model.AGGREGATE: [(1, 12, None), (2, 1, "b")],
    }
    for model, rows in expected.items():
        name = f"{model}_table"
        session.run(
            ledger.table(model, name).create_doric,
            f"INSERT INTO {name} VALUES (2, 1, 'b'), (1, 5, 'a')",
            f"INSERT INTO {name} VALUES (1, 7, NULL)",
        )
        assert session.rows(f"SELECT * FROM {name} ORDER BY k, amount") == rows


def test_every_aggregate_by_example(session: Session) -> None:
    functions = dict(
        zip("abcde", ["sum", "min", "max", "replace", "replace_if_not_null"], strict=True)
    )
    table = Table("k int, a int, b int, c int, d int, e int", Model.AGGREGATE, "k", functions)
    session.run(table.create_doric)
    for key, value in [(1, "NULL"), (1, "5"), (1, "9"), (1, "7"), (1, "NULL"), (2, "NULL")] * 2:
        session.run(f"INSERT INTO t VALUES ({key}{f', {value}' * 5})")
    assert session.rows("SELECT * FROM t ORDER BY k") == [(1, 42, 5, 9, None, 7), (2, *[None] * 5)]


@every_delivery
def test_null_keys_are_equal(twin: Twin, merging_model: Model, deliver: Delivery) -> None:
    twin.create(Table("a int, b text, v int", merging_model, "a, b", {"v": "sum"}))
    keys = ["NULL, NULL", "NULL, ''", "0, NULL", "0, ''"]
    deliver(twin, [f"{key}, {n}" for n, key in enumerate(keys * 2)])
    assert twin.doric.value("SELECT count(*) FROM t") == len(keys)
    twin.assert_intact()


@every_delivery
@pytest.mark.parametrize(
    ("key_type", "spellings", "different"),
    [
        ("numeric", ["1.0", "1.00", "1"], "1.01"),
        ("float8", ["-0", "0"], "5e-324"),
        ("float4", ["NaN", "-NaN"], "Infinity"),
        ("char(5)", ["a", "a  "], " a"),
        ("bpchar", ["a ", "a", "a   "], "A"),
        ("interval", ["1 day", "24 hours"], "25 hours"),
        ("text COLLATE caseless", ["Abc", "aBC", "abc"], "abd"),
        ("jsonb", ['{"a": 1.0}', '{"a": 1}'], '{"a": 2}'),
        ("numeric[]", ["{1.0,2}", "{1,2.00}"], "{1,2,0}"),
    ],
)
def test_equal_keys_may_differ_in_bytes(
    twin: Twin, key_type: str, spellings: list[str], different: str, deliver: Delivery
) -> None:
    twin.run(CREATE_CASELESS_COLLATION)
    twin.create(Table(f"k {key_type}, v int", Model.AGGREGATE, "k", {"v": "sum"}))
    deliver(twin, [f"'{key}', 1" for key in (*spellings, different)])
    assert twin.doric.column("SELECT v FROM t ORDER BY v") == [1, len(spellings)]
    twin.assert_same(f"SELECT v FROM t WHERE k = '{spellings[-1]}'")
    twin.assert_intact()


def test_equal_keys_meet_between_bulk_loads(twin: Twin, merging_model: Model) -> None:
    twin.run(CREATE_CASELESS_COLLATION)
    columns = "n numeric, word text COLLATE caseless, v int"
    twin.create(Table(columns, merging_model, "word, n", {"v": "sum"}))
    twin.run(
        "INSERT INTO t SELECT n, md5(n::text), 1 FROM generate_series(1, 3000) n",
        "INSERT INTO t SELECT n * 1.00, upper(md5(n::text)), 2 FROM generate_series(1000, 4000) n",
    )
    twin.assert_intact()


@every_delivery
@pytest.mark.parametrize(
    ("value_type", "values", "functions"),
    [
        ("int2", ["3", "-7", "100"], "sum min max"),
        ("int8", [str(2**62), "-5", str(2**61)], "sum min max"),
        ("float4", ["0.5", "-Infinity", "2"], "sum min max"),
        ("float8", ["1.25", "NaN", "-3"], "sum min max"),
        ("numeric(8,2)", ["1.005", "-0.1", "99"], "sum min max"),
        ("numeric", ["1.5", "1e30", "0.0001"], "sum min max"),
        ("text", ["b", "B", "é"], "min max"),
        ('text COLLATE "en-x-icu"', ["b", "C", "á"], "min max"),
        ("date", ["2024-02-29", "infinity", "1999-01-01"], "min max"),
        ("timestamptz", ["2024-01-01 12:00+05", "2024-01-01 08:00+00"], "min max"),
        ("interval", ["1 month", "29 days", "800 hours"], "min max"),
        ("inet", ["10.0.0.2", "9.0.0.1", "::1"], "min max"),
        ("point", ["(1,2)", "(3,4)"], ""),
    ],
)
def test_aggregates_on_each_type(
    twin: Twin, value_type: str, values: list[str], functions: str, deliver: Delivery
) -> None:
    aggregates = {
        f"by_{name}": name for name in (*functions.split(), "replace", "replace_if_not_null")
    }
    columns = ", ".join(f"{column} {value_type}" for column in aggregates)
    twin.create(Table(f"k int, {columns}", Model.AGGREGATE, "k", aggregates))
    cells = ["NULL", *(f"'{value}'" for value in values), "NULL"]
    deliver(twin, ["1" + f", {cell}" * len(aggregates) for cell in cells])
    twin.assert_intact()


@pytest.mark.parametrize(
    ("value_type", "large"),
    [
        ("int2", "32767"),
        ("int4", "-2147483648"),
        ("int8", str(2**63 - 1)),
        ("float4", "3e38"),
        ("float8", "1e308"),
        ("numeric(4,2)", "99.99"),
    ],
)
def test_a_sum_that_overflows_is_an_error(twin: Twin, value_type: str, large: str) -> None:
    twin.create(Table(f"k int, v {value_type}", Model.AGGREGATE, "k", {"v": "sum"}))
    twin.run(f"INSERT INTO t VALUES (1, '{large}')")
    for rows in (
        f"VALUES (3, 1), (1, '{large}')",
        f"VALUES (2, '{large}'), (2, '{large}')",
        f"SELECT k, '{large}' FROM generate_series(-3000, 1) k",
    ):
        twin.assert_both_fail(f"INSERT INTO t {rows}", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE)
    twin.assert_intact()


def test_a_sum_is_taken_row_by_row(twin: Twin) -> None:
    twin.create(Table("k int, v int2", Model.AGGREGATE, "k", {"v": "sum"}))
    twin.run("INSERT INTO t VALUES (1, -30000), (2, 30000)")
    # The new rows alone would overflow, but the running total never does.
    twin.run("INSERT INTO t VALUES (1, 30000), (1, 30000)")
    # The final total would fit, but the running total does not.
    twin.assert_both_fail(
        "INSERT INTO t VALUES (2, 30000), (2, -30000)", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE
    )
    twin.assert_intact()


@every_delivery
@pytest.mark.parametrize(
    ("versions", "winner"),
    [
        ([1, 3, 2], 1),
        ([2, 2], 1),
        ([5, None], 0),
        ([None, -5], 1),
        ([None, None], 1),
    ],
)
def test_the_greatest_sequence_value_wins(
    twin: Twin, versions: list[int | None], winner: int, deliver: Delivery
) -> None:
    twin.create(
        Table("k int, version int, arrival int", Model.UNIQUE, "k", sequence_column="version")
    )
    deliver(twin, [f"1, {version or 'NULL'}, {n}" for n, version in enumerate(versions)])
    assert twin.doric.rows("SELECT * FROM t") == [(1, versions[winner], winner)]


@pytest.mark.parametrize("late", ["k <= 500", "k > 600", "k % 11 < 5"])
def test_a_batch_of_late_rows_and_new_keys(twin: Twin, late: str) -> None:
    """It is big enough for a segment only until its late rows are dropped."""
    twin.create(Table("k int, version int", Model.UNIQUE, "k", sequence_column="version"))
    twin.run(f"INSERT INTO t SELECT k, 5 FROM generate_series(1, 1100) k WHERE {late}")
    twin.doric.run(f"SET statement_timeout = '{HANG_SECONDS}s'")
    twin.run("INSERT INTO t SELECT k, 4 FROM generate_series(1, 1100) k")
    twin.assert_intact()


def test_a_column_left_out_takes_its_default_and_then_merges(session: Session) -> None:
    aggregates = {"hits": "sum", "label": "replace"}
    columns = "k int, hits numeric DEFAULT 1, label text DEFAULT 'none'"
    session.run(
        Table(columns, Model.AGGREGATE, "k", aggregates).create_doric,
        "INSERT INTO t VALUES (1, 10, 'first')",
        "INSERT INTO t (k) VALUES (1)",
    )
    session.copy_in("COPY t (k) FROM STDIN", b"1\n")
    assert session.rows("SELECT * FROM t") == [(1, Decimal(12), "none")]


def test_generated_and_identity_columns(twin: Twin) -> None:
    columns = """k int, v int, n int GENERATED BY DEFAULT AS IDENTITY,
                 stored int GENERATED ALWAYS AS (v * 2) STORED,
                 computed int GENERATED ALWAYS AS (v + 1) VIRTUAL"""
    twin.create(Table(columns, Model.UNIQUE, "k"))
    twin.run("INSERT INTO t (k, v) SELECT n % 2000, n FROM generate_series(1, 3000) n")
    twin.copy_in("COPY t (k, v) FROM STDIN", b"1\t5\n1\t6\n9999\t7\n")
    twin.assert_intact()


def test_a_table_of_nothing_but_its_key(twin: Twin, merging_model: Model) -> None:
    twin.create(Table("a int, b int", merging_model, "b, a"))
    for count in ledger.SMALL_AND_BULK:
        twin.run(f"INSERT INTO t SELECT n % 3, n % 5 FROM generate_series(1, {count}) n")
    twin.assert_intact()


def test_an_insert_may_read_its_own_table(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run("INSERT INTO t SELECT k + 1000, amount, note FROM t")
    twin.assert_intact()


def test_an_insert_inside_with_merges(twin: Twin, merging_model: Model) -> None:
    ledger.create_filled(twin, ledger.table(merging_model))
    twin.assert_same(f"WITH written AS ({ledger.insert(4000, 4100)}) SELECT count(*) FROM t")
    twin.assert_intact()


def test_an_insert_through_a_view_merges(twin: Twin, merging_model: Model) -> None:
    ledger.create_filled(twin, ledger.table(merging_model))
    twin.run("CREATE VIEW v AS SELECT note, amount, k FROM t", ledger.insert(4000, 4100, "v"))
    twin.assert_intact()


def test_a_prepared_insert_merges_each_time(twin: Twin, merging_model: Model) -> None:
    twin.create(ledger.table(merging_model))
    twin.run("PREPARE add (int) AS INSERT INTO t VALUES ($1 % 3, $1, $1)")
    twin.run(*(f"EXECUTE add ({n})" for n in range(12)))
    twin.assert_intact()


def test_statements_report_the_rows_they_were_given(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric)
    assert session.connection.execute("INSERT INTO t VALUES (1), (1), (2)").rowcount == 3
    assert session.copy_in("COPY t (k) FROM STDIN", b"1\n3\n3\n4\n") == 4


@pytest.mark.parametrize(
    ("clause", "data"),
    [
        ("(FORMAT csv, HEADER match, NULL 'NA')", b'k,amount,note\n1,2,"a,b"\n1,NA,""\n'),
        ("(DEFAULT '?')", b"1\t?\ta\n1\t3\tb\n"),
        ("(ON_ERROR ignore)", b"1\t2\ta\nx\t2\tb\n1\t3\tc\n"),
        ("WHERE amount > 2", b"1\t3\ta\n1\t2\tb\n"),
    ],
)
def test_copy_keeps_its_options(twin: Twin, model: Model, clause: str, data: bytes) -> None:
    twin.create(replace(ledger.table(model), columns="k int, amount bigint DEFAULT 9, note text"))
    twin.copy_in(f"COPY t FROM STDIN {clause}", data)
    twin.assert_intact()


def test_copy_out_gives_the_merged_rows(twin: Twin, model: Model) -> None:
    ledger.create_filled(twin, ledger.table(model))
    ours, theirs = twin.doric.copy_out("t"), twin.heap.copy_out("t")
    assert sorted(ours.splitlines()) == sorted(theirs.splitlines())
