"""A private server, run through scripts/server."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

import psycopg

from harness.session import Session
from harness.waiting import HANG_SECONDS, wait_until

_SERVER_SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "server"

_SETTINGS = {
    # Tests lay out runs and hold snapshots on purpose, so nothing may work behind their backs.
    "autovacuum": "off",
    # A killed process loses nothing that the kernel already holds.
    "fsync": "off",
    "jit": "off",
    "timezone": "UTC",
    "max_prepared_transactions": "2",
    "allow_in_place_tablespaces": "on",
    "statement_timeout": f"{HANG_SECONDS}s",
}

_TROUBLE = re.compile(
    r"terminated by signal|PANIC:|TRAP:|panicked at|terminating any other active server"
    r"|WARNING: .*(leak|was not closed|still active|you don't own a lock)"
)


class Cluster:
    existing: ClassVar[list["Cluster"]] = []

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._sessions: list[Session] = []
        self._log_bytes_checked = 0

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Cluster"]:
        """An empty place for a cluster, which is stopped and removed afterwards."""
        # Not pytest's tmp_path: the server's OS user cannot enter it, and socket paths are short.
        cluster = cls(Path(tempfile.mkdtemp(prefix="doric-test-")))
        cls.existing.append(cluster)
        try:
            cluster._script("prepare")
            yield cluster
        finally:
            cls.existing.remove(cluster)
            cluster.stop("immediate")
            trouble = cluster.take_trouble()
            shutil.rmtree(cluster.directory)
        assert not trouble, trouble

    @classmethod
    @contextmanager
    def running(cls, *initdb_arguments: str, workers: bool = False) -> Iterator["Cluster"]:
        """A temporary server with the extension in its database "postgres"."""
        # In postgresql.conf, because ALTER SYSTEM cannot override the command line.
        quiet = () if workers else ("--set=doric.autocompact=off",)
        with cls.temporary() as cluster:
            cluster._script("init", *quiet, *initdb_arguments)
            cluster.start()
            cluster.connect().run("CREATE EXTENSION doric")
            yield cluster

    def start(self, settings: Mapping[str, str] | None = None) -> None:
        chosen = {**_SETTINGS, **(settings or {})}
        self._script("start", *(f"--{name}={value}" for name, value in chosen.items()))

    def stop(self, mode: str = "fast") -> None:
        self._script("stop", mode)
        self.close_sessions()

    def run_client(self, program: str, *arguments: str) -> None:
        """Runs one of PostgreSQL's client programs against this server, in its directory."""
        address = (f"--host={self.directory}", "--port=5432", "--username=postgres")
        self._script("run", program, *address, *arguments)

    def become_standby_of(self, primary: "Cluster") -> None:
        primary.run_client(
            "pg_basebackup",
            f"--pgdata={self.directory / 'data'}",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        )

    def become_upgrade_of(self, old: "Cluster") -> None:
        """Stops the old server, and takes its data through pg_upgrade."""
        binaries = old.connect().value("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
        old.stop()
        self._script("init")
        self._script(
            "run",
            "pg_upgrade",
            f"--old-bindir={binaries}",
            f"--old-datadir={old.directory / 'data'}",
            f"--new-datadir={self.directory / 'data'}",
            f"--socketdir={self.directory}",
            "--username=postgres",
            "--no-sync",
        )

    def connect(self, database: str = "postgres", options: str = "") -> Session:
        connection = psycopg.connect(
            host=str(self.directory),
            port=5432,
            user="postgres",
            dbname=database,
            options=options,
            autocommit=True,
            prepare_threshold=None,
        )
        session = Session(connection)
        self._sessions.append(session)
        return session

    def close_sessions(self) -> None:
        while self._sessions:
            self._sessions.pop().close()

    def crash(self, victim: Session) -> None:
        """Sends SIGKILL to a session's backend and waits for the server to recover."""
        with self.crashing(victim):
            pass

    @contextmanager
    def crashing(self, victim: Session, worker: int | None = None) -> Iterator[None]:
        """A crash whose body runs before the sessions are closed, to let their threads end.

        A worker is killed first. It may have just left, so the backend is killed all the same.
        """
        trouble = self.take_trouble()
        assert not trouble, trouble
        pids = [worker, victim.pid] if worker else [victim.pid]
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: b"reinitializing" in self._unchecked_log(), "the server restarts")
        yield
        self.close_sessions()
        self.wait_until_ready()
        expected = [f"(PID {pid}) was terminated by signal 9" for pid in pids]
        expected.append("terminating any other")
        trouble = [line for line in self.take_trouble() if not any(e in line for e in expected)]
        assert not trouble, trouble

    def wait_until_ready(self) -> None:
        wait_until(self._accepts_connections, "the server accepts connections")

    def take_trouble(self) -> list[str]:
        """The crashes and leaks that were logged since the last call."""
        log = self._unchecked_log()
        self._log_bytes_checked += len(log)
        return [line for line in log.decode(errors="replace").splitlines() if _TROUBLE.search(line)]

    def _accepts_connections(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def _unchecked_log(self) -> bytes:
        path = self.directory / "log"
        if not path.exists():
            return b""
        with path.open("rb") as log:
            log.seek(self._log_bytes_checked)
            return log.read()

    def _script(self, action: str, *arguments: str) -> None:
        command = [str(_SERVER_SCRIPT), action, str(self.directory), *arguments]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        assert finished.returncode == 0, f"{command}\n{finished.stdout}{finished.stderr}"
