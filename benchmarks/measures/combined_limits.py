"""Several limits on a job, and keys that cannot go on."""

import time
from datetime import timedelta

import psutil

from benchmarks.jobs import NoOp, OfKey, OfTenant
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.measures.scale import memory_samples
from benchmarks.trial import Trial
from django_jobgroups import Limit, enqueue_many

BACKENDS = "SELECT pid FROM pg_stat_activity WHERE application_name ~ 'jobwork'"


@measure(
    Figure("rate", "jobs/s", [at_least(0.8, times="alone")]),
    Figure("first start", "s"),
    Figure("largest worker process", "MB", [at_most(1.25, times="alone")]),
    baseline="alone",
    repeats=3,
)
def healthy_key(trial: Trial) -> Readings:
    """One ordered key's jobs, beside 200,000 keys that wait behind a job that is due in an hour."""
    waiting = 0 if trial.is_baseline else trial.scaled(200_000)
    for run_after in (timedelta(hours=1), None):
        numbers = enumerate(trial.numbers(waiting, must_run=False))
        enqueue_many((OfKey(number=n, key=key) for key, n in numbers), run_after=run_after)
    trial.database.execute("CHECKPOINT")
    trial.start_worker()
    trial.wait_until(lambda: trial.contender.workers_are_up(1))
    healthy = trial.numbers(trial.scaled(3_000, minimum=200))
    with memory_samples(trial, trial.worker_processes, interval=1) as megabytes:
        enqueue_many((NoOp(number=n) for n in healthy), limit=Limit("last", ordered=True))
        enqueued_at = time.monotonic()
        trial.wait_for_runs(healthy)
    starts = trial.tally.start_times(healthy)
    return {
        "rate": (len(starts) - 1) / (starts[-1] - starts[0]),
        "first start": starts[0] - enqueued_at,
        "largest worker process": max(megabytes),
    }


@measure(
    Figure("rate", "jobs/s", [at_least(0.5, times="one limit")]), baseline="one limit", repeats=3
)
def two_limits(trial: Trial) -> Readings:
    """No-op jobs of 1,000 tenants with concurrency=5, and a shared key with room for all."""
    numbers, places = trial.numbers(trial.scaled(50_000)), None if trial.is_baseline else 5_000
    enqueue_many(OfTenant(number=n, tenant=n % 1_000, shared_places=places) for n in numbers)
    return {"rate": trial.drain(numbers)}


@measure(
    Figure("processor while it is full", "% of a core", [at_most(5)]),
    Figure("tenants served in one round", "%", [at_least(90)]),
    Figure("rate", "jobs/s"),
)
def full_shared_limit(trial: Trial) -> Readings:
    """10,000 tenants' keys behind a shared one with concurrency=2, which is full and then is not.

    The processor's time is the worker's and its database sessions' together.
    """

    def processor_seconds() -> float:
        backends = [psutil.Process(pid) for (pid,) in trial.database.execute(BACKENDS)]
        return sum(sum(each.cpu_times()[:2]) for each in [*trial.worker_processes(), *backends])

    # They stand for jobs that another worker is running.
    holders = [NoOp(number=0).enqueue(limit=Limit("crm")) for _ in range(2)]
    trial.database.execute("UPDATE jobgroups_job SET state = 'running'")
    tenants = trial.scaled(10_000, minimum=200)
    numbers = trial.numbers(3 * tenants, must_run=False)
    enqueue_many(OfTenant(number=n, tenant=n // 3, shared_places=2) for n in numbers)
    trial.start_worker()
    trial.wait_until(lambda: trial.contender.workers_are_up(1))
    time.sleep(trial.scaled(3))
    before, seconds = processor_seconds(), trial.scaled(20, minimum=3)
    time.sleep(seconds)
    share = 100 * (processor_seconds() - before) / seconds

    trial.database.execute(
        "DELETE FROM jobgroups_job WHERE id = ANY (%s)", [[h.pk for h in holders]]
    )
    trial.wait_for_any(tenants, numbers)
    trial.stop_workers()
    first = sorted((trial.tally.starts[n], n // 3) for n in numbers if trial.tally.runs[n])[
        :tenants
    ]
    return {
        "processor while it is full": share,
        "tenants served in one round": 100 * len({tenant for _, tenant in first}) / tenants,
        "rate": (tenants - 1) / (first[-1][0] - first[0][0]),
    }
