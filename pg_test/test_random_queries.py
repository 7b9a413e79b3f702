"""Seeded random queries give heap's outcome, on every model and however the rows are stored.

DORIC_TEST_SEED and DORIC_TEST_ROUNDS choose other queries, and more of them.
"""

from collections.abc import Callable
from dataclasses import replace

import pytest

from harness.constants import TINY_MEMORY
from harness.inspection import summary
from harness.seed import ROUNDS, seeded
from harness.table import Model, Table
from harness.twin import Twin
from randomized import sample
from randomized.checks import check_generic_plans, check_queries, check_rescans
from randomized.sample import Source

SMALL = Source(keys=6_000)
LARGE = Source(keys=150_000)


def load_small_runs(twin: Twin) -> None:
    twin.run(*SMALL.small_inserts(0, 2000), *SMALL.small_inserts(SMALL.keys, SMALL.keys + 500))
    stored = summary(twin.doric)
    assert stored.segments == 0
    assert stored.small_runs > 1


def load_bulk(twin: Twin) -> None:
    twin.run(SMALL.insert(0, SMALL.keys))
    stored = summary(twin.doric)
    assert stored.segments > 0
    assert stored.small_runs == 0


def load_mixed(twin: Twin) -> None:
    twin.run(
        SMALL.insert(0, 1500), SMALL.insert(1500, 5000), *SMALL.small_inserts(5000, SMALL.keys)
    )
    stored = summary(twin.doric)
    assert stored.segments > 1
    assert stored.small_runs > 1


def load_revised(twin: Twin) -> None:
    load_mixed(twin)
    twin.run(*SMALL.revisions())
    stored = summary(twin.doric)
    assert (stored.deleted_rows > 0) == (stored.model != Model.DUPLICATE)


def load_compacted(twin: Twin) -> None:
    load_revised(twin)
    twin.compact()


def create(twin: Twin, table: Table, source: Source) -> None:
    source.create(twin.heap)
    twin.create(table)


@pytest.mark.parametrize(
    "load", [load_small_runs, load_bulk, load_mixed, load_revised, load_compacted]
)
def test_queries(twin: Twin, model: Model, load: Callable[[Twin], None]) -> None:
    create(twin, sample.table(model), SMALL)
    load(twin)
    twin.assert_intact()
    check_queries(twin, seeded(model, load.__name__), ROUNDS)


def test_queries_on_an_analyzed_table_without_a_key(twin: Twin) -> None:
    create(twin, replace(sample.table(Model.DUPLICATE), key=""), SMALL)
    load_revised(twin)
    twin.run("ANALYZE t")
    check_queries(twin, seeded("no key"), ROUNDS)


def test_queries_on_an_empty_table(twin: Twin, model: Model) -> None:
    twin.create(sample.table(model))
    check_queries(twin, seeded(model, "empty"), ROUNDS // 3 + 1)


def test_generic_plans(twin: Twin, model: Model) -> None:
    create(twin, sample.table(model), SMALL)
    load_revised(twin)
    check_generic_plans(twin, seeded(model, "generic"), ROUNDS // 2 + 1)


def test_rescans(twin: Twin, model: Model) -> None:
    create(twin, sample.table(model), SMALL)
    load_revised(twin)
    check_rescans(twin, seeded(model, "rescans"), ROUNDS // 2 + 1)


def test_queries_over_many_segments(twin: Twin, model: Model) -> None:
    rng, rounds = seeded(model, "large"), ROUNDS // 10 + 1
    create(twin, sample.table(model), LARGE)

    twin.run(LARGE.insert(0, LARGE.keys))
    assert summary(twin.doric).segments >= 3
    check_queries(twin, rng, rounds)

    with twin.doric.using(TINY_MEMORY):
        twin.run(*LARGE.revisions())
    check_queries(twin, rng, rounds)

    twin.compact()
    check_queries(twin, rng, rounds)
    twin.assert_intact()
