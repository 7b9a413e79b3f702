"""Plays a script of several sessions' statements on heap and then on doric.

Each line is `session: statement`. A comment after it says what must happen on both sides, if not
success without waiting: `-- waits`, `-- may wait`, a SQLSTATE, or both, as in `-- waits 40001`.
The next line starts once every statement has ended or waits for an idle session.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pytest

from harness.outcome import ANY_ORDER, Failure, Outcome, difference
from harness.session import Pending, Session
from harness.shapes import Layout, Shape
from harness.table import Model
from harness.twin import for_heap
from harness.waiting import HANG_SECONDS
from harness.workspace import Workspace

# gate() waits while another session holds advisory lock 1. It pauses a statement midway.
CREATE_GATE = """CREATE FUNCTION gate() RETURNS int LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN 0; END'"""

_LINE = re.compile(r"(\w+): (.*?)(?: +--( waits| may wait)?(?: (\w{5}))?)?")


@dataclass(frozen=True)
class _Step:
    line: str
    session: str
    statement: str
    waits: bool | None
    sqlstate: str | None

    @classmethod
    def parse(cls, line: str) -> "_Step":
        found = _LINE.fullmatch(line)
        assert found and "--" not in found[2], line
        waits = None if found[3] == " may wait" else bool(found[3])
        return cls(line, found[1], found[2], waits, found[4])


class _Side:
    """The sessions of doric or of heap. They stay open from one script to the next."""

    def __init__(self, name: str, connect: Callable[[], Session], observer: Session) -> None:
        self._name = name
        self._connect = connect
        self._observer = observer
        self._sessions: dict[str, Session] = {}
        self._latest: dict[int, Pending] = {}

    def play(self, steps: list[_Step], between_steps: tuple[str, ...] = ()) -> list[Outcome]:
        started = []
        for step in steps:
            pending = self._start(step.session, step.statement)
            waited = not pending.done()
            assert step.waits in (None, waited), (
                f"{self._name}: {step.line}\n{'waited' if waited else pending.outcome()}"
            )
            started.append(pending)
            for statement in between_steps:
                upkeep = self._start("upkeep", statement)
                assert upkeep.done(), f"{statement} waited after {step.line}"
                assert upkeep.sqlstate() is None, f"after {step.line}\n{upkeep.outcome()}"

        outcomes = []
        for step, pending in zip(steps, started, strict=True):
            assert pending.done(), f"{self._name}: {step.line}\nnever ended"
            outcome = pending.outcome()
            sqlstate = outcome.sqlstate if isinstance(outcome, Failure) else None
            assert sqlstate == step.sqlstate, f"{self._name}: {step.line}\ngave {outcome}"
            outcomes.append(outcome)
        return outcomes

    def _start(self, name: str, statement: str) -> Pending:
        if name not in self._sessions:
            self._sessions[name] = self._connect()
            # A script picks a deadlock's victim by shortening its timeout.
            self._sessions[name].run("SET deadlock_timeout = '1h'")
        session = self._sessions[name]
        previous = self._latest.get(session.pid)
        assert not previous or previous.done(), f"{self._name}: {name} still waits at {statement}"
        pending = self._latest[session.pid] = session.start(statement)

        # Scripts have too many steps for wait_until's pace.
        deadline = time.monotonic() + HANG_SECONDS
        pause = 0.0002
        while True:
            time.sleep(pause)
            if self._settled():
                return pending
            assert time.monotonic() < deadline, f"{self._name}: {statement} hangs"
            pause = min(pause * 2, 0.01)

    def _settled(self) -> bool:
        """Nothing runs, and no deadlock is yet to be detected."""
        busy = self._busy()
        if not busy:
            return True
        query = f"SELECT pid, pg_blocking_pids(pid) FROM unnest(ARRAY{busy}) pid"
        blockers = dict(self._observer.rows(query))
        # The blockers are not read at one instant, so a chain may have moved on meanwhile.
        return (
            all(_waits_for_idle(pid, blockers, set()) for pid in busy)
            and dict(self._observer.rows(query)) == blockers
            and self._busy() == busy
        )

    def _busy(self) -> list[int]:
        return [pid for pid, pending in self._latest.items() if not pending.done()]


def _waits_for_idle(pid: int, blockers: Mapping[int, list[int]], chain: set[int]) -> bool:
    if pid in chain or not blockers[pid]:
        return False
    return all(
        other not in blockers or _waits_for_idle(other, blockers, chain | {pid})
        for other in blockers[pid]
    )


class Stage:
    def __init__(self, workspace: Workspace, *, compacting: bool = False) -> None:
        """With `compacting`, a compaction and a VACUUM of t commit after each of doric's steps."""
        self.twin = workspace.twin()
        self._heap = _Side("heap", workspace.connect_to_oracle, self.twin.heap)
        self._doric = _Side("doric", workspace.connect, self.twin.heap)
        upkeep = ("CALL doric.compact('t')", "VACUUM (TRUNCATE false) t")
        self._upkeep = upkeep if compacting else ()

    def play(self, script: str) -> None:
        """Every statement gives heap's answer, and t ends with heap's rows."""
        try:
            expected = self._heap.play(_parse(for_heap(script)))
            steps = _parse(script)
            actual = self._doric.play(steps, self._upkeep)
            for step, ours, theirs in zip(steps, actual, expected, strict=True):
                found = difference(ours, theirs, ANY_ORDER)
                assert found is None, f"{step.line}\n{found}"
            self.twin.assert_intact()
        except AssertionError as error:
            error.add_note(script)
            raise


def _parse(script: str) -> list[_Step]:
    return [_Step.parse(line.strip()) for line in script.splitlines() if line.strip()]


def each_setting(*settings: tuple[Shape, bool]) -> pytest.MarkDecorator:
    names = [f"{shape}{'-compacting' * compacting}" for shape, compacting in settings]
    return pytest.mark.parametrize(("shape", "compacting"), settings, ids=names)


KEYED_SETTINGS = [
    (Shape(Model.UNIQUE, Layout.BULK), False),
    (Shape(Model.AGGREGATE, Layout.SMALL), True),
    (Shape(Model.AGGREGATE, Layout.COMPACTED, primary_key=True), False),
]
SETTINGS = [
    (Shape(Model.DUPLICATE, Layout.SMALL), False),
    (Shape(Model.DUPLICATE, Layout.BULK, primary_key=True), True),
    *KEYED_SETTINGS[:2],
]
