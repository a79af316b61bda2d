"""``stats()``. It imports no models, so that it can be imported before the apps are loaded."""

from collections import defaultdict
from datetime import datetime
from typing import Final, TypedDict, cast

from django_jobgroups.job import registry
from django_jobgroups.reports import queue_counts
from django_jobgroups.utils import formatting

FIGURES: Final = ("runnable", "running", "scheduled", "held", "failed")


class QueueStats(TypedDict):
    runnable: int
    running: int
    scheduled: int
    held: int
    failed: int
    oldest_runnable_age: float | None
    workers: int
    estimated: list[str]


class WorkerStats(TypedDict):
    id: int
    host: str
    pid: int
    queues: list[str]
    threads: int
    running: int
    started_at: datetime
    heartbeat_at: datetime


class Stats(TypedDict):
    queues: dict[str, QueueStats]
    workers: list[WorkerStats]


def stats(*, exact: bool = False) -> Stats:
    """Each queue's jobs by state, and the live worker processes.

    The time it takes is bounded: in a large table, large counts are estimates and are named in the
    queue's ``estimated``. With ``exact``, every job is counted.
    """
    from django_jobgroups.reports import dormant  # This module loads before the apps do.

    workers = cast(list[WorkerStats], queue_counts.live_workers())
    counted = queue_counts.take(exact=exact, has_workers=bool(workers))
    counts = defaultdict[tuple[str, str], int](int)
    ages: dict[str, float] = {}
    for cell, tally in counted.tallies.items():
        counts[cell.queue, cell.figure] += tally.jobs
        if cell.figure == "runnable" and tally.jobs:
            ages[cell.queue] = max(ages.get(cell.queue, 0.0), tally.oldest_age)
    for queue, age in () if workers else dormant.work():
        if queue not in ages:
            counts[queue, "runnable"], ages[queue] = 1, age

    # An empty queue stays listed, so that a gauge falls to zero instead of vanishing.
    names = {known.options.queue for known in registry.definitions.values()}
    names.update((queue for queue, _ in counts), *(worker["queues"] for worker in workers))
    queues = {
        name: QueueStats(
            runnable=counts[name, "runnable"],
            running=counts[name, "running"],
            scheduled=counts[name, "scheduled"],
            held=max(0, counts[name, "held"]),
            failed=counts[name, "failed"],
            oldest_runnable_age=ages.get(name),
            workers=sum(name in (worker["queues"] or [name]) for worker in workers),
            estimated=sorted(counted.estimated_figures(name)),
        )
        for name in sorted(names)
    }
    return Stats(queues=queues, workers=workers)


def unserved(queues: dict[str, QueueStats]) -> list[str]:
    """The queues that have work to do now and no live worker."""
    return [
        name
        for name, queue in queues.items()
        if (queue["runnable"] or queue["running"]) and not queue["workers"]
    ]


def figures_as_text(queue: QueueStats) -> dict[str, str]:
    """The five counts, each estimate marked with a tilde."""
    return {
        figure: ("~" if figure in queue["estimated"] else "") + formatting.number(queue[figure])
        for figure in FIGURES
    }
