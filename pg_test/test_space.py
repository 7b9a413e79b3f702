"""Pages that no snapshot can need are used again."""

from harness import ledger
from harness.constants import TINY_MEMORY
from harness.inspection import assert_sound, file_bytes
from harness.interleaving import vacuum_everything_dead
from harness.session import Session
from harness.sqlstate import DIVISION_BY_ZERO
from harness.table import Model

ROWS = 40_000


def test_failed_loads_do_not_grow_the_file(session: Session, model: Model) -> None:
    session.run(ledger.table(model).create_doric)
    session.configure(TINY_MEMORY)
    sizes = []
    for _ in range(4):
        session.assert_fails(ledger.failing_insert(1, ROWS), DIVISION_BY_ZERO)
        sizes.append(file_bytes(session))
        vacuum_everything_dead(session)
    assert sizes[0] > ROWS * 4, "the load should have written segments before it failed"
    assert sizes[-1] < sizes[0] * 1.5


def test_compaction_and_vacuum_free_superseded_rows(session: Session, merging_model: Model) -> None:
    session.run(ledger.table(merging_model).create_doric, ledger.insert(1, ROWS))
    one_copy = file_bytes(session)
    for _ in range(6):
        session.run(ledger.insert(1, ROWS), "CALL doric.compact('t')")
        vacuum_everything_dead(session)
    # Three copies exist at once: the old rows, the new rows and compaction's output.
    assert file_bytes(session) < one_copy * 4.5
    assert_sound(session)


def test_vacuum_full_shrinks_the_file(session: Session) -> None:
    session.run(ledger.table(Model.UNIQUE).create_doric, ledger.insert(1, ROWS))
    one_copy = file_bytes(session)
    session.run(ledger.insert(1, ROWS), ledger.insert(1, ROWS), "CALL doric.compact('t')")
    vacuum_everything_dead(session)
    session.run("VACUUM FULL t")
    assert file_bytes(session) < one_copy * 1.5
