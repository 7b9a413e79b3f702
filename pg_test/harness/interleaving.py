"""Puts sessions in a known order by watching them, never by sleeping."""

from harness.session import Pending, Session
from harness.waiting import wait_until


def start_until_done_or_blocked(waiter: Session, statement: str, observer: Session) -> Pending:
    """Starts a statement and returns once it has ended or waits for another transaction."""
    pending = waiter.start(statement)
    blocked = f"SELECT pg_blocking_pids({waiter.pid}) <> '{{}}'"
    wait_until(lambda: pending.done() or observer.value(blocked), "the statement ends or waits")
    return pending


def start_blocked(waiter: Session, statement: str, observer: Session) -> Pending:
    pending = start_until_done_or_blocked(waiter, statement, observer)
    assert not pending.done(), f"{statement}\ndid not wait: {pending.outcome()}"
    return pending


def vacuum_everything_dead(session: Session) -> None:
    """A closed session's backend lingers for a moment, and would hold VACUUM back."""
    holders = """SELECT count(*) FROM pg_stat_activity
                 WHERE pid <> pg_backend_pid()
                   AND coalesce(backend_xmin, backend_xid) IS NOT NULL"""
    wait_until(lambda: session.value(holders) == 0, "no other session holds a snapshot")
    session.run("VACUUM t")
