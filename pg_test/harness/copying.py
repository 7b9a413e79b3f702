"""Runs a COPY FROM on both twins, and compares all that a client sees of it."""

import re
from dataclasses import dataclass, field

import psycopg
from psycopg.errors import Diagnostic

from harness.outcome import Failure
from harness.session import Session
from harness.twin import Twin

_COUNTS = re.compile(r"doric parsed (\d+) rows, and PostgreSQL (\d+)")
# bad_copy_file_format and character_not_in_repertoire
_MALFORMED = ("22P04", "22021")


@dataclass
class Copied:
    rows: int | None = None
    failure: Failure | None = None
    context: str | None = None
    notices: list[tuple[str | None, str | None]] = field(default_factory=list)
    # How many rows doric's own parser took, if the statement succeeded.
    fast_rows: int = field(default=0, compare=False)

    def is_malformed(self) -> bool:
        return self.failure is not None and self.failure.sqlstate in _MALFORMED


def copy(session: Session, statement: str, data: bytes | None = None) -> Copied:
    """With data, the statement reads from STDIN."""
    copied = Copied()

    def note(notice: Diagnostic) -> None:
        if counts := _COUNTS.fullmatch(notice.message_primary or ""):
            copied.fast_rows = int(counts[1])
        elif notice.severity_nonlocalized != "DEBUG":
            copied.notices.append((notice.message_primary, notice.context))

    session.run("SET client_min_messages = debug1")
    session.connection.add_notice_handler(note)
    try:
        if data is None:
            copied.rows = session.connection.execute(statement).rowcount
        else:
            copied.rows = session.copy_in(statement, data)
    except psycopg.Error as error:
        copied.failure, copied.context = Failure.of(error), error.diag.context
    session.connection.remove_notice_handler(note)
    return copied


def assert_same_copy(twin: Twin, statement: str, data: bytes | None = None) -> Copied:
    """Empties t first."""
    twin.run("TRUNCATE t RESTART IDENTITY")
    expected, found = copy(twin.heap, statement, data), copy(twin.doric, statement, data)
    if "ON_ERROR" in statement and found.context and ", column" not in found.context:
        # In the error for a malformed line, heap still names the value that it has just skipped.
        line, stale, _ = (expected.context or "").partition(", column")
        if stale and found.context.partition(":")[0] == line and found.is_malformed():
            expected.context = found.context
    assert found == expected, f"{statement}\ndoric: {found}\nheap: {expected}"
    twin.assert_same("SELECT * FROM t")
    return found
