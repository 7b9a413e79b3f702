"""Heap and doric, each in a cluster of its own."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from bench.engines.base import CORES, MACHINE_MEGABYTES, Engine, Rows, quoted
from bench.schema import COLUMNS, CREATE_TABLE, KEY, TABLE

SERVER_SCRIPT = Path(__file__).parents[2] / "scripts" / "server"
SETTINGS = (
    f"shared_buffers={min(6 * 1024, MACHINE_MEGABYTES // 3)}MB",
    "work_mem=256MB",
    "maintenance_work_mem=1GB",
    "jit=off",
    f"max_parallel_workers_per_gather={CORES}",
    # Background work would disturb the timings.
    "max_wal_size=16GB",
    "checkpoint_timeout=1h",
    "autovacuum=off",
)


class Postgres(Engine):
    settings: tuple[str, ...] = ()

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self.directory.exists():
            self._server("init")
        settings = (*SETTINGS, *self.settings, *self.postgres_settings)
        try:
            self._server("start", *(word for setting in settings for word in ("-c", setting)))
            with psycopg.connect(
                host=str(self.directory),
                port=5432,
                user="postgres",
                autocommit=True,
                prepare_threshold=None,
            ) as self.connection:
                yield
        finally:
            self._server("stop")

    def fetch(self, sql: str) -> Rows:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def version(self) -> str:
        slowed = " with assertions" if self.fetch_text("SHOW debug_assertions") == "on" else ""
        return f"PostgreSQL {self.fetch_text('SHOW server_version')}{slowed}"

    def size(self) -> int:
        return int(self.fetch_text(f"SELECT pg_total_relation_size('{TABLE}')"))

    def _copy(self, csv: Path) -> float:
        return self.seconds_for(f"COPY {TABLE} FROM {quoted(csv)} (FORMAT csv)")

    def _server(self, action: str, *arguments: str) -> None:
        subprocess.run([SERVER_SCRIPT, action, self.directory, *arguments], check=True)


class Heap(Postgres):
    warm_runs = 1
    settings = ("shared_preload_libraries=",)

    def load(self, csv: Path) -> dict[str, float]:
        self.fetch(CREATE_TABLE)
        steps = {
            "COPY": self._copy(csv),
            "B-tree": self.seconds_for(f"CREATE INDEX ON {TABLE} ({KEY})"),
        }
        self.fetch(f"VACUUM ANALYZE {TABLE}")
        self.fetch("CHECKPOINT")
        return steps


class Doric(Postgres):
    options = f"duplicate_key = '{KEY}'"

    def create_table(self) -> None:
        self.fetch("CREATE EXTENSION doric")
        self.fetch(f"{CREATE_TABLE} USING doric WITH ({self.options})")

    def load(self, csv: Path) -> dict[str, float]:
        self.create_table()
        steps = {"COPY": self._copy(csv)}
        self.fetch(f"ANALYZE {TABLE}")
        self.fetch("CHECKPOINT")
        return steps

    def plan(self, sql: str) -> str:
        nodes = re.findall(r"Custom Scan \((Doric\w+)\)", str(self.fetch(f"EXPLAIN {sql}")))
        return " ".join(nodes) or "not vectorised"


class DoricUnique(Doric):
    merges = True
    options = f"unique_key = '{KEY}'"


class DoricAggregate(Doric):
    merges = True
    options = "aggregate_key = '{}', aggregates = '{}'".format(
        KEY, ", ".join(f"{c.aggregate}({c.name})" for c in COLUMNS if c.aggregate)
    )
