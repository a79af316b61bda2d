"""How fast one producer enqueues, with no worker running."""

import time
from collections import defaultdict
from collections.abc import Callable
from operator import truediv
from statistics import median

from benchmarks.contenders.jobgroups import AS_TASK_BACKEND
from benchmarks.jobs import NoOp
from benchmarks.measure import Figure, Readings, at_least, measure
from benchmarks.measures.real_jobs import expect_rows
from benchmarks.models import Product
from benchmarks.tasks import no_op
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.models import JobGroup

PEERS = ["pgqueuer", "procrastinate", "django-tasks-db"]
SINGLE = Figure("rate", "jobs/s", [at_least(1, times=peer) for peer in PEERS[1:]])
OF_CREATE = "% of the rate of create()"
IN_A_TURN = 50


@measure(Figure("rate", "jobs/s", [at_least(1.5, times="pgqueuer")]), peers=PEERS, repeats=3)
def bulk_enqueue(trial: Trial) -> Readings:
    """Bulk enqueue."""
    count = max(trial.contender.backlog, 2_000)
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_many, trial.scaled(count))}


@measure(SINGLE, peers=PEERS, repeats=5)
def single_enqueue(trial: Trial) -> Readings:
    """Single enqueue, one commit a job."""
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_each, trial.scaled(2_000))}


@measure(SINGLE, peers=PEERS[1:], repeats=5, settings=AS_TASK_BACKEND)
def single_task(trial: Trial) -> Readings:
    """Single enqueue, one commit a task."""
    return {"rate": enqueue_rate(trial, trial.contender.enqueue_tasks, trial.scaled(2_000))}


@measure(
    Figure("job", OF_CREATE, [at_least(80)]),
    Figure("task", OF_CREATE),
    Figure("member of a group", OF_CREATE),
    repeats=3,
    settings=AS_TASK_BACKEND,
)
def beside_create(trial: Trial) -> Readings:
    """Single enqueues, in short turns with an ORM create(), so that a slow spell hits all."""
    group, turns = JobGroup.objects.create(), trial.scaled(60)
    writes: dict[str, Callable[[int], object]] = {
        "create": lambda number: Product.objects.create(number=number),
        "job": lambda number: NoOp(number=number).enqueue(),
        "task": no_op.enqueue,
        "member of a group": lambda number: group.enqueue(NoOp(number=number)),
    }
    seconds = defaultdict(list)
    for _ in range(turns):
        for name, write in writes.items():
            start = time.monotonic()
            for number in range(IN_A_TURN):
                write(number)
            seconds[name].append(time.monotonic() - start)
    expect_rows(trial, "jobgroups_job", 3 * turns * IN_A_TURN)
    create = seconds.pop("create")
    return {name: 100 * median(map(truediv, create, own)) for name, own in seconds.items()}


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
