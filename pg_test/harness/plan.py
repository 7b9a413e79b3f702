"""Reads EXPLAIN's text."""

import re
from dataclasses import dataclass

SCAN = "Custom Scan (DoricScan)"
AGGREGATE = "Custom Scan (DoricAggregate)"
JOIN = "Custom Scan (DoricJoin)"
WINDOW = "Custom Scan (DoricWindow)"
SORT = "Custom Scan (DoricSort)"
TOP_N_NODE = "Custom Scan (DoricTopN)"
INSERT = "Custom Scan (DoricInsert)"
ANY_DORIC_NODE = "Custom Scan (Doric"
TOP_N = "Top-N"
SPILLED = "Spilled"
NOT_VECTORIZED = "Not Vectorized"
ROLLUP_SEGMENTS = "Segments Read from Rollup"

_ROW_JOIN = re.compile(r"(?:Hash|Merge) (?:\w+ )*Join|Nested Loop")


@dataclass(frozen=True)
class Plan:
    text: str

    def __contains__(self, fragment: str) -> bool:
        return fragment in self.text

    def assert_has(self, *fragments: str) -> None:
        for fragment in fragments:
            assert fragment in self, f"no {fragment} in the plan\n{self.text}"

    @property
    def row_joins(self) -> list[str]:
        """The joins that PostgreSQL's executor runs."""
        return _ROW_JOIN.findall(self.text)

    def shortfalls(self, *nodes: str) -> list[str]:
        """What shows that the work was not all done by doric, with these nodes among others."""
        text = self.text.replace("Joined Subqueries", JOIN)
        missing = [f"no {node}" for node in nodes if node not in text]
        fallbacks = [NOT_VECTORIZED] if NOT_VECTORIZED in self else []
        return [*missing, *self.row_joins, *fallbacks]

    def counter(self, name: str) -> int:
        """The value of one of EXPLAIN ANALYZE's counters, which is 0 where it is left out."""
        found = re.search(rf"^\s*{re.escape(name)}: (\d+)", self.text, re.MULTILINE)
        return int(found[1]) if found else 0

    def lines(self, name: str) -> list[str]:
        """A property's text in each node that has it."""
        return re.findall(rf"^\s*{re.escape(name)}: (.*)", self.text, re.MULTILINE)

    @property
    def picked(self) -> set[str]:
        """The prefix indexes, bloom indexes and rollups that any scan uses."""
        lines = self.lines("Indexes") + self.lines("Rollup")
        return {name for line in lines for name in line.split(", ")}

    def has_gained_from(self, index: str) -> bool:
        """Whether, under ANALYZE, the index skipped rows or the rollup stood in for a segment."""
        if index in self.lines("Rollup"):
            return any(map(int, self.lines(ROLLUP_SEGMENTS)))
        skips = " ".join(self.lines("Skipped by Indexes"))
        return bool(re.search(rf"\b{index} \(\d+ segments?, [1-9]", skips))
