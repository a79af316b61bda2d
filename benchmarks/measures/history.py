"""What the history costs, and whether it stays within its bounds."""

import os
import time

from benchmarks.jobs import Nothing
from benchmarks.measure import Figure, Readings, at_least, at_most, measure
from benchmarks.measures.scale import drain_new_jobs
from benchmarks.trial import Trial, TrialFailed
from django_jobgroups.conf import conf
from django_jobgroups.history import metrics
from django_jobgroups.models import JobGroup

OFF = "history off"
SIZE = """
    SELECT sum(pg_total_relation_size(oid))::float / 1e6 FROM pg_class
    WHERE relkind = 'r' AND starts_with(relname, 'jobgroups_')
"""
BATCH = 20_000


@measure(Figure("rate", "jobs/s", [at_least(0.8, times=OFF)]), baseline=OFF, repeats=5)
def history(trial: Trial) -> Readings:
    """Drain, sync no-op jobs, with the history on and off."""
    if trial.is_baseline:
        os.environ["BENCHMARK_WITHOUT_HISTORY"] = "1"
    rate, rows = drain_new_jobs(trial, 100_000), trial.contender.count("jobgroups_attempt")
    if rows != (0 if trial.is_baseline else trial.scaled(100_000)):
        raise TrialFailed(f"The history has {rows:,} rows.")
    return {"rate": rate}


@measure(
    Figure("rate, with the producer", "jobs/s"),
    Figure("most rows in the history", "% of the limit", [at_most(150)]),
    Figure("tables at their largest", "MB"),
    Figure("the last quarter's peak", "% of the one before", [at_most(110)]),
)
def soak(trial: Trial) -> Readings:
    """Ten minutes at full speed."""
    trial.start_idle_workers()
    start, seconds = time.monotonic(), trial.scaled(600, minimum=8)
    enqueued, rows, sizes, look_at = 0, [], [], 0.0
    while (elapsed := time.monotonic() - start) < seconds:
        with JobGroup.objects.open() as group:
            enqueued += group.enqueue_many(Nothing() for _ in range(BATCH))
        trial.wait_until(lambda: JobGroup.objects.filter(finished_at=None).count() < 3, 0.05)
        if elapsed >= look_at:
            look_at += seconds / 60
            rows.append(trial.contender.count("jobgroups_attempt"))
            sizes.append(trial.database.execute(SIZE).fetchall()[0][0])
            print(f"{elapsed:4.0f} s: {rows[-1]:,} rows, {sizes[-1]:.0f} MB")
    trial.wait_until(lambda: not JobGroup.objects.filter(finished_at=None).exists(), 0.05)
    if (
        counted := sum(row.figures["succeeded"] for row in metrics.read(metrics.ALL_TIME))
    ) != enqueued + 1:
        raise TrialFailed(f"{enqueued + 1:,} jobs were enqueued, and {counted:,.0f} are counted.")
    quarter = len(sizes) // 4
    return {
        "rate, with the producer": enqueued / (time.monotonic() - start),
        "most rows in the history": 100 * max(rows) / conf().history_limit,
        "tables at their largest": max(sizes),
        "the last quarter's peak": 100
        * max(sizes[-quarter:])
        / max(sizes[-2 * quarter : -quarter]),
    }
