"""Run PostgreSQL's regression and isolation suites on doric tables, and explain what differs."""

import argparse
import sys
from pathlib import Path

from suites.classify import KINDS
from suites.report import UNEXPLAINED, report
from suites.run import SUITES, Run, Suite


def main() -> None:
    options = _parse_options()
    name = options.name or ("chosen" if options.tests and not options.reclassify else "full")
    directory = options.directory.absolute() / name
    suites = [suite for suite in SUITES if options.suite in (None, suite.name)]
    if not options.reclassify:
        plan = _plan(suites, options)
        suites = list(plan)
        settings = ["default_table_access_method=doric", *options.settings]
        for suite, groups in plan.items():
            Run(suite, directory / suite.name, settings, options.timeout).execute(
                options.source, groups
            )
    saved = [directory / suite.name for suite in suites]
    explained = report(
        saved, options.tests if options.reclassify else (), options.show, options.limit
    )
    print(f"Outputs are in {directory}/*/cluster/results, and server logs in {directory}/*/logs.")
    sys.exit(not explained)


def _plan(suites: list[Suite], options: argparse.Namespace) -> dict[Suite, list[list[str]]]:
    """Return the groups of tests to run from each suite."""
    if not options.source:
        sys.exit("name a built PostgreSQL source tree: make pg-suites PG_SOURCE=/path/to/it")
    plan = {}
    unknown = set(options.tests)
    for suite in suites:
        directory = options.source / "src/test" / suite.name
        if missing := [name for name in suite.files if not (directory / name).exists()]:
            sys.exit(f"{directory} lacks {', '.join(missing)}: run make there")
        groups = suite.groups(options.source)
        if options.tests:
            chosen = {test for group in groups for test in group if test in options.tests}
            if not chosen:
                continue
            unknown -= chosen
            groups = [[t for t in group if t in {*chosen, "test_setup"}] for group in groups]
        if not options.parallel:
            groups = [[test] for group in groups for test in group]
        plan[suite] = [group for group in groups if group]
    if unknown:
        sys.exit(f"no such test: {', '.join(sorted(unknown))}")
    return plan


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pg-suites", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", help="only these and test_setup; name their prerequisites too")
    add("--directory", type=Path, required=True, help="where clusters and results go")
    add("--source", type=Path, help="a PostgreSQL source tree, built in place")
    add("--suite", choices=[suite.name for suite in SUITES], help="default: both")
    add("--reclassify", action="store_true", help="report on saved results, and run nothing")
    add("--name", help="of the saved results (default: full, or chosen when running chosen tests)")
    add("--parallel", action="store_true", help="run each group of the schedule at once")
    add("--timeout", type=int, default=180, help="seconds for a test or group (default: 180)")
    add("--show", choices=KINDS, default=UNEXPLAINED, help="print these, not the unexplained")
    add("--limit", type=int, default=5, help="differences printed for a test; 0 for all, in full")
    add(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="NAME=VALUE",
        help="a PostgreSQL setting, such as default_table_access_method=heap; may be repeated",
    )
    return parser.parse_args()


if __name__ == "__main__":
    main()
