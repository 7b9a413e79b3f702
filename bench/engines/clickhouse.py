"""ClickHouse, embedded as chdb, on a MergeTree table."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.engines.base import CORES, MEMORY_LIMIT_MEGABYTES, Engine, Rows, quoted
from bench.schema import COLUMNS, KEY, TABLE, Column

TYPES = {
    "smallint": "Int16",
    "int": "Int32",
    "bigint": "Int64",
    "date": "Date",
    "timestamp": "DateTime",
    "numeric(10,2)": "Decimal(10, 2)",
    "float8": "Float64",
    "text": "String",
}
SETTINGS = (
    f"max_threads = {CORES}",
    f"max_memory_usage = {MEMORY_LIMIT_MEGABYTES * 2**20}",
    # It would answer a repeated filter from memory.
    "use_query_condition_cache = 0",
    "session_timezone = 'UTC'",
    "output_format_json_quote_64bit_integers = 0",
)


class ClickHouse(Engine):
    @contextmanager
    def running(self) -> Iterator[None]:
        # Importing it loads a very large library, which the other engines should not carry.
        from chdb.session import Session

        with closing(Session(str(self.directory))) as self._session:
            self.fetch("CREATE DATABASE IF NOT EXISTS weblog")
            self.fetch("USE weblog")
            self.fetch(f"SET {', '.join(SETTINGS)}")
            yield

    def fetch(self, sql: str) -> Rows:
        output = self._session.query(sql, "JSONCompactEachRow").bytes()
        return [json.loads(line) for line in output.splitlines()]

    def version(self) -> str:
        return f"ClickHouse {self.fetch_text('SELECT version()')}"

    def load(self, csv: Path) -> dict[str, float]:
        columns = ", ".join(map(_definition, COLUMNS))
        self.fetch(
            f"CREATE TABLE {TABLE} ({columns}) ENGINE = MergeTree ORDER BY ({KEY}) "
            "SETTINGS old_parts_lifetime = 0"
        )
        return {
            "INSERT": self.seconds_for(f"INSERT INTO {TABLE} FROM INFILE {quoted(csv)} FORMAT CSV"),
            "merge": self.seconds_for(f"OPTIMIZE TABLE {TABLE} FINAL"),
        }

    def size(self) -> int:
        parts = f"system.parts WHERE active AND table = '{TABLE}'"
        return int(self.fetch_text(f"SELECT sum(bytes_on_disk) FROM {parts}"))


def _definition(column: Column) -> str:
    type_name = TYPES[column.type]
    if column.nullable:
        type_name = f"Nullable({type_name})"
    if column.few_values:
        type_name = f"LowCardinality({type_name})"
    return f"{column.name} {type_name}"
