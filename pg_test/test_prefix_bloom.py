"""Prefix and bloom indexes skip rows, and never one that matches."""

import pytest

from harness import sqlstate
from harness.cases import assert_gains, assert_picks, assert_same_answer, each_query
from harness.constants import CREATE_CASELESS_COLLATION
from harness.samples import SAMPLES, sample_of
from harness.session import Session
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace
from randomized.kinds import URL_STEM

COLUMNS = """k int, n int, ts timestamp, name text, c_name text COLLATE "C", long text,
             province char(8), rank int, a int2, b int8, token varchar(40), id int8, url text"""
INDEXES = {
    "by_n": "doric_prefix (n)",
    "by_name": "doric_prefix (name)",
    "by_c_name": "doric_prefix (c_name)",
    "by_long": "doric_prefix (long)",
    "by_province": "doric_prefix (province, ts)",
    "by_rank": "doric_prefix (rank, a, b)",
    "tokens": "doric_bloom (token)",
    "ids": "doric_bloom (id) WITH (fpp = 0.0001)",
    "grams": "doric_bloom (url) WITH (ngram = 3)",
}
# Every column but the key is scattered, so that the bounds of segments rule out nothing.
ROWS = f"""SELECT k, nullif(s, 5000) - 5000, timestamp '2026-01-01' + s * interval '1 hour',
                  md5(s::text), md5(s::text), '{URL_STEM}' || s, 'p' || s % 30,
                  nullif(s % 100, 99), s % 7, s, nullif(md5(k::text), md5('9')), s * 2,
                  CASE k WHEN 100 THEN '/Zebra/Crossing' WHEN 12005 THEN '/zebra_100%'
                         ELSE '/page/' || s % 300 END
           FROM generate_series({{}}, {{}}) k, LATERAL (SELECT k * 7919 % 12011 AS s)"""


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    """Three segments, of which the first is older than the indexes, and a small run."""
    twin = module_workspace.twin()
    twin.create(Table(COLUMNS, key="k"))
    twin.run(CREATE_CASELESS_COLLATION, f"INSERT INTO t {ROWS.format(1, 4000)}")
    twin.doric.run(*(f"CREATE INDEX {name} ON t USING {how}" for name, how in INDEXES.items()))
    for first, last in [(4001, 8000), (8001, 12000), (12001, 12010)]:
        twin.run(f"INSERT INTO t {ROWS.format(first, last)}")
    twin.run("DELETE FROM t WHERE k % 11 = 0 AND k > 8000")
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@pytest.mark.parametrize(
    ("index", "condition"),
    [
        ("by_n", "n = 17"),
        ("by_n", "17::int8 = n"),
        ("by_n", "n BETWEEN -20 AND 20"),
        ("by_n", "n > -20 AND n < 20 AND a <> 3"),
        ("by_n", "n < -4950"),
        ("by_n", "n >= 6950"),
        ("by_n", "n IN (-4999, 3, NULL, 3, 7000)"),
        ("by_n", "n IS NULL"),
        ("by_name", "name = md5('17')"),
        ("by_name", "name LIKE 'ab%'"),
        ("by_name", "name LIKE 'ab_1%f'"),
        ("by_c_name", "c_name >= 'ab' AND c_name < 'ac'"),
        ("by_province", "province = 'p7'"),
        ("by_province", "province = 'p7  ' AND ts BETWEEN '2026-02-01' AND '2026-04-01'"),
        ("by_rank", "rank = 7 AND a = 3 AND b > 5000"),
        ("by_rank", "rank IN (7, 8) AND b < 5000"),
        ("by_rank", "rank IS NULL AND a = 3"),
        ("tokens", "token = md5('17')"),
        ("tokens", "token = md5('12005')"),
        ("tokens", "token IN (md5('17'), md5('18'), NULL, 'absent')"),
        ("ids", "id = 5001"),
        ("ids", "id = ANY ('{5000, 5001}'::int4[])"),
        ("grams", "url LIKE '%Zebra%'"),
        ("grams", "url LIKE '%bra/%ross_ng'"),
        ("grams", "url ILIKE '%ZEBRA%'"),
        ("grams", r"url LIKE '%bra\_100\%'"),
    ],
)
def test_an_index_skips_rows(reader: Twin, index: str, condition: str) -> None:
    for outputs in ("*", "count(*), sum(k)"):
        query = f"SELECT {outputs} FROM t WHERE {condition}"
        assert_picks(reader.doric, query, index)
        assert_gains(reader.doric, query, index)
        assert_same_answer(reader, query)


