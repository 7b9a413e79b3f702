"""Variances, regressions, percentiles and modes give heap's values, and doric computes them."""

import pytest

from harness import plan, sqlstate
from harness.cases import assert_same_answer, assert_same_error, assert_vectorised, each_query
from harness.constants import TINY_MEMORY
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace

COLUMNS = """n int, part int, i2 int2, i8 int8, price numeric(15,2), plain numeric, f4 float4,
             x float8, y float8, word text, day date"""
ORDINARY = """
    INSERT INTO t SELECT n, n % 5, nullif(n % 201 - 100, 7), n::int8 * n * 1000003,
        n * 7919 % 100003 / 100.0, round(n % 977 / 13.0, 3), n % 64 / 4.0,
        nullif(n % 1009, 3) / 7.0, nullif(n % 1009 * 3 + n % 17, 20),
        'word ' || n % 89 % 31, date '2024-01-01' + n % 400
    FROM generate_series({}, {}) n"""
# One row; constant columns; only NULLs; extremes; NaN; an infinity.
SMALL_GROUPS = f"""
    INSERT INTO t (part, i2, i8, price, plain, f4, x, y) VALUES
        (10, 1, 1, 1, 1, 1, 1, 1),
        (11, 5, 5, 5, 5, 5, 5, 1), (11, 5, 5, 5, 5, 5, 5, 2),
        (12, 1, 1, 1, 1, 1, 1, 4), (12, 2, 2, 2, 2, 2, 2, 4),
        (13, NULL, NULL, NULL, NULL, NULL, NULL, 1), (13, NULL, NULL, NULL, NULL, NULL, 1, NULL),
        (14, 32767, {2**63 - 1}, 9999999999999.99, 1e40, 1, 1, 3),
        (14, -32768, -{2**63}, -9999999999999.99, 1e-20, 2, 2, 5),
        (14, -32768, -{2**63}, -9999999999999.99, 7, 3, 4, 6),
        (15, 1, 1, 'NaN', 'NaN', 'NaN', 'NaN', 1), (15, 2, 2, 2, 2, 2, 2, 2),
        (16, 1, 1, 1, 'Infinity', 'Infinity', 'Infinity', 1), (16, 2, 2, 2, 2, 2, 2, 2)"""

SPREADS = ["stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp"]
REGRESSIONS = ["corr", "covar_pop", "covar_samp"] + [
    f"regr_{name}"
    for name in ("count", "avgx", "avgy", "sxx", "syy", "sxy", "slope", "intercept", "r2")
]
FEW = "(SELECT * FROM t WHERE n IS NULL OR n <= 3000 OR n > 70000) t"


def grouped(calls: list[str], source: str = FEW) -> str:
    return f"SELECT part, {', '.join(calls)} FROM {source} GROUP BY 1"


def percentiles(function: str, column: str) -> list[str]:
    fractions = ["0", "0.1", "0.5", "0.999", "1"]
    return [f"{function}({fraction}) WITHIN GROUP (ORDER BY {column})" for fraction in fractions]


EXACT = [
    *(
        grouped([f"{function}({column})" for function in SPREADS])
        for column in ("i2", "n", "i8", "price", "plain")
    ),
    *(grouped(percentiles("percentile_cont", key)) for key in ("i2", "x", "price", "i8 DESC")),
    *(
        grouped([*percentiles("percentile_disc", key), f"mode() WITHIN GROUP (ORDER BY {key})"])
        for key in ("i2", "i2 DESC", "x", "price", "day DESC")
    ),
    grouped(["stddev(i8)", "percentile_cont(0.5) WITHIN GROUP (ORDER BY x)", "count(*)"], "t"),
    grouped(["variance(i2) FILTER (WHERE x > 9)", "mode() WITHIN GROUP (ORDER BY n % 7)"]),
    grouped(["percentile_disc(0.5) WITHIN GROUP (ORDER BY n) FILTER (WHERE i2 > 0)"]),
    "SELECT stddev(price), corr(y, x), regr_count(y, x), mode() WITHIN GROUP (ORDER BY i2), "
    "percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM t WHERE i2 = 500",
    "SELECT a.word, var_pop(b.i2), percentile_disc(0.3) WITHIN GROUP (ORDER BY b.day) "
    "FROM t a JOIN t b ON a.i2 = b.n WHERE a.n < 3000 GROUP BY ROLLUP (1)",
]
# These need only be right: PostgreSQL may run any part of them.
UNUSUAL = [
    grouped(["stddev(DISTINCT i2)", "percentile_cont(NULL::float8) WITHIN GROUP (ORDER BY x)"]),
    grouped(["percentile_disc(ARRAY[0.9, NULL, 0.1]) WITHIN GROUP (ORDER BY word)"]),
    grouped(["percentile_cont(ARRAY[[0.25], [0.75]]) WITHIN GROUP (ORDER BY i2)"]),
    grouped(["percentile_disc(part / 20.0) WITHIN GROUP (ORDER BY i2)"]),
    grouped(["percentile_cont(0.3) WITHIN GROUP (ORDER BY i2 * interval '1 hour')"]),
    grouped(["""mode() WITHIN GROUP (ORDER BY word COLLATE "en-x-icu")"""]),
    grouped(percentiles("percentile_disc", "word")),
    grouped(["rank(5) WITHIN GROUP (ORDER BY i2)"]),
]
# Their last digits depend on the order of rows.
ROUNDED = [
    grouped([f"{function}({column})" for function in SPREADS for column in ("f4", "x")], "t"),
    grouped([f"{function}(y, x)" for function in REGRESSIONS], "t"),
    grouped([f"{function}(price, n)" for function in REGRESSIONS]),
    # The textbook formula would lose every digit of these.
    grouped(["var_pop(x + 1e8)", "covar_pop(y + 1e8, x - 1e8)"], "t"),
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    twin.create(Table(COLUMNS, key="n"))
    twin.run(
        ORDINARY.format(1, 70_000),
        ORDINARY.format(70_001, 70_100),
        SMALL_GROUPS,
        "DELETE FROM t WHERE n % 1000 = 1",
    )
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@each_query(EXACT, UNUSUAL)
def test_exact_answers(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


@each_query(ROUNDED)
def test_float_answers_differ_only_by_rounding(reader: Twin, query: str) -> None:
    reader.assert_same(f"{query} LIMIT 0")
    expected = reader.heap.rows(f"{query} ORDER BY 1")
    for settings in ({"doric.threads": "1"}, {"doric.threads": "2", **TINY_MEMORY}):
        with reader.doric.using(settings):
            actual = reader.doric.rows(f"{query} ORDER BY 1")
        for ours, theirs in zip(actual, expected, strict=True):
            close = [v if v is None else pytest.approx(v, rel=1e-7, nan_ok=True) for v in theirs]
            assert list(ours) == close, settings


@each_query(EXACT, ROUNDED)
def test_statistics_are_vectorised(reader: Twin, query: str) -> None:
    assert_vectorised(reader.doric, query, plan.AGGREGATE)


@pytest.mark.parametrize(
    "call",
    [
        "percentile_cont(1.5) WITHIN GROUP (ORDER BY x)",
        "percentile_disc(-0.1) WITHIN GROUP (ORDER BY x)",
        "percentile_disc('NaN'::float8) WITHIN GROUP (ORDER BY x)",
        "var_pop(x * 1e200)",
        "corr(y * 1e200, x)",
    ],
)
def test_values_out_of_range_are_errors(reader: Twin, call: str) -> None:
    assert_same_error(reader, grouped([call]), sqlstate.NUMERIC_VALUE_OUT_OF_RANGE)
