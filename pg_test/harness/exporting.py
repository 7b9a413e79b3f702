"""COPY TO with any options, and what the server says meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from harness.session import Session

IN_BATCHES = "COPY TO has read"


def messages(session: Session, source: str, options: str = "FORMAT text") -> list[bytes]:
    """The data of each message that the client gets."""
    with session.connection.cursor().copy(f"COPY {source} TO STDOUT ({options})") as copy:
        return [bytes(message) for message in copy]


@contextmanager
def listening(session: Session) -> Iterator[list[str]]:
    """Collects the session's notices and its first level of debugging messages."""
    heard: list[str] = []

    def hear(notice: psycopg.errors.Diagnostic) -> None:
        heard.append(notice.message_primary or "")

    session.connection.add_notice_handler(hear)
    with session.using({"client_min_messages": "debug1"}):
        yield heard
    session.connection.remove_notice_handler(hear)
