"""Columns are added, dropped and renamed on tables that hold rows."""

from dataclasses import replace

import pytest

from harness import ledger, sqlstate
from harness.executors import assert_same_on_every_executor
from harness.inspection import options
from harness.oracle import install_merge
from harness.table import Model, Table
from harness.twin import Twin


def alter(twin: Twin, change: str, result: Table) -> None:
    """Changes the columns, and in the same statement an aggregate table's list of aggregates."""
    listing = f", SET ({result.options})" if result.model is Model.AGGREGATE else ""
    twin.doric.run(f"ALTER TABLE t {change}{listing}")
    twin.heap.run(f"ALTER TABLE t {change}")
    install_merge(twin.heap, result)


@pytest.mark.parametrize(
    "definition", ["int", "int DEFAULT 7", "text DEFAULT '7'", "numeric(6,2) DEFAULT 7"]
)
def test_old_rows_keep_an_added_columns_first_default(
    twin: Twin, model: Model, definition: str
) -> None:
    table = ledger.table(model)
    ledger.create_filled(twin, table)
    widened = replace(table, aggregates={**table.aggregates, "extra": "max"})
    alter(twin, f"ADD COLUMN extra {definition}", widened)
    twin.run(
        "ALTER TABLE t ALTER extra SET DEFAULT '9'",
        "INSERT INTO t (k, extra) VALUES (1, NULL), (2, '3'), (9000, NULL)",
        ledger.insert(3000, 4500),
    )
    for step in ("SELECT 1", "CALL doric.compact('t')", "VACUUM FULL t"):
        twin.doric.run(step)
        twin.assert_intact()
        for query in (
            "SELECT count(*) FROM t WHERE extra = '7'",
            "SELECT count(*) FROM t WHERE extra IS NULL",
            "SELECT count(extra), min(extra), max(extra) FROM t",
            "SELECT extra, count(*) FROM t GROUP BY 1",
        ):
            assert_same_on_every_executor(twin, query)


@pytest.mark.parametrize(
    "definition", ["bigint GENERATED ALWAYS AS (amount * 2) STORED", "int GENERATED ALWAYS AS (-k)"]
)
@pytest.mark.parametrize("model", [Model.DUPLICATE, Model.UNIQUE])
def test_an_added_generated_column(twin: Twin, model: Model, definition: str) -> None:
    ledger.create_filled(twin, ledger.table(model))
    twin.run(f"ALTER TABLE t ADD COLUMN extra {definition}")
    ledger.assert_intact_and_writable(twin)


def test_an_added_identity_column_numbers_every_row(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.UNIQUE))
    twin.run("ALTER TABLE t ADD COLUMN n int GENERATED ALWAYS AS IDENTITY")
    twin.assert_same("SELECT n FROM t")
    twin.assert_same("SELECT k, amount, note FROM t")


def test_an_added_column_cannot_be_not_null_without_a_default(twin: Twin) -> None:
    ledger.create_filled(twin, ledger.table(Model.DUPLICATE))
    twin.assert_both_fail("ALTER TABLE t ADD extra int NOT NULL", sqlstate.NOT_NULL_VIOLATION)


def test_a_dropped_column_does_not_return_under_its_old_name(twin: Twin, model: Model) -> None:
    table = ledger.table(model)
    ledger.create_filled(twin, table)
    twin.run("ALTER TABLE t DROP COLUMN amount")
    install_merge(twin.heap, replace(table, aggregates={"note": "replace"}))
    assert "amount" not in str(options(twin.doric))
    twin.run("INSERT INTO t SELECT k, 'narrow' FROM generate_series(3000, 4500) k")
    twin.assert_intact()

    alter(twin, "ADD COLUMN amount bigint", table)
    ledger.assert_intact_and_writable(twin)
    twin.compact()
    twin.assert_intact()


def test_a_column_dropped_with_its_type(twin: Twin) -> None:
    twin.run("CREATE TYPE mood AS ENUM ('glad')")
    table = Table(f"mood mood DEFAULT 'glad', {ledger.COLUMNS}", Model.UNIQUE, "k")
    ledger.create_filled(twin, table)
    twin.run("DROP TYPE mood CASCADE")
    install_merge(twin.heap, table)
    twin.compact()
    ledger.assert_intact_and_writable(twin)


def test_a_unique_key_column_cannot_be_dropped(twin: Twin) -> None:
    ledger.create_filled(twin, Table(ledger.COLUMNS, Model.UNIQUE, "k, amount"))
    failure = twin.doric.failure("ALTER TABLE t DROP COLUMN amount")
    failure.assert_mentions("amount", "key")
    ledger.assert_intact_and_writable(twin)


def test_options_follow_renames(twin: Twin, model: Model) -> None:
    table = replace(ledger.table(model), other_options={"distributed_by": "k"})
    ledger.create_filled(twin, table)
    twin.run('ALTER TABLE t RENAME k TO "New Key"', "ALTER TABLE t RENAME amount TO total")
    renamed = replace(table, key='"New Key"', aggregates={"total": "sum", "note": "replace"})
    install_merge(twin.heap, renamed)

    stored = options(twin.doric)
    assert stored[f"{model}_key"] == stored["distributed_by"] == '"New Key"'
    assert "amount" not in str(stored)
    twin.run(f"INSERT INTO t {ledger.rows(3000, 4500)}")
    twin.assert_intact()


def test_a_wider_varchar_keeps_the_rows(twin: Twin, model: Model) -> None:
    table = replace(ledger.table(model), columns="k int, amount bigint, note varchar(32)")
    ledger.create_filled(twin, table)
    too_long = "INSERT INTO t VALUES (1, 1, repeat('x', 40))"
    twin.assert_both_fail(too_long, sqlstate.STRING_DATA_RIGHT_TRUNCATION)
    twin.run("ALTER TABLE t ALTER note TYPE varchar(64)", too_long)
    twin.assert_intact()


def test_a_new_collation_reorders_stored_rows(twin: Twin) -> None:
    """PostgreSQL rewrites nothing here, yet the stored order, minima and maxima become wrong."""
    twin.create(Table('word text COLLATE "C", n int', Model.UNIQUE, "word"))
    insert = """INSERT INTO t SELECT (ARRAY['a', 'B', 'c'])[n % 3 + 1] || n, {}
                FROM generate_series(1, 4000) n"""
    twin.run(insert.format(1), 'ALTER TABLE t ALTER word TYPE text COLLATE "en-x-icu"')
    twin.assert_same("SELECT min(word), max(word) FROM t")
    twin.assert_same("SELECT count(*) FROM t WHERE word < 'B'")
    twin.run(insert.format(2))
    twin.assert_intact()


def test_a_wider_numeric_keeps_the_rows(twin: Twin) -> None:
    """PostgreSQL rewrites nothing here either, though the new precision outgrows 64 bits."""
    table = replace(ledger.table(Model.AGGREGATE), columns="k int, amount numeric(9,2), note text")
    ledger.create_filled(twin, table)
    for wider in ("numeric(30,2)", "numeric"):
        twin.run(f"ALTER TABLE t ALTER amount TYPE {wider}", "INSERT INTO t VALUES (1, 1e25)")
        twin.assert_same("SELECT sum(amount), max(amount) FROM t WHERE amount > 50")
        ledger.assert_intact_and_writable(twin)
