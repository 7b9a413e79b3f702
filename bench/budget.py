"""Measure each query's peak memory under a budget, and how soon a cancel ends it (Linux only)."""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

from bench.engines.postgres import Connection, connect
from bench.files import discard, progress
from bench.measure import first_line, loaded
from bench.options import add_keeping, add_suites, common_parser, positive
from bench.peak import peak_memory
from bench.queries import Query
from bench.report import print_table, print_title
from bench.suites.base import Suite
from bench.suites.choice import choose

CANCEL_LIMIT_MILLISECONDS = 100


@dataclass(frozen=True)
class Usage:
    seconds: float
    # Megabytes are PostgreSQL's here, 2**20 bytes, as the budget's are.
    peak_megabytes: float
    spilled_megabytes: float
    # One for each cancel that was sent while the query ran.
    cancel_milliseconds: list[float]


def main() -> None:
    options = _parse_options()
    faults = [
        f"{suite.name}: {fault}"
        for suite, queries in choose(options).items()
        for fault in _run_suite(suite, queries, options)
    ]
    if faults:
        sys.exit("\nOVER THE LIMITS\n" + "\n".join(faults))


def _parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__, default_rows=None)
    add_suites(parser, ("tpch", "ssb"))
    for name, default, text in (
        ("budget", 256, "doric.work_mem, in MB"),
        ("allowance", 128, "the MB by which a backend may exceed the budget"),
        ("cancels", 5, "how many times to cancel each query, evenly through its run"),
    ):
        text += " (default: %(default)s)"
        parser.add_argument(f"--{name}", type=positive, default=default, help=text)
    add_keeping(parser, ["doric"])
    return parser.parse_args()


def _run_suite(suite: Suite, queries: Sequence[Query], options: argparse.Namespace) -> list[str]:
    """Measure a suite's queries and print its report. Return the faults."""
    engine = suite.engine("doric")
    usages, faults = {}, []
    with loaded(engine, suite, suite.reuses("doric")):
        for query in queries:
            progress(f"{suite.name}: {query.name}")
            try:
                usages[query] = _measure(engine.directory, query.sql.encode(), options)
            except psycopg.Error as error:
                faults.append(f"{query.name} failed: {first_line(error)}")
    # After a failure the directory stays, for the sake of the server's log.
    if not options.keep and not faults:
        discard(engine.directory)

    print_title(f"{suite.title}, with doric.work_mem = {options.budget}MB")
    _print_usages(usages)
    for query, usage in usages.items():
        if usage.peak_megabytes > options.budget + options.allowance:
            faults.append(f"{query.name} took {usage.peak_megabytes:.0f} MB")
        if (slowest := max(usage.cancel_milliseconds, default=0)) > CANCEL_LIMIT_MILLISECONDS:
            faults.append(f"{query.name} ran for {slowest:.0f} ms after a cancel")
    return faults


def _measure(directory: Path, sql: bytes, options: argparse.Namespace) -> Usage:
    with _new_backend(directory, options) as connection:
        peak = peak_memory(connection, lambda: connection.execute(sql))
        started = time.perf_counter()
        plan = connection.execute(b"EXPLAIN (ANALYZE, TIMING OFF) " + sql).fetchall()
        seconds = time.perf_counter() - started
        spilled = sum(map(int, re.findall(r"Spilled: (\d+) ?kB", str(plan))))
        delays = (seconds * (n + 0.5) / options.cancels for n in range(options.cancels))
        waits = [_cancel(connection, sql, delay) for delay in delays]
    return Usage(seconds, peak / 2**20, spilled / 1024, [1000 * w for w in waits if w is not None])


@contextmanager
def _new_backend(directory: Path, options: argparse.Namespace) -> Iterator[Connection]:
    with connect(directory) as connection:
        for setting in (
            f"doric.work_mem = '{options.budget}MB'",
            f"statement_timeout = '{options.timeout}s'",
            # A parallel worker's memory would not be counted.
            "max_parallel_workers_per_gather = 0",
        ):
            connection.execute(f"SET {setting}".encode())
        yield connection


def _cancel(connection: Connection, sql: bytes, delay: float) -> float | None:
    """Return the seconds from a cancel to the query's end, or None if it ended before."""

    def run() -> float:
        with suppress(psycopg.errors.QueryCanceled):
            connection.execute(sql)
        return time.perf_counter()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        wait([running], delay)
        sent = time.perf_counter()
        if not running.done():
            connection.cancel_safe()
        ended = running.result()
    return ended - sent if ended > sent else None


def _print_usages(usages: dict[Query, Usage]) -> None:
    def row(label: str, some: Sequence[Usage]) -> list[str]:
        spilled = max(usage.spilled_megabytes for usage in some)
        waits = [each for usage in some for each in usage.cancel_milliseconds]
        return [
            label,
            f"{max(usage.seconds for usage in some) * 1000:.0f}",
            f"{max(usage.peak_megabytes for usage in some):.0f}",
            f"{spilled:.1f}" if spilled else "no",
            f"{max(waits):.1f}" if waits else "",
            f"of {len(waits)}",
        ]

    if usages:
        heading = ["query", "time, ms", "peak RssAnon, MB", "spilled, MB", "slowest cancel, ms", ""]
        rows = [row(f"{query.number:2} {query.name}", [usage]) for query, usage in usages.items()]
        print_table([heading, *rows, row("worst", list(usages.values()))])


if __name__ == "__main__":
    main()
