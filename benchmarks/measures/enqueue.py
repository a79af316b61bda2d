"""How fast one producer enqueues, with no worker running."""

import time
from collections.abc import Callable

from benchmarks.contenders.jobgroups import AS_TASK_BACKEND
from benchmarks.jobs import NoOp
from benchmarks.measure import Figure, Readings, at_least, measure
from benchmarks.models import Product
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.models import JobGroup

PEERS = ["pgqueuer", "procrastinate", "django-tasks-db"]
CREATE = "ORM create()"
SINGLE = Figure(
    "rate",
    "jobs/s",
    [at_least(0.9, times=CREATE), *(at_least(1, times=peer) for peer in PEERS[1:])],
)


@measure(Figure("rate", "jobs/s", [at_least(1.5, times="pgqueuer")]), peers=PEERS, repeats=3)
def bulk_enqueue(trial: Trial) -> Readings:
    """Bulk enqueue."""
    count = max(trial.contender.backlog, 2_000)
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_many, trial.scaled(count))}


@measure(SINGLE, baseline=CREATE, peers=PEERS, repeats=5)
def single_enqueue(trial: Trial) -> Readings:
    """Single enqueue, one commit a job."""
    return single_rate(trial, trial.contender.enqueue_each)


@measure(SINGLE, baseline=CREATE, peers=PEERS[1:], repeats=5, settings=AS_TASK_BACKEND)
def single_task(trial: Trial) -> Readings:
    """Single enqueue, one commit a task."""
    return single_rate(trial, trial.contender.enqueue_tasks)


@measure(Figure("rate", "jobs/s"), baseline=CREATE, repeats=3)
def single_member(trial: Trial) -> Readings:
    """Single enqueue into a group."""
    group = JobGroup.objects.create()

    def enqueue(numbers: range) -> None:
        for number in numbers:
            group.enqueue(NoOp(number=number))

    return single_rate(trial, enqueue)


def single_rate(trial: Trial, enqueue: Callable[[range], None]) -> Readings:
    count = trial.scaled(2_000)
    if not trial.is_baseline:
        return {"rate": enqueue_rate(trial, enqueue, count)}
    Product.objects.create(number=0)
    start = time.monotonic()
    for number in range(count):
        Product.objects.create(number=number)
    return {"rate": count / (time.monotonic() - start)}


def enqueue_rate(trial: Trial, enqueue: Callable[[range], None], count: int) -> float:
    warm_up = trial.numbers(10, must_run=False)
    numbers = trial.numbers(count, must_run=False)
    enqueue(warm_up)
    start = time.monotonic()
    enqueue(numbers)
    seconds = time.monotonic() - start
    if (stored := trial.contender.unfinished() - len(warm_up)) != count:
        raise TrialFailed(f"{count:,} jobs were enqueued, but {stored:,} are stored.")
    return count / seconds
