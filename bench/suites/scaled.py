"""What TPC-H and the Star Schema Benchmark have in common."""

import argparse

from bench.suites.base import Suite


class ScaledSuite(Suite):
    long_name: str
    engines = ("doric", "duckdb", "clickhouse", "heap")
    # It takes 0.06 + 0.01 for a float, and cuts a quotient of decimals short.
    excused = ("clickhouse",)

    def __init__(self, options: argparse.Namespace) -> None:
        self.scale: float = options.scale
        title = f"{self.long_name} at scale factor {self.scale:g}"
        super().__init__(options, f"{self.name}-{self.scale:g}", title)

    def default_engines(self) -> tuple[str, ...]:
        return ("doric", "duckdb", "clickhouse") if self.scale <= 1 else ("doric", "duckdb")
