"""The kinds of value that the grammar tells apart, and the constants it knows of each."""

from enum import StrEnum


class Kind(StrEnum):
    BOOL = "bool"
    INT = "int"
    SMALL = "small"  # Integers whose arithmetic cannot overflow.
    DIVISOR = "divisor"
    FLOAT = "float"
    EXACT_FLOAT = "exact_float"  # Floats whose sum is the same in any order.
    NUMERIC = "numeric"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    INTERVAL = "interval"
    FIELD = "field"
    TEXT = "text"
    CHAR = "char"
    PATTERN = "pattern"
    REGEX = "regex"
    UUID = "uuid"


WORDS = [
    "",
    "a",
    "A",
    "a ",
    "ab",
    "Ab",
    "abc",
    "b",
    "B",
    "é",
    "É",
    "ß",
    "z_%",
    "日本語",
    "12",
    "-7",
]
CODES = ["", "a", "A", "ab", "a b", " a", "abcdef", "é"]
# Longer than an entry of the prefix index, so that URLs tie there.
URL_STEM = "https://example.org/a/long/shared/prefix/"

_MOMENTS = ["2024-03-10 07:00", "2024-01-01", "2024-06-15 12:30:45.5", "2025-01-01", "infinity"]

# For each kind, its SQL types and their constants, some of which lie outside every column's range.
CONSTANTS: dict[Kind, dict[str, list[str]]] = {
    Kind.BOOL: {"bool": ["true", "false"]},
    Kind.INT: {
        "int2": ["0", "1", "-1", "3", "42", "32767", "-32768"],
        "int4": ["0", "2", "-5", "42", "500", "1024", "4000", "65537", "2147483647", "-2147483648"],
        "int8": ["0", "7", "2500", "100000", "4294967296", str(2**63 - 1), str(-(2**63))],
    },
    Kind.SMALL: {"int4": ["0", "1", "2", "3", "-1", "-4", "10"]},
    Kind.DIVISOR: {"int4": ["2", "3", "7", "-10", "1000"]},
    Kind.FLOAT: {
        "float4": ["0", "0.1", "2.5", "-12.25", "3e38", "NaN", "Infinity"],
        "float8": ["0", "-0", "0.1", "1", "-3.5", "20", "1e300", "NaN", "Infinity", "-Infinity"],
    },
    Kind.EXACT_FLOAT: {"float8": ["0", "1.5", "-8"]},
    Kind.NUMERIC: {
        "numeric": ["0", "1", "1.00", "-2.5", "0.005", "49.995", "250.10", "1e20", "NaN"]
    },
    Kind.DATE: {"date": ["2024-01-01", "2024-02-29", "2024-08-17", "1999-12-31", "-infinity"]},
    Kind.TIMESTAMP: {"timestamp": _MOMENTS},
    Kind.TIMESTAMPTZ: {"timestamptz": _MOMENTS},
    Kind.INTERVAL: {"interval": ["1 day", "-36 hours", "1 month", "1 year 2 days 00:00:01.5"]},
    Kind.FIELD: {"text": ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]},
    Kind.TEXT: {"text": [*WORDS, "aa", "m", URL_STEM, f"{URL_STEM}5", f"{URL_STEM}250"]},
    Kind.CHAR: {"bpchar": [*CODES, "ab  ", "abcdefg"]},
    Kind.PATTERN: {
        "text": [
            "%",
            "",
            "a%",
            "A%",
            "%b",
            "%a%",
            "_",
            "__",
            "a_%",
            r"%\_\%",
            "%é%",
            "%/1%2",
            "ht%7",
        ]
    },
    Kind.REGEX: {"text": ["^a", "b$", "[[:upper:]]", r"\d{3}", "^(a|é)+b?$", "^.$", "/1.*2$"]},
    Kind.UUID: {"uuid": ["0" * 32, "8" + "0" * 31, "f" * 32, "c4ca4238a0b923820dcc509a6f75849b"]},
}
