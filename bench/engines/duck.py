"""DuckDB, on a database file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Timer

import duckdb

from bench.engines.base import CORES, MEMORY_LIMIT_MEGABYTES, Engine, Files, Rows, quoted
from bench.schema import Table


def connect(file: Path) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        file,
        config={
            "threads": CORES,
            "memory_limit": f"{MEMORY_LIMIT_MEGABYTES}MiB",
            # Allows the newest encodings.
            "storage_compatibility_version": "latest",
        },
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def select_csv(table: Table, files: Files) -> str:
    types = {column.name: column.type for column in table.columns}
    return (
        f"SELECT * FROM read_csv({quoted(files[table.name])}, columns = {types}, "
        "auto_detect = false, header = false, allow_quoted_nulls = false)"
    )


class DuckDB(Engine):
    @contextmanager
    def running(self) -> Iterator[None]:
        self.directory.mkdir(exist_ok=True)
        with connect(self.directory / f"{self.database.name}.duckdb") as self._connection:
            yield

    def fetch(self, sql: str) -> Rows:
        return self._connection.execute(sql).fetchall()

    def version(self) -> str:
        return f"DuckDB {duckdb.__version__}"

    @contextmanager
    def time_limit(self, seconds: int) -> Iterator[None]:
        timer = Timer(seconds, self._connection.interrupt)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def load(self, files: Files) -> dict[str, float]:
        inserts = []
        for table in self.database.tables:
            self.fetch(table.create())
            order = "" if table.arrives_sorted else f" ORDER BY {table.key}"
            inserts.append(f"INSERT INTO {table.name} {select_csv(table, files)}{order}")
        return {"sorted INSERT": self.seconds_for(*inserts, "CHECKPOINT")}

    def size(self) -> int:
        return int(self.fetch_text("SELECT used_blocks * block_size FROM pragma_database_size()"))
