"""Arithmetic on numeric is exact: heap's digits, scales and errors, however wide the values."""

import pytest

from harness import plan, sqlstate
from harness.cases import assert_same_answer, assert_same_error, assert_vectorised, each_query
from harness.outcome import Latitude
from harness.seed import ROUNDS, SEED, seeded
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace

COLUMNS = """n int, part int, price numeric(15,2), discount numeric(15,2), tax numeric(15,2),
             whole numeric(18,0), fine numeric(18,12), wide numeric(38,10), plain numeric,
             i8 int8"""
NUMBERS = ["price", "discount", "tax", "whole", "fine", "wide", "plain", "i8", "part"]

# Parts 0 to 6 are ordinary, and the later ones hold the rows below.
ORDINARY = """
    INSERT INTO t SELECT n, n % 7, nullif(n * 7919 % 10000019, 7919) / 100.0 - 20000,
        n % 11 / 100.0, nullif(n % 9, 8) / 100.0, n::int8 * n * 1009 - 5000000, (n - 700) / 7.0,
        n * 1234567.0123456789, round((n - 900) / 13.0, n % 6), n::int8 * 1000003
    FROM generate_series({}, {}) n"""
LARGEST = f"{'9' * 13}.99, {'9' * 13}.99, 0.01, {'9' * 18}, 999999.{'9' * 12}, {'9' * 28}"
UNUSUAL = [
    # Sums and products that pass 64 and 128 bits.
    *[f"10, {LARGEST}, {2**127 - 1}, {2**63 - 1}"] * 24,
    *[f"11, -{LARGEST}, -{2**63}, -{2**63}"] * 24,
    "12, 0, 0, 0, 0, 0, 0, 0.000, 0",
    # Halves, which round away from zero.
    "13, 0.05, -0.05, 2.5, 5, -0.0000000000050, 0.5, -2.5, 15",
    "13, -1.5, 0.5, -0.01, -15, 0.000000000001, -0.5, 1e-30, -25",
    "14, 'NaN', 1, 'NaN', 'NaN', 'NaN', 'NaN', 'NaN', 1",
    "14, 1, 'NaN', 1, 1, 1, 1, 1, 1",
    "15, 1, 0, 1, 1, 1, 1, 'Infinity', 1",
    "16, 1, 0, 1, 1, 1, 1, 'Infinity', 1",
    "16, -1, 1, 1, 1, 1, 1, '-Infinity', 1",
    "17, 1, 1, 1, 1, 1, 1, 1e200, 1",
    "18, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL",
]

