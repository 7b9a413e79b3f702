"""Random files for COPY FROM: ordinary and odd spellings, every option, and damage."""

import random
from collections.abc import Callable
from dataclasses import dataclass

Spelling = Callable[[random.Random], str]


def _integer(bits: int) -> Spelling:
    return lambda r: str(r.randrange(-(2 ** r.randrange(bits)), 2 ** r.randrange(bits)))


def _decimal(whole: int, fraction: int) -> Spelling:
    def spell(r: random.Random) -> str:
        digits = "".join(r.choices("0123456789", k=r.randrange(fraction + 1)))
        number = r.choice(["", "-"]) + str(r.randrange(10 ** r.randrange(whole + 1)))
        return f"{number}.{digits}" if digits else number

    return spell


def _float(exponent: int) -> Spelling:
    def spell(r: random.Random) -> str:
        value = r.uniform(-9, 9) * 10 ** r.randint(-exponent, exponent)
        return r.choice([repr(value), f"{value:.3E}", f"{r.random():.{r.randrange(25)}f}"])

    return spell


def _date(r: random.Random) -> str:
    year = r.choice([r.randint(1, 9999), r.randint(1880, 2040)])
    return f"{year:04}-{r.randint(1, 12):02}-{r.randint(1, 28):02}"


def _time(r: random.Random) -> str:
    fraction = "".join(r.choices("0123456789", k=r.choice([0, 0, 1, 2, 3, 6])))
    clock = f"{r.randrange(24):02}:{r.randrange(60):02}:{r.randrange(60):02}"
    return f"{clock}.{fraction}" if fraction else clock


def _timestamp(r: random.Random) -> str:
    offset = r.choice(["", "", "", "Z", "+00", "-08", "+05:30", "-0330", "+15:59"])
    return f"{_date(r)}{r.choice(' T')}{_time(r)}{offset}"


def _text(most: int) -> Spelling:
    letters = [*"abcdefgN. ,;|\"'\\\t\n\r", "é", "語", "😀"]
    return lambda r: "".join(r.choices(r.choice([letters, letters[:7]]), k=r.randrange(most + 1)))


def _uuid(r: random.Random) -> str:
    digits = f"{r.getrandbits(128):032{r.choice('xX')}}"
    groups = (digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])
    return r.choice(["-", "-", ""]).join(groups)


_ODD_NUMBERS = """
    0 -0 +1 007 1_000 0x1F 1. .5 -.5 . - --1 1e2 1e 1E+2 1.5e-3 1..2 0.0 -0.00 0.005 -0.004 NaN nan
    inf -Infinity 32767 32768 -32768 -32769 2147483647 2147483648 -2147483648 9223372036854775807
    -9223372036854775808 9223372036854775808 18446744073709551617 99999999.995 99999999.994 1e39
    1e-46 1e-40 1e309 1e-320 1e-400 0e0 3.4028235e38 3.4028236e38 1234567: 12345678/ 0.00099949
    9999999999999999999.9999999999999999 99999999999999999999999999.5 0.0009995 1f 1d
"""
_ODD_TIMES = """
    2024-02-29 2023-02-29 1900-02-29 2000-02-29 2024-04-31 2024-12-31 2024-13-01 2024-00-10
    2024-01-00 0000-01-01 0001-01-01 9999-12-31 10000-01-01 2024-1-5 01/02/2024 20240105 epoch
    infinity -infinity 24:00:00 23:59:60 10:60:00 10:30 10:30:00. 10:30:00.1234567 23:59:59.999
    2024-03-10T02:30:00 2024-11-03T01:30:00 2024-01-01T24:00:00 2024-01-01T10:00:00+16
    2024-01-01T10:00:00+01:60 2024-01-01T10:00:00z 2024-01-01T10:00:00+1 2024-01-01T10:00:00PST
    2024-01-01T23:59:60 0001-01-01T00:00:00+15 9999-12-31T23:59:59.999999-15 2024-01-01Z
    2024-01-01T10:00:00.5555555 2024-01-01T10:00:00*01 2024-01-01T 1883-11-18T12:00:00
"""
_ODD_WORDS = [
    *("", " ", " 1", "1 ", "x", "tr", "of", "o", "YES", "abcde", "abcde  ", "abcdef", "語語語語語"),
    *("語語語語語語", "\\N", "\\.", "NULL", "{1,2", "{a0eebc999c0b4ef8bb6d6bb9bd380a11}"),
    *("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1g", "a0eebc99+9c0b-4ef8-bb6d-6bb9bd380a11"),
]
ODD_SPELLINGS = [*_ODD_NUMBERS.split(), *_ODD_TIMES.split(), *_ODD_WORDS]

