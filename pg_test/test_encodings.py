"""Each shape of data survives each compression setting, and regular shapes take little room."""

import pytest

from harness.constants import SEGMENT_ROWS
from harness.inspection import summary
from harness.session import Session
from harness.table import Table
from harness.twin import Twin

# Each column's type, and its value in row n.
SHAPES = {
    "constant": ("int8", "7"),
    "rising": ("int8", "n * 1000::int8 + 5000000000"),
    "runs": ("int4", "n / 500"),
    "narrow": ("int8", "hashint4(n) & 15"),
    "outliers": ("int8", "CASE WHEN n % 997 = 0 THEN hashint8extended(n, 0) ELSE n % 8 END"),
    "scattered": ("int8", "hashint8extended(n, 1)"),
    "mostly_null": ("int4", "CASE WHEN n % 1000 = 0 THEN n END"),
    "all_null": ("text", "NULL"),
    "decimal_float": ("float8", "CASE WHEN n % 501 = 0 THEN pi() ELSE n % 9973 / 100.0 END"),
    "real_float": ("float4", "sin(n)"),
    "few_strings": ("text", "'a rather long name of a category ' || hashint4(n) % 5"),
    "similar_strings": ("text", "'https://example.org/catalogue/item?id=' || hashint4(n)"),
    "random_bytes": ("bytea", "sha256(int4send(n))"),
}


def load(session: Session, rows: int) -> None:
    values = ", ".join(value for _, value in SHAPES.values())
    session.run(f"INSERT INTO t SELECT {values} FROM generate_series(1, {rows}) n")


def table(compression: str = "auto") -> Table:
    columns = ", ".join(f"{name} {type_name}" for name, (type_name, _) in SHAPES.items())
    return Table(columns, other_options={"compression": compression})


@pytest.mark.parametrize("compression", ["auto", "lz4", "zstd", "none"])
def test_each_compression_keeps_every_value(twin: Twin, compression: str) -> None:
    twin.create(table(compression))
    for session in (twin.doric, twin.heap):
        load(session, 10_000)
    twin.assert_intact()
    twin.assert_same("SELECT * FROM t WHERE narrow = 3 AND similar_strings LIKE '%77%'")


@pytest.mark.parametrize("rows", [1023, 1024, 1025, SEGMENT_ROWS, SEGMENT_ROWS + 1])
def test_row_counts_at_the_boundaries(twin: Twin, rows: int) -> None:
    twin.create(Table("n int, s text", key="n"))
    twin.run(f"INSERT INTO t SELECT n, nullif(n % 9, 0) FROM generate_series({rows}, 1, -1) n")
    twin.assert_intact()
    twin.assert_same(f"SELECT * FROM t WHERE n >= {rows - 1}")


def test_compression_may_change_between_loads(twin: Twin) -> None:
    twin.create(table("none"))
    for compression in ("lz4", "zstd", "auto"):
        for session in (twin.doric, twin.heap):
            load(session, 2000)
        twin.doric.run(f"ALTER TABLE t SET (compression = '{compression}')")
    twin.assert_intact()
    twin.compact()
    twin.assert_intact()


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compression_shrinks_what_encodings_cannot(session: Session, compression: str) -> None:
    for name in ("none", compression):
        session.run(
            Table("s text", other_options={"compression": name}, name=f"as_{name}").create_doric,
            f"""INSERT INTO as_{name}
                SELECT repeat(md5(n::text), 20) FROM generate_series(1, 3000) n""",
        )
    assert summary(session, f"as_{compression}").bytes < summary(session, "as_none").bytes / 2


def test_encodings_alone_shrink_regular_columns(session: Session) -> None:
    rows = 20_000
    session.run(table("none").create_doric)
    load(session, rows)
    sizes = dict(
        session.rows(
            "SELECT column_name, bytes FROM doric.columns WHERE table_name = 't'::regclass"
        )
    )
    for name in ("constant", "runs", "narrow", "mostly_null", "all_null", "few_strings"):
        assert sizes[name] < rows, f"{name} takes a byte a row or more"
    assert sizes["scattered"] >= rows * 7
