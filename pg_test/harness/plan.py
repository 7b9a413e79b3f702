"""Reads EXPLAIN's text."""

import re
from dataclasses import dataclass

SCAN = "Custom Scan (DoricScan)"
AGGREGATE = "Custom Scan (DoricAggregate)"
INSERT = "Custom Scan (DoricInsert)"
ANY_DORIC_NODE = "Custom Scan (Doric"
TOP_N = "Top-N"


@dataclass(frozen=True)
class Plan:
    text: str

    def __contains__(self, fragment: str) -> bool:
        return fragment in self.text

    def assert_has(self, *fragments: str) -> None:
        for fragment in fragments:
            assert fragment in self, f"no {fragment} in the plan\n{self.text}"

    def counter(self, name: str) -> int:
        """The value of one of EXPLAIN ANALYZE's counters, which is 0 where it is left out."""
        found = re.search(rf"^\s*{re.escape(name)}: (\d+)", self.text, re.MULTILINE)
        return int(found[1]) if found else 0
