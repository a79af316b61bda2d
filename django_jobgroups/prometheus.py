"""The queues' figures for Prometheus. Needs the ``prometheus`` extra."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import registry as prometheus_registry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from django_jobgroups.db import database
from django_jobgroups.history import metrics
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job import registry
from django_jobgroups.reports.queues import FIGURES, QueueStats, stats

__all__ = ["Collector"]

# Each is one of the stored bounds.
SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 100, 300, 1000, 4000, 15_000)
CLASS_LABELS = ("name", "queue")

Totals = dict[tuple[str, str], metrics.Figures]


class Collector(prometheus_registry.Collector):
    """Reads the figures from the database at each scrape, so every process gives the same."""

    def describe(self) -> list[Metric]:
        """The metrics with no samples, so that registering makes no query."""
        return [*_gauges({}), *_counters({}, set())]

    def collect(self) -> list[Metric]:
        connection = database.connection()
        was_connected = connection.connection is not None
        totals: Totals = defaultdict(metrics.Figures)
        try:
            queues = stats()["queues"]
            for row in metrics.read(metrics.ALL_TIME):
                totals[row.name, row.queue].update(row.figures)
        finally:
            if not was_connected:  # An exporter has a thread for each scrape, and no request's end.
                connection.close()
        defined = {
            (definition.options.name, definition.options.queue)
            for definition in list(registry.definitions.values())
            if not definition.is_abstract
        }
        return [*_gauges(queues), *_counters(totals, defined)]


def _gauges(queues: dict[str, QueueStats]) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("jobgroups_jobs", "Jobs by state.", labels=["queue", "state"])
    age = GaugeMetricFamily(
        "jobgroups_oldest_runnable_age_seconds",
        "How long the oldest runnable job has been due.",
        labels=["queue"],
    )
    workers = GaugeMetricFamily(
        "jobgroups_workers", "Live worker processes that serve the queue.", labels=["queue"]
    )
    for name, queue in queues.items():
        for state in FIGURES:
            jobs.add_metric([name, state], queue[state])
        age.add_metric([name], queue["oldest_runnable_age"] or 0)
        workers.add_metric([name], queue["workers"])
    yield from (jobs, age, workers)


def _counters(totals: Totals, defined: set[tuple[str, str]]) -> Iterator[Metric]:
    attempts = CounterMetricFamily(
        "jobgroups_attempts", "Attempts that have ended.", labels=[*CLASS_LABELS, "outcome"]
    )
    # Zeros too, or an alert would miss the first failure.
    for labels in sorted({*totals, *defined}):
        figures = totals.get(labels, metrics.Figures())
        for outcome in AttemptOutcome:
            attempts.add_metric([*labels, str(outcome)], figures[outcome])
    yield attempts
    yield _histogram("run", "Attempts' run times.", totals)
    yield _histogram("wait", "How long jobs were due before they started.", totals)


def _histogram(time: str, description: str, totals: Totals) -> Metric:
    family = HistogramMetricFamily(f"jobgroups_{time}_seconds", description, labels=CLASS_LABELS)
    for labels, figures in totals.items():
        below = list(accumulate(figures.buckets(time)))
        buckets = [(str(float(bound)), below[metrics.BOUNDS.index(bound)]) for bound in SECONDS]
        family.add_metric(labels, [*buckets, ("+Inf", below[-1])], figures[time])
    return family
