"""Limits by key, and pauses."""

import time

from django.db import transaction

from benchmarks.contenders.jobgroups import JobGroups
from benchmarks.jobs import Compute, NoOp, OfKey, Sleep
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.measures.drain import drain
from benchmarks.measures.scale import drain_new_jobs, memory_samples
from benchmarks.measures.sharing import SLOTS, shares_of_rate, slots_busy
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups import Limit, controls, enqueue_many
from django_jobgroups.models import JobGroup

JOBS_A_KEY = 10
RATE = 50


@measure(
    Figure(
        "rate", "jobs/s", [at_least(1, times="pgqueuer"), at_least(10, times="dbos partitions")]
    ),
    peers=["pgqueuer", "dbos partitions"],
    repeats=3,
)
def ordered_keys(trial: Trial) -> Readings:
    """5,000 ordered keys of 10 no-op jobs, beside pgqueuer's plain ones."""
    if not isinstance(trial.contender, JobGroups):
        return drain(trial)
    return {"rate": drain_in_order(trial, trial.scaled(5_000))}


@measure(
    Figure("rate", "jobs/s", [at_least(0.8, times="5,000 keys")]),
    Figure("largest worker process", "MB", [at_most(1.25, times="5,000 keys")]),
    baseline="5,000 keys",
)
def many_keys(trial: Trial) -> Readings:
    """50,000 ordered keys of 10 no-op jobs."""
    with memory_samples(trial, trial.worker_processes, interval=1) as megabytes:
        rate = drain_in_order(trial, trial.scaled(5_000 if trial.is_baseline else 50_000))
    return {"rate": rate, "largest worker process": max(megabytes)}


@measure(
    Figure("rate", "jobs/s", [at_least(0.9, times="nothing waiting")]), baseline="nothing waiting"
)
def waiting_keys(trial: Trial) -> Readings:
    """Drain beside 1,000,000 jobs behind full, throttled and paused keys and a paused queue."""
    controls.pause(key="paused")
    controls.pause(queue="paused")
    full = Limit("full", concurrency=1)
    # It stands for a job that another worker is running.
    holder = NoOp(number=0).enqueue(limit=full)
    trial.database.execute("UPDATE jobgroups_job SET state = 'running' WHERE id = %s", [holder.pk])
    quarter = 0 if trial.is_baseline else trial.scaled(250_000)
    for limit in (full, Limit("throttled", rate="1/s"), Limit("paused"), None):
        jobs = (NoOp(number=number) for number in trial.numbers(quarter, must_run=False))
        enqueue_many(jobs, limit=limit, queue="default" if limit else "paused")
    trial.database.execute("CHECKPOINT")
    return {"rate": sorted(drain_new_jobs(trial, 100_000) for _ in range(5))[2]}


@measure(Figure("slots busy", "%", [at_least(90)]))
def key_concurrency(trial: Trial) -> Readings:
    """100 ms jobs of a key with concurrency=6, on two workers."""
    trial.start_idle_workers(2)
    numbers = trial.numbers(SLOTS * trial.scaled(50, minimum=10))
    jobs = (Sleep(number=number, seconds=0.1) for number in numbers)
    enqueue_many(jobs, limit=Limit("tenant", concurrency=SLOTS))
    return slots_busy(trial, numbers)


@measure(
    Figure("busiest second", "% of the limit", [at_most(110)]),
    Figure("rate", "% of the limit", [at_least(90)]),
    baseline="a queue's rate",
    settings={"JOBGROUPS": {"RATE_LIMITS": {"throttled": f"{RATE}/s"}}},
)
def key_rate(trial: Trial) -> Readings:
    """A key that is limited to 50 jobs a second, beside jobs that compute for 20 ms."""
    enqueue_many(Compute(seconds=0.02) for _ in range(10_000))
    numbers = trial.numbers(RATE * trial.scaled(8, minimum=2))
    jobs = (NoOp(number=number) for number in numbers)
    if trial.is_baseline:
        enqueue_many(jobs, queue="throttled")
    else:
        enqueue_many(jobs, limit=Limit("api", rate=f"{RATE}/s"))
    trial.start_worker()
    return shares_of_rate(trial, numbers, RATE)


@measure(Figure("time to finish", "s", [at_most(2)]))
def fair_tenants(trial: Trial) -> Readings:
    """A tenant's 30 jobs of 10 ms behind another's 100,000 in 10,000 groups."""
    backlog = trial.numbers(10 * trial.scaled(10_000, minimum=200), must_run=False)
    with transaction.atomic():
        for first in backlog[::10]:
            jobs = (Sleep(number=number, seconds=0.01) for number in range(first, first + 10))
            JobGroup.objects.create().enqueue_many(jobs, limit=Limit("large"))
    trial.start_worker()
    trial.wait_for_runs(backlog[:100])
    start, numbers = time.monotonic(), trial.numbers(30)
    enqueue_many((Sleep(number=number, seconds=0.01) for number in numbers), limit=Limit("small"))
    trial.wait_for_runs(numbers)
    return {"time to finish": time.monotonic() - start}


def drain_in_order(trial: Trial, keys: int) -> float:
    numbers = trial.numbers(JOBS_A_KEY * keys)
    enqueue_many(OfKey(number=number, key=number % keys) for number in numbers)
    rate = trial.drain(numbers)
    starts = trial.tally.start_times(numbers)
    if any(later < earlier for earlier, later in zip(starts, starts[keys:], strict=False)):
        raise TrialFailed("A key's jobs ran out of order.")
    return rate
