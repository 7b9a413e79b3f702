"""The grammar of expressions.

In a template, {kind} is any expression of that kind, {kind safe} one that cannot fail,
{kind column} a column and {kind constant} a constant. Operands that PostgreSQL may reorder or skip
(those of AND, OR, BETWEEN and IN) are safe, so whether a query fails never depends on the plan.
Every template reads a column.
"""

from collections import defaultdict
from dataclasses import dataclass

from harness.sqlstate import (
    DATETIME_FIELD_OVERFLOW,
    DIVISION_BY_ZERO,
    FEATURE_NOT_SUPPORTED,
    INVALID_ARGUMENT_FOR_POWER_FUNCTION,
    INVALID_TEXT_REPRESENTATION,
    SUBSTRING_ERROR,
)
from harness.sqlstate import NUMERIC_VALUE_OUT_OF_RANGE as OVERFLOW
from randomized.kinds import Kind


@dataclass(frozen=True)
class Rule:
    template: str
    errors: frozenset[str]


# Per kind, families of rules. A family is drawn first, so that a big one crowds out no other.
RULES: dict[Kind, list[list[Rule]]] = defaultdict(list)

VALUE_KINDS = [
    Kind.BOOL,
    Kind.INT,
    Kind.FLOAT,
    Kind.NUMERIC,
    Kind.DATE,
    Kind.TIMESTAMP,
    Kind.TIMESTAMPTZ,
    Kind.TEXT,
    Kind.CHAR,
    Kind.UUID,
]


def _family(kind: Kind, templates: list[str], *errors: str) -> None:
    RULES[kind].append([Rule(template, frozenset(errors)) for template in templates])


def _over(pairs: list[tuple[Kind, Kind]], *shapes: str) -> list[str]:
    """Fills in the kinds LEFT and RIGHT."""
    return [
        shape.replace("LEFT", left).replace("RIGHT", right)
        for left, right in pairs
        for shape in shapes
    ]


_ALIKE = [(kind, kind) for kind in VALUE_KINDS]
_COMPARABLE = [
    *_ALIKE,
    (Kind.INT, Kind.INT),
    (Kind.INT, Kind.FLOAT),
    (Kind.INT, Kind.NUMERIC),
    (Kind.FLOAT, Kind.INT),
    (Kind.NUMERIC, Kind.INT),
    (Kind.NUMERIC, Kind.FLOAT),
    (Kind.DATE, Kind.TIMESTAMP),
    (Kind.TIMESTAMP, Kind.DATE),
    (Kind.TIMESTAMP, Kind.TIMESTAMPTZ),
    (Kind.TIMESTAMPTZ, Kind.DATE),
    (Kind.CHAR, Kind.TEXT),
]
_STRINGS = [(Kind.TEXT, Kind.TEXT), (Kind.TEXT, Kind.TEXT), (Kind.CHAR, Kind.CHAR)]
_OPERATORS = ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]

for _shape in (
    "{LEFT column} ? {RIGHT constant}",
    "{LEFT} ? {RIGHT constant}",
    "{LEFT} ? {RIGHT}",
):
    _family(Kind.BOOL, _over(_COMPARABLE, *(_shape.replace("?", op) for op in _OPERATORS)))
_family(
    Kind.BOOL,
    _over(
        _COMPARABLE,
        "{RIGHT constant} < {LEFT column}",
        "{LEFT safe} BETWEEN {RIGHT constant} AND {RIGHT constant}",
        "{LEFT safe} BETWEEN SYMMETRIC {RIGHT constant} AND {RIGHT constant}",
        "{LEFT safe} NOT BETWEEN {RIGHT constant} AND {RIGHT safe}",
    ),
)
_family(
    Kind.BOOL,
    _over(
        _COMPARABLE,
        "{LEFT safe} IN ({RIGHT constant}, {RIGHT constant}, {RIGHT constant})",
        "{LEFT safe} NOT IN ({RIGHT constant}, {RIGHT constant})",
    )
    + _over(
        _ALIKE,
        "{LEFT safe} IN ({LEFT constant}, NULL, {LEFT safe})",
        "{LEFT safe} NOT IN ({LEFT constant}, NULL)",
        "{LEFT safe} >= ALL (ARRAY[{LEFT constant}, {LEFT constant}])",
    ),
)
_family(Kind.BOOL, _over(_ALIKE, "{LEFT} IS NULL", "{LEFT} IS NOT NULL"))
_family(
    Kind.BOOL,
    _over(
        _STRINGS,
        *(
            f"{{LEFT}} {op} {{pattern constant}}"
            for op in ("LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE")
        ),
        *(f"{{LEFT}} {op} {{regex constant}}" for op in ("~", "~*", "!~")),
        "starts_with({LEFT}, {text constant})",
    ),
)
_family(Kind.BOOL, ["{bool safe} AND {bool safe}", "NOT ({bool safe} AND {bool safe})"])
_family(Kind.BOOL, ["{bool safe} OR {bool safe}", "NOT ({bool safe} OR {bool safe})"])
_family(Kind.BOOL, ["NOT {bool}", "{bool} IS TRUE", "{bool} IS NOT FALSE", "{bool} IS UNKNOWN"])

