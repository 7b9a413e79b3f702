"""What the benchmark needs from an engine."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MACHINE_MEGABYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
MEMORY_LIMIT_MEGABYTES = min(12 * 1024, MACHINE_MEGABYTES // 2)

Rows = Sequence[Sequence[object]]


class Engine(ABC):
    # Timed runs of each query, after one that warms the caches.
    warm_runs = 3
    # Whether rows with equal keys merge. The queries are not run on such a table.
    merges = False

    def __init__(self, directory: Path, postgres_settings: Sequence[str]) -> None:
        self.directory = directory
        self.postgres_settings = postgres_settings

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Open the database in the directory, creating it if there is none."""

    @abstractmethod
    def fetch(self, sql: str) -> Rows: ...

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def load(self, csv: Path) -> dict[str, float]:
        """Create and fill the table. Return the seconds that each step took."""

    @abstractmethod
    def size(self) -> int:
        """Return the table's bytes on disk."""

    def plan(self, sql: str) -> str:
        """Return a word on how the query runs, where that is of interest."""
        return ""

    def fetch_text(self, sql: str) -> str:
        return str(self.fetch(sql)[0][0])

    def seconds_for(self, *statements: str) -> float:
        started = time.perf_counter()
        for statement in statements:
            self.fetch(statement)
        return time.perf_counter() - started


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
