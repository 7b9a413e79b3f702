"""A seeded month of page views, in roughly the order of their times."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench import text
from bench.draws import Floats, Integers, hashed, skewed, uniform
from bench.schema import Column, Table

COLUMNS = (
    Column("site_id", "int", aggregate=None),
    Column("event_date", "date", aggregate=None),
    Column("user_id", "bigint", aggregate=None),
    Column("event_time", "timestamp", aggregate="max"),
    Column("event_id", "bigint"),
    Column("client_ip", "int"),
    Column("region_id", "int"),
    Column("campaign_id", "smallint", aggregate="max"),
    Column("screen_width", "smallint"),
    Column("is_mobile", "smallint"),
    Column("is_reload", "smallint", aggregate="min"),
    Column("status", "smallint"),
    Column("duration_ms", "int", aggregate="sum", nullable=True),
    Column("revenue", "numeric(10,2)", aggregate="sum", nullable=True),
    Column("load_seconds", "float8", aggregate="max"),
    Column("browser", "text", few_values=True),
    Column("country", "text", few_values=True),
    Column("device", "text", aggregate="replace_if_not_null", nullable=True, few_values=True),
    Column("url", "text"),
    Column("referrer", "text", aggregate="replace_if_not_null", nullable=True),
    Column("title", "text"),
    Column("search_phrase", "text"),
)
EVENTS = Table("events", COLUMNS, key="site_id, event_date, user_id")

CHUNK_ROWS = 100_000
SITES = 5_000
DAY = 86_400
START = int(np.datetime64("2025-06-01", "s").astype(np.int64))
SPAN = 30 * DAY

BROWSERS = "Chrome Safari Edge Firefox Samsung Opera Yandex Brave Vivaldi UC DuckDuckGo Silk"
COUNTRIES = (
    "US IN DE BR JP GB FR NG ID MX CA IT ES TR KR PL NL AU VN AR "
    "EG PH SE UA TH CO ZA CH BE AT PT CZ GR RO HU DK FI NO IE NZ"
)
DEVICES = " ".join(
    f"{brand}-{model}"
    for model in range(16, 6, -1)
    for brand in ("iPhone", "Galaxy", "Redmi", "Pixel", "Moto", "Xperia")
)
SCREEN_WIDTHS = np.array([1920, 1366, 1536, 1440, 1280, 2560, 1600, 1024, 3840, 1680])
PHONE_WIDTHS = np.array([390, 360, 412, 393, 414, 375, 430, 384, 768, 820])
STATUSES = np.array([200, 304, 302, 404, 301, 403, 500, 503])


def user_ids(users: Integers) -> Integers:
    return hashed(users, 20)


@dataclass(frozen=True)
class _Visits:
    """Who went where and when, for a chunk of rows."""

    events: Integers
    times: Integers
    users: Integers
    sites: Integers


@dataclass(frozen=True)
class WebLog:
    rows: int
    seed: int

    def csv_chunks(self) -> Iterator[memoryview]:
        """Yield the log as CSV with no header. NULL is an unquoted empty field."""
        for visits in self._visit_chunks():
            columns = self._columns(visits)
            table = pa.table({column.name: columns[column.name] for column in COLUMNS})
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
            yield memoryview(sink.getvalue())

    def count_keys(self) -> int:
        """Return the number of rows that merging by the key must leave."""
        keys = [
            (visits.users * SITES + visits.sites) * (SPAN // DAY) + (visits.times - START) // DAY
            for visits in self._visit_chunks()
        ]
        return 1 + int(np.count_nonzero(np.diff(np.sort(np.concatenate(keys)))))

    def name(self) -> str:
        """Return a name for caches, which changes with the generator's output."""
        sample = b"".join(WebLog(1000, self.seed).csv_chunks())
        digest = hashlib.sha256(EVENTS.create().encode() + sample).hexdigest()
        return f"{self.rows}-{self.seed}-{digest[:6]}"

    def _visit_chunks(self) -> Iterator[_Visits]:
        for first in range(0, self.rows, CHUNK_ROWS):
            positions = np.arange(first, min(first + CHUNK_ROWS, self.rows))
            events = hashed(positions, 1000 + self.seed)
            delays = skewed(uniform(events, 21), 600)
            times = START + np.maximum(positions * SPAN // self.rows - delays, 0)
            # A visit is one of a few hundred that are open at once, and has about three views.
            visits = hashed(positions // 1000 * 1000 + events % 320, 2000 + self.seed)
            users = skewed(uniform(visits, 22), max(self.rows // 2, 1), 0.6)
            # Most visits go to the user's favourite site.
            site_choosers = np.where(uniform(visits, 23) < 0.7, users, visits)
            yield _Visits(events, times, users, skewed(uniform(site_choosers, 24), SITES))

    def _columns(self, visits: _Visits) -> dict[str, pa.Array | np.ndarray]:
        events, users, sites = visits.events, visits.users, visits.sites

        def draw(salt: int) -> Floats:
            return uniform(events, salt)

        def pages_of(page_sites: Integers, salt: int) -> Integers:
            return page_sites + SITES * skewed(draw(salt), max(self.rows // 20, 1), 1.15)

        pages = pages_of(sites, 30)
        referring_sites = np.where(draw(31) < 0.5, sites, skewed(draw(32), SITES))
        referrers = text.urls(referring_sites, pages_of(referring_sites, 33))
        # Negative, so that no phrase shares a page's words.
        phrases = text.search_phrases(-1 - skewed(draw(34), self.rows, 0.85))
        is_mobile = uniform(users, 35) < 0.45
        screens = skewed(uniform(users, 36), len(SCREEN_WIDTHS))
        networks = np.where(draw(37) < 0.9, users, events)
        regions = skewed(uniform(users, 38), 3000)
        cents = pa.array(99 + skewed(draw(39), 50_000, 0.7), mask=draw(40) >= 0.08)
        cent = pa.scalar("0.01").cast(pa.decimal128(2, 2))
        return {
            "site_id": sites + 1,
            "event_date": pa.array((visits.times // DAY).astype(np.int32), pa.date32()),
            "user_id": user_ids(users),
            "event_time": pa.array(visits.times, pa.timestamp("s")),
            "event_id": events,
            "client_ip": hashed(networks, 41) % 2**32 - 2**31,
            "region_id": regions + 1,
            "campaign_id": np.where(draw(42) < 0.06, 1 + skewed(draw(43), 40), 0),
            "screen_width": np.where(is_mobile, PHONE_WIDTHS[screens], SCREEN_WIDTHS[screens]),
            "is_mobile": is_mobile.astype(np.int8),
            "is_reload": (draw(44) < 0.1).astype(np.int8),
            "status": STATUSES[skewed(draw(45), len(STATUSES), 4.0)],
            "duration_ms": pa.array(skewed(draw(46), 600_000, 0.9), mask=draw(47) < 0.15),
            "revenue": pc.multiply(cents.cast(pa.decimal128(19, 0)), cent),
            "load_seconds": np.round(0.05 - 0.8 * np.log1p(-draw(48)), 4),
            "browser": text.choose(BROWSERS, users, 49),
            "country": text.choose(COUNTRIES, regions, 50),
            "device": text.only_where(is_mobile, text.choose(DEVICES, users, 51)),
            "url": text.urls(sites, pages),
            "referrer": text.only_where(draw(52) < 0.75, referrers),
            "title": text.titles(sites, pages),
            "search_phrase": text.only_where(draw(53) < 0.2, phrases, ""),
        }