DOMAINS = (
    "CREATE DOMAIN plain AS numeric(6, 1)",
    "CREATE DOMAIN small AS int CHECK (VALUE < 40000)",
)
TYPES: dict[str, Spelling] = {
    "smallint": _integer(16),
    "int": _integer(32),
    "bigint": _integer(64),
    "numeric(10, 2)": _decimal(7, 4),
    "numeric(18, 0)": _decimal(17, 2),
    "numeric(3, 6)": lambda r: f"0.000{r.randrange(9000):04}",
    "numeric(30, 4)": _decimal(22, 6),
    "numeric(5, -2)": _decimal(6, 1),
    "numeric": _decimal(20, 20),
    "real": _float(30),
    "float8": _float(300),
    "bool": lambda r: r.choice(["t", "f", "true", "FALSE", "1", "0", "yes", "off", "N", "y"]),
    "date": _date,
    "time": _time,
    "time(2)": _time,
    "timestamp": _timestamp,
    "timestamp(0)": _timestamp,
    "timestamptz": _timestamp,
    "timestamptz(3)": _timestamp,
    "text": _text(150),
    "varchar(5)": _text(5),
    "char(5)": _text(5),
    "bpchar": _text(9),
    "uuid": _uuid,
    "plain": _decimal(4, 2),
    "small": _integer(15),
    "jsonb": lambda r: f'{{"a": [{r.random()}, "b"]}}',
    "int[]": lambda r: f"{{{r.randrange(99)},7}}",
}
_DAMAGE = [*(bytes([byte]) for byte in b"\0\xff\xe8\r\n\"'\\,\t"), b"\\.", b"\\.\n", b"\\x41", b""]


@dataclass(frozen=True)
class Dialect:
    is_csv: bool
    delimiter: str
    null: str
    default: str | None
    quote: str
    escape: str
    line_end: str

    @classmethod
    def draw(cls, r: random.Random) -> "Dialect":
        is_csv, quote = r.random() < 0.6, r.choice('""\'')
        null = r.choice(["" if is_csv else "\\N"] * 3 + ["NULL", "a", ""])
        default = r.choice([None, None, "\\D"])
        escape, line_end = (
            r.choice([quote, quote, "\\"]),
            r.choice(["\n"] * 6 + ["\r\n"] * 5 + ["\r"]),
        )
        return cls(is_csv, r.choice(",,\t|;"), null, default, quote, escape, line_end)

    def options(self) -> list[str]:
        named = {"DELIMITER": self.delimiter, "NULL": self.null, "DEFAULT": self.default}
        if self.is_csv:
            named |= {"FORMAT": "csv", "QUOTE": self.quote, "ESCAPE": self.escape}
        return [f"{name} $o${value}$o$" for name, value in named.items() if value is not None]

    def field(self, r: random.Random, value: str) -> str:
        if not self.is_csv:
            escapes = {
                "\\": "\\\\",
                "\n": r.choice(["\\n", "\\\n"]),
                "\r": "\\r",
                "é": "\\303\\251",
            }
            escapes |= {self.delimiter: f"\\{self.delimiter}"}
            return "".join(escapes.get(letter, letter) for letter in value)
        special = (self.delimiter, self.quote, "\n", "\r")
        first = min((value.index(own) for own in special if own in value), default=len(value))
        if first == len(value) and r.random() < 0.6:
            return value
        # Quotes may open in the middle of a field.
        start = r.choice([0, 0, 0, first])
        inner = (self.escape * (own in (self.quote, self.escape)) + own for own in value[start:])
        return f"{value[:start]}{self.quote}{''.join(inner)}{self.quote}"

    def lines(self, r: random.Random, types: list[str], count: int, odd_share: float) -> bytes:
        def draw(name: str) -> str:
            if r.random() < odd_share:
                return self.field(r, r.choice(ODD_SPELLINGS))
            if r.random() < 0.1:
                return self.default if self.default and r.random() < 0.1 else self.null
            return self.field(r, TYPES[name](r))

        lines = (self.delimiter.join(map(draw, types)) + self.line_end for _ in range(count))
        return "".join(lines).encode()


def damaged(r: random.Random, data: bytes) -> bytes:
    for _ in range(r.randint(1, 3)):
        at = r.randrange(len(data))
        data = data[:at] + r.choice(_DAMAGE) + data[at + r.randrange(2) :]
    return data[: -r.randint(1, 3)] if r.random() < 0.2 else data