for _kind in VALUE_KINDS:
    _family(
        _kind,
        _over(
            [(_kind, _kind)],
            "CASE WHEN {bool} THEN {LEFT} ELSE {LEFT} END",
            "CASE WHEN {bool} THEN {LEFT} WHEN {bool} THEN {LEFT constant} END",
            "CASE {small} WHEN 1 THEN {LEFT} WHEN 2 THEN {LEFT constant} ELSE {LEFT} END",
            "coalesce({LEFT}, {LEFT})",
            "coalesce({LEFT}, {LEFT constant})",
            "nullif({LEFT}, {LEFT constant})",
            "greatest({LEFT}, {LEFT})",
            "least({LEFT}, {LEFT constant})",
        ),
    )

_family(Kind.SMALL, ["{small} + {small constant}", "{small} - {small}", "-{small}"])
_family(Kind.EXACT_FLOAT, ["-{exact_float}", "CASE WHEN {bool} THEN {exact_float} END"])

_family(Kind.INT, ["{int} / {divisor constant}", "{int} % {divisor constant}", "{int} & {int}"])
_family(Kind.INT, ["{small}::int8 * {small}", "{small} + {small}", "{bool}::int", "{int}::int8"])
_family(
    Kind.INT, ["length({text})", "octet_length({char})", "length({char})", "strpos({text}, 'b')"]
)
_family(
    Kind.INT,
    ["{int} + {int}", "{int} - {int constant}", "{int} * {int}", "{int} * {small}", "-{int}"],
    OVERFLOW,
)
_family(Kind.INT, ["abs({int})", "{int}::int2", "{int}::int4", "{float}::int4"], OVERFLOW)
_family(
    Kind.INT,
    ["{int} / {int}", "{int} % {small}", "{int} / nullif({small}, 0)", "{int} / {int constant}"],
    OVERFLOW,
    DIVISION_BY_ZERO,
)
_family(
    Kind.INT,
    ["{numeric}::int8", "{date} - {date}", "{text}::int4"],
    OVERFLOW,
    FEATURE_NOT_SUPPORTED,
    DATETIME_FIELD_OVERFLOW,
    INVALID_TEXT_REPRESENTATION,
)

_family(
    Kind.FLOAT, ["-{float}", "abs({float})", "round({float})", "floor({float})", "ceil({float})"]
)
_family(Kind.FLOAT, ["{int}::float8", "{int}::float4", "{numeric}::float8", "{float}::float8"])
_family(Kind.FLOAT, ["{exact_float} * {exact_float}", "date_part({field constant}, {timestamp})"])
_family(
    Kind.FLOAT,
    ["{float} + {float}", "{float} - {int}", "{float} * {float constant}", "{float}::float4"],
    OVERFLOW,
)
_family(
    Kind.FLOAT,
    ["{float} / {float}", "{float} / {float constant}", "sqrt({float})"],
    OVERFLOW,
    DIVISION_BY_ZERO,
    INVALID_ARGUMENT_FOR_POWER_FUNCTION,
)

_family(
    Kind.NUMERIC,
    ["{numeric} + {numeric}", "{numeric} - {int}", "{numeric column} * {numeric}", "-{numeric}"],
)
_family(
    Kind.NUMERIC,
    ["{int}::numeric", "round({numeric}, {small constant})", "{numeric} / {divisor constant}"],
)
_family(
    Kind.NUMERIC,
    [f"extract({field} FROM {{date}})" for field in ("year", "month", "day", "dow", "doy")]
    + [f"extract({field} FROM {{timestamp}})" for field in ("year", "hour", "second", "epoch")]
    + [f"extract({field} FROM {{timestamptz}})" for field in ("month", "hour", "minute")],
)
_family(
    Kind.NUMERIC,
    ["{numeric} / {numeric}", "{numeric} % {small}", "{numeric}::numeric(8,1)", "{float}::numeric"],
    OVERFLOW,
    DIVISION_BY_ZERO,
)

_family(Kind.DATE, ["{date} + {small}", "{date} - {small constant}"])
_family(Kind.DATE, ["{timestamp}::date", "{timestamptz}::date"])
_family(
    Kind.TIMESTAMP,
    ["{date}::timestamp", "{timestamptz} AT TIME ZONE 'Europe/Berlin'", "{timestamptz}::timestamp"],
)
for _kind in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ):
    _family(
        _kind,
        _over(
            [(_kind, _kind)],
            "date_trunc({field constant}, {LEFT})",
            "{LEFT} + {interval constant}",
            "{LEFT} - {interval constant}",
        ),
    )
_family(Kind.TIMESTAMPTZ, ["{timestamp}::timestamptz", "date_trunc('month', {date})"])

_family(Kind.TEXT, ["lower({text})", "upper({text})", "{text} || {text}", "concat({text}, {int})"])
_family(
    Kind.TEXT,
    [
        "substr({text}, {small constant}, 3)",
        "left({text}, {small constant})",
        "right({text}, {small constant})",
        "btrim({text})",
        "replace({text}, 'a', {text constant})",
        "split_part({text}, '/', 3)",
        r"regexp_replace({text}, '^https?://([^/]+)/.*$', '\1')",
    ],
)
_family(Kind.TEXT, [f"{{{kind}}}::text" for kind in VALUE_KINDS] + ["{text}::varchar(2)"])
_family(Kind.TEXT, ["substr({text}, 2, {small})"], SUBSTRING_ERROR)
_family(Kind.CHAR, ["{text}::char(3)"])
