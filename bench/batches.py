"""Compare doric with DuckDB and heap on batches of upserts, one-column updates and sums."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import orders
from bench.engines import duck
from bench.engines.base import quoted
from bench.files import cached, discard, progress
from bench.options import common_parser, positive, some_of
from bench.pgbench import serving
from bench.report import print_table, print_title

ENGINES = ("doric", "duckdb", "heap")
# Each key's columns, with their types and their values for order number n.
KEYS = {
    "bigint": {"id": ("bigint", "n")},
    "text": {"id": ("text", "md5(n::text)")},
    "composite": {"shop": ("integer", "n % 1000"), "id": ("bigint", "n // 1000")},
}
VALUES = {name: kind for name, kind in orders.COLUMNS.items() if name != "id"}
SUMMED = ("quantity", "amount")
# The value columns that each kind of batch gives.
MEASURES = {"upsert": list(VALUES), "one column": ["amount"], "summed": list(VALUES)}
TOTALS = (
    "SELECT count(*), count(note), sum(amount), sum(quantity), sum(customer_id), sum(length(note)),"
    " min(email), max(updated_at) FROM orders"
)
Fetch = Callable[[str], list[tuple[Any, ...]]]


@dataclass(frozen=True)
class Workload:
    """Each batch has distinct random keys, of which four in five were in the table at first."""

    key: str
    rows: int
    batch_rows: int
    batches: int
    seed: int
    directory: Path

    @property
    def types(self) -> dict[str, str]:
        return {name: column[0] for name, column in KEYS[self.key].items()} | VALUES

    def columns(self, measure: str) -> list[str]:
        return [*KEYS[self.key], *MEASURES[measure]]

    def file(self, batch: int | None, measure: str = "upsert") -> Path:
        """A batch's file, or that of the table."""
        name = f"{self.key}-{self.rows}-{self.batch_rows}-{self.batches}-{self.seed}"
        return cached(self.directory / name, self._write) / self._name(batch, measure)

    def _name(self, batch: int | None, measure: str) -> str:
        return f"{'table' if batch is None else batch}-{len(self.columns(measure))}.csv"

    def _write(self, directory: Path) -> None:
        with duck.connect(directory / "scratch.duckdb") as connection:

            def export(numbers: str, batch: int | None, measure: str) -> None:
                salt = f"{self.seed}, {-1 if batch is None else batch}"
                values = {name: column[1] for name, column in KEYS[self.key].items()}
                values |= orders.values_for_duckdb(salt)
                listed = ", ".join(values[name] for name in self.columns(measure))
                file = quoted(directory / self._name(batch, measure))
                connection.execute(f"COPY (SELECT {listed} FROM {numbers}) TO {file} (HEADER 0)")

            export(f"range({self.rows}) numbers(n)", None, "upsert")
            new = self.batch_rows // 5
            for batch in range(self.batches):
                shuffled = f"ORDER BY hash(n, {self.seed}, {batch})"
                first = self.rows + batch * new
                connection.execute(
                    f"""CREATE OR REPLACE TABLE numbers AS SELECT n FROM (
                        (FROM range({self.rows}) old(n) {shuffled} LIMIT {self.batch_rows - new})
                        UNION ALL FROM range({first}, {first + new})
                    ) ORDER BY hash(n, {batch})"""
                )
                for measure in ("upsert", "one column"):
                    export("numbers", batch, measure)
        (directory / "scratch.duckdb").unlink()

    def create(self, engine: str, measure: str) -> list[str]:
        key = ", ".join(KEYS[self.key])
        columns = ", ".join(f"{name} {kind}" for name, kind in self.types.items())
        file = quoted(self.file(None))
        if engine == "duckdb":
            return [
                f"CREATE TABLE orders ({columns}, PRIMARY KEY ({key}))",
                f"INSERT INTO orders {self._read(self.file(None), 'upsert')} ORDER BY {key}",
                "CHECKPOINT",
            ]
        merges = ", ".join(f"{'sum' if name in SUMMED else 'replace'}({name})" for name in VALUES)
        model = f"aggregate_key = '{key}', aggregates = '{merges}'"
        storage = f"doric WITH ({model if measure == 'summed' else f'unique_key = {key!r}'})"
        return [
            f"CREATE TABLE orders ({columns}) USING {storage if engine == 'doric' else 'heap'}",
            f"COPY orders FROM {file} (FORMAT csv)",
            "CALL doric.compact('orders')"
            if engine == "doric"
            else f"ALTER TABLE orders ADD PRIMARY KEY ({key})",
            "VACUUM ANALYZE orders",
            "CHECKPOINT",
        ]

    def apply(self, engine: str, measure: str, batch: int) -> list[str]:
        file, columns = self.file(batch, measure), ", ".join(self.columns(measure))
        if engine == "doric":
            partial = ", partial_columns true" if measure == "one column" else ""
            return [f"COPY orders ({columns}) FROM {quoted(file)} (FORMAT csv{partial})"]
        changes = ", ".join(
            f"{name} = {f'orders.{name} + ' * (measure == 'summed' and name in SUMMED)}"
            f"excluded.{name}"
            for name in MEASURES[measure]
        )
        merge = f"ON CONFLICT ({', '.join(KEYS[self.key])}) DO UPDATE SET {changes}"
        if engine == "duckdb":
            return [f"INSERT INTO orders ({columns}) {self._read(file, measure)} {merge}"]
        return [
            f"CREATE TEMPORARY TABLE staged AS SELECT {columns} FROM orders LIMIT 0",
            f"COPY staged FROM {quoted(file)} (FORMAT csv)",
            f"INSERT INTO orders ({columns}) TABLE staged {merge}",
            "DROP TABLE staged",
        ]

    def _read(self, file: Path, measure: str) -> str:
        types = {name: self.types[name] for name in self.columns(measure)}
        return f"FROM read_csv({quoted(file)}, columns = {types}, auto_detect = false)"


