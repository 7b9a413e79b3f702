"""Checks a query under each setting that changes how doric runs it."""

from harness.constants import ROW_EXECUTOR, TINY_MEMORY
from harness.outcome import ANY_ORDER, Latitude, Outcome, difference
from harness.twin import Twin

_SETTINGS = [
    {"doric.threads": "1"},
    {"doric.threads": "2"},
    {"doric.threads": "2", **TINY_MEMORY},
    ROW_EXECUTOR,
]


def assert_same_on_every_executor(
    twin: Twin, query: str, latitude: Latitude = ANY_ORDER
) -> Outcome:
    """The query may fail, if it does so on heap too. Returns heap's outcome."""
    expected = twin.heap.outcome(query)
    for settings in _SETTINGS:
        with twin.doric.using(settings):
            found = difference(twin.doric.outcome(query), expected, latitude)
        assert found is None, f"{query}\nwith {settings}\n{found}"
    return expected
