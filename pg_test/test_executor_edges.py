"""Data on which the executor's shortcuts could raise an error, or take quadratic time."""

import pytest

from harness.cases import assert_same_answer, each_query
from harness.constants import TINY_MEMORY
from harness.table import Table
from harness.twin import Twin
from harness.workspace import Workspace

# Each table, with its number of rows, and the `id` and `k` of row g.
TABLES = {
    # Nine in ten of the facts' ids: so many that a scan stops testing for them.
    "chosen": (20_000, "g + (g % 10 = 0)::int, 1"),
    "facts": (400_000, "g % 20000 + 1, 1"),
    "prices": (200_000, "g, 1"),
    # Half of the rows have one key, and each other row has its own.
    "skewed": (100_000, "g, g * (g % 2)"),
    "longer_skewed": (200_000, "g, g * (g % 2)"),
}

# Every fact has a price, so nothing is divided by zero.
ALL_MATCHED = [
    """SELECT count(*) FROM chosen JOIN (facts LEFT JOIN prices USING (id)) USING (id)
       WHERE 10 / coalesce(prices.k, 0) > 0""",
    """SELECT sum(share) FROM chosen JOIN (SELECT id, sum(10 / coalesce(prices.k, 0)) share
       FROM facts LEFT JOIN prices USING (id) GROUP BY id) USING (id)""",
    """SELECT sum(share) FROM chosen JOIN (SELECT id, sum(10 / (k - 1)) share FROM facts
       WHERE NOT EXISTS (SELECT FROM prices WHERE prices.id = facts.id) GROUP BY id) USING (id)""",
]
LINEAR_ON_HEAP = [
    """SELECT max(rest) FROM (SELECT sum(id / 8.0)
       OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) rest FROM skewed)""",
    """SELECT count(*) FROM skewed x
       WHERE EXISTS (SELECT FROM longer_skewed y WHERE y.k = x.k AND y.id <> x.id)""",
]


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    for name, (rows, values) in TABLES.items():
        twin.create(Table("id int, k int", name=name))
        twin.run(
            f"INSERT INTO {name} SELECT {values} FROM generate_series(1, {rows}) g",
            f"ANALYZE {name}",
        )
    return module_workspace


@pytest.fixture
def pair(loaded: Workspace) -> Twin:
    return loaded.twin()


@each_query(ALL_MATCHED)
def test_a_row_with_a_match_is_never_passed_on_as_unmatched(pair: Twin, query: str) -> None:
    assert_same_answer(pair, query)


@each_query(LINEAR_ON_HEAP)
def test_time_is_not_quadratic(pair: Twin, query: str) -> None:
    pair.doric.configure({"statement_timeout": "5s"})
    pair.assert_same(query)


def test_a_partitioned_semijoin_stops_at_the_first_match(pair: Twin) -> None:
    pair.doric.configure({"statement_timeout": "5s", **TINY_MEMORY})
    pair.assert_same(
        """SELECT count(*) FROM prices x
           WHERE EXISTS (SELECT FROM facts y WHERE y.k = x.k AND y.id <> x.id)"""
    )
