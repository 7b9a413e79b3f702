"""Kernels for dates, timestamps and time zones."""

import pytest

from harness.kernels import (
    HOSTED,
    assert_kernels,
    assert_same_errors,
    assert_same_values,
    literals,
    load,
)
from harness.twin import Twin
from harness.workspace import Workspace

ZONES = [
    "UTC",
    "Etc/GMT+5",
    "America/New_York",
    "America/Sao_Paulo",  # Skipped midnights.
    "Australia/Lord_Howe",  # Changes by half an hour.
    "Pacific/Apia",  # Skipped 30 December 2011.
    "AAA3BBB,M3.2.0,M11.1.0",  # A rule without a first or last year.
]
# Days on which one of those zones changes its clocks.
CHANGES = literals(
    *("1883-11-18", "2011-12-30", "2017-10-15", "2018-02-18", "2024-03-10", "2024-04-06"),
    *("2024-10-05", "2024-11-03", "2424-03-10", "3224-11-03", "200024-03-10", "0424-03-10"),
)
EDGES = literals(
    *("infinity", "-infinity", "4714-11-24 00:00 BC", "4714-11-25 01:00 BC", "0001-01-01"),
    *("0001-12-31 23:59:59.999999 BC", "294276-12-31 23:59:59.999999", "294276-12-30 12:00"),
    *("294260-01-01 00:00:00.12345", "2024-01-31", "2024-02-29 12:34:56.789012", "2021-01-03"),
    *("2024-12-30", "1200-01-01", "3200-01-01", "1999-12-31 23:59:59.5"),
)
SOURCE = f"""
    SELECT at, at, at::date, lag(at, 2) OVER (), lag(at, 2) OVER ()::date, row_number() OVER () - 9
    FROM (SELECT edge::timestamp FROM {EDGES} AS edge
          UNION ALL SELECT day::timestamp + n * interval '30 min' + n % 3 / 2 * interval '-1 us'
                    FROM {CHANGES} AS day, generate_series(-10, 60) AS n
          UNION ALL SELECT timestamp '1100-01-01' + n * interval '400 days 7:11:13.170019'
                    FROM generate_series(1, 2200) AS n) AS times (at)"""
DATE_FIELDS = ["day", "dow", "isodow", "doy", "week", "month", "quarter", "year", "isoyear"]
FIELDS = ["second", "minute", "hour", "epoch", *DATE_FIELDS]
UNITS = ["second", "minute", "hour", "day", "week", "month", "quarter", "year"]
INTERVALS = ["1 day", "1 month", "90 min", "-1 year 2 days -3 sec", "300000 years"]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    columns = "ts timestamp, tz timestamptz, d date, ts2 timestamp, d2 date, n int"
    load(twin, columns, SOURCE)
    twin.run(
        "INSERT INTO t (id, d, d2, n)"
        " SELECT max(id) + 1, '5874897-12-31', '4714-11-24 BC', 1 FROM t"
    )
    return module_workspace


@pytest.fixture
def reader(loaded: Workspace) -> Twin:
    return loaded.twin()


@pytest.fixture(params=ZONES)
def zoned(reader: Twin, request: pytest.FixtureRequest) -> Twin:
    reader.run(f"SET timezone = '{request.param}'")
    return reader


def test_fields_and_truncation_in_a_zone(zoned: Twin) -> None:
    assert_kernels(zoned, *(f"extract({field} FROM tz)" for field in FIELDS))
    assert_kernels(zoned, *(f"date_part('{field}', tz)" for field in ("second", "hour", "isoyear")))
    assert_kernels(zoned, *(f"date_trunc('{unit}', tz)" for unit in UNITS))


def test_casts_and_intervals_in_a_zone(zoned: Twin) -> None:
    assert_kernels(zoned, "tz::date", "tz::timestamp", "ts::timestamptz", "d::timestamptz")
    assert_kernels(
        zoned, *(f"tz {sign} interval '{span}'" for span in INTERVALS[:4] for sign in "+-")
    )
    assert_kernels(zoned, "tz AT LOCAL", "to_char(tz, 'YYYY-MM-DD HH24:MI:SS')")


