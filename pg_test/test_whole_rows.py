"""store_row_column changes no answer, whatever has become of the columns."""

from harness.inspection import file_bytes
from harness.table import Model, Table
from harness.twin import Twin

COLUMNS = "k int, small int2, price numeric(9, 2), ratio float8, note text, tags int[], day date"
ROWS = """SELECT k, k % 7, k * 0.25, nullif(k % 5, 0) / 3.0, repeat('n', k % 40) || k, ARRAY[k, 1],
                 date '2020-01-01' + k FROM generate_series(1, 3000) k"""


def assert_same_by_key(twin: Twin) -> None:
    assert "DoricLookup" in twin.doric.plan("SELECT * FROM t WHERE k = 1")
    for key in (1, 5, 1024, 1025, 3000, 3001):
        twin.assert_same(f"SELECT * FROM t WHERE k = {key}")
        twin.assert_same(f"SELECT day, k, note, ratio FROM t WHERE k = {key}")
    twin.assert_intact()


def test_rows_are_stored_twice_and_read_alike(twin: Twin) -> None:
    twin.create_without_merge(Table(COLUMNS, Model.UNIQUE, "k"))
    twin.run(f"INSERT INTO t {ROWS}")
    without = file_bytes(twin.doric)
    twin.doric.run("ALTER TABLE t SET (store_row_column = true)", "VACUUM FULL t")
    assert file_bytes(twin.doric) > without + 3000 * 50
    assert_same_by_key(twin)
    for change in (
        "ALTER TABLE t DROP small, ADD late text DEFAULT 'old', ALTER price TYPE numeric",
        "UPDATE t SET note = NULL, late = 'new' WHERE k IN (5, 1024)",
    ):
        twin.run(change)
        assert_same_by_key(twin)
    twin.doric.run("""SELECT doric.upsert('t', '{"k": 1025, "ratio": 2}')""")
    twin.heap.run("UPDATE t SET ratio = 2 WHERE k = 1025")
    twin.compact()
    assert_same_by_key(twin)
