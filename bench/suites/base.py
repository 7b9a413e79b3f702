"""What the benchmarks need from a suite."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path

from bench.answers import Answer
from bench.engines.base import Database, Engine, Files, quoted
from bench.engines.duck import connect
from bench.engines.postgres import Postgres, has_icu
from bench.files import cached
from bench.options import ENGINES
from bench.queries import Query
from bench.schema import Table


class Suite(ABC):
    name: str
    tables: tuple[Table, ...]
    # The engines that can run it.
    engines: tuple[str, ...]
    # Those whose wrong answers are reported, but do not fail the benchmark.
    excused: tuple[str, ...] = ()

    def __init__(self, options: argparse.Namespace, data_name: str, title: str) -> None:
        self.options = options
        self.directory: Path = options.directory / data_name
        self.title = title

    @abstractmethod
    def queries(self) -> list[Query]: ...

    @abstractmethod
    def write_tables(self, directory: Path) -> None:
        """Write a CSV file with no header for each table, under the table's name."""

    def default_engines(self) -> tuple[str, ...]:
        return self.engines

    def expected_rows(self, merged: bool) -> int | None:
        return None

    def has_reference(self) -> bool:
        return False

    def difference_from_reference(self, query: Query, answer: Answer) -> str | None:
        return None

    def files(self) -> Files:
        directory = cached(self.directory / "csv", self.write_tables)
        return {table.name: directory / f"{table.name}.csv" for table in self.tables}

    def database(self) -> Database:
        locale = self.options.icu_locale or ("en-US" if has_icu() else "none")
        return Database(
            self.name, self.tables, self.options.settings, None if locale == "none" else locale
        )

    def engine(self, name: str) -> Engine:
        kind, database = ENGINES[name], self.database()
        if issubclass(kind, Postgres) and database.icu_locale:
            name += f"-{database.icu_locale}"
        return kind(self.directory / ("kept" if self.options.keep else "scratch") / name, database)

    def reuses(self, engine_name: str) -> bool:
        return self.options.keep and engine_name not in self.options.reload


def export(directory: Path, selects: Mapping[str, str], preparations: Iterable[str] = ()) -> None:
    """Have DuckDB write the rows of each query as the CSV file of the table that names it."""
    scratch = directory / "scratch.duckdb"
    with connect(scratch) as connection:
        for statement in preparations:
            connection.execute(statement)
        for name, select in selects.items():
            file = quoted(directory / f"{name}.csv")
            connection.execute(f"COPY ({select}) TO {file} (FORMAT csv, HEADER false)")
    scratch.unlink()
