"""Two sessions write to one table."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ledger, sqlstate
from harness.inspection import assert_sound
from harness.interleaving import start_blocked
from harness.outcome import Failure
from harness.seed import seeded
from harness.session import Session
from harness.table import Model
from harness.twin import Twin
from harness.workspace import Workspace

each_size = pytest.mark.parametrize("count", ledger.SMALL_AND_BULK)
each_ending = pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])


@each_size
@each_ending
def test_the_second_writer_waits_and_then_merges(
    workspace: Workspace, twin: Twin, merging_model: Model, count: int, ending: str
) -> None:
    ledger.create_filled(twin, ledger.table(merging_model))
    # Both statements hold stored keys and new ones.
    first, second = ledger.insert(4015, 4015 + count), ledger.insert(4018, 4018 + count)
    twin.run("BEGIN", first)
    waiting = start_blocked(workspace.connect(), second, twin.doric)
    twin.run(ending)
    assert waiting.sqlstate() is None
    twin.heap.run(second)
    twin.assert_intact()


@each_size
@each_ending
def test_repeatable_read_fails_if_the_first_writer_commits(
    workspace: Workspace, twin: Twin, merging_model: Model, count: int, ending: str
) -> None:
    twin.create(ledger.table(merging_model))
    second = workspace.connect()
    twin.run("BEGIN", ledger.insert(1, count))
    second.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    waiting = start_blocked(second, ledger.insert(count, count), twin.doric)
    twin.run(ending)
    if ending == "COMMIT":
        assert waiting.sqlstate() == sqlstate.SERIALIZATION_FAILURE
    else:
        assert waiting.sqlstate() is None
        twin.heap.run(ledger.insert(count, count))
    second.run("COMMIT")
    twin.assert_intact()


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    ("key", "meets_newer_row"), [(10, True), (9000, True), (11, False), (9001, False)]
)
def test_repeatable_read_fails_only_on_a_key_written_since_its_snapshot(
    workspace: Workspace, twin: Twin, key: int, *, meets_newer_row: bool, compact: bool
) -> None:
    ledger.create_filled(twin, ledger.table(Model.AGGREGATE))
    late = workspace.twin()
    late.run("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT count(*) FROM t")
    twin.run(ledger.insert(10, 10), ledger.insert(9000, 9000))
    if compact:
        twin.compact()
    if meets_newer_row:
        late.assert_both_fail(ledger.insert(key, key), sqlstate.SERIALIZATION_FAILURE)
    else:
        late.run(ledger.insert(key, key))
        late.assert_same("SELECT * FROM t")
    late.run("COMMIT")
    twin.assert_intact()


def test_a_rolled_back_savepoint_releases_the_waiter(workspace: Workspace, twin: Twin) -> None:
    twin.create(ledger.table(Model.AGGREGATE))
    twin.run("BEGIN", "SAVEPOINT attempt", ledger.insert(1, 10))
    waiting = start_blocked(workspace.connect(), ledger.insert(5, 20), twin.doric)
    twin.run("ROLLBACK TO attempt")
    assert waiting.sqlstate() is None
    twin.run("COMMIT")
    twin.heap.run(ledger.insert(5, 20))
    twin.assert_intact()


def test_writers_that_wait_for_each_other_are_a_deadlock(workspace: Workspace) -> None:
    one, other = workspace.connect(), workspace.connect()
    one.run(*(ledger.table(Model.UNIQUE, name).create_doric for name in ("a", "b")))
    one.run("SET deadlock_timeout = '1h'", "BEGIN", ledger.insert(1, 1, "a"))
    other.run("SET deadlock_timeout = '10ms'", "BEGIN", ledger.insert(1, 1, "b"))
    waiting = start_blocked(one, ledger.insert(1, 1, "b"), other)
    other.assert_fails(ledger.insert(1, 1, "a"), sqlstate.DEADLOCK_DETECTED)
    assert waiting.sqlstate() is None


@each_size
def test_writers_to_a_duplicate_table_do_not_wait(
    workspace: Workspace, twin: Twin, count: int
) -> None:
    twin.create(ledger.table(Model.DUPLICATE))
    other = workspace.twin()
    twin.run("BEGIN", ledger.insert(1, count))
    other.run(ledger.insert(2, count))
    other.assert_intact()
    twin.run("COMMIT")
    other.assert_intact()


@each_size
def test_readers_see_only_committed_rows(
    workspace: Workspace, twin: Twin, model: Model, count: int
) -> None:
    ledger.create_filled(twin, ledger.table(model))
    reader = workspace.twin()
    twin.run("BEGIN", ledger.insert(2, count))
    reader.assert_intact()
    twin.run("COMMIT")
    reader.assert_intact()


def test_serializable_transactions_that_each_miss_the_others_row_conflict(
    workspace: Workspace, model: Model
) -> None:
    one, other = workspace.connect(), workspace.connect()
    one.run(*(ledger.table(model, name).create_doric for name in ("a", "b")))
    one.run(ledger.insert(1, 3000, "a"), ledger.insert(1, 3000, "b"))
    for session, read in ((one, "a"), (other, "b")):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE", f"SELECT count(*) FROM {read}")
    one.run(ledger.insert(5000, 5000, "b"), "COMMIT")
    other.assert_fails(f"{ledger.insert(5000, 5000, 'a')}; COMMIT", sqlstate.SERIALIZATION_FAILURE)


def test_racing_writers_and_compaction_lose_nothing(workspace: Workspace, twin: Twin) -> None:
    twin.create(ledger.table(Model.AGGREGATE))
    rng = seeded("race")

    def draw_insert() -> str:
        first = rng.randrange(2000)
        return ledger.insert(first, first + rng.choice([0, 5, 50, 1500]))

    def play(session: Session, script: list[str]) -> None:
        for statement in script:
            # Writers that share several keys may deadlock, as on heap.
            while isinstance(outcome := session.outcome(statement), Failure):
                assert outcome.sqlstate == sqlstate.DEADLOCK_DETECTED, outcome

    writers = [[draw_insert() for _ in range(25)] for _ in range(3)]
    scripts = [*writers, ["CALL doric.compact('t')", "VACUUM t"] * 10]
    with ThreadPoolExecutor(len(scripts)) as pool:
        for future in [pool.submit(play, workspace.connect(), script) for script in scripts]:
            future.result()

    for script in writers:
        twin.heap.run(*script)
    # The note depends on who came last; the sum does not.
    twin.assert_same("SELECT k, amount FROM t")
    assert_sound(twin.doric)
