"""A file that doric cannot trust is an error, never a crash or a wrong answer."""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import ledger, sqlstate, visits
from harness.cluster import Cluster
from harness.constants import BLOCK_BYTES, ROW_EXECUTOR
from harness.inspection import assert_sound, file_path
from harness.outcome import Failure
from harness.seed import seeded
from harness.session import Session
from harness.table import Model

PAGE_HEADER_BYTES = 24
PD_LOWER_OFFSET = 12
MAGIC = b"DORICTBL"
VERSION_OFFSET = PAGE_HEADER_BYTES + len(MAGIC)

ROWS = 8000
# Tables whose damage moves from a segment's first block to its last.
SWEEP = [f"sweep_{n}" for n in range(12)]
DIGEST = "SELECT count(*), sum(hashtext(victim::text)) FROM {} victim"

Damage = Callable[[bytearray, int], None]


def page(block: int) -> slice:
    return slice(block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES)


def flip_a_bit(file: bytearray, block: int) -> None:
    """Between the page's header and pd_lower, where every byte is doric's own."""
    start = block * BLOCK_BYTES
    (used,) = struct.unpack_from("H", file, start + PD_LOWER_OFFSET)
    file[start + seeded("damage", block).randrange(PAGE_HEADER_BYTES, used)] ^= 0x10


def zero_the_page(file: bytearray, block: int) -> None:
    file[page(block)] = bytes(BLOCK_BYTES)


def misplace_a_neighbour(file: bytearray, block: int) -> None:
    file[page(block)] = file[page(block + 1)]


def overwrite_the_magic(file: bytearray, _block: int) -> None:
    file[PAGE_HEADER_BYTES:VERSION_OFFSET] = b"SOMEELSE"


def raise_the_version(file: bytearray, _block: int) -> None:
    assert file[PAGE_HEADER_BYTES:VERSION_OFFSET] == MAGIC
    (version,) = struct.unpack_from("<I", file, VERSION_OFFSET)
    struct.pack_into("<I", file, VERSION_OFFSET, version + 1)


def cut_the_file_short(file: bytearray, block: int) -> None:
    del file[block * BLOCK_BYTES :]


PAGE_DAMAGE: list[Damage] = [flip_a_bit, zero_the_page, misplace_a_neighbour]
each_page_damage = pytest.mark.parametrize("table", [damage.__name__ for damage in PAGE_DAMAGE])


@dataclass(frozen=True)
class Victim:
    file: Path
    block: int
    damage: Damage


@dataclass(frozen=True)
class Scene:
    cluster: Cluster
    victims: dict[str, Victim]


def create_victim(session: Session, name: str, damage: Damage, position: float) -> Victim:
    """`position` says how far into the table's one segment the damage lies, from 0 to 1."""
    session.run(ledger.table(Model.UNIQUE, name).create_doric, ledger.insert(1, ROWS, name))
    ((first, blocks),) = session.rows(
        f"SELECT first_block, blocks FROM doric.segments WHERE table_name = '{name}'::regclass"
    )
    return Victim(file_path(session, name), first + round((blocks - 1) * position), damage)


def create_index_victim(session: Session, kind: str) -> Path:
    name = f"with_{kind}"
    session.run(
        visits.table(Model.UNIQUE, name).create_doric,
        visits.INDEXES[kind].create(name),
        visits.insert(1, ROWS, name),
    )
    return file_path(session, f"{name}_{kind}")


