"""Picks the suites and queries that the command line asks for."""

import argparse
import sys
from collections.abc import Callable

from bench.queries import Query
from bench.suites.base import Suite
from bench.suites.partitions import Partitions
from bench.suites.ssb import StarSchema
from bench.suites.tpch import Tpch
from bench.suites.weblog import WebLogSuite

SUITES: dict[str, Callable[[argparse.Namespace], Suite]] = {
    suite.name: suite for suite in (WebLogSuite, Tpch, StarSchema, Partitions)
}


def choose(options: argparse.Namespace) -> dict[Suite, list[Query]]:
    suites = [SUITES[name](options) for name in options.suites]
    if not options.queries:
        return {suite: suite.queries() if options.queries is None else [] for suite in suites}
    chosen: dict[Suite, list[Query]] = {}
    unknown = set(options.queries)
    for suite in suites:
        for query in suite.queries():
            if labels := {str(query.number), query.name}.intersection(options.queries):
                chosen.setdefault(suite, []).append(query)
                unknown -= labels
    if unknown:
        sys.exit(f"There is no query {min(unknown)!r} in {', '.join(options.suites)}.")
    return chosen
