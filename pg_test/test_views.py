"""doric.tables, doric.segments and doric.columns describe what is stored."""

from itertools import pairwise

from harness import ledger
from harness.constants import BLOCK_BYTES, SEGMENT_ROWS
from harness.inspection import file_bytes, summary
from harness.session import Session
from harness.table import Model, Table

OF_T = "WHERE table_name = 't'::regclass"


def test_tables_counts_rows_and_runs(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric)
    empty = summary(session)
    assert (empty.model, empty.rows, empty.runs, empty.segments) == (model, 0, 0, 0)

    session.run(ledger.insert(1, 3000), ledger.insert(2991, 3010))
    superseded = 0 if model is Model.DUPLICATE else 10
    stored = summary(session)
    assert (stored.rows, stored.deleted_rows) == (3020 - superseded, superseded)
    # A table that merges keeps each small row by itself, to find it by its key.
    assert (stored.segments, stored.small_runs) == (1, 1)
    assert stored.bytes > empty.bytes


def test_tables_shows_the_key_and_no_heap_table(session: Session) -> None:
    session.run(Table("a int, b int", Model.UNIQUE, "b, a").create_doric, "CREATE TABLE h (a int)")
    key = session.value(f"SELECT key::text FROM doric.tables {OF_T}")
    assert [letter for letter in key if letter.isalpha()] == ["b", "a"]
    assert session.rows("SELECT * FROM doric.tables WHERE table_name = 'h'::regclass") == []


def test_segments_lie_apart_inside_the_file(session: Session) -> None:
    session.run(ledger.table(Model.UNIQUE).create_doric)
    session.run(ledger.insert(1, 2 * SEGMENT_ROWS + 5000), ledger.insert(1, 2000))
    assert session.rows(
        f"""SELECT count(DISTINCT run), count(*), max(rows), sum(deleted_rows),
                   bool_and(bytes BETWEEN 1 AND blocks * {BLOCK_BYTES})
            FROM doric.segments {OF_T}"""
    ) == [(2, 4, SEGMENT_ROWS, 2000, True)]

    extents = session.rows(
        f"SELECT first_block, first_block + blocks FROM doric.segments {OF_T} ORDER BY 1"
    )
    assert all(end <= start for (_, end), (start, _) in pairwise(extents))
    assert extents[0][0] > 0
    assert extents[-1][1] * BLOCK_BYTES <= file_bytes(session)


def test_columns_shows_nulls_sizes_and_encodings(session: Session) -> None:
    session.run(
        Table("gone int, n int, s text").create_doric,
        "INSERT INTO t SELECT 1, nullif(n % 3, 0), md5(n::text) FROM generate_series(1, 3000) n",
        "ALTER TABLE t DROP COLUMN gone",
    )
    number, string = session.rows(
        f"SELECT column_name, nulls, bytes, encodings FROM doric.columns {OF_T} ORDER BY 1"
    )
    assert (number[:2], string[:2]) == (("n", 1000), ("s", 0))
    assert 0 < number[2] < string[2]
    assert number[3]
    assert string[3]
    assert number[3] != string[3]