@pytest.fixture(scope="module")
def scene() -> Iterator[Scene]:
    """One table for each kind of damage, named after it, so that one restart serves all."""
    # With PostgreSQL's checksums on, doric's own would never be reached.
    with Cluster.running("--no-data-checksums") as cluster:
        session = cluster.connect()
        session.run(f"CREATE TABLE undamaged AS {ledger.rows(1, ROWS)}")
        # The middle of a segment holds the notes, which are most of its bytes.
        victims = {
            damage.__name__: create_victim(session, damage.__name__, damage, 0.5)
            for damage in (*PAGE_DAMAGE, overwrite_the_magic, raise_the_version, cut_the_file_short)
        }
        for n, name in enumerate(SWEEP):
            position = n / (len(SWEEP) - 1)
            victims[name] = create_victim(session, name, flip_a_bit, position)
        index_files = [create_index_victim(session, kind) for kind in visits.INDEXES]
        cluster.stop()
        for file in index_files:
            contents = bytearray(file.read_bytes())
            for block in range(1, len(contents) // BLOCK_BYTES):
                flip_a_bit(contents, block)
            file.write_bytes(contents)
        for victim in victims.values():
            contents = bytearray(victim.file.read_bytes())
            victim.damage(contents, victim.block)
            victim.file.write_bytes(contents)
        cluster.start()
        yield Scene(cluster, victims)


@pytest.fixture
def session(scene: Scene) -> Session:
    return scene.cluster.connect()


def assert_names_the_damage(failure: Failure, table: str, block: int) -> None:
    assert failure.sqlstate == sqlstate.DATA_CORRUPTED, failure
    failure.assert_mentions(table)
    assert re.search(rf"block {block}\b", f"{failure.message} {failure.advice}"), failure


@each_page_damage
def test_whatever_reads_a_damaged_page_names_it(scene: Scene, session: Session, table: str) -> None:
    block = scene.victims[table].block
    for statement in (
        f"SELECT * FROM {table}",
        f"SELECT count(DISTINCT note) FROM {table}",
        f"BEGIN; {ledger.insert(0, 0, table)}; CALL doric.compact('{table}')",
    ):
        assert_names_the_damage(session.failure(statement), table, block)
    session.run("ROLLBACK")
    session.configure(ROW_EXECUTOR)
    assert_names_the_damage(session.failure(f"SELECT * FROM {table}"), table, block)


@pytest.mark.parametrize("table", [*(damage.__name__ for damage in PAGE_DAMAGE), *SWEEP])
def test_check_reports_the_damaged_block(scene: Scene, session: Session, table: str) -> None:
    faults = session.rows(f"SELECT block, fault FROM doric.check('{table}')")
    assert {block for block, _ in faults} == {scene.victims[table].block}
    assert all(fault for _, fault in faults)


@pytest.mark.parametrize("table", SWEEP)
def test_damage_anywhere_gives_an_error_or_the_right_answer(
    scene: Scene, session: Session, table: str
) -> None:
    outcome = session.outcome(DIGEST.format(table))
    if isinstance(outcome, Failure):
        assert_names_the_damage(outcome, table, scene.victims[table].block)
    else:
        assert outcome == session.outcome(DIGEST.format("undamaged"))


def test_a_damaged_metapage(session: Session) -> None:
    table = overwrite_the_magic.__name__
    assert_names_the_damage(session.failure(f"SELECT * FROM {table}"), table, 0)
    assert 0 in session.column(f"SELECT block FROM doric.check('{table}')")


def test_a_file_cut_short(session: Session) -> None:
    table = cut_the_file_short.__name__
    session.assert_fails(f"SELECT * FROM {table}", sqlstate.DATA_CORRUPTED)
    assert session.rows(f"SELECT * FROM doric.check('{table}')")


def test_a_newer_format_is_refused(session: Session) -> None:
    table = raise_the_version.__name__
    for statement in (f"SELECT count(*) FROM {table}", ledger.insert(1, 10, table)):
        session.assert_fails(statement, sqlstate.FEATURE_NOT_SUPPORTED, table, "version")


@pytest.mark.parametrize("damage", [zero_the_page, overwrite_the_magic, raise_the_version])
def test_an_unreadable_table_can_be_emptied_or_dropped(session: Session, damage: Damage) -> None:
    table = damage.__name__
    session.run("BEGIN", f"TRUNCATE {table}", ledger.insert(1, 10, table))
    assert session.value(f"SELECT count(*) FROM {table}") == 10
    session.run("ROLLBACK", "BEGIN", f"DROP TABLE {table}", "ROLLBACK")


@pytest.mark.parametrize("kind", visits.INDEXES)
def test_reindex_mends_a_damaged_rollup_or_skipping_index(session: Session, kind: str) -> None:
    table = f"with_{kind}"
    query = f"{visits.INDEXES[kind].query.format(table)} ORDER BY 1, 2"
    with session.using(ROW_EXECUTOR):
        expected = session.outcome(query.replace(table, f"(TABLE {table} OFFSET 0)"))
    session.assert_fails(query, sqlstate.DATA_CORRUPTED, f"{table}_{kind}", "REINDEX")
    assert session.rows(f"SELECT * FROM doric.check('{table}')")
    session.run(f"REINDEX INDEX {table}_{kind}")
    assert session.outcome(query) == expected
    assert_sound(session, table)
