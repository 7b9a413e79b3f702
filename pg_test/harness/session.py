"""One connection to a server."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from harness.outcome import Answer, Failure, Outcome
from harness.plan import Plan
from harness.waiting import HANG_SECONDS


class Session:
    """Sends SQL as it is written, in autocommit mode: tests say BEGIN themselves."""

    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]]) -> None:
        self.connection = connection
        self.pid = connection.info.backend_pid
        self._background = ThreadPoolExecutor(max_workers=1)

    def close(self) -> None:
        # A failed test may leave a statement waiting; the server may also be gone already.
        with suppress(psycopg.OperationalError):
            if self.connection.info.transaction_status == TransactionStatus.ACTIVE:
                self.connection.cancel_safe()
        self._background.shutdown()
        self.connection.close()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self._execute(statement)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._execute(query).fetchall()

    def column(self, query: str) -> list[Any]:
        return [value for (value,) in self.rows(query)]

    def value(self, query: str) -> Any:
        (value,) = self.column(query)
        return value

    def outcome(self, statement: str) -> Outcome:
        try:
            result = self._execute(statement).pgresult
        except psycopg.Error as error:
            return Failure.of(error)
        assert result is not None
        return Answer.of(result)

    def failure(self, statement: str) -> Failure:
        outcome = self.outcome(statement)
        assert isinstance(outcome, Failure), f"{statement}\nshould have failed"
        return outcome

    def assert_fails(self, statement: str, sqlstate: str, *mentions: str) -> None:
        failure = self.failure(statement)
        assert failure.sqlstate == sqlstate, f"{statement}\nexpected {sqlstate}, got {failure}"
        failure.assert_mentions(*mentions)

    def copy_in(self, statement: str, data: bytes) -> int:
        """Returns the row count that COPY reports."""
        with self.connection.cursor() as cursor:
            with cursor.copy(statement) as copy:
                copy.write(data)
            return cursor.rowcount

    def copy_out(self, source: str, options: str = "") -> bytes:
        with self.connection.cursor().copy(f"COPY {source} TO STDOUT {options}") as copy:
            return b"".join(copy)

    def plan(self, statement: str, *, analyze: bool = False, verbose: bool = False) -> Plan:
        options = f"COSTS off, ANALYZE {analyze}, VERBOSE {verbose}"
        lines = self.column(f"EXPLAIN ({options}) {statement}")
        return Plan("\n".join(lines))

    def configure(self, settings: Mapping[str, str]) -> None:
        self.run(*(f"SET {name} = '{value}'" for name, value in settings.items()))

    @contextmanager
    def using(self, settings: Mapping[str, str]) -> Iterator[None]:
        self.configure(settings)
        yield
        self.run(*(f"RESET {name}" for name in settings))

    def start(self, statement: str) -> "Pending":
        """Runs a statement on another thread, for one that will wait or be interrupted."""
        return Pending(self._background.submit(self.outcome, statement))

    def _execute(self, statement: str) -> psycopg.Cursor[tuple[Any, ...]]:
        try:
            return self.connection.execute(statement)
        except psycopg.Error as error:
            error.add_note(statement[:2000])
            raise


class Pending:
    """A statement that is still running."""

    def __init__(self, future: Future[Outcome]) -> None:
        self._future = future

    def done(self) -> bool:
        return self._future.done()

    def outcome(self) -> Outcome:
        return self._future.result(HANG_SECONDS)

    def sqlstate(self) -> str | None:
        """Waits for the statement's end. None means that it succeeded."""
        outcome = self.outcome()
        return outcome.sqlstate if isinstance(outcome, Failure) else None
