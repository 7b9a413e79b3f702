"""Heap and doric, each in a cluster of its own."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
    "max_wal_size=16GB",
)
# Background work would disturb the timings of queries.
QUIET_SETTINGS = ("checkpoint_timeout=1h", "autovacuum=off", "doric.autocompact=off")

Connection = psycopg.Connection[tuple[Any, ...]]


def connect(directory: Path) -> Connection:
    return psycopg.connect(
        host=str(directory), port=5432, user="postgres", autocommit=True, prepare_threshold=None
    )


@contextmanager
def running_server(directory: Path, settings: Sequence[str]) -> Iterator[Connection]:
    """Run the cluster in the directory, creating it if there is none."""

    def server(action: str, *arguments: str) -> None:
        subprocess.run([SERVER_SCRIPT, action, directory, *arguments], check=True)

    if not directory.exists():
        server("init")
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
        settings = (*SETTINGS, *QUIET_SETTINGS, *self.settings, *self.postgres_settings)
        with running_server(self.directory, settings) as self.connection:
            yield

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
