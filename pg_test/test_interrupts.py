"""A cancel or a termination stops work that would otherwise never end."""

import pytest

from harness import ledger, sqlstate
from harness.constants import TINY_MEMORY
from harness.outcome import Failure
from harness.session import Pending, Session
from harness.table import Model
from harness.waiting import wait_until
from harness.workspace import Workspace

# Nearly all of the time goes to doric's node, which is scanned again for each n.
RESCANS = "SELECT count(({})) FROM (SELECT generate_series(1, 1000000000) AS n)"
ENDLESS = {
    "aggregate": RESCANS.format("SELECT count(DISTINCT note) FROM t WHERE k <> n"),
    "top-n": RESCANS.format("SELECT k FROM t WHERE k <> n ORDER BY note LIMIT 1 OFFSET 50000"),
    "load": "INSERT INTO t SELECT generate_series(1, 2000000000) % 1000, 1",
}
each_statement = pytest.mark.parametrize("statement", ENDLESS.values(), ids=ENDLESS)
TOTALS = "SELECT count(DISTINCT note), sum(amount) FROM t"


@pytest.fixture(scope="module")
def loaded(module_workspace: Workspace) -> Workspace:
    twin = module_workspace.twin()
    twin.create(ledger.table(Model.UNIQUE))
    twin.run(ledger.insert(1, 150_000))
    return module_workspace


def start_deep_inside(victim: Session, statement: str, observer: Session) -> Pending:
    victim.configure({"doric.threads": "2", **TINY_MEMORY})
    pending = victim.start(statement)
    under_way = f"""SELECT state = 'active' AND now() - query_start > '200 ms'
                    FROM pg_stat_activity WHERE pid = {victim.pid}"""
    wait_until(lambda: pending.done() or observer.value(under_way), "the statement is under way")
    return pending


@each_statement
def test_a_cancel_leaves_the_session_working(loaded: Workspace, statement: str) -> None:
    twin = loaded.twin()
    pending = start_deep_inside(twin.doric, statement, twin.heap)
    twin.heap.run(f"SELECT pg_cancel_backend({twin.doric.pid})")
    outcome = pending.outcome()
    assert isinstance(outcome, Failure)
    assert outcome.sqlstate == sqlstate.QUERY_CANCELED
    outcome.assert_mentions("user request")
    twin.assert_same(TOTALS)
    assert twin.heap.rows("SELECT * FROM pg_ls_tmpdir()") == []


@each_statement
def test_a_termination_ends_only_its_session(loaded: Workspace, statement: str) -> None:
    twin, victim = loaded.twin(), loaded.connect()
    pending = start_deep_inside(victim, statement, twin.heap)
    twin.heap.run(f"SELECT pg_terminate_backend({victim.pid})")
    assert pending.sqlstate() == sqlstate.ADMIN_SHUTDOWN
    remains = f"SELECT FROM pg_stat_activity WHERE pid = {victim.pid}"
    wait_until(lambda: not twin.heap.rows(remains), "the backend is gone")
    twin.assert_same(TOTALS)
    assert twin.heap.rows("SELECT * FROM pg_ls_tmpdir()") == []


def test_a_statement_timeout_stops_a_query(loaded: Workspace) -> None:
    twin = loaded.twin()
    twin.doric.run("BEGIN", "SET LOCAL statement_timeout = '100ms'")
    twin.doric.assert_fails(ENDLESS["aggregate"], sqlstate.QUERY_CANCELED, "timeout")
    twin.doric.run("ROLLBACK")
    twin.assert_same(TOTALS)