@each_query(
    f"SELECT count(*), sum(k) FROM t WHERE {condition}"
    for condition in (
        "n <> 17 AND token <> md5('17')",
        "NOT (n = 17) AND NOT (token = md5('17'))",
        "n NOT IN (17, 18) AND token NOT IN (md5('17'), 'absent')",
        "n NOT IN (17, NULL) OR id <> ALL ('{}')",
        "n = ALL ('{}') AND id = ALL ('{}')",
        "n = ANY ('{}') OR id = ANY (NULL)",
        "n IS DISTINCT FROM 17 AND token IS NOT DISTINCT FROM NULL",
        "token IS NULL",
        "(id = 5001) IS NOT TRUE",
        "n = 17 OR token = md5('17') OR url LIKE '%Zebra%'",
        "n > 5 AND n < 5",
        "n < 4294967296 AND n > -4294967296",
        "n = 4294967313",
        "n BETWEEN 16.5 AND 18.5",
        "a = 3 AND b = 10",
        "(rank, a) > (97, 3)",
        "rank > 97 AND a = 3",
        "province = 'p7'::text AND ts < date '2026-03-01'",
        "province LIKE 'p7 %'",
        "province LIKE 'p7'",
        "name > 'AB' COLLATE \"en-x-icu\" AND name < 'AC'",
        "name = upper(md5('17')) COLLATE caseless",
        "name LIKE 'AB%' COLLATE caseless",
        "name ILIKE 'AB%'",
        "name NOT LIKE 'ab%'",
        "token = upper(md5('17')) COLLATE caseless",
        "token = md5('17')::name",
        "url NOT LIKE '%Zebra%' AND url NOT ILIKE '%giraffe%'",
        "url LIKE '%ZÉBRA%' OR url LIKE '%Ze%'",
        "url LIKE '%ZEBRA%' COLLATE caseless",
        "url LIKE '%bra#_1%' ESCAPE '#'",
        "url = '/page/7'",
        f"long = '{URL_STEM}17'",
        f"long IN ('{URL_STEM}17', '{URL_STEM}', '{URL_STEM[:36]}')",
        f"long LIKE '{URL_STEM}17%'",
        f"long COLLATE \"C\" > '{URL_STEM}17' AND long COLLATE \"C\" <= '{URL_STEM}18'",
    )
)
def test_no_matching_row_is_skipped(reader: Twin, query: str) -> None:
    assert_same_answer(reader, query)


def test_explain_lists_every_index_that_it_picks(reader: Twin) -> None:
    query = "SELECT k FROM t WHERE n BETWEEN 0 AND 50 AND token = md5('17')"
    assert reader.doric.plan(query).picked == {"by_n", "tokens"}
    (document,) = reader.doric.value(f"EXPLAIN (FORMAT json) {query}")
    assert sorted(document["Plan"]["Indexes"]) == ["by_n", "tokens"]
    assert not reader.doric.plan("SELECT k FROM t WHERE n <> 17 AND a = 1").picked


