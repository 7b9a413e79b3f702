"""A table's definition, from which both the doric table and its heap oracle are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Model(StrEnum):
    DUPLICATE = "duplicate"
    UNIQUE = "unique"
    AGGREGATE = "aggregate"


MERGING_MODELS = (Model.UNIQUE, Model.AGGREGATE)


@dataclass(frozen=True)
class Table:
    columns: str
    model: Model = Model.DUPLICATE
    key: str = ""
    # Each value column's aggregate. Only the aggregate model uses it.
    aggregates: Mapping[str, str] = field(default_factory=dict)
    sequence_column: str = ""
    other_options: Mapping[str, str] = field(default_factory=dict)
    name: str = "t"
    persistence: str = ""

    @property
    def options(self) -> str:
        """The contents of a WITH or SET clause."""
        options = {f"{self.model}_key": self.key, "sequence_column": self.sequence_column}
        if self.model is Model.AGGREGATE:
            calls = (f"{function}({column})" for column, function in self.aggregates.items())
            options["aggregates"] = ", ".join(calls)
        options.update(self.other_options)
        return ", ".join(f"{name} = '{value}'" for name, value in options.items() if value)

    @property
    def storage_clause(self) -> str:
        return f"USING doric WITH ({self.options})" if self.options else "USING doric"

    @property
    def create_heap(self) -> str:
        return f"CREATE {self.persistence} TABLE {self.name} ({self.columns})"

    @property
    def create_doric(self) -> str:
        return f"{self.create_heap} {self.storage_clause}"
