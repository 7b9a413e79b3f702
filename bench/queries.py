"""The queries in queries.sql, which every engine runs unchanged."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.weblog import user_ids


@dataclass(frozen=True)
class Query:
    number: int
    name: str
    sql: str


def read_queries() -> list[Query]:
    source = Path(__file__).with_suffix(".sql").read_text(encoding="utf-8")
    source = source.format(frequent_user=user_ids(np.array([100]))[0])
    found = re.findall(r"^-- (\w+)\n(.*?);$", source, re.MULTILINE | re.DOTALL)
    return [Query(number, name, sql) for number, (name, sql) in enumerate(found, start=1)]