def test_parameters_and_rescans(reader: Twin) -> None:
    reader.run("SET plan_cache_mode = force_generic_plan")
    for index, condition, arguments in [
        ("by_n", "n BETWEEN $1 AND $1 + 20", ["17", "NULL", "-5010"]),
        ("by_name", "name LIKE $1", ["'ab%'", "'%ab'", "NULL", "''"]),
        ("tokens", "token = ANY ($1)", ["ARRAY[md5('17')]", "'{}'", "NULL", "ARRAY[md5('5000')]"]),
        ("grams", "url LIKE $1", ["'%Zebra%'", "'%e%'", "NULL", "'%page/29%'"]),
    ]:
        reader.run(f"PREPARE query AS SELECT k FROM t WHERE {condition}")
        assert_gains(reader.doric, f"EXECUTE query ({arguments[0]})", index)
        for argument in arguments:
            reader.assert_same(f"EXECUTE query ({argument})")
        reader.run("DEALLOCATE query")
    for condition in ("n = v", "token = md5(v::text)"):
        assert_same_answer(
            reader,
            f"""SELECT v, k FROM (VALUES (17), (NULL), (5000), (17)) o (v),
                LATERAL (SELECT k FROM t WHERE {condition} OFFSET 0)""",
        )


@pytest.mark.parametrize("keys", [3, 64, 65, 2000])
def test_join_keys(reader: Twin, keys: int) -> None:
    wanted = f"SELECT nullif(md5(n::text), md5('2')) AS token FROM generate_series(1, {keys}) n"
    reader.doric.run(f"CREATE TEMPORARY TABLE wanted USING doric AS {wanted}", "ANALYZE wanted")
    reader.heap.run(f"CREATE TEMPORARY TABLE wanted AS {wanted}")
    totals = "SELECT count(*), sum(k) FROM t"
    if keys == 3:
        assert_gains(reader.doric, f"{totals} JOIN wanted USING (token)", "tokens")
    for rest in (
        *(f"{kind} JOIN wanted USING (token)" for kind in ("INNER", "LEFT", "RIGHT", "FULL")),
        "WHERE token IN (TABLE wanted)",
        "WHERE token NOT IN (TABLE wanted)",
        "WHERE NOT EXISTS (SELECT FROM wanted WHERE wanted.token = t.token)",
    ):
        reader.assert_same(f"{totals} {rest}")


def test_changes_touch_only_the_rows_that_match(reader: Twin) -> None:
    reader.run("BEGIN")
    for statement in (
        "UPDATE t SET n = n + 10 WHERE n BETWEEN 0 AND 50 RETURNING *",
        "DELETE FROM t WHERE token IN (md5('17'), NULL) RETURNING *",
        "DELETE FROM t WHERE url ILIKE '%zebra%' RETURNING *",
        f"DELETE FROM t WHERE long = '{URL_STEM}18' RETURNING *",
        "SELECT * FROM t WHERE province = 'p7' AND ts < '2026-02-01' FOR UPDATE",
    ):
        reader.assert_same(statement)
    reader.assert_same("SELECT count(*), sum(hashtext(t::text)) FROM t")
    reader.run("ROLLBACK")


def create_column(twin: Twin, type_name: str, value: str, index: str) -> None:
    """Replaces t by one segment whose column v has the value for each k."""
    twin.run("DROP TABLE IF EXISTS t")
    twin.create(Table(f"k int, v {type_name}"))
    twin.doric.run(f"CREATE INDEX of_v ON t USING {index}")
    twin.run(f"INSERT INTO t SELECT k, {value} FROM generate_series(1, 2100) k")


def among_others(type_name: str, values: list[str], other: str) -> str:
    """The values are rare, so that an index is worth reading for them."""
    return f"coalesce((ARRAY[{', '.join(values)}]::{type_name}[])[k % 700], {other})"


each_method = pytest.mark.parametrize("method", ["doric_prefix", "doric_bloom"])


@each_method
def test_the_edges_of_each_type(twin: Twin, method: str) -> None:
    types = "bool int2 int4 int8 oid float4 float8 numeric(18,4) numeric(2,5) text varchar(5)"
    types += " char(5) bytea date time timestamp timestamptz(3) uuid"
    operators = ["=", "<", ">="] if method == "doric_prefix" else ["="]
    for type_name in types.split():
        create_column(twin, type_name, sample_of(type_name), f"{method} (v)")
        for value in SAMPLES[type_name]:
            for operator in operators:
                condition = f"v {operator} '{value}'::{type_name}"
                twin.assert_same(f"SELECT count(*), sum(k) FROM t WHERE {condition}")


