"""Run this project beside its peers, in turn, on one private PostgreSQL."""

import argparse
import json
import math
import os
import platform
import sys
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil
import psycopg

from benchmarks import chart, report
from benchmarks.measure import Measure, Readings
from benchmarks.measures import MEASURES
from benchmarks.runner import Runner
from benchmarks.trial import TrialFailed
from example_project.localdb import Cluster

PACKAGES = [
    "django",
    "psycopg",
    "pgqueuer",
    "awa-pg",
    "procrastinate",
    "django-tasks-db",
    "dbos",
    "celery",
]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {m.name:<19}{m.title}" for m in MEASURES.values()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help="default: all")
    add("--repeats", type=int, metavar="N", help="default: 3 for short comparisons, else 1")
    add("--alone", action="store_true", help="run this project without its peers")
    add("--scale", type=float, default=1, help="shrink the sizes: 0.02 makes a smoke run")
    add("--verbose", action="store_true", help="show the workers' output, not only on failure")
    add("--json", type=Path, metavar="FILE", help="write every sample, median and verdict")
    add("--chart", type=Path, metavar="FILE", help="draw the comparisons with peers as SVG")
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"no measure is called {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if options.chart and options.alone:
        parser.error("--chart draws the peers, which --alone leaves out")
    for path in (options.json, options.chart):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{path} is not a file in an existing folder")
    return options


def describe_machine(server_url: str) -> dict[str, object]:
    with psycopg.connect(server_url) as server:
        postgresql = server.info.parameter_status("server_version")
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory GiB": math.ceil(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "postgresql": postgresql,
        **{package: version(package) for package in PACKAGES},
    }


def take_turns(
    runner: Runner, measure: Measure, cases: list[str], repeats: int
) -> dict[str, list[Readings]]:
    """Alternate the cases, so that a slow spell of the machine hits all. Drop any that fails."""
    readings: dict[str, list[Readings]] = {case: [] for case in cases}
    for _ in range(repeats):
        for case in list(readings):
            try:
                readings[case].append(runner.run(measure, case))
            except TrialFailed as error:
                print(f"{measure.name} FAILED for {case}:\n{error}", file=sys.stderr)
                del readings[case]
    return readings


def main() -> int:
    options = parse_options()
    start = time.monotonic()
    results: list[report.Result] = []
    failures: list[str] = []
    with Cluster.temporary() as cluster:
        machine = describe_machine(cluster.url)
        print(", ".join(f"{name} {value}" for name, value in machine.items()))
        if options.scale < 1:
            print(f"Sizes are scaled by {options.scale}; the targets are meant for full size.")
        runner = Runner(cluster.url, cluster.log_path, options.scale, options.verbose)
        for name in options.measures or MEASURES:
            measure = MEASURES[name]
            print(f"\n{name}: {measure.title}", flush=True)
            cases = measure.cases(alone=options.alone)
            readings = take_turns(runner, measure, cases, options.repeats or measure.repeats)
            failures += [f"{name} ({case})" for case in cases if case not in readings]
            for figure in measure.figures:
                results.append(report.summarize(measure, figure, readings))
                print(report.describe(results[-1]), flush=True)

    met = [verdict.met for result in results for verdict in result.verdicts]
    print(
        f"\nTargets: {met.count(True)} met, {met.count(False)} missed,"
        f" {met.count(None)} not measured. Took {time.monotonic() - start:.0f} s."
    )
    if options.json:
        document = {
            "machine": machine,
            "scale": options.scale,
            "failures": failures,
            "results": [asdict(result) for result in results],
        }
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(results))
    if failures:
        print(f"Failed: {', '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
