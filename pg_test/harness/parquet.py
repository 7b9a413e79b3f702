"""Parquet files in memory, on their way into and out of a server."""

import io
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.exporting import messages
from harness.outcome import Failure
from harness.session import Session


def file_of(columns: Any, **options: Any) -> bytes:
    """As pyarrow writes it."""
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def read(file: bytes) -> Any:
    return pq.read_table(io.BytesIO(file))


def export(session: Session, source: str = "t", options: str = "") -> bytes:
    return b"".join(messages(session, source, f"FORMAT parquet{options}"))


def load(session: Session, file: bytes, target: str = "t", where: str = "") -> int:
    return session.copy_in(f"COPY {target} FROM STDIN (FORMAT parquet) {where}", file)


def refusal(session: Session, file: bytes, target: str = "t") -> Failure:
    """The advice includes the context."""
    with pytest.raises(psycopg.Error) as caught:
        load(session, file, target)
    failure = Failure.of(caught.value)
    context = caught.value.diag.context
    return Failure(failure.sqlstate, failure.message, f"{failure.advice} {context}")
