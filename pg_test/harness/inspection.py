"""What the catalogs and doric's views say about a table."""

from pathlib import Path
from typing import NamedTuple

from harness.session import Session


class Summary(NamedTuple):
    """A row of doric.tables."""

    model: str
    rows: int
    deleted_rows: int
    runs: int
    segments: int
    small_runs: int
    bytes: int


def summary(session: Session, table: str = "t") -> Summary:
    (row,) = session.rows(
        f"""SELECT {", ".join(Summary._fields)} FROM doric.tables
            WHERE table_name = '{table}'::regclass"""
    )
    return Summary(*row)


def options(session: Session, table: str = "t") -> dict[str, str]:
    return dict(
        session.rows(
            f"""SELECT option_name, option_value FROM pg_class, pg_options_to_table(reloptions)
                WHERE oid = '{table}'::regclass"""
        )
    )


def access_method(session: Session, table: str = "t") -> str:
    return str(
        session.value(
            f"""SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = c.relam
                WHERE c.oid = '{table}'::regclass"""
        )
    )


def file_bytes(session: Session, table: str = "t") -> int:
    return int(session.value(f"SELECT pg_relation_size('{table}')"))


def file_path(session: Session, table: str = "t") -> Path:
    directory = session.value("SHOW data_directory")
    return Path(directory, session.value(f"SELECT pg_relation_filepath('{table}')"))


def assert_sound(session: Session, table: str = "t") -> None:
    faults = session.rows(f"SELECT * FROM doric.check('{table}')")
    assert not faults, faults
