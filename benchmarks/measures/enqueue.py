"""How fast one producer enqueues, with no worker running."""

import time
from collections.abc import Callable

from benchmarks.measure import Figure, Readings, at_least, measure
from benchmarks.trial import Trial, TrialFailed

PEERS = ["pgqueuer", "procrastinate", "django-tasks-db"]


@measure(Figure("rate", "jobs/s", [at_least(1.5, times="pgqueuer")]), peers=PEERS, repeats=3)
def bulk_enqueue(trial: Trial) -> Readings:
    """Bulk enqueue."""
    count = max(trial.contender.backlog, 2_000)
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_many, trial.scaled(count))}


@measure(Figure("rate", "jobs/s", [at_least(1, times="procrastinate")]), peers=PEERS, repeats=3)
def single_enqueue(trial: Trial) -> Readings:
    """Single enqueue, one commit a job."""
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_each, trial.scaled(2_000))}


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
