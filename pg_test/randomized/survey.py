"""Runs many analytical queries, and reports the shortest of those that fail."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from harness import plan
from harness.executors import assert_same_on_every_executor
from harness.outcome import Answer, Failure, Latitude
from harness.seed import ROUNDS, SEED
from harness.twin import Twin
from randomized.analytical import Drawn

_MOST_REPORTED = 5
# The rest may use something that doric leaves to PostgreSQL.
_VECTORISED_SHARE = 0.8
# Fewer queries than this say little about a share.
_FEWEST_FOR_A_SHARE = 10


@dataclass(frozen=True)
class Trial:
    drawn: Drawn
    statement: str
    latitude: Latitude
    # A PREPARE for the statement, if it is an EXECUTE.
    preparation: str = ""

    @property
    def text(self) -> str:
        return f"{self.preparation};\n{self.statement}" if self.preparation else self.statement


def with_constants(drawn: Drawn, rng: random.Random) -> Trial:
    query = drawn.query
    return Trial(drawn, query.bound_to(query.draw_arguments(rng)), query.latitude)


def as_generic_plan(drawn: Drawn, rng: random.Random) -> Trial:
    query = drawn.query
    types = ", ".join(parameter.type for parameter in query.parameters)
    statement = f"EXECUTE query ({', '.join(query.draw_arguments(rng))})"
    return Trial(drawn, statement, query.latitude, f"PREPARE query ({types}) AS {query.sql}")


def as_rescans(drawn: Drawn, rng: random.Random) -> Trial:
    query = drawn.query
    names = [f"p{n}" for n, _ in enumerate(query.parameters)]
    values = ", ".join(f"({', '.join(query.draw_arguments(rng))}, {n})" for n in range(3))
    # The OFFSET keeps the subquery from being flattened into a join.
    statement = (
        f"SELECT result.*, pass FROM (VALUES {values}) o ({', '.join(names)}, pass),"
        f" LATERAL (SELECT * FROM ({query.bound_to(names)}) OFFSET 0) result"
    )
    return Trial(drawn, statement, replace(query.latitude, ordered=False))


@dataclass(frozen=True)
class Survey:
    twin: Twin
    setup: str

    def assert_same_outcomes(self, trials: Sequence[Trial]) -> None:
        faults, with_rows = [], 0
        for trial in trials:
            with self._prepared(trial):
                try:
                    outcome = assert_same_on_every_executor(
                        self.twin, trial.statement, trial.latitude
                    )
                except AssertionError as error:
                    faults.append((trial, str(error).removeprefix(f"{trial.statement}\n")))
                    continue
            if isinstance(outcome, Answer):
                with_rows += bool(outcome.rows)
            elif outcome.sqlstate not in trial.latitude.errors:
                faults.append((trial, f"bad grammar: {outcome}"))
        if faults:
            raise self._report(f"{len(faults)} of {len(trials)} queries differ from heap", faults)
        if len(trials) >= _FEWEST_FOR_A_SHARE:
            assert with_rows > len(trials) / 3, "most queries give no rows, and so test little"

    def assert_mostly_vectorised(self, trials: Sequence[Trial]) -> None:
        faults, counted = [], 0
        for trial in trials:
            with self._prepared(trial):
                nodes = self._expected_nodes(trial)
                if nodes is None:
                    continue
                shown = self.twin.doric.plan(trial.statement, analyze=not trial.latitude.errors)
            counted += 1
            if shortfalls := shown.shortfalls(*nodes):
                faults.append((trial, f"{', '.join(shortfalls)}\n{shown.text}"))
        allowed = max(counted, _FEWEST_FOR_A_SHARE) * (1 - _VECTORISED_SHARE)
        if len(faults) > allowed:
            raise self._report(f"{len(faults)} of {counted} queries are not vectorised", faults)

    def _expected_nodes(self, trial: Trial) -> list[str] | None:
        """Heap's plan tells whether constant folding or join removal has left the work to do."""
        if trial.drawn.is_left_to_postgres:
            return None
        if isinstance(self.twin.heap.outcome(f"EXPLAIN {trial.statement}"), Failure):
            return None
        heap_plan = self.twin.heap.plan(trial.statement)
        if "One-Time Filter: false" in heap_plan or "Seq Scan" not in heap_plan:
            return None
        nodes = set(trial.drawn.nodes)
        if not heap_plan.row_joins and "SubPlan" not in heap_plan:
            nodes.discard(plan.JOIN)
        tables = heap_plan.text.count("Seq Scan on ")
        if heap_plan.text.count("Seq Scan on h ") == tables:
            return None
        return sorted(nodes)

    @contextmanager
    def _prepared(self, trial: Trial) -> Iterator[None]:
        try:
            if trial.preparation:
                self.twin.run("SET plan_cache_mode = force_generic_plan", trial.preparation)
            yield
            self.twin.run("DEALLOCATE ALL")
        except Exception as error:
            error.add_note(f"{self._origin()}\n\n{trial.text};")
            raise

    def _origin(self) -> str:
        return f"DORIC_TEST_SEED={SEED} DORIC_TEST_ROUNDS={ROUNDS}\n{self.setup}"

    def _report(self, summary: str, faults: list[tuple[Trial, str]]) -> AssertionError:
        shortest = sorted(faults, key=lambda fault: len(fault[0].text))[:_MOST_REPORTED]
        cases = [f"{trial.text};\n{fault}" for trial, fault in shortest]
        return AssertionError("\n\n".join([summary, *cases, self._origin()]))
