"""Runs a suite in a new cluster, and saves each test's output and its part of the server's log."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psycopg

SERVER_SCRIPT = Path(__file__).parents[2] / "scripts" / "server"
SETTINGS = (
    "fsync=off",
    "max_prepared_transactions=10",
    "lc_messages=C",
    # The report reads the process's type and the SQLSTATE.
    "log_line_prefix=%m %p %a [%b] %e ",
)
TIMED_OUT = "the test timed out"


@dataclass(frozen=True)
class Suite:
    name: str
    database: str
    schedule: str
    # The driver comes first.
    files: tuple[str, ...]
    unscheduled: tuple[str, ...] = ()

    def groups(self, source: Path) -> list[list[str]]:
        """Return the tests in order, with those that may run at once together."""
        lines = (source / "src/test" / self.name / self.schedule).read_text().splitlines()
        scheduled = [line.split()[1:] for line in lines if line.startswith("test:")]
        return scheduled + [[test] for test in self.unscheduled]


SUITES = (
    Suite(
        "regress",
        "regression",
        "parallel_schedule",
        ("pg_regress", "regress.so", "sql", "data", "expected"),
    ),
    Suite(
        "isolation",
        "isolation_regression",
        "isolation_schedule",
        ("pg_isolation_regress", "isolationtester", "specs", "expected"),
        ("prepared-transactions", "prepared-transactions-cic"),
    ),
)


@dataclass(frozen=True)
class Run:
    suite: Suite
    directory: Path
    settings: Sequence[str]
    timeout: int

    @property
    def cluster(self) -> Path:
        return self.directory / "cluster"

    def execute(self, source: Path, groups: Sequence[Sequence[str]]) -> None:
        self._server("stop", "immediate")
        self._copy_suite(source / "src/test" / self.suite.name)
        self._server("init", "--locale=C")
        try:
            self._start()
            self._sql("template1", "CREATE EXTENSION doric")
            self._sql("postgres", f"CREATE DATABASE {self.suite.database}")
            for number, group in enumerate(groups, 1):
                self._run_group(group, f"{self.suite.name} {number}/{len(groups)}")
        finally:
            self._server("stop", "immediate")

    def _copy_suite(self, source: Path) -> None:
        """The server's user may be unable to read the tree, and reclassifying needs no tree."""
        if self.directory.exists():
            shutil.rmtree(self.directory)
        (self.directory / "logs").mkdir(parents=True)
        for name in self.suite.files:
            if (source / name).is_dir():
                (self.directory / name).mkdir()
                for file in (source / name).iterdir():
                    shutil.copyfile(file, self.directory / name / file.name)
            else:
                shutil.copyfile(source / name, self.directory / name)
                (self.directory / name).chmod(0o755)

    def _run_group(self, tests: Sequence[str], label: str) -> None:
        started = time.monotonic()
        with (self.cluster / "log").open("rb") as log:
            log.seek(0, os.SEEK_END)
            finished = self._drive(tests)
            healthy = finished and self._answers()
            written = log.read() + (b"" if finished else f"{TIMED_OUT}\n".encode())
        for test in tests:
            (self.directory / "logs" / f"{test}.log").write_bytes(written)
        seconds = time.monotonic() - started
        if seconds > 5 or not healthy:
            print(f"{label}: {' '.join(tests)} took {seconds:.0f} s", file=sys.stderr)
        if not healthy:
            # A stuck backend may hold locks, and may ignore a cancel.
            self._server("stop", "immediate")
            self._start()

    def _drive(self, tests: Sequence[str]) -> bool:
        """Return whether the tests ended in time."""
        schedule = self.directory / "schedule"
        schedule.write_text(f"test: {' '.join(tests)}\n")
        command = [
            str(self.directory / self.suite.files[0]),
            *(
                "--use-existing",
                f"--dbname={self.suite.database}",
                "--user=postgres",
                "--port=5432",
            ),
            *(f"--host={self.cluster}", f"--outputdir={self.cluster}", f"--schedule={schedule}"),
            *(f"--{option}={self.directory}" for option in ("inputdir", "expecteddir", "dlpath")),
            f"--bindir={_pg_config('--bindir')}",
        ]
        # The tests and the server write to the same files.
        owner = self.cluster.stat()
        with subprocess.Popen(
            command,
            cwd=self.cluster,
            env={**os.environ, "HOME": "/nonexistent", "LD_LIBRARY_PATH": _pg_config("--libdir")},
            user=owner.st_uid,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as driver:
            try:
                output, _ = driver.communicate(timeout=self.timeout)
            except subprocess.TimeoutExpired:
                return False
            finally:
                if driver.poll() is None:
                    os.killpg(driver.pid, signal.SIGKILL)
        if driver.returncode not in (0, 1):
            sys.exit(f"{command[0]} failed:\n{output.decode(errors='replace')}")
        return True

    def _answers(self) -> bool:
        """Wait out the recovery that follows a crash."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                self._sql("postgres", "SELECT")
            except psycopg.OperationalError:
                time.sleep(0.2)
            else:
                return True
        return False

    def _sql(self, database: str, statement: str) -> None:
        with psycopg.connect(
            host=str(self.cluster), port=5432, user="postgres", dbname=database, autocommit=True
        ) as connection:
            connection.execute(statement.encode())

    def _start(self) -> None:
        self._server("start", *(f"--{setting}" for setting in (*SETTINGS, *self.settings)))

    def _server(self, action: str, *arguments: str) -> None:
        subprocess.run([SERVER_SCRIPT, action, self.cluster, *arguments], check=True)


def _pg_config(option: str) -> str:
    return subprocess.check_output([os.environ["PG_CONFIG"], option], text=True).strip()
