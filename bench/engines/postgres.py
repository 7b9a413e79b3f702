"""Heap and doric, each in a cluster of its own."""

import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import psycopg

from bench.engines.base import CORES, MACHINE_MEGABYTES, Engine, Files, Rows, quoted
from bench.schema import Table

SERVER_SCRIPT = Path(__file__).parents[2] / "scripts" / "server"
SETTINGS = (
    f"shared_buffers={min(6 * 1024, MACHINE_MEGABYTES // 3)}MB",
    "work_mem=256MB",
    "maintenance_work_mem=1GB",
    "jit=off",
    f"max_parallel_workers_per_gather={CORES}",
    "max_wal_size=16GB",
)
# Background work would disturb the timings of queries.
QUIET_SETTINGS = ("checkpoint_timeout=1h", "autovacuum=off", "doric.autocompact=off")
PLAN_NODE = r"Custom Scan \((Doric\w+)\)|\b(Nested Loop|Join|\w*Aggregate)\b[\w ]*  \(cost"

Connection = psycopg.Connection[tuple[Any, ...]]


def connect(directory: Path) -> Connection:
    return psycopg.connect(
        host=str(directory), port=5432, user="postgres", autocommit=True, prepare_threshold=None
    )


def has_icu() -> bool:
    command = [os.environ["PG_CONFIG"], "--configure"]
    return "--without-icu" not in subprocess.check_output(command, text=True)


@contextmanager
def running_server(
    directory: Path, settings: Sequence[str], icu_locale: str | None = None
) -> Iterator[Connection]:
    """Run the cluster in the directory, creating it if there is none."""

    def server(action: str, *arguments: str) -> None:
        subprocess.run([SERVER_SCRIPT, action, directory, *arguments], check=True)

    if not directory.exists():
        server(
            "init", *(["--locale-provider=icu", f"--icu-locale={icu_locale}"] if icu_locale else [])
        )
    try:
        server("start", *(word for setting in settings for word in ("-c", setting)))
        with connect(directory) as connection:
            yield connection
    finally:
        server("stop")


class Postgres(Engine):
    settings: tuple[str, ...] = ()

    @contextmanager
    def running(self) -> Iterator[None]:
        settings = (*SETTINGS, *QUIET_SETTINGS, *self.settings, *self.database.postgres_settings)
        with running_server(self.directory, settings, self.database.icu_locale) as self.connection:
            yield

    def fetch(self, sql: str) -> Rows:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def version(self) -> str:
        slowed = " with assertions" if self.fetch_text("SHOW debug_assertions") == "on" else ""
        collation = f", ICU {self.database.icu_locale}" if self.database.icu_locale else ""
        return f"PostgreSQL {self.fetch_text('SHOW server_version')}{slowed}{collation}"

    @contextmanager
    def time_limit(self, seconds: int) -> Iterator[None]:
        self.fetch(f"SET statement_timeout = '{seconds}s'")
        try:
            yield
        finally:
            if not self.connection.closed:
                self.fetch("RESET statement_timeout")

    def size(self) -> int:
        tables = "pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'"
        return int(self.fetch_text(f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"))

    def _copy(self, files: Files) -> float:
        return self.seconds_for(
            *(f"COPY {name} FROM {quoted(csv)} (FORMAT csv)" for name, csv in files.items())
        )


class Heap(Postgres):
    warm_runs = 1
    settings = ("shared_preload_libraries=",)

    def load(self, files: Files) -> dict[str, float]:
        indexes = []
        for table in self.database.tables:
            self.fetch(table.create())
            for key in (table.key, *table.foreign_keys):
                indexes.append(f"CREATE INDEX ON {table.name} ({key})")
        steps = {"COPY": self._copy(files), "B-tree": self.seconds_for(*indexes)}
        self.fetch("VACUUM ANALYZE")
        self.fetch("CHECKPOINT")
        return steps


class Doric(Postgres):
    def create_tables(self) -> None:
        self.fetch("CREATE EXTENSION doric")
        for table in self.database.tables:
            self._create(table)

    def load(self, files: Files) -> dict[str, float]:
        self.create_tables()
        steps = {"COPY": self._copy(files)}
        for table in files if self.database.compact else ():
            self.fetch(f"CALL doric.compact('{table}')")
        if self.database.analyze:
            self.fetch(f"ANALYZE {', '.join(files)}")
        self.fetch("CHECKPOINT")
        return steps

    def plan(self, sql: str) -> str:
        """Name doric's nodes, and the joins and aggregates that are left to PostgreSQL."""
        nodes = Counter(
            ours or theirs
            for (line,) in self.fetch(f"EXPLAIN {sql}")
            for ours, theirs in re.findall(PLAN_NODE, str(line))
        )
        names = (name if count == 1 else f"{count} {name}" for name, count in nodes.items())
        return ", ".join(names) or "not vectorised"

    def _create(self, table: Table) -> None:
        self.fetch(f"{table.create()} {self._storage(table)}")

    def _storage(self, table: Table) -> str:
        return f"USING doric WITH ({self._options(table)})"

    def _options(self, table: Table) -> str:
        return f"duplicate_key = '{table.key}'"


class DoricPartitioned(Doric):
    def _create(self, table: Table) -> None:
        assert table.daily
        column, days = table.daily
        self.fetch(f"{table.create()} PARTITION BY RANGE ({column}) {self._storage(table)}")
        for day in days:
            self.fetch(
                f"CREATE TABLE {table.name}_{day:%Y%m%d} PARTITION OF {table.name} "
                f"FOR VALUES FROM ('{day}') TO ('{day + timedelta(days=1)}')"
            )


class DoricUnique(Doric):
    merges = True

    def _options(self, table: Table) -> str:
        return f"unique_key = '{table.key}'"


class DoricAggregate(Doric):
    merges = True

    def _options(self, table: Table) -> str:
        aggregates = ", ".join(f"{c.aggregate}({c.name})" for c in table.columns if c.aggregate)
        return f"aggregate_key = '{table.key}', aggregates = '{aggregates}'"
