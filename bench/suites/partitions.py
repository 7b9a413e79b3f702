"""Aggregates over a year of sales, in 365 daily partitions and in one table."""

import argparse
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from bench.engines.base import Database
from bench.queries import Query, parse_queries
from bench.schema import Table, columns
from bench.suites.base import Suite, export

DAYS = tuple(date(2025, 1, 1) + timedelta(days=n) for n in range(365))
SALES = Table(
    "sales",
    columns(
        """sold_on date  store_id int  sale_id bigint  product_id int  channel text
        quantity smallint  amount numeric(10,2)"""
    ),
    key="sold_on, store_id",
    daily=("sold_on", DAYS),
)


class Partitions(Suite):
    name = "partitions"
    tables = (SALES,)
    engines = ("doric-partitioned", "doric", "duckdb")

    def __init__(self, options: argparse.Namespace) -> None:
        self.rows: int = options.rows
        title = f"A year of sales: {self.rows:,} rows, seed {options.seed}"
        super().__init__(options, f"{self.name}-{self.rows}-{options.seed}", title)

    def queries(self) -> list[Query]:
        simple = parse_queries(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))
        return simple + [
            replace(q, number=len(simple) + q.number, name=f"{q.name}_prepared", prepared=True)
            for q in simple
        ]

    def write_tables(self, directory: Path) -> None:
        def draw(salt: int, count: int) -> str:
            return f"(hash(hash(id, {self.options.seed}) // 8 + {salt}) % {count})::int"

        select = f"""
            SELECT date '{DAYS[0]}' + (id * {len(DAYS)} // {self.rows})::int, {draw(1, 500)}, id,
                   {draw(2, 50_000)}, ['web', 'app', 'shop', 'phone', 'partner'][1 + {draw(3, 5)}],
                   1 + {draw(4, 20)}, {draw(5, 100_000)} * 0.01
            FROM range({self.rows}) AS ids (id)"""
        export(directory, {SALES.name: select})

    def database(self) -> Database:
        return replace(super().database(), compact=True)

    def default_engines(self) -> tuple[str, ...]:
        return ("doric-partitioned", "doric")

    def expected_rows(self, merged: bool) -> int:
        return self.rows
