"""ON CONFLICT, with a B-tree or the model's key as its arbiter, and RETURNING from a merge."""

import itertools

import pytest

from harness import ledger, plan, shapes, sqlstate
from harness.outcome import IN_ORDER
from harness.shapes import Shape
from harness.table import Model, Table
from harness.twin import Twin, for_heap

KEYED = shapes.keyed(*shapes.EVERY)
ACTIONS = [
    "DO NOTHING",
    "(k) DO NOTHING",
    "(k) DO UPDATE SET amount = t.amount * 2 - excluded.amount",
    "(k) DO UPDATE SET note = excluded.note WHERE t.amount % 2 = 0",
    "(k) DO UPDATE SET k = -t.k",
]


def insert(first: int, last: int, key: str = "n") -> str:
    return f"INSERT INTO t SELECT {key}, n, 'new ' || n FROM generate_series({first}, {last}) n"


@shapes.each(*KEYED, *shapes.WITH_PRIMARY_KEY)
def test_an_explicit_action_replaces_the_models_merge(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for action in ACTIONS:
        twin.run("BEGIN")
        twin.assert_same(f"{insert(1198, 1202)} ON CONFLICT {action} RETURNING old.*, new.*")
        twin.assert_same_change(f"{insert(100, 1190)} ON CONFLICT {action}", "ROLLBACK")
    twin.assert_same_change(*(f"{insert(1150, 1250)} ON CONFLICT {action}" for action in ACTIONS))
    twin.assert_intact()


@shapes.each(*shapes.keyed(*shapes.FEW), *shapes.WITH_PRIMARY_KEY)
def test_a_key_that_comes_twice_in_one_statement(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for rows in (insert(2, 3, "n / 2"), insert(9000, 9001, "n / 2"), insert(0, 1500, "n % 1500")):
        twin.assert_both_fail(
            f"{rows} ON CONFLICT (k) DO UPDATE SET amount = 0", sqlstate.CARDINALITY_VIOLATION
        )
        twin.assert_same_change(f"{rows} ON CONFLICT DO NOTHING")
    twin.assert_both_fail(
        "INSERT INTO t VALUES (1) ON CONFLICT (k) DO UPDATE SET k = 2", sqlstate.UNIQUE_VIOLATION
    )
    twin.assert_intact()


@shapes.each(*shapes.keyed(*shapes.FEW), *shapes.keyed(*shapes.WITH_PRIMARY_KEY))
def test_each_write_of_a_statement_keeps_its_own_action(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    ignore = "INSERT INTO t VALUES (1, 99), (9000, 99) ON CONFLICT DO NOTHING"
    update = "INSERT INTO t VALUES (3, 99) ON CONFLICT (k) DO UPDATE SET amount = -t.amount"
    merge = f"INSERT INTO t VALUES (2, 5), (9001, 5) {shape.merge()}"
    for a, b, c in itertools.permutations([ignore, update, merge]):
        twin.assert_same_change(f"WITH a AS ({a}), b AS ({b}) {c}")

    # A merge may meet a key twice, which heap must take one statement at a time.
    rows = ["(4, 5)", "(4, 6)"]
    for other, returning in itertools.product([ignore, update], ["", "RETURNING *"]):
        twin.heap.run(
            other, *(for_heap(f"INSERT INTO t VALUES {row} {shape.merge()}") for row in rows)
        )
        twin.doric.run(
            f"WITH w AS ({other} RETURNING *) INSERT INTO t VALUES {', '.join(rows)} {returning}"
        )
        twin.assert_intact()


def test_null_keys_conflict(twin: Twin, merging_model: Model) -> None:
    twin.create_without_merge(Table("a int, b text, v int", merging_model, "a, b", {"v": "sum"}))
    rows = "INSERT INTO t VALUES (NULL, NULL, 2), (1, NULL, 3), (NULL, '', 4) ON CONFLICT"
    twin.assert_same_change(
        f"{rows} DO NOTHING", f"{rows} DO NOTHING", f"{rows} (b, a) DO UPDATE SET v = t.v * 10"
    )


@shapes.each(*shapes.FEW)
def test_a_target_needs_a_key_or_an_index(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for target in ["note", "k, note", *(() if shape.has_unique_keys else ["k"])]:
        twin.assert_both_fail(
            f"{insert(1, 1)} ON CONFLICT ({target}) DO NOTHING", sqlstate.INVALID_COLUMN_REFERENCE
        )
    twin.assert_same_change(f"{insert(1, 1)} ON CONFLICT DO NOTHING")


@shapes.each(*shapes.FEW)
@pytest.mark.parametrize(
    ("index", "target"),
    [
        ("ALTER TABLE t ADD CONSTRAINT one_note UNIQUE (note)", "ON CONSTRAINT one_note"),
        ("CREATE UNIQUE INDEX ON t (upper(note)) WHERE k > 3", "(upper(note)) WHERE k > 3"),
    ],
    ids=["constraint", "partial expression"],
)
def test_an_arbiter_beside_the_key(twin: Twin, shape: Shape, index: str, target: str) -> None:
    shape.create(twin)
    twin.run(index)
    rows = "INSERT INTO t SELECT n + {}, n, 'note ' || n FROM generate_series(1, 40) n ON CONFLICT"
    twin.assert_same_change(
        f"{rows.format(2000)} {target} DO UPDATE SET amount = -excluded.amount",
        f"{rows.format(3000)} {target} DO NOTHING",
        f"{rows.format(1190)} DO NOTHING",
    )
    twin.assert_intact()


@shapes.each(*shapes.keyed(*shapes.FEW), shapes.WITH_PRIMARY_KEY[0])
def test_through_a_partitioned_parent_and_with(twin: Twin, shape: Shape) -> None:
    shape.create_partitioned(twin)
    for action in ACTIONS[:4]:
        twin.run("DELETE FROM t WHERE k % 3 = 0")
        twin.assert_same(
            f"WITH w AS ({insert(590, 610)} ON CONFLICT {action} RETURNING *) SELECT * FROM w"
        )
    twin.assert_intact("low")
    twin.assert_intact("high")


@shapes.each(*KEYED, *shapes.keyed(*shapes.WITH_PRIMARY_KEY))
def test_returning_gives_the_merged_row(twin: Twin, shape: Shape) -> None:
    shape.create(twin)
    for first, last in [(1199, 1202), (100, 1500)]:
        twin.assert_same(f"{shape.insert(first, last)} RETURNING *, old.*, new.amount", IN_ORDER)
    twin.assert_same(f"WITH w AS ({shape.insert(1, 9)} RETURNING amount) SELECT sum(amount) FROM w")

    # Heap must take a repeated key one statement at a time.
    rows = ["(1, 5, 'a')", "(9000, 6, 'b')", "(1, NULL, NULL)", "(9000, 7, 'c')"]
    returning = f"INSERT INTO t VALUES {{}} {shape.merge()} RETURNING *, old.amount"
    expected = [twin.heap.rows(for_heap(returning.format(row)))[0] for row in rows]
    assert twin.doric.rows(returning.format(", ".join(rows))) == expected
    twin.assert_intact()


def test_a_row_that_loses_on_sequence_is_not_returned(twin: Twin) -> None:
    twin.create(Table("k int, version int", Model.UNIQUE, "k", sequence_column="version"))
    returned = twin.doric.rows("INSERT INTO t VALUES (1, 5), (1, 4), (1, 6) RETURNING *")
    assert returned == [(1, 5), (1, 6)]


def test_a_primary_key_on_the_models_key_keeps_the_batch_path(
    twin: Twin, merging_model: Model
) -> None:
    Shape(merging_model, primary_key=True).create(twin)
    twin.doric.plan(ledger.insert(1, 10)).assert_has(plan.INSERT)
