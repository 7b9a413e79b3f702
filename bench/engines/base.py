"""What the benchmark needs from an engine."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bench.schema import Table

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MACHINE_MEGABYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
MEMORY_LIMIT_MEGABYTES = min(12 * 1024, MACHINE_MEGABYTES // 2)

Rows = Sequence[Sequence[object]]
# Each table's CSV file, by the table's name.
Files = Mapping[str, Path]


@dataclass(frozen=True)
class Database:
    name: str
    tables: tuple[Table, ...]
    postgres_settings: Sequence[str] = ()
    # PostgreSQL's default collation. Without one, text is in the order of its bytes.
    icu_locale: str | None = None
    # Whether doric's tables get an ANALYZE after the load.
    analyze: bool = False
    # Whether they are compacted, as the background workers that benchmarks stop would do.
    compact: bool = False


class Engine(ABC):
    # Timed runs of each query, after one that warms the caches.
    warm_runs = 3
    # Whether rows with equal keys merge. The queries are not run on such a table.
    merges = False

    def __init__(self, directory: Path, database: Database) -> None:
        self.directory = directory
        self.database = database

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Open the database in the directory, creating it if there is none."""

    @abstractmethod
    def fetch(self, sql: str) -> Rows: ...

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def time_limit(self, seconds: int) -> AbstractContextManager[None]:
        """Make a statement that runs meanwhile fail if it takes longer."""

    @abstractmethod
    def load(self, files: Files) -> dict[str, float]:
        """Create and fill the tables. Return the seconds that each step took."""

    @abstractmethod
    def size(self) -> int:
        """Return the tables' bytes on disk."""

    def plan(self, sql: str) -> str:
        """Return a word on how the query runs, where that is of interest."""
        return ""

    def rows(self) -> int:
        counts = (f"SELECT count(*) FROM {table.name}" for table in self.database.tables)
        return sum(int(self.fetch_text(count)) for count in counts)

    def fetch_text(self, sql: str) -> str:
        return str(self.fetch(sql)[0][0])

    def seconds_for(self, *statements: str) -> float:
        started = time.perf_counter()
        for statement in statements:
            self.fetch(statement)
        return time.perf_counter() - started


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
