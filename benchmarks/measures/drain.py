"""How fast workers get through jobs that are already enqueued."""

from benchmarks.contenders.jobgroups import JobGroups, sleeping_group
from benchmarks.measure import Figure, Readings, at_least, measure
from benchmarks.trial import Trial, TrialFailed


@measure(
    Figure(
        "rate",
        "jobs/s",
        [at_least(4, times="pgqueuer"), at_least(1, times="pgqueuer coroutines")],
    ),
    Figure("WAL, enqueue to finish", "bytes a job"),
    peers=["pgqueuer", "pgqueuer coroutines", "procrastinate", "django-tasks-db"],
    repeats=3,
)
def drain(trial: Trial) -> Readings:
    """Drain, sync no-op jobs."""
    numbers = trial.numbers(trial.scaled(trial.contender.backlog))
    before = wal_position(trial)
    trial.contender.enqueue_many(numbers)
    rate = trial.drain(numbers)
    return {"rate": rate, "WAL, enqueue to finish": (wal_position(trial) - before) / len(numbers)}


@measure(
    Figure("rate", "jobs/s", [at_least(3, times="django-tasks-db")]),
    peers=["django-tasks-db"],
    repeats=3,
)
def groups_of_five(trial: Trial) -> Readings:
    """2,000 groups of 5 jobs and a completion job, beside the peer's ordinary jobs.

    The completion jobs count as jobs.
    """
    if not isinstance(trial.contender, JobGroups):
        return drain(trial)
    numbers = trial.numbers(6 * trial.scaled(2_000))
    groups = [(range(first, first + 5), first + 5) for first in numbers[::6]]
    for members, callback in groups:
        trial.contender.enqueue_with_callback(members, callback)
    rate = trial.drain(numbers)
    for members, callback in groups:
        if trial.tally.starts[callback] < max(trial.tally.start_times(members)):
            raise TrialFailed("A completion job ran before a member.")
    return {"rate": rate}


@measure(Figure("threads busy", "%", [at_least(95)]))
def busy_threads(trial: Trial) -> Readings:
    """20 ms jobs on two workers of 16 threads each."""
    trial.start_idle_workers(2, "--threads=16")
    numbers = trial.numbers(trial.scaled(8_000))
    sleeping_group(numbers, 0.02)
    trial.wait_for_runs(numbers)
    return {"threads busy": 100 * trial.tally.busy_threads(numbers) / 32}


def wal_position(trial: Trial) -> int:
    [(position,)] = trial.database.execute("SELECT pg_current_wal_insert_lsn() - '0/0'")
    return int(position)
