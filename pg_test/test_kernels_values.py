"""Kernels for floats, choices, lists and jsonb."""

import json

import pytest

from harness.kernels import HOSTED, assert_kernels, assert_same_values, literals, load
from harness.twin import Twin

FLOATS = literals(
    *("0", "-0", "0.5", "-0.5", "1", "-1", "2.5", "-3", "32767.5", "-2147483648.5", "1e300"),
    *("9223372036854775808", "-9223372036854775808", "1e-310", "1074", "NaN", "inf", "-inf"),
)
SCALARS = [
    "null",
    "true",
    "false",
    '""',
    '"a"',
    r'"é\"\\\n\u0001\b"',
    "0",
    "0.00",
    "-12.50",
    "1e80",
]
DOCUMENTS = literals(
    *SCALARS,
    *("{}", "[]", "[[]]", '["a", 1]', '{"": 1, "0": 2, "-1": 3}', "[0.00001234, 10000, 1e-70]"),
    *(
        f'{{"a": {own}, "é": [{own}, {{"a": {own}, "bb": [{own}]}}], "bb": {{}}}}'
        for own in SCALARS
    ),
    json.dumps({f"k{n}": [n, "x" * n] for n in range(100)}),
    json.dumps([{"a": n} if n % 3 else "a" * n for n in range(100)]),
    "[" * 2000 + "]" * 2000,
)


def test_float_functions(twin: Twin) -> None:
    load(twin, "x float8, y float8", f"SELECT x::float8, y::float8 FROM {FLOATS} x, {FLOATS} y")
    names = ["floor", "ceil", "ceiling", "round", "trunc", "sqrt", "ln"]
    assert_kernels(twin, *(f"{name}(x)" for name in names), "power(x, y)", "x ^ 2")
    assert_kernels(twin, "x::int2", "x::int4", "x::int8", "x::float4", "x::float4::int4")
    assert_kernels(twin, "greatest(x, y)", "least(x, y, 1)", "nullif(x, y)", "x IS DISTINCT FROM y")


@pytest.fixture
def pairs(twin: Twin) -> Twin:
    values = literals("0", "1", "2", "7")
    source = f"SELECT a::int, b::int, a::int, a, b FROM {values} a, {values} b"
    load(twin, "a int, b bigint, price numeric(6, 2), s varchar, other text", source)
    return twin


def test_choices(pairs: Twin) -> None:
    assert_kernels(
        pairs,
        *("nullif(a, 0)", "nullif(a, b)", "nullif(s, '1')", "nullif(price, 1)", "7 / nullif(a, 0)"),
        *("nullif(7 / a, 7)", "greatest(a, b, 1)", "least(s, other)", "least(price, price)"),
        *("greatest(a, 7 / b)", "a IS DISTINCT FROM b", "s IS NOT DISTINCT FROM '1'"),
        "7 / a IS DISTINCT FROM b",
    )
    assert_same_values(pairs, "greatest(price, 1)", "nullif(" * 40 + "a" + ", b)" * 40)


def test_lists(pairs: Twin) -> None:
    assert_kernels(
        pairs,
        *("a = ANY (ARRAY[b, 7])", "a <> ALL (ARRAY[b, NULL])", "a > ALL ('{0, 1}')"),
        *("a <> ANY ('{1, NULL}')", "a = ANY ('{}')", "a = ALL ('{}')", "a = ANY (NULL)"),
        *("7 / a = ANY (ARRAY[b, 7])", "a = ANY ('{{1, 2}, {3, 4}}')"),
    )
    assert_same_values(pairs, "a = ANY (ARRAY[a, 7 / b])", "7 / a = ANY ('{}')")


@pytest.mark.parametrize(
    ("types", "condition", "arguments"),
    [
        ("int[]", "a = ANY ($1)", ["'{1, 7}'", "'{}'", "NULL", "'{NULL, 2}'"]),
        ("text[]", "s <> ALL ($1)", ["'{1, 7}'", "'{}'", "NULL", "'{NULL, 2}'"]),
        ("int, int", "b IN ($1, $2)", ["1, 2", "NULL, 0"]),
        ("text, text", "other IN ($1, $2)", ["'1', '2'", "NULL, '0'"]),
        ("text", "s ~ $1", ["'[12]'", "NULL"]),
    ],
)
def test_parameters(pairs: Twin, types: str, condition: str, arguments: list[str]) -> None:
    pairs.run(
        "SET plan_cache_mode = force_generic_plan",
        f"PREPARE grouped ({types}) AS SELECT id, {condition} FROM t GROUP BY 1, 2",
        f"PREPARE filtered ({types}) AS SELECT id FROM t WHERE {condition}",
    )
    for statement in (
        f"EXECUTE {name}({own})" for name in ("grouped", "filtered") for own in arguments
    ):
        pairs.assert_same(statement)
        assert HOSTED not in pairs.doric.plan(statement, analyze=True)


def test_jsonb(twin: Twin) -> None:
    load(twin, "j jsonb", f"SELECT j::jsonb FROM {DOCUMENTS} j")
    keys = ["'a'", "'é'", "'bb'", "''", "'k77'", "'missing'"]
    selectors = [*keys, "0", "1", "-1", "70", "-101"]
    paths = ["{}", "{a}", "{0}", "{-1}", "{é,1,bb,0}", '{é," +1",a}', '{"1 "}', "{a,0}", "{k40,-1}"]
    assert_kernels(
        twin,
        *(f"j ->> {own}" for own in selectors),
        *(f"j -> {own} #>> '{{}}'" for own in selectors),
        *(f"j -> {own} IS NULL" for own in selectors),
        *(f"j #>> '{own}'" for own in paths),
        *(f"j #> '{own}' ->> 0" for own in paths),
        *(f"j ? {own}" for own in keys),
        *("j -> 'a' ? 'a'", "(j -> 'k9' ->> 0)::int"),
    )
    assert_same_values(twin, "j #>> '{a,NULL}'", "jsonb_extract_path_text(j, 'é', '0')")
