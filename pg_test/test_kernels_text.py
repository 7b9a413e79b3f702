"""Kernels for strings, under each kind of collation."""

import random

import pytest

from harness.constants import CREATE_CASELESS_COLLATION
from harness.kernels import (
    HOSTED,
    assert_kernels,
    assert_same_errors,
    assert_same_values,
    literals,
    load,
)
from harness.outcome import IN_ORDER, Failure
from harness.plan import TOP_N
from harness.seed import SEED
from harness.twin import Twin
from harness.workspace import Workspace

WORDS = literals(
    *(
        "",
        " ",
        "a",
        "A",
        "a ",
        "a\t",
        "ab",
        "aaa",
        "B",
        "  pad  ",
        "a,b,,c",
        ",",
        "x\ny",
        "a-b",
        "12",
    ),
    *(
        "é",
        "e\u0301",
        "É",
        "éaé",
        "語語",
        "Straße",
        "ΟΔΟΣ",
        "ǅ",
        "ǆ",
        "İstanbul",
        "I\u0131i",
        "\u212a",
        "😀",
    ),
    *(
        "a%b",
        "a_b",
        "a\\b",
        "]",
        "٣",
        "\u00a0",
        "special requests",
        "requests special",
        "item10",
        "item9",
    ),
)
COLLATIONS = [
    'FROM "C"',
    "FROM pg_c_utf8",
    "(locale = 'C.utf8')",
    "(locale = 'en_US.utf8')",
    "(locale = 'tr_TR.utf8')",
    "(provider = icu, locale = 'en-US')",
    "(provider = icu, locale = 'tr')",
    "(provider = icu, locale = 'lt-u-kn-ks-level1')",
]
PATTERNS = [
    *(
        "",
        "a",
        "^a",
        "b$",
        "^(a|é)+$",
        "a.b",
        "^.$",
        "x.y",
        "x$",
        "^y",
        "[^a]",
        "a{2,}",
        "^a{1,2}?$",
    ),
    *(
        r"^\d+$",
        r"\w\W\w",
        r"\s",
        r"^\S*$",
        "[]-a]",
        "[a-]",
        "[h-j]",
        r"[\d,]",
        r"a\\b",
        "[[:upper:]]",
    ),
    *("(?i)STRA", "ǅ", "k", "i", "(|a)b", r"\Aa\Z", r"x\ny", "^(?:item)[0-9]{2}"),
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    columns = "s text, other varchar, c char(4), c2 char(4), wide char(9)"
    source = f"SELECT a, b, left(a, 4), left(b, 4), left(b, 9) FROM {WORDS} AS a, {WORDS} AS b"
    load(module_workspace.twin(), columns, source)
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


def create_collation(twin: Twin, definition: str) -> None:
    twin.run("DROP COLLATION IF EXISTS own")
    if isinstance(twin.assert_same_outcome(f"CREATE COLLATION own {definition}"), Failure):
        pytest.skip("the server lacks this locale")


@pytest.mark.parametrize("collation", COLLATIONS)
def test_order_and_case(reader: Twin, collation: str) -> None:
    create_collation(reader, collation)
    s = "(s COLLATE own)"
    assert_kernels(
        reader,
        *(f"{s} < other", f"{s} >= 'é'", "c COLLATE own <= c2", f"greatest({s}, other, 'B')"),
        *(f"lower({s})", f"upper({s})", f"lower({s} || other)", "c COLLATE own ILIKE 'a _ '"),
        *(f"{s} ILIKE '{own}'" for own in ("a%", "%É%", "i%", "_", "%SS%", "%οσ", "K", r"A\%B")),
        f"{s} NOT ILIKE '%A%'",
    )
    for query, fragment in [
        (f"SELECT s FROM t ORDER BY {s} LIMIT 500", TOP_N),
        (f"SELECT min({s}), max({s} || other) FROM t", "DoricAggregate"),
    ]:
        reader.doric.plan(query).assert_has(fragment)
        reader.assert_same(query, IN_ORDER)


@pytest.mark.parametrize("collation", COLLATIONS)
def test_regular_expressions(reader: Twin, collation: str) -> None:
    create_collation(reader, collation)
    assert_kernels(
        reader,
        *(f"s COLLATE own {operator} '{own}'" for own in PATTERNS for operator in ("~", "!~*")),
        *("c !~ 'a$'", "c ~* 'A $'", "s SIMILAR TO '(a|B)%'"),
        *("regexp_like(s, 'A')", "regexp_like(s, 'A', 'i')"),
    )


@pytest.mark.parametrize("collation", [*COLLATIONS[:6], "FROM pg_unicode_fast"])
def test_every_character(twin: Twin, collation: str) -> None:
    create_collation(twin, collation)
    source = (
        "SELECT chr(n) FROM generate_series(1, 131071) AS n WHERE n NOT BETWEEN 55296 AND 57343"
    )
    load(twin, "s text COLLATE own", source)
    classes = [r"\w", r"\d", r"\s", "[[:alpha:]]", "[[:lower:]]", "[[:upper:]]"]
    bits = " + ".join(f"(s ~ '{own}')::int * {2**bit}" for bit, own in enumerate(classes))
    assert_kernels(twin, bits)
    assert_same_values(twin, "lower(s) || upper(s)")


def test_random_regular_expressions(reader: Twin) -> None:
    parts = [
        *"aAb,é.^$|()[]-*+?{}\\ ",
        "(?:",
        "[^",
        "{2}",
        "{0,1}",
        "{,1}",
        r"\d",
        r"\W",
        "[a-c]",
        "(a)",
    ]
    choices = random.Random(SEED)
    for _ in range(1500):
        pattern = "".join(choices.choices(parts, k=choices.randint(1, 6)))
        operator = choices.choice(["~", "~*"])
        reader.assert_same_outcome(f"SELECT DISTINCT s FROM t WHERE s {operator} '{pattern}'")


def test_functions(reader: Twin) -> None:
    assert_kernels(
        reader,
        *(
            "s || other",
            "'<' || s || '>'",
            "s || id",
            "c || s",
            "concat(s, '-', c, id, NULL, other)",
        ),
        *("trim(s)", "ltrim(s)", "rtrim(s)", "btrim(s, 'éa')", "ltrim(s, '')", "trim(c)"),
        *(f"{side}(s, {count})" for side in ("left", "right") for count in (-9, -1, 0, 2, 99)),
        *("replace(s, 'aa', 'é')", "replace(s, ',', '')", "strpos(s, 'a')", "position('é' IN s)"),
        *(f"split_part(s, '{by}', {n})" for by in (",", "aa") for n in (-5, -2, -1, 1, 2, 4, 5)),
        *("starts_with(s, 'a%')", "s ^@ ''", "starts_with(s, 'é')", "length(c)", "octet_length(c)"),
        *(
            "substr(s, strpos(s, ',') + 1)",
            "substr(s, id % 7 - 3, length(other))",
            "substr(s, 0, 2)",
        ),
        *("substr(s, -2147483648)", "substr(s, length(other), 2147483647)", "substr(s, 1, id - 3)"),
        *("s::varchar(2)", "wide::varchar(3)", "s || other LIKE '%special%requests%'"),
        *("s NOT LIKE '%a%,%c'", "s LIKE '%re%s_e%'", "s LIKE ANY (ARRAY['a%', '%é'])"),
    )
    assert_same_values(
        reader,
        *("replace(s, '', 'x')", "split_part(s, '', 1)", "strpos(s, '')", "s || NULL"),
        *("right(s, -2147483648)", "concat(VARIADIC ARRAY[s, other])", "concat(s, id > 3)"),
    )
    assert_same_errors(reader, "split_part(s, ',', 0)", "s ~ '('", "s ~ 'a{2,1}'", "s ~ 'a{256}'")


def test_padded_comparisons(reader: Twin) -> None:
    assert_kernels(
        reader,
        *(f"c = '{own}'" for own in ("a", "a      ", "", "語語", "éaé", "a,b,,c")),
        *("c <> 'a'", "'é' = c", "c IN ('a', 'é ', 'too long', NULL)", "c NOT IN ('', 'B')"),
        *("c = c2", "c = wide", "c < 'a\t'", "c = s", "other::bpchar = 'a'", "nullif(c, 'a')"),
    )
    plan = reader.doric.plan("SELECT count(*) FROM t WHERE c = 'a' AND wide IN ('a', 'B')")
    assert HOSTED not in plan


def test_a_nondeterministic_collation_is_respected(reader: Twin) -> None:
    reader.run(CREATE_CASELESS_COLLATION)
    s = "(s COLLATE caseless)"
    assert_same_values(
        reader, f"{s} <= 'a'", f"strpos({s}, 'A')", f"replace({s}, 'A', '') COLLATE \"C\""
    )
    assert_same_errors(reader, f"{s} ILIKE 'a'", f"{s} ~ 'a'", f"starts_with({s}, 'a')")


def test_integers_and_text(twin: Twin) -> None:
    numbers = literals(
        *(
            "0",
            "-0",
            "+7",
            " 12\t\v",
            "",
            " ",
            "-",
            "1 2",
            "1.0",
            "x",
            "--1",
            "é",
            "1_000",
            "_1",
            "1_",
        ),
        *("1__0", "0x", "0x_fF", "0X_", "-0o17", "0b102", "-0x8000", "32768", "32768x", "327690x"),
        *("-32768", "2147483647", "-2147483649", "9223372036854775807", "9223372036854775808"),
        *("-9223372036854775808", "99999999999999999999x", "0xFFFFFFFFFFFFFFFF", "0" * 30 + "1"),
    )
    load(twin, "s text", f"SELECT * FROM {numbers}")
    assert_kernels(twin, "s::int2", "s::int4", "s::int8", "s::int8::text", "s::int2::varchar(3)")
    assert_kernels(twin, "CASE WHEN s ~ '^[0-9]{1,4}$' THEN s::int END")
