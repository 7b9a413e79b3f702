"""Queries, which every engine runs unchanged."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    number: int
    name: str
    sql: str
    # Whether it is planned once, before the timed runs.
    prepared: bool = False
    # The column that it is sorted by, if that leaves the order of some rows open.
    ties_in: int | None = None


def parse_queries(source: str) -> list[Query]:
    """Read statements that each follow a comment with their name."""
    found = re.findall(r"^-- ([\w.]+)\n(.*?);$", source, re.MULTILINE | re.DOTALL)
    return [Query(number, name, sql) for number, (name, sql) in enumerate(found, start=1)]
