"""A cluster for one engine of the write benchmark, and pgbench's runs on it."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.engines.base import MACHINE_MEGABYTES
from bench.engines.postgres import SERVER_SCRIPT, SETTINGS, Connection, running_server

# Two servers run at once.
SHARED_BUFFERS = f"shared_buffers={min(4 * 1024, MACHINE_MEGABYTES // 5)}MB"


@dataclass(frozen=True)
class Round:
    transactions: int
    rate: float


@dataclass(frozen=True)
class Server:
    engine: str
    directory: Path
    connection: Connection

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self.connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    def number(self, sql: str) -> int:
        return int(self.fetch(sql)[0][0])

    def timed(self, sql: str) -> tuple[float, int]:
        """Return the statement's seconds and its count of rows."""
        started = time.perf_counter()
        rows = self.connection.execute(sql.encode()).rowcount
        return time.perf_counter() - started, rows

    def set_upkeep(self, on: bool) -> None:
        if self.engine == "doric":
            self.fetch(f"ALTER SYSTEM SET doric.autocompact = {on}")
        self.fetch(f"ALTER SYSTEM SET autovacuum = {on}")
        self.fetch("SELECT pg_reload_conf()")

    @contextmanager
    def upkeep(self) -> Iterator[None]:
        """Run autovacuum and compaction only meanwhile, so that each engine pays for its own."""
        self.set_upkeep(True)
        yield
        self.set_upkeep(False)

    def prewarm(self) -> None:
        if self.fetch("SELECT 1 FROM pg_available_extensions WHERE name = 'pg_prewarm'"):
            self.fetch("CREATE EXTENSION pg_prewarm")
            self.fetch(
                "SELECT pg_prewarm(oid) FROM pg_class"
                " WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"
            )

    def pgbench(self, *arguments: str) -> str:
        done = subprocess.run(
            [SERVER_SCRIPT, "run", self.directory, "pgbench", *arguments],
            env={
                **os.environ,
                "PGHOST": str(self.directory),
                "PGUSER": "postgres",
                "PGOPTIONS": f"-c default_table_access_method={self.engine}",
            },
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"pgbench failed; see also {self.directory}/log\n{done.stderr}")
        return done.stdout

    def run(self, script: str, protocol: str, clients: int, seconds: int) -> Round:
        """Run the named script in the cluster's directory, or pgbench's own TPC-B."""
        output = self.pgbench(
            "--builtin=tpcb-like" if script == "tpcb" else f"--file={script}.sql",
            *("--no-vacuum", f"--protocol={protocol}", f"--client={clients}", f"--time={seconds}"),
            "--jobs=2",
        )
        counts = re.search(r"(?s)processed: (\d+).*failed transactions: 0 .*tps = ([\d.]+)", output)
        if not counts:
            sys.exit(f"transactions failed on {self.engine}:\n{output}")
        return Round(int(counts[1]), float(counts[2]))


@contextmanager
def serving(engine: str, directory: Path, settings: Sequence[str]) -> Iterator[Server]:
    with running_server(directory, (*SETTINGS, SHARED_BUFFERS, *settings)) as connection:
        yield Server(engine, directory, connection)
