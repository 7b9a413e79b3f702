"""DuckDB, on a database file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from bench.engines.base import CORES, MEMORY_LIMIT_MEGABYTES, Engine, Rows, quoted
from bench.schema import COLUMNS, CREATE_TABLE, KEY, TABLE


class DuckDB(Engine):
    @contextmanager
    def running(self) -> Iterator[None]:
        self.directory.mkdir(exist_ok=True)
        with duckdb.connect(
            self.directory / "weblog.duckdb",
            config={
                "threads": CORES,
                "memory_limit": f"{MEMORY_LIMIT_MEGABYTES}MiB",
                # Allows the newest encodings.
                "storage_compatibility_version": "latest",
            },
        ) as self._connection:
            self.fetch("SET enable_progress_bar = false")
            yield

    def fetch(self, sql: str) -> Rows:
        return self._connection.execute(sql).fetchall()

    def version(self) -> str:
        return f"DuckDB {duckdb.__version__}"

    def load(self, csv: Path) -> dict[str, float]:
        self.fetch(CREATE_TABLE)
        types = {column.name: column.type for column in COLUMNS}
        source = (
            f"read_csv({quoted(csv)}, columns = {types}, auto_detect = false, header = false, "
            "allow_quoted_nulls = false)"
        )
        insert = f"INSERT INTO {TABLE} SELECT * FROM {source} ORDER BY {KEY}"
        return {"sorted INSERT": self.seconds_for(insert, "CHECKPOINT")}

    def size(self) -> int:
        return int(self.fetch_text("SELECT used_blocks * block_size FROM pragma_database_size()"))