@contextmanager
def _running(engine: str, options: argparse.Namespace) -> Iterator[Fetch]:
    directory = options.directory / "batches" / engine
    discard(directory)
    if engine == "duckdb":
        directory.mkdir(parents=True)
        with duck.connect(directory / "orders.duckdb") as connection:
            yield lambda sql: connection.execute(sql).fetchall()
    else:
        with serving(engine, directory, options.settings) as server:
            if engine == "doric":
                server.fetch("CREATE EXTENSION doric")
                server.fetch("SET enable_insert_strict = off")
            server.set_upkeep(True)
            yield server.fetch
    discard(directory)


def _measure(fetch: Fetch, workload: Workload, engine: str, measure: str) -> tuple[float, object]:
    """Return the rows per second over batches that follow one another, and the table's totals."""
    for statement in ("DROP TABLE IF EXISTS orders", *workload.create(engine, measure)):
        fetch(statement)
    statements = [s for n in range(workload.batches) for s in workload.apply(engine, measure, n)]
    started = time.perf_counter()
    for statement in statements:
        fetch(statement)
    rate = workload.batches * workload.batch_rows / (time.perf_counter() - started)
    progress(f"{engine}: {measure}: {rate:,.0f} rows/s")
    return rate, fetch(TOTALS)


def _compare(workload: Workload, options: argparse.Namespace) -> None:
    workload.file(None)
    results = {}
    for engine in options.engines:
        with _running(engine, options) as fetch:
            for measure in options.measures:
                results[engine, measure] = _measure(fetch, workload, engine, measure)
    print_title(
        f"{workload.batches} batches of {workload.batch_rows:,} rows into {workload.rows:,},"
        f" with a {workload.key} key"
    )
    first, *others = options.engines
    table = [["rows per second", *options.engines, *(f"{first}/{name}" for name in others), ""]]
    for measure in options.measures:
        rates = [results[engine, measure][0] for engine in options.engines]
        ratios = (f"{rates[0] / rate:.2f}" for rate in rates[1:])
        table.append([measure, *(f"{rate:,.0f}" for rate in rates), *ratios, ""])
    print_table(table)
    for (engine, measure), (_, totals) in results.items():
        if totals != (expected := results[first, measure][1]):
            sys.exit(f"WRONG ANSWER after {measure}: {engine} has {totals}, {first} {expected}")
    if others:
        print("The tables end with the same totals.")


def main() -> None:
    parser = common_parser(__doc__, default_rows=5_000_000)
    for name, choices, default in (
        ("engines", ENGINES, ENGINES),
        ("measures", MEASURES, list(MEASURES)),
        ("keys", KEYS, ["bigint"]),
    ):
        text = f"some of {','.join(choices)} (default: {','.join(default)})"
        parser.add_argument(f"--{name}", type=some_of(choices), default=default, help=text)
    for name, count in (("batch-rows", 1_000_000), ("batches", 3)):
        parser.add_argument(f"--{name}", type=positive, default=count, help="default: %(default)s")
    options = parser.parse_args()
    if options.batch_rows > options.rows:
        parser.error("a batch must not have more rows than the table")
    for key in options.keys:
        sizes = (options.rows, options.batch_rows, options.batches)
        _compare(Workload(key, *sizes, options.seed, options.directory / "batches"), options)


if __name__ == "__main__":
    main()