EXPRESSIONS = [
    "price * (1 - discount)",
    "price * (1 - discount) * (1 + tax)",
    "price * discount - tax * whole",
    "whole * whole",
    "whole * whole * whole",
    "whole + fine",
    "fine * fine - price",
    "price + i8",
    "i8 * price",
    "-price * 0.001",
    "abs(price - 0.005)",
    "price / 7",
    "price / nullif(discount, 0)",
    "1 / nullif(fine, 0)",
    "100.00 * whole / nullif(price, 0)",
    "i8 / 3.0",
    "round(price)",
    "round(price, 1)",
    "round(price * discount, 2)",
    "round(fine, 15)",
    "round(whole, -1)",
    "round(price / 3, 4)",
    "(price * tax)::numeric(30,1)",
    "i8::numeric",
    "price::numeric",
    "CASE WHEN n % 2 = 0 THEN price * discount ELSE 0 END",
    "coalesce(tax, 0.12345) * 2",
    "wide + price",
    "wide * wide",
    "plain",
    "plain + price",
    "plain * discount",
    "plain / 3",
    "round(plain, 2)",
]
QUERIES = [
    "SELECT n FROM t WHERE price * discount > tax * 10000",
    "SELECT n FROM t WHERE whole * whole > 1e35 OR fine = 0.000000000001 OR price / 3 = 0.5 / -1",
    "SELECT n FROM t WHERE plain * 2 < price",
    "SELECT n, price::int8, fine::int4, round(tax)::int2 FROM t WHERE part <> 14",
    "SELECT n, price::float8, whole::float8, fine::float4, wide::float8, plain::float8 FROM t",
    "SELECT n, (price * tax)::text, trunc(price, 1), ceil(fine), floor(plain), sign(tax) FROM t",
    "SELECT n, price % 7, whole % 0.3, (n / 7.0::float8)::numeric(10,3) FROM t",
    "SELECT price * discount, count(*) FROM t GROUP BY 1",
    "SELECT part, min(price * tax), max(whole * whole), sum(DISTINCT tax * 3) FROM t GROUP BY 1",
    "SELECT part, sum(price * tax) / nullif(sum(price), 0), avg(i8) * 2 FROM t GROUP BY 1",
    "SELECT part FROM t GROUP BY 1 HAVING sum(whole * fine) > 0.5 * avg(price)",
    "SELECT sum(price), avg(price * discount), sum(plain), avg(plain) FROM t WHERE part < 14",
    "SELECT sum(price * tax), avg(plain) FROM t WHERE n < 0",
    "SELECT x.part, sum(x.price * y.whole), avg(y.plain) FROM t x JOIN t y USING (part, tax) "
    "WHERE x.n % 50 = 0 OR x.part > 9 GROUP BY 1",
    "SELECT n, sum(whole * price) OVER w, avg(plain) OVER w FROM t WINDOW w AS (ORDER BY n)",
    "SELECT sum(total), avg(mean) FROM (SELECT sum(whole) total, avg(price) mean FROM t "
    "WHERE part < 14 GROUP BY part)",
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    twin.create(Table(COLUMNS, key="n"))
    rows = ", ".join(f"({n}, {row})" for n, row in enumerate(UNUSUAL, 5000))
    twin.run(ORDINARY.format(1, 1500), ORDINARY.format(1501, 1550), f"INSERT INTO t VALUES {rows}")
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


def totals(expression: str, condition: str = "true") -> str:
    return f"SELECT part, sum({expression}), avg({expression}) FROM t WHERE {condition} GROUP BY 1"


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_totals(reader: Twin, expression: str) -> None:
    assert_same_answer(reader, f"SELECT n, {expression} FROM t")
    assert_same_answer(reader, totals(expression))
    # Without the extremes, narrower arithmetic may do.
    assert_same_answer(reader, totals(expression, "n < 5000"))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_totals_are_vectorised(reader: Twin, expression: str) -> None:
    assert_vectorised(reader.doric, totals(expression), plan.AGGREGATE)


def test_a_pricing_summary_is_vectorised_throughout(reader: Twin) -> None:
    shown = reader.doric.plan(totals("price * (1 - discount) * (1 + tax)"), analyze=True)
    assert not shown.shortfalls(plan.AGGREGATE), shown.text
    assert "no kernel" not in shown


@each_query(QUERIES)
def test_queries(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


def test_equal_values_of_different_scales_are_one_group(reader: Twin) -> None:
    query = "SELECT plain * 1.0, count(*), sum(plain) FROM t GROUP BY 1"
    assert_same_answer(reader, query, Latitude(representatives=frozenset({0})))


def test_random_arithmetic(reader: Twin) -> None:
    rng = seeded("arithmetic")

    def draw(depth: int) -> str:
        if depth == 0:
            constant = rng.choice(["1", "0.5", "-3.000", "1e-9", "1e18", "99999999999.999"])
            return rng.choice([*NUMBERS, *NUMBERS, constant, constant]) + rng.choice(
                ["", "::numeric"]
            )
        left, right = draw(depth - 1), draw(rng.randrange(depth))
        # One operand is numeric, so that nothing overflows.
        left = left if depth > 1 or left in NUMBERS[:-2] else f"({left})::numeric"
        return rng.choice(
            [
                *(f"({left} {operator} {right})" for operator in "+-**"),
                f"({left} / nullif({right}, 0))",
                f"round({left}, {rng.randint(-3, 14)})",
            ]
        )

    for _ in range(ROUNDS // 2 + 1):
        expression = draw(rng.randint(1, 3))
        try:
            assert_same_answer(reader, f"SELECT n, {expression} FROM t WHERE n > 1400")
            assert_same_answer(reader, totals(expression))
        except AssertionError as error:
            error.add_note(f"DORIC_TEST_SEED={SEED}")
            raise


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT price / discount FROM t", sqlstate.DIVISION_BY_ZERO),
        ("SELECT sum(plain / (n - 7)) FROM t", sqlstate.DIVISION_BY_ZERO),
        ("SELECT sum(price) / sum(tax) FROM t GROUP BY part", sqlstate.DIVISION_BY_ZERO),
        ("SELECT price::numeric(14,1) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT sum((price + tax)::numeric(15,2)) FROM t", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT plain::numeric(9,2) FROM t WHERE part = 15", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT price::int4 FROM t WHERE part = 10", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT (i8 + 0.5)::int8 FROM t WHERE part = 10", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT sum(whole)::int8 FROM t WHERE part = 10", sqlstate.NUMERIC_VALUE_OUT_OF_RANGE),
        ("SELECT price::int8 FROM t WHERE part = 14", sqlstate.FEATURE_NOT_SUPPORTED),
        ("SELECT plain::int8 FROM t WHERE part = 15", sqlstate.FEATURE_NOT_SUPPORTED),
    ],
)
def test_errors_are_postgresqls(reader: Twin, query: str, expected: str) -> None:
    assert_same_error(reader, query, expected)
