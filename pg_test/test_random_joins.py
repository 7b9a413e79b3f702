"""Seeded random joins, subqueries, grouping sets and windows give heap's outcome.

Their inputs are tables in every state, partitioned ones among them. DORIC_TEST_SEED and
DORIC_TEST_ROUNDS choose other queries, and more of them.
"""

import random
from collections.abc import Callable

import pytest

from harness.inspection import summary
from harness.seed import ROUNDS, seeded
from harness.workspace import Workspace
from randomized import related
from randomized.analytical import Builder, Drawn, Family
from randomized.survey import Survey, Trial, as_generic_plan, as_rescans, with_constants

FAMILIES = [Builder.joins, Builder.subqueries, Builder.groupings, Builder.windows]
each_family = pytest.mark.parametrize("family", FAMILIES)
# On heap, a correlated subquery over the big table would take too long.
BIG_FAMILIES = [Builder.joins, Builder.groupings, Builder.windows]
Form = Callable[[Drawn, random.Random], Trial]


@pytest.fixture(scope="module")
def setup_script(module_workspace: Workspace) -> str:
    return related.create(module_workspace.twin(), big=True)


@pytest.fixture
def survey(module_workspace: Workspace, setup_script: str) -> Survey:
    return Survey(module_workspace.twin(), setup_script)


def small_trials(family: Family) -> list[Trial]:
    rng = seeded(family.__name__)
    rounds = ROUNDS * 2 if family is Builder.joins else ROUNDS * 2 // 3 + 1
    return [with_constants(family(Builder(rng)), rng) for _ in range(rounds)]


def big_trials(family: Family) -> list[Trial]:
    rng = seeded(family.__name__, "big")
    rounds = ROUNDS // (15 if family is Builder.joins else 100) + 1
    return [with_constants(family(Builder(rng, big=True)), rng) for _ in range(rounds)]


def trials_with_parameters(form: Form) -> list[Trial]:
    rng = seeded(form.__name__)
    trials: list[Trial] = []
    while len(trials) <= ROUNDS // 3:
        drawn = rng.choice(FAMILIES)(Builder(rng))
        if drawn.query.parameters:
            trials.append(form(drawn, rng))
    return trials


def test_the_tables_are_in_every_state(survey: Survey) -> None:
    stored = {name: summary(survey.twin.doric, name) for name in ("a", "b", "c", "big")}
    assert min(stored["a"].segments, stored["a"].small_runs, stored["a"].deleted_rows) > 0
    assert stored["b"].deleted_rows > 0
    assert stored["c"].deleted_rows == stored["c"].small_runs == 0
    assert stored["big"].segments >= 3
    for name in related.SIZES:
        survey.twin.assert_same(f"SELECT * FROM {name}")


@each_family
def test_queries(survey: Survey, family: Family) -> None:
    survey.assert_same_outcomes(small_trials(family))


@each_family
def test_queries_are_vectorised(survey: Survey, family: Family) -> None:
    survey.assert_mostly_vectorised(small_trials(family))


@pytest.mark.parametrize("form", [as_generic_plan, as_rescans])
def test_parameters(survey: Survey, form: Form) -> None:
    survey.assert_same_outcomes(trials_with_parameters(form))


def test_generic_plans_are_vectorised(survey: Survey) -> None:
    survey.assert_mostly_vectorised(trials_with_parameters(as_generic_plan))


@pytest.mark.parametrize("family", BIG_FAMILIES)
def test_queries_over_many_segments(survey: Survey, family: Family) -> None:
    # After a wrong estimate, a nested loop over the big table would never end.
    survey.twin.run("SET enable_nestloop = off")
    survey.assert_same_outcomes(big_trials(family))


def test_queries_over_many_segments_are_vectorised(survey: Survey) -> None:
    survey.twin.run("SET enable_nestloop = off")
    survey.assert_mostly_vectorised([trial for f in BIG_FAMILIES for trial in big_trials(f)])