def test_comparisons_across_types_in_a_zone(zoned: Twin) -> None:
    for operator in ("<", "=", "<="):
        for time in (
            "2011-12-30",
            "2011-12-31",
            "2017-10-15",
            "2024-03-10 02:30",
            "2024-11-03 01:30",
        ):
            assert_kernels(
                zoned,
                f"tz {operator} date '{time}'",
                f"tz {operator} timestamp '{time}'",
                f"d {operator} timestamptz '{time}'",
            )
            assert_same_values(zoned, f"ts {operator} timestamptz '{time}'")
        assert_kernels(zoned, f"ts {operator} timestamptz '2024-01-31'")


@pytest.mark.parametrize(
    "zone", [*ZONES, "EST", "pdt", "UTC+3", "europe/dublin", "Africa/Casablanca"]
)
def test_a_named_zone(reader: Twin, zone: str) -> None:
    assert_kernels(
        reader,
        f"tz AT TIME ZONE '{zone}'",
        f"ts AT TIME ZONE '{zone}'",
        f"date_trunc('day', tz, '{zone}')",
    )


def test_fields_without_a_zone(reader: Twin) -> None:
    reader.run("SET timezone = 'Asia/Kolkata'")
    assert_kernels(reader, *(f"date_part('{field}', ts)" for field in FIELDS))
    assert_kernels(reader, *(f"extract({field} FROM d)" for field in [*DATE_FIELDS, "epoch"]))
    assert_kernels(reader, *(f"date_trunc('{unit}', ts)" for unit in UNITS))


def test_arithmetic(reader: Twin) -> None:
    assert_kernels(
        reader,
        *(
            "d + n",
            "d - n",
            "7 + d",
            "d - d2",
            "d - 2000000",
            "ts - ts2 > '1 hour'",
            "ts - ts2 <= ts2 - ts",
        ),
        *("extract(epoch FROM ts - ts2)", "date_part('epoch', ts - ts2)"),
        *("date_part('epoch', tz - tz)", "d < ts2", "ts2 = d", "d >= d2 + interval '1 day'"),
        *(f"{time} + interval '{span}'" for span in INTERVALS[:4] for time in ("ts", "d")),
        "date_bin('15 min', tz, '2001-01-01 00:02')",
        "date_bin('7 days 1 us', ts, '4000-01-01 BC')",
    )


def test_intervals(twin: Twin) -> None:
    spans = literals(*INTERVALS, "infinity", "-infinity", "-178000000 years -1 mon 0.000001 sec")
    load(twin, "span interval", f"SELECT span::interval FROM {spans} AS span")
    assert_kernels(twin, "extract(epoch FROM span)", "date_part('epoch', span)")
    assert_kernels(twin, "span = '30 days'", "span < '24 hours'", "span NOT IN ('24 hours', NULL)")


def test_formats(reader: Twin) -> None:
    formats = ["yyyymmdd", 'YYYY-MM-DD"T"HH24:MI:SS.US', 'IYYY"-W"IW', "Q/DDD, MS", "YYYY-MM-01"]
    assert_kernels(reader, *(f"to_char(ts, '{own}')" for own in formats), "to_char(d, 'YYYY')")
    others = ["SSSS", "DDDD", "DDDDD", "", "Mon", "DDth", "Y,YYY", "FMMM", "MSSS", "HH24MISS"]
    assert_same_values(reader, *(f"to_char(ts, '{own}')" for own in others))


def test_unusual_constants(reader: Twin) -> None:
    assert_same_values(reader, "tz AT TIME ZONE 'MSK'", "ts + interval 'infinity'")
    assert_same_errors(
        reader,
        "tz AT TIME ZONE 'Nowhere'",
        "date_trunc('dow', tz)",
        "date_bin('1 month', ts, '2000-01-01')",
        "date_bin('0', ts, '2000-01-01')",
        f"ts + interval '{INTERVALS[4]}'",
    )


def test_a_plan_follows_the_time_zone(reader: Twin) -> None:
    reader.run("PREPARE hours AS SELECT extract(hour FROM tz), count(*) FROM t GROUP BY 1")
    for zone in ZONES:
        reader.run(f"SET timezone = '{zone}'")
        reader.assert_same("EXECUTE hours")
        assert HOSTED not in reader.doric.plan("EXECUTE hours")
