"""Prints the benchmark's tables."""

from collections.abc import Sequence
from statistics import geometric_mean

from bench.engines.base import CORES, MACHINE_MEGABYTES
from bench.measure import EngineResult
from bench.queries import Query


def print_title(title: str) -> None:
    print(f"\n{title}. {CORES} cores, {MACHINE_MEGABYTES / 1024:.0f} GiB.")


def print_queries(queries: Sequence[Query], results: dict[str, EngineResult]) -> None:
    """Print each query's times, and the first engine's time over each other one's."""
    timed = {name: result for name, result in results.items() if result.queries or result.failures}
    if not timed:
        return
    first, *others = timed
    times = {
        name: {query: outcome.seconds * 1000 for query, outcome in result.queries.items()}
        for name, result in timed.items()
    }
    ratios = [
        {
            query: ms / times[other][query]
            for query, ms in times[first].items()
            if query in times[other]
        }
        for other in others
    ]

    rows = [["query, ms", *timed, *(f"{first}/{other}" for other in others), ""]]
    for query in queries:
        outcome = timed[first].queries.get(query)
        rows.append(
            [
                f"{query.number:2} {query.name}",
                *(f"{each[query]:.1f}" if query in each else "failed" for each in times.values()),
                *(_ratio(each.get(query)) for each in ratios),
                outcome.plan if outcome else "",
            ]
        )
    rows.append(
        [
            "geometric mean",
            *(f"{geometric_mean(each.values()):.1f}" if each else "" for each in times.values()),
            *(_ratio(geometric_mean(each.values()) if each else None) for each in ratios),
            "WITHOUT the failed queries" if any(r.failures for r in timed.values()) else "",
        ]
    )
    if others:
        worst = (_ratio(max(each.values(), default=None)) for each in ratios)
        rows.append(["worst ratio", *[""] * len(timed), *worst, ""])
    print_table(rows)
    runs = ", ".join(f"{result.warm_runs} for {name}" for name, result in timed.items())
    print(f"Each time is the best of the warm runs that follow a first run: {runs}.")
    if others:
        print(f"A ratio below 1 means that {first} is faster.")


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio >= 0.1 else 4}f}"


def print_loads(results: dict[str, EngineResult]) -> None:
    rows = [["engine", "rows", "size, MB", "load, s", ""]]
    for name, result in results.items():
        steps = " + ".join(f"{step} {seconds:.1f} s" for step, seconds in result.load_steps.items())
        earlier = " (in an earlier run)" if result.load_reused else ""
        rows.append(
            [
                name,
                f"{result.rows:,}",
                f"{result.size / 1e6:,.0f}",
                f"{sum(result.load_steps.values()):.1f}",
                f"{steps}{earlier}; {result.version}",
            ]
        )
    print_table(rows)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows that hold a label, some figures and a remark."""
    label_width, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for label, *figures, remark in rows:
        cells = [label.ljust(label_width), *map(str.rjust, figures, widths), remark]
        print("  ".join(cells).rstrip())
