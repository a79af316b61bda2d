"""How soon a waiting worker reacts, and what its waiting costs."""

import random
import re
import statistics
import time

from benchmarks.measure import Figure, Readings, at_most, measure
from benchmarks.trial import Trial, TrialFailed


@measure(
    Figure("p50", "ms", [at_most(1, times="pgqueuer")]),
    Figure("p99", "ms", [at_most(1, times="pgqueuer")]),
    peers=["pgqueuer", "procrastinate", "django-tasks-db"],
    repeats=3,
)
def pickup(trial: Trial) -> Readings:
    """Idle pickup, from the call to enqueue to the job's start."""
    trial.start_idle_workers()
    numbers = trial.numbers(trial.scaled(200, minimum=10))
    # Uneven pauses keep the jobs out of step with any timer in the worker.
    pauses = random.Random(0)
    calls = []
    for number in numbers:
        time.sleep(pauses.uniform(0.01, 0.03))
        calls.append(time.monotonic())
        trial.contender.enqueue_each(range(number, number + 1))
    trial.wait_for_commit(numbers)
    starts = trial.tally.start_times(numbers)
    delays = [1000 * (start - call) for call, start in zip(calls, starts, strict=True)]
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {"p50": percentiles[49], "p99": percentiles[98]}


@measure(
    Figure("time", "s", [at_most(1 / 20, times="celery")]),
    peers=["celery"],
    repeats=3,
)
def completion(trial: Trial) -> Readings:
    """5,000 jobs, then a completion job, enqueueing included."""
    trial.start_idle_workers()
    numbers = trial.numbers(trial.scaled(5_000) + 1)
    members, callback = numbers[:-1], numbers[-1]
    start = time.monotonic()
    trial.contender.enqueue_with_callback(members, callback)
    end = trial.wait_for_commit(numbers)
    if trial.tally.starts[callback] < max(trial.tally.start_times(members)):
        raise TrialFailed("The completion job ran before a member.")
    return {"time": end - start}


LOAD_SCHEDULES = """
    INSERT INTO jobgroups_stored_schedule (
        name, job, cron, timezone, arguments, queue, overlap, rule, due_at
    )
    SELECT n, 'Report', '@daily', '', '{}', '', true, '@DAILY UTC', now() + interval '1 hour'
    FROM generate_series(1, %s) AS n
"""


@measure(
    Figure("processor", "% of a core", [at_most(1)]),
    Figure("round trips", "a second", [at_most(5)]),
    baseline="no schedules",
)
def idle(trial: Trial) -> Readings:
    """An idle worker, beside 50,000 schedules in the database.

    The server's log counts the round trips, BEGIN and COMMIT too. Its statistics would lag by
    seconds and include autovacuum.
    """

    def processor_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in trial.worker_processes())

    if not trial.is_baseline:
        trial.database.execute(LOAD_SCHEDULES, [trial.scaled(50_000)])
    trial.database.execute("ALTER DATABASE benchmark SET log_statement = 'all'")
    trial.start_idle_workers()
    time.sleep(1)
    seconds = trial.scaled(10, minimum=3)
    with trial.server_log.open() as log:
        if not count_statements(log.read()):
            raise TrialFailed(f"The server logs no statements to {trial.server_log}.")
        before = processor_seconds()
        time.sleep(seconds)
        return {
            "processor": 100 * (processor_seconds() - before) / seconds,
            "round trips": count_statements(log.read()) / seconds,
        }


def count_statements(log: str) -> int:
    return len(re.findall(r"LOG:  (?:statement:|execute )", log))
