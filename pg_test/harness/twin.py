"""Sends the same SQL to doric tables and to heap tables of the same names."""

import re
from dataclasses import dataclass

from harness.inspection import assert_sound
from harness.oracle import create_oracle
from harness.outcome import ANY_ORDER, Answer, Latitude, Outcome, difference
from harness.session import Session
from harness.table import Model, Table


def heap_only(clause: str) -> str:
    """Part of a statement that doric sees as a comment."""
    return f"/*heap {clause} */"


def for_heap(statement: str) -> str:
    return re.sub(r"/\*heap (.*?) \*/", r"\1", statement, flags=re.DOTALL)


@dataclass(frozen=True)
class Twin:
    doric: Session
    heap: Session

    def create(self, table: Table) -> None:
        self.doric.run(table.create_doric)
        create_oracle(self.heap, table)

    def create_without_merge(self, table: Table, partitioning: str = "") -> None:
        """The oracle gets a unique index for its key, and no trigger to merge rows.

        Such a trigger would swallow RETURNING, ON CONFLICT and other triggers. Instead, each
        INSERT that is to merge says how, in a heap_only clause.
        """
        self.doric.run(f"{table.create_heap} {partitioning} {table.storage_clause}")
        self.heap.run(f"{table.create_heap} {partitioning}")
        if table.model is not Model.DUPLICATE:
            self.heap.run(f"CREATE UNIQUE INDEX ON {table.name} ({table.key}) NULLS NOT DISTINCT")

    def run(self, *statements: str) -> None:
        self.heap.run(*map(for_heap, statements))
        self.doric.run(*statements)

    def copy_in(self, statement: str, data: bytes) -> None:
        self.heap.copy_in(statement, data)
        self.doric.copy_in(statement, data)

    def compact(self, table: str = "t") -> None:
        self.doric.run(f"CALL doric.compact('{table}')")

    def assert_same_outcome(self, statement: str, latitude: Latitude = ANY_ORDER) -> Outcome:
        """The statement may fail, if it does so on both sides."""
        expected = self.heap.outcome(for_heap(statement))
        found = difference(self.doric.outcome(statement), expected, latitude)
        assert found is None, f"{statement}\n{found}"
        return expected

    def assert_same(self, query: str, latitude: Latitude = ANY_ORDER) -> None:
        outcome = self.assert_same_outcome(query, latitude)
        assert isinstance(outcome, Answer), f"{query}\nfailed on heap too: {outcome}"

    def assert_same_change(self, *statements: str) -> None:
        """Each succeeds with heap's command tag, and leaves heap's rows in t."""
        for statement in statements:
            expected = self.heap.connection.execute(for_heap(statement)).statusmessage
            assert self.doric.connection.execute(statement).statusmessage == expected, statement
            self.assert_same(f"SELECT * FROM t -- after {' '.join(statement.split())}")

    def assert_both_fail(self, statement: str, sqlstate: str) -> None:
        self.heap.assert_fails(for_heap(statement), sqlstate)
        self.doric.assert_fails(statement, sqlstate)

    def assert_intact(self, table: str = "t") -> None:
        """The doric table holds heap's rows, counts them rightly and has a sound structure."""
        self.assert_same(f"SELECT * FROM {table}")
        self.assert_same(f"SELECT count(*) FROM {table}")
        assert_sound(self.doric, table)