@each_method
def test_unsupported_types_are_refused(session: Session, method: str) -> None:
    types = ["interval", "jsonb", "numeric", "numeric(19,0)", "float8[]", "point"]
    columns = ", ".join(f"c{n} {type_name}" for n, type_name in enumerate(types))
    session.run(f"CREATE TABLE t ({columns}) USING doric")
    for n, type_name in enumerate(types):
        session.assert_fails(
            f"CREATE INDEX ON t USING {method} (c{n})",
            sqlstate.FEATURE_NOT_SUPPORTED,
            type_name.partition("(")[0].replace("float8", "double precision"),
        )


@each_method
def test_equal_values_with_other_bytes_or_types(twin: Twin, method: str) -> None:
    twin.run("SET timezone = 'Asia/Kolkata'")
    nans = ["'-NaN'::float8", "'Infinity'::float8 - 'Infinity'"]
    midnights = ["date '2026-01-01'", "timestamp '2026-01-01'", "timestamptz '2026-01-01'"]
    for type_name, stored, other, constants in [
        ("float8", ["'-0'", "'NaN'", "0.5"], "k - 999.25", ["0", "0.5::float4", *nans]),
        ("float4", ["0", *nans, "0.1"], "k - 999.25", ["'-0'", "'NaN'", "0.1::float8", "'0.1'"]),
        ("numeric(10,2)", ["1.5", "7", "'NaN'"], "k - 999.25", ["1.500", "1.501", "7", "'NaN'"]),
        ("int2", ["-1", "1"], "k + 9", ["-1::int8", "65535", "65537", "1.0", "1::float8"]),
        (
            "char(4)",
            ["'a'", "'é'", "''"],
            "k::text",
            ["'a'", "'a      '", "'é '", "' '", "'a'::text"],
        ),
        ("varchar", ["'a'", "'a '"], "k::text", ["'a'", "'a '", "'a'::char(3)"]),
        ("date", midnights, "date '2020-01-01' + k * 2 + 1", [*midnights, "'infinity'"]),
        ("timestamp", midnights, "date '2020-01-01' + k * 2 + 1", midnights),
        ("timestamptz", midnights, "date '2020-01-01' + k * 2 + 1", midnights),
    ]:
        create_column(twin, type_name, among_others(type_name, stored, other), f"{method} (v)")
        for constant in constants:
            for test in (f"= {constant}", f"IN ({constant}, NULL)", f"<= {constant}"):
                twin.assert_same(f"SELECT count(*), sum(k) FROM t WHERE v {test}")


@pytest.mark.parametrize(
    ("type_name", "ngram"),
    [("text", 2), ('text COLLATE "C"', 3), ('text COLLATE "tr-x-icu"', 3), ("varchar(30)", 8)],
)
def test_ngrams_follow_case_and_characters(twin: Twin, type_name: str, ngram: int) -> None:
    # The Kelvin sign and the dotted I have ASCII letters for their lower case.
    words = ["\u212aELVIN SCALE", "İSTANBUL CITY", "ISPARTA CITY", "ΟΔΥΣΣΕΥΣ ΗΡΩΣ", "Straße École"]
    words += ["日本語のテキストです", r"100%_sure\really", "ab", ""]
    value = among_others("text", [f"'{word}'" for word in words], "'-'")
    create_column(twin, type_name, value, f"doric_bloom (v) WITH (ngram = {ngram})")
    assert_gains(twin.doric, "SELECT k FROM t WHERE v LIKE '%0123456789%'", "of_v")
    patterns = [
        "%kelvin scale%",
        "%istanbul city",
        "ısparta city%",
        "%sparta ci%",
        "%οδυσσευς ηρως",
    ]
    patterns += ["%ΥΣΣΕΥΣ ΗΡ%", "%STRAẞE ÉCOLE%", "%aße École", "%語のテキストです%", "%本_のテ%"]
    patterns += [r"%0\%\_sure\\rea%", r"%\s\u\r\e%", "ab", "%b", "_b%", "", "%"]
    for pattern in patterns:
        for operator in ("LIKE", "ILIKE"):
            twin.assert_same(f"SELECT k FROM t WHERE v {operator} '{pattern}'")
