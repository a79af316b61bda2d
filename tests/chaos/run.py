"""One run: create groups as fast as they end, with the faults spread among them."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from threading import Event

from django import db

from django_jobgroups.models import JobGroup, JobRecord
from example_project.localdb import Cluster
from tests.chaos import application
from tests.chaos.audit import audit
from tests.chaos.fleet import Fleet

MOST_LIVE_GROUPS = 50
STALLED_AFTER_SECONDS = 60


def run(cluster: Cluster, log_path: Path, *, seed: int, groups: int, faults: int) -> int:
    """Print the report, and return the number of violations."""
    started_at = time.monotonic()
    fleet = Fleet(cluster, Random(seed), log_path)
    try:
        # After a stall, the audit tells what is stuck.
        with _application_at_work(seed), suppress(TimeoutError):
            _drive(fleet, seed, groups, faults)
    finally:
        fleet.destroy()

    figures, violations = audit()
    violations["the run stalled"] = [figures["groups"]] if figures["groups"] < groups else []
    violations["a deadlock"] = _lines_with("deadlock detected", cluster.log_path)
    violations["a worker's own thread died"] = _lines_with("thread died", log_path)
    figures |= {"faults": fleet.faults.total(), **dict(sorted(fleet.faults.items()))}
    figures["seconds"] = round(time.monotonic() - started_at)
    figures["violations"] = sum(map(len, violations.values()))
    for label, number in figures.items():
        print(f"{number:>9,} {label}")
    for label, rows in violations.items():
        if rows:
            print(f"{len(rows):>9,} times {label}, first {rows[0]}")
    return figures["violations"]


def _drive(fleet: Fleet, seed: int, groups: int, faults: int) -> None:
    live_groups = JobGroup.objects.filter(finished_at=None)
    live_jobs = JobRecord.objects.exclude(state="failed")
    most_live = min(MOST_LIVE_GROUPS, groups // 4 + 1)
    for number in range(groups):
        _wait(fleet, lambda: live_groups.count() < most_live)
        application.create_group(seed, number)
        while fleet.faults.total() < faults * (number + 1) // groups:
            _wait(fleet, fleet.inject)
    _wait(fleet, fleet.is_calm)
    while remaining := live_groups.count():
        _wait(fleet, lambda: live_groups.count() < remaining)
    _wait(fleet, lambda: not live_jobs.exists())


def _wait(fleet: Fleet, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALLED_AFTER_SECONDS
    fleet.tend()
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
        fleet.tend()


@contextmanager
def _application_at_work(seed: int) -> Iterator[None]:
    is_over = Event()

    def repeat(step: Callable[[], None]) -> None:
        while not is_over.is_set():
            try:
                step()
            except (db.OperationalError, db.InterfaceError):
                db.connection.close()
                time.sleep(0.1)
        db.connection.close()

    with ThreadPoolExecutor() as threads:
        steps = (application.operate, application.add_latecomers)
        futures = [threads.submit(repeat, partial(step, Random(seed))) for step in steps]
        try:
            yield
        finally:
            is_over.set()
    for future in futures:
        future.result()


def _lines_with(text: str, path: Path) -> list[str]:
    return [line for line in path.read_text(errors="replace").splitlines() if text in line]
