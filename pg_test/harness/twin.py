"""Sends the same SQL to doric tables and to heap tables of the same names."""

from dataclasses import dataclass

from harness.inspection import assert_sound
from harness.oracle import create_oracle
from harness.outcome import ANY_ORDER, Answer, Latitude, Outcome, difference
from harness.session import Session
from harness.table import Table


@dataclass(frozen=True)
class Twin:
    doric: Session
    heap: Session

    def create(self, table: Table) -> None:
        self.doric.run(table.create_doric)
        create_oracle(self.heap, table)

    def run(self, *statements: str) -> None:
        self.heap.run(*statements)
        self.doric.run(*statements)

    def copy_in(self, statement: str, data: bytes) -> None:
        self.heap.copy_in(statement, data)
        self.doric.copy_in(statement, data)

    def compact(self, table: str = "t") -> None:
        self.doric.run(f"CALL doric.compact('{table}')")

    def assert_same_outcome(self, statement: str, latitude: Latitude = ANY_ORDER) -> Outcome:
        """The statement may fail, if it does so on both sides."""
        expected = self.heap.outcome(statement)
        found = difference(self.doric.outcome(statement), expected, latitude)
        assert found is None, f"{statement}\n{found}"
        return expected

    def assert_same(self, query: str, latitude: Latitude = ANY_ORDER) -> None:
        outcome = self.assert_same_outcome(query, latitude)
        assert isinstance(outcome, Answer), f"{query}\nfailed on heap too: {outcome}"

    def assert_both_fail(self, statement: str, sqlstate: str) -> None:
        self.heap.assert_fails(statement, sqlstate)
        self.doric.assert_fails(statement, sqlstate)

    def assert_intact(self, table: str = "t") -> None:
        """The doric table holds heap's rows, counts them rightly and has a sound structure."""
        self.assert_same(f"SELECT * FROM {table}")
        self.assert_same(f"SELECT count(*) FROM {table}")
        assert_sound(self.doric, table)
