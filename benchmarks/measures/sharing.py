"""How groups and queues share the workers: turns, slots and rate limits."""

import statistics
import time
from bisect import bisect_left

from benchmarks.contenders.jobgroups import has_state, sleeping_group
from benchmarks.jobs import NoOp, Sleep
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.models import JobGroup

SLOTS = 6
RATE_LIMIT = 200


@measure(Figure("time to complete", "s", [at_most(2)]))
def fair_turns(trial: Trial) -> Readings:
    """A new group of 30 behind a running group of 100,000 jobs of 10 ms."""
    backlog = trial.numbers(trial.scaled(100_000, minimum=2_000), must_run=False)
    sleeping_group(backlog, 0.01)
    trial.start_worker()
    trial.wait_for_runs(backlog[:100])
    start = time.monotonic()
    group = sleeping_group(trial.numbers(30), 0.01)
    end = trial.wait_until(lambda: has_state(group, "completed"), interval=0.01)
    return {"time to complete": end - start}


@measure(Figure("median pickup", "ms"), Figure("worst pickup", "ms", [at_most(1000)]))
def ungrouped(trial: Trial) -> Readings:
    """Jobs outside any group, among 5,000 active groups of 10 ms jobs."""
    backlog = trial.numbers(20 * trial.scaled(5_000, minimum=200), must_run=False)
    for first in backlog[::20]:
        sleeping_group(range(first, first + 20), 0.01)
    trial.start_worker()
    trial.wait_for_runs(backlog[:1])
    delays = []
    for number in trial.numbers(trial.scaled(20, minimum=5)):
        time.sleep(0.1)
        call = time.monotonic()
        NoOp(number=number).enqueue()
        trial.wait_for_runs(range(number, number + 1))
        delays.append(1000 * (trial.tally.starts[number] - call))
    return {"median pickup": statistics.median(delays), "worst pickup": max(delays)}


@measure(Figure("slots busy", "%", [at_least(95)]))
def max_concurrency(trial: Trial) -> Readings:
    """100 ms jobs in a group with max_concurrency=6, on two workers."""
    trial.start_idle_workers(2)
    numbers = trial.numbers(SLOTS * trial.scaled(50, minimum=10))
    with JobGroup.objects.open(max_concurrency=SLOTS) as group:
        group.enqueue_many(Sleep(number=number, seconds=0.1) for number in numbers)
    return slots_busy(trial, numbers)


def slots_busy(trial: Trial, numbers: range) -> Readings:
    trial.wait_for_runs(numbers)
    starts = sorted(trial.tally.start_times(numbers))
    ends = sorted(trial.tally.ends[number] for number in numbers)
    if any(start < end for start, end in zip(starts[SLOTS:], ends, strict=False)):
        raise TrialFailed(f"More than {SLOTS} jobs ran at once.")
    return {"slots busy": 100 * trial.tally.busy_threads(numbers) / SLOTS}


@measure(
    Figure("busiest second", "% of the limit", [at_most(110)]),
    Figure("rate", "% of the limit", [at_least(90)]),
    settings={"JOBGROUPS": {"RATE_LIMITS": {"throttled": f"{RATE_LIMIT}/s"}}},
)
def rate_limit(trial: Trial) -> Readings:
    """A backlog in a queue that is limited to 200 jobs a second, on two workers."""
    trial.start_idle_workers(2)
    numbers = trial.numbers(RATE_LIMIT * trial.scaled(6, minimum=2))
    with JobGroup.objects.open() as group:
        group.enqueue_many((NoOp(number=number) for number in numbers), queue="throttled")
    return shares_of_rate(trial, numbers, RATE_LIMIT)


def shares_of_rate(trial: Trial, numbers: range, limit: int) -> Readings:
    trial.wait_for_runs(numbers)
    starts = sorted(trial.tally.start_times(numbers))
    busiest = max(bisect_left(starts, start + 1) - index for index, start in enumerate(starts))
    rate = (len(starts) - 1) / (starts[-1] - starts[0])
    return {"busiest second": 100 * busiest / limit, "rate": 100 * rate / limit}
