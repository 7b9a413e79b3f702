"""Prints the benchmark's tables."""

from collections.abc import Sequence
from statistics import geometric_mean

from bench.measure import EngineResult


def print_queries(results: dict[str, EngineResult]) -> None:
    """Print each query's times, and the other engines' times over the first one's."""
    timed = {name: result for name, result in results.items() if result.queries}
    if not timed:
        return
    first, *others = timed

    def figures(seconds: Sequence[float]) -> list[str]:
        ratios = [f"{other / seconds[0]:.2f}" for other in seconds[1:]]
        return [f"{each * 1000:.1f}" for each in seconds] + ratios

    rows = [["query, ms", *timed, *(f"{other}/{first}" for other in others), ""]]
    for query, outcome in timed[first].queries.items():
        seconds = [result.queries[query].seconds for result in timed.values()]
        rows.append([f"{query.number:2} {query.name}", *figures(seconds), outcome.plan])
    means = [geometric_mean(q.seconds for q in each.queries.values()) for each in timed.values()]
    rows.append(["geometric mean", *figures(means), ""])
    _print_table(rows)
    runs = ", ".join(f"{result.warm_runs} for {name}" for name, result in timed.items())
    print(f"Each time is the best of the warm runs that follow a first run: {runs}.")
    if others:
        print(f"A ratio above 1 means that {first} is faster.")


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
    _print_table(rows)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows that hold a label, some figures and a remark."""
    label_width, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for label, *figures, remark in rows:
        cells = [label.ljust(label_width), *map(str.rjust, figures, widths), remark]
        print("  ".join(cells).rstrip())
