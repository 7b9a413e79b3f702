"""Seeded histories of writes leave what heap's row-by-row ON CONFLICT leaves."""

import random
from collections.abc import Callable

import pytest

from harness.constants import TINY_MEMORY
from harness.seed import ROUNDS, seeded
from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = """total bigint DEFAULT 1, region text, low int, id int, high text,
             version int, latest numeric DEFAULT 0.50"""
NAMES = ["total", "region", "low", "id", "high", "version", "latest"]
AGGREGATES = {
    "total": "sum",
    "low": "min",
    "high": "max",
    "version": "replace",
    "latest": "replace_if_not_null",
}
TABLES = {
    "duplicate": Table(COLUMNS, Model.DUPLICATE, "id, region"),
    "unique": Table(COLUMNS, Model.UNIQUE, "id, region"),
    "sequenced": Table(COLUMNS, Model.UNIQUE, "region, id", sequence_column="version"),
    "aggregate": Table(COLUMNS, Model.AGGREGATE, "region, id", AGGREGATES),
}
# Two regions differ only past the length of a prefix index entry.
REGIONS = ["", "north", "North", "x" * 40 + "a", "x" * 40 + "b"]

Rows = list[list[str | None]]


def draw_rows(rng: random.Random, names: list[str]) -> Rows:
    count = rng.choice([1, 1, 2, 7, 60, 300, 1023, 1024, 2500])
    first_id, ids = rng.randrange(1500), rng.choice([count // 20 + 1, count, 2000])
    values: dict[str, Callable[[], object]] = {
        "total": lambda: rng.randint(-1000, 1000),
        "region": lambda: rng.choice(REGIONS),
        "low": lambda: rng.randint(-99, 99),
        "id": lambda: first_id + rng.randrange(ids),
        "high": lambda: rng.choice("aAbBé") * rng.randrange(4),
        "version": lambda: rng.randrange(5),
        "latest": lambda: f"{rng.random():.{rng.randrange(4)}f}",
    }

    def cell(name: str) -> str | None:
        null_share = 0.01 if name == "id" else 0.2
        return None if rng.random() < null_share else str(values[name]())

    return [[cell(name) for name in names] for _ in range(count)]


def copy_text(rows: Rows) -> bytes:
    lines = ("\t".join(r"\N" if cell is None else cell for cell in row) + "\n" for row in rows)
    return "".join(lines).encode()


def write_by_values(twin: Twin, names: str, rows: Rows) -> None:
    tuples = (", ".join("NULL" if cell is None else f"'{cell}'" for cell in row) for row in rows)
    twin.run(f"INSERT INTO t ({names}) VALUES ({'), ('.join(tuples)})")


def write_by_copy(twin: Twin, names: str, rows: Rows) -> None:
    twin.copy_in(f"COPY t ({names}) FROM STDIN", copy_text(rows))


def write_by_select(twin: Twin, names: str, rows: Rows) -> None:
    twin.copy_in(f"COPY staging ({names}) FROM STDIN", copy_text(rows))
    twin.run(
        f"INSERT INTO t ({names}) SELECT {names} FROM staging ORDER BY arrival",
        "DELETE FROM staging",
    )


def write(twin: Twin, rng: random.Random) -> None:
    names = rng.sample(NAMES, len(NAMES))
    if rng.random() < 0.2:
        names.remove(rng.choice(list(AGGREGATES)))
    method = rng.choice([write_by_values, write_by_copy, write_by_select])
    method(twin, ", ".join(names), draw_rows(rng, names))


def write_in_a_transaction(twin: Twin, rng: random.Random) -> None:
    twin.run("BEGIN")
    write(twin, rng)
    twin.run("SAVEPOINT inner_work")
    write(twin, rng)
    twin.run(rng.choice(["ROLLBACK TO inner_work", "RELEASE inner_work"]))
    write(twin, rng)
    twin.assert_same("SELECT count(*), sum(total), sum(version) FROM t")
    twin.run(rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]))


@pytest.mark.parametrize("name", TABLES)
def test_a_history_of_writes(twin: Twin, name: str) -> None:
    rng = seeded("merges", name)
    twin.create(TABLES[name])
    twin.run(f"CREATE TEMPORARY TABLE staging ({COLUMNS}, arrival serial)")
    for _ in range(ROUNDS):
        choice = rng.random()
        with twin.doric.using(rng.choice([{}, TINY_MEMORY])):
            if choice < 0.75:
                write(twin, rng)
            elif choice < 0.87:
                write_in_a_transaction(twin, rng)
            elif choice < 0.95:
                twin.compact()
            else:
                twin.run("VACUUM t")
        twin.assert_same("SELECT count(*), sum(hashtext(t::text)) FROM t")
    twin.assert_intact()


@pytest.mark.parametrize("name", TABLES)
def test_keys_meet_across_the_flushes_of_one_load(twin: Twin, name: str) -> None:
    twin.create(TABLES[name])
    twin.doric.configure(TINY_MEMORY)
    twin.run(
        """INSERT INTO t SELECT n, 'r' || n % 3, n % 97, n * 7919 % 5003, md5(n::text),
                                nullif(n % 11, 0), nullif(n % 4, 0)
           FROM generate_series(1, 60000) n"""
    )
    twin.assert_intact()
