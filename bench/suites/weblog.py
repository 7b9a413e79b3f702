"""Queries on one wide table, the generated web log."""

import argparse
from pathlib import Path

import numpy as np

from bench.engines.base import Database
from bench.options import DORIC_MODELS
from bench.queries import Query, parse_queries
from bench.suites.base import Suite
from bench.weblog import EVENTS, WebLog, user_ids


class WebLogSuite(Suite):
    name = "weblog"
    tables = (EVENTS,)
    engines = (*DORIC_MODELS, "heap", "duckdb", "clickhouse")

    def __init__(self, options: argparse.Namespace) -> None:
        self.log = log = WebLog(options.rows, options.seed)
        super().__init__(options, log.name(), f"Web log: {log.rows:,} rows, seed {log.seed}")

    def queries(self) -> list[Query]:
        source = Path(__file__).with_suffix(".sql").read_text(encoding="utf-8")
        return parse_queries(source.format(frequent_user=user_ids(np.array([100]))[0]))

    def write_tables(self, directory: Path) -> None:
        with (directory / f"{EVENTS.name}.csv").open("wb") as file:
            file.writelines(self.log.csv_chunks())

    def expected_rows(self, merged: bool) -> int:
        return self.log.count_keys() if merged else self.log.rows

    def database(self) -> Database:
        # No ICU collation: the other engines would sort its text otherwise.
        return Database(self.name, self.tables, self.options.settings, analyze=True)
