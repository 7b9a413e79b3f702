"""ClickHouse, embedded as chdb, on MergeTree tables."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager

from bench.engines.base import CORES, MEMORY_LIMIT_MEGABYTES, Engine, Files, Rows, quoted
from bench.schema import Column

TYPES = {
    "smallint": "Int16",
    "int": "Int32",
    "bigint": "Int64",
    "date": "Date",
    "timestamp": "DateTime",
    "numeric(10,2)": "Decimal(10, 2)",
    "numeric(15,2)": "Decimal(15, 2)",
    "float8": "Float64",
    "text": "String",
}
SETTINGS = (
    f"max_threads = {CORES}",
    f"max_memory_usage = {MEMORY_LIMIT_MEGABYTES * 2**20}",
    # It would answer a repeated filter from memory.
    "use_query_condition_cache = 0",
    # Else an outer join gives zeros for NULLs.
    "join_use_nulls = 1",
    # Else text would lose the spaces at its ends.
    "input_format_csv_trim_whitespaces = 0",
    "session_timezone = 'UTC'",
    "output_format_json_quote_64bit_integers = 0",
)


class ClickHouse(Engine):
    @contextmanager
    def running(self) -> Iterator[None]:
        # Importing it loads a very large library, which the other engines should not carry.
        from chdb.session import Session

        with closing(Session(str(self.directory))) as self._session:
            self.fetch(f"CREATE DATABASE IF NOT EXISTS {self.database.name}")
            self.fetch(f"USE {self.database.name}")
            self.fetch(f"SET {', '.join(SETTINGS)}")
            yield

    def fetch(self, sql: str) -> Rows:
        output = self._session.query(sql, "JSONCompactEachRow").bytes()
        return [json.loads(line) for line in output.splitlines()]

    def version(self) -> str:
        return f"ClickHouse {self.fetch_text('SELECT version()')}"

    @contextmanager
    def time_limit(self, seconds: int) -> Iterator[None]:
        self.fetch(f"SET max_execution_time = {seconds}")
        try:
            yield
        finally:
            self.fetch("SET max_execution_time = 0")

    def load(self, files: Files) -> dict[str, float]:
        inserts, merges = [], []
        for table in self.database.tables:
            self.fetch(
                f"CREATE TABLE {table.name} ({', '.join(map(_definition, table.columns))}) "
                f"ENGINE = MergeTree ORDER BY ({table.key}) SETTINGS old_parts_lifetime = 0"
            )
            inserts.append(
                f"INSERT INTO {table.name} FROM INFILE {quoted(files[table.name])} FORMAT CSV"
            )
            merges.append(f"OPTIMIZE TABLE {table.name} FINAL")
        return {"INSERT": self.seconds_for(*inserts), "merge": self.seconds_for(*merges)}

    def size(self) -> int:
        parts = "system.parts WHERE active AND database = currentDatabase()"
        return int(self.fetch_text(f"SELECT sum(bytes_on_disk) FROM {parts}"))


def _definition(column: Column) -> str:
    type_name = "String" if "char(" in column.type else TYPES[column.type]
    if column.nullable:
        type_name = f"Nullable({type_name})"
    if column.few_values:
        type_name = f"LowCardinality({type_name})"
    return f"{column.name} {type_name}"
