"""Checks an expression against heap on each row of a table t, whose ids count from 1."""

from harness.outcome import ANY_ORDER, Failure, difference
from harness.plan import AGGREGATE
from harness.table import Table
from harness.twin import Twin

HOSTED = "no kernel"


def load(twin: Twin, columns: str, source: str) -> None:
    """Pads the table with NULLs, so that it is encoded as a segment."""
    twin.create(Table(f"id int, {columns}"))
    twin.heap.run(
        f"INSERT INTO t SELECT row_number() OVER (), * FROM ({source}) AS source",
        "INSERT INTO t (id) SELECT count(*) + generate_series(1, 1100 - count(*) % 1000) FROM t",
    )
    twin.doric.copy_in("COPY t FROM STDIN", twin.heap.copy_out("t"))


def literals(*values: str) -> str:
    """A FROM item with these strings and a NULL."""
    quoted = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    return f"unnest(ARRAY[{quoted}, NULL])"


def assert_kernels(twin: Twin, *expressions: str) -> None:
    for expression in expressions:
        plan = twin.doric.plan(_query(expression, 1, 2))
        assert AGGREGATE in plan, plan.text
        assert HOSTED not in plan, plan.text
    assert_same_values(twin, *expressions)


def assert_same_values(twin: Twin, *expressions: str) -> None:
    rows = twin.heap.value("SELECT max(id) FROM t")
    for expression in expressions:
        _compare(twin, expression, 1, rows)


def assert_same_errors(twin: Twin, *expressions: str) -> None:
    """For expressions that fail on every row, but not when there is none."""
    for expression in expressions:
        assert isinstance(twin.assert_same_outcome(_query(expression, 1, 2**30)), Failure)
        twin.assert_same(_query(expression, -2, -1))


def _query(expression: str, first: int, last: int) -> str:
    # Grouping makes doric compute the expression; PostgreSQL would compute a plain select list.
    return f"SELECT id, {expression} FROM t WHERE id BETWEEN {first} AND {last} GROUP BY 1, 2"


def _compare(twin: Twin, expression: str, first: int, last: int) -> None:
    """Halves a range that fails, until each error is one row's."""
    query = _query(expression, first, last)
    actual, expected = twin.doric.outcome(query), twin.heap.outcome(query)
    if not (isinstance(actual, Failure) and isinstance(expected, Failure)):
        found = difference(actual, expected, ANY_ORDER)
        assert found is None, f"{query}\n{found}"
    elif first == last:
        assert actual == expected, query
    else:
        _compare(twin, expression, first, (first + last) // 2)
        _compare(twin, expression, (first + last) // 2 + 1, last)
