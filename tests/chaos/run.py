"""One run: create groups as fast as they end, with the faults spread among them."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from random import Random
from threading import Event

from django import db
from django.db.models import Q

from django_jobgroups.models import JobGroup, JobRecord
from example_project.localdb import Cluster
from tests.chaos import application, controlling, coverage, idling, journal, pulse, runs, singles
from tests.chaos.audit import audit
from tests.chaos.faults import KINDS, claims
from tests.chaos.faults.injector import Injector
from tests.chaos.faults.steps import Scene
from tests.chaos.fleet import Fleet
from tests.chaos.routes import open_routes

GROUPS_A_ROUND = 90
MOST_LIVE_GROUPS = 50
EXTRA_GROUPS_AT_ONCE = 15
MOST_EXTRA_GROUPS = 300
STALLED_AFTER_SECONDS = 60


def run(cluster: Cluster, *, seed: int, rounds: int) -> int:
    """Print the report, and return the number of violations. A round has each kind of fault."""
    started_at = time.monotonic()
    stalls, restless = [], []
    claims.prepare()
    runs.prepare()
    singles.start_schedules()
    pulse.start()
    with (
        open_routes(cluster) as routes,
        closing(Fleet(routes.urls)) as fleet,
        closing(Injector(Scene(cluster, routes.relay, fleet, Random(seed)))) as injector,
    ):
        try:
            with _application_at_work(seed):
                _drive(injector, seed, rounds * GROUPS_A_ROUND, rounds * len(KINDS))
                _cover(injector, seed, rounds * GROUPS_A_ROUND)
                _wind_down(injector, fleet)
            controlling.lift_all()
            # The application has stopped, since its writes would be taken for the workers'.
            restless = idling.restless_tables(fleet.tend)
        except TimeoutError:  # The audit tells what is stuck.
            stalls.append(f"after {injector.counts.total()} faults")
    shutil.copy(cluster.log_path, journal.path_of("postgresql.log"))

    figures, violations = audit()
    violations["the run stalled"] = stalls
    violations["idle workers went on writing to a table"] = restless
    violations["the run could not cause enough"] = coverage.shortfalls(figures)
    figures |= {"faults": injector.counts.total(), **dict(sorted(injector.counts.items()))}
    figures["seconds"] = round(time.monotonic() - started_at)
    figures["violations"] = sum(map(len, violations.values()))
    for label, number in figures.items():
        print(f"{number:>9,} {label}")
    for label, rows in violations.items():
        if rows:
            print(f"{len(rows):>9,} times {label}, first {rows[0]}")
    return figures["violations"]


def _drive(injector: Injector, seed: int, groups: int, faults: int) -> None:
    most_live = min(MOST_LIVE_GROUPS, groups // 4 + 1)
    for fault in range(faults):
        # The groups come just before their fault, or it would find them done.
        _wait(injector, injector.is_ready)
        for number in range(groups * fault // faults, groups * (fault + 1) // faults):
            _wait(injector, lambda: _live_groups() < most_live)
            application.create_group(seed, number)
            singles.add(number)
        _wait(injector, injector.inject)


def _cover(injector: Injector, seed: int, first: int) -> None:
    """Timing decides much of what the groups meet, so add more while anything is missing."""
    _wait(injector, injector.is_calm)
    for start in range(first, first + MOST_EXTRA_GROUPS, EXTRA_GROUPS_AT_ONCE):
        _wait_for_groups(injector)
        if not _shortfalls(injector):
            return
        for number in range(start, start + EXTRA_GROUPS_AT_ONCE):
            application.create_group(seed, number)
            singles.add(number)


def _shortfalls(injector: Injector) -> list[str]:
    """Counted on a thread, since that takes long and the probes must be watched meanwhile."""
    with ThreadPoolExecutor(max_workers=1) as thread:
        counting = thread.submit(coverage.shortfalls_so_far)
        thread.submit(db.connections.close_all)
        _wait(injector, counting.done)
    return counting.result()


def _wait_for_groups(injector: Injector) -> None:
    while remaining := _live_groups():
        _wait(injector, lambda: _live_groups() < remaining)


def _wind_down(injector: Injector, fleet: Fleet) -> None:
    _wait(injector, injector.is_calm)
    calm_since = time.monotonic()
    _wait_for_groups(injector)
    _wait(injector, lambda: fleet.has_worked_since(calm_since))
    for worker in fleet.workers:
        worker.liveness.stop()
    singles.stop_schedules()
    unfinished = JobRecord.objects.filter(~Q(state="failed") | application.AWAITS_RETRY)
    _wait(injector, lambda: not unfinished.exists())
    fleet.tend()


def _live_groups() -> int:
    return JobGroup.objects.filter(parent=None, finished_at=None).count()


def _wait(injector: Injector, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALLED_AFTER_SECONDS
    injector.tend()
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
        injector.tend()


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

    with ThreadPoolExecutor(max_workers=8) as threads:
        steps = (
            application.operate,
            application.add_latecomers,
            application.cancel_jobs,
            controlling.pause_something,
            controlling.override_something,
        )
        futures = [threads.submit(repeat, partial(step, Random(seed))) for step in steps]
        try:
            yield
        finally:
            is_over.set()
    for future in futures:
        future.result()
