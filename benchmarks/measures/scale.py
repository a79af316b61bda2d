"""Whether the drain rate holds when the table is large or cannot be vacuumed."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta

import psutil
import psycopg
from django.db import transaction

from benchmarks.jobs import Fail, NoOp
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups import enqueue_many
from django_jobgroups.models import JobGroup, JobRecord

FLAT_MEMORY = [at_most(100), at_most(1.25, times="100,000 jobs")]


@measure(
    Figure("rate", "jobs/s", [at_least(0.8, times="100,000 jobs")]),
    Figure("producer's memory", "MB", FLAT_MEMORY),
    Figure("largest worker process", "MB", FLAT_MEMORY),
    baseline="100,000 jobs",
    settings={"DEBUG": True},
)
def million(trial: Trial) -> Readings:
    """1,000,000 jobs in a group, with DEBUG on."""
    numbers = trial.numbers(trial.scaled(100_000 if trial.is_baseline else 1_000_000))
    with memory_samples(trial, lambda: [psutil.Process()]) as producer:
        trial.contender.enqueue_many(numbers)
    with memory_samples(trial, trial.worker_processes) as worker:
        rate = trial.drain(numbers)
    return {
        "rate": rate,
        "producer's memory": max(producer),
        "largest worker process": max(worker),
    }


@measure(
    Figure("before ANALYZE", "jobs/s", [at_least(0.8, times="nothing ahead")]),
    Figure("after ANALYZE", "jobs/s", [at_least(0.8, times="nothing ahead")]),
    baseline="nothing ahead",
    repeats=3,
)
def obstacles(trial: Trial) -> Readings:
    """Drain behind 1,000,000 blocked, failed and future jobs of higher priority."""
    # Autovacuum would analyze the table at a moment of its own choosing.
    trial.database.execute(f"ALTER TABLE {JobRecord._meta.db_table} SET (autovacuum_enabled = off)")
    third = 0 if trial.is_baseline else trial.scaled(1_000_000) // 3
    blocked, future = trial.numbers(third, must_run=False), trial.numbers(third, must_run=False)
    if third:
        add_failed_jobs(trial, third, priority=10)
        with JobGroup.objects.open(blocked=True) as group:
            group.enqueue_many((NoOp(number=number) for number in blocked), priority=10)
        enqueue_many(
            (NoOp(number=number) for number in future), priority=10, run_after=timedelta(days=1)
        )
    trial.database.execute("CHECKPOINT")  # Or the first drain shares the disk with the set-up.
    before = drain_new_jobs(trial, 100_000)
    trial.database.execute("ANALYZE")
    after = drain_new_jobs(trial, 100_000)
    if trial.tally.start_times(blocked) or trial.tally.start_times(future):
        raise TrialFailed("A blocked or future job ran.")
    return {"before ANALYZE": before, "after ANALYZE": after}


@measure(
    Figure("rate", "jobs/s", [at_least(1 / 3, times="no snapshot"), at_least(1, times="pgqueuer")]),
    baseline="no snapshot",
    peers=["pgqueuer"],
)
def old_snapshot(trial: Trial) -> Readings:
    """Drain 200,000 jobs while another connection holds an old snapshot."""
    with psycopg.connect(os.environ["BENCHMARK_DATABASE_URL"]) as reader:
        if not trial.is_baseline:
            reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            reader.execute("SELECT count(*) FROM pg_class")
        return {"rate": drain_new_jobs(trial, 200_000)}


@measure(
    Figure("rate", "jobs/s", [at_least(0.8, times="no backlog")]),
    baseline="no backlog",
    repeats=3,
    settings={"JOBGROUPS": {"RATE_LIMITS": {"throttled": "50/s"}}},
)
def throttled_backlog(trial: Trial) -> Readings:
    """Drain beside 200,000 jobs in a queue that is limited to 50 a second."""
    if not trial.is_baseline:
        backlog = trial.numbers(trial.scaled(200_000), must_run=False)
        with JobGroup.objects.open() as group:
            group.enqueue_many((NoOp(number=number) for number in backlog), queue="throttled")
    return {"rate": drain_new_jobs(trial, 100_000)}


@measure(
    Figure("CPU", "µs a job", [at_most(1.5, times="20,000 groups")]),
    Figure("largest worker process", "MB", [at_most(1.25, times="20,000 groups")]),
    baseline="20,000 groups",
)
def many_groups(trial: Trial) -> Readings:
    """Drain 200,000 open groups of one job each."""
    numbers = trial.numbers(trial.scaled(20_000 if trial.is_baseline else 200_000))
    with transaction.atomic():
        for number in numbers:
            JobGroup.objects.create().enqueue(NoOp(number=number))
    trial.start_worker()
    trial.wait_for_runs(numbers[:1])
    before = cpu_seconds(trial)
    with memory_samples(trial, trial.worker_processes) as megabytes:
        trial.wait_for_commit(numbers)
    return {
        "CPU": 1e6 * (cpu_seconds(trial) - before) / len(numbers),
        "largest worker process": max(megabytes),
    }


def cpu_seconds(trial: Trial) -> float:
    """Those of the workers and of their connections' server processes."""
    backends = "SELECT pid FROM pg_stat_activity WHERE application_name ~ 'jobworker'"
    servers = [psutil.Process(pid) for (pid,) in trial.database.execute(backends)]
    return sum(sum(process.cpu_times()[:2]) for process in trial.worker_processes() + servers)


def drain_new_jobs(trial: Trial, count: int) -> float:
    numbers = trial.numbers(trial.scaled(count))
    trial.contender.enqueue_many(numbers)
    return trial.drain(numbers)


def add_failed_jobs(trial: Trial, count: int, priority: int) -> None:
    """Let one job fail and copy its row: failing each in turn would take minutes."""
    Fail(number=trial.numbers(1)[0]).enqueue(priority=priority)
    trial.start_worker()
    trial.wait_until(JobRecord.objects.filter(failed_at__isnull=False).exists, interval=0.05)
    trial.stop_workers()
    table = JobRecord._meta.db_table
    fields = [field for field in JobRecord._meta.fields if not field.primary_key]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    trial.database.execute(
        f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {table}, generate_series(2, %s)",
        [count],
    )


@contextmanager
def memory_samples(
    trial: Trial, processes: Callable[[], list[psutil.Process]], interval: float = 0.1
) -> Iterator[list[float]]:
    """Sample each process's resident megabytes, leaving out the tally."""
    samples: list[float] = []
    done = threading.Event()

    def sample() -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                for process in processes():
                    maps = [m for m in process.memory_maps() if m.path != str(trial.tally.path)]
                    samples.append(sum(m.rss for m in maps) / 1e6)
            if done.wait(interval):
                return

    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampling.result()
