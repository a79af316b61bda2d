"""Counts and times by period, job name and queue.

Whatever records attempts inserts a few tally rows, so no row is hot. Maintenance adds those to the
metrics of each span of time, and a reader adds the ones that are still left.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import IN_CHUNK, Sweep
from django_jobgroups.history.outcomes import ERRORS, AttemptOutcome

# In seconds. A long period is read from few rows, and the running totals only rise.
MINUTE, HALF_HOUR, HALF_DAY, ALL_TIME = SPANS = 60, 1800, 43_200, 0


class Period(NamedTuple):
    span: int  # Of one step, in seconds.
    steps: int


PERIODS = {
    "hour": Period(MINUTE, 60),
    "day": Period(HALF_HOUR, 48),
    "month": Period(HALF_DAY, 60),
}

# The bounds of the histograms' buckets, in seconds, from 10 µs to three months. They are stored by
# position, so they must not change.
BOUNDS = [
    float(f"{digits}e{power}")
    for power in range(-5, 7)
    for digits in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
]

# A row's figures have these keys: each outcome, "run" and "wait" for the sums of the times, and
# "run 12" or "wait 7" for the buckets.
_FIGURES = """
    SELECT span, start, name, queue, jsonb_object_agg(key, value) AS figures FROM (
        SELECT span, to_timestamp(coalesce(
                   floor(date_part('epoch', finished_at) / nullif(span, 0)) * span, 0
               )) AS start, name, queue, key, sum(value) AS value
        FROM {tallies}, unnest({spans}) AS span, LATERAL (VALUES
            (outcome, attempts::float), ('run', run), ('wait', wait),
            ('run ' || run_bucket, attempts), ('wait ' || wait_bucket, attempts)
        ) AS figure (key, value)
        WHERE key IS NOT NULL AND value IS NOT NULL GROUP BY 1, 2, 3, 4, 5
    ) AS summed GROUP BY 1, 2, 3, 4
"""

_ADD_UP = f"""
    changed AS (DELETE FROM jobgroups_tally WHERE {IN_CHUNK} RETURNING *),
    added AS (
        INSERT INTO jobgroups_metric AS metric (span, start, name, queue, figures)
        {_FIGURES.format(tallies="changed", spans=f"ARRAY {list(SPANS)}")}
        ON CONFLICT (span, start, name, queue) DO UPDATE SET figures = metric.figures || (
            SELECT jsonb_object_agg(key, value::float + coalesce((metric.figures -> key)::float, 0))
            FROM jsonb_each(excluded.figures)
        )
    )
"""

# One worker at a time, since two could deadlock on the rows that they add to.
_IS_ALONE = "(SELECT pg_try_advisory_xact_lock(1785684586, 0))"

FOLD = Sweep(
    purpose="add up tally",
    table="jobgroups_tally",
    condition=_IS_ALONE,
    order="id",
    changes=_ADD_UP,
)

_IS_OVER = [
    f"span = {span} AND start < {NOW} - interval '{span * (steps + 1)} s'"
    for span, steps in PERIODS.values()
]
# The totals of a name and queue go with the last of their other rows.
_IS_UNUSED = f"""
    span = {ALL_TIME} AND {_IS_ALONE}
    AND (name, queue) NOT IN (SELECT name, queue FROM jobgroups_metric WHERE span = {HALF_DAY})
"""

DROP_OLD = [
    Sweep(purpose="delete metric", table="jobgroups_metric", condition=condition, order="start")
    for condition in (*_IS_OVER, _IS_UNUSED)
]

READ = f"""
    SELECT date_part('epoch', start), name, queue, figures::text FROM (
        SELECT span, start, name, queue, figures FROM jobgroups_metric WHERE span = %(span)s
        UNION ALL {_FIGURES.format(tallies="jobgroups_tally", spans="ARRAY [%(span)s]")}
    ) AS metric
    WHERE start >= to_timestamp(%(since)s)
"""

_decode = msgspec.json.Decoder(dict[str, float]).decode


class Row(NamedTuple):
    start: float  # In seconds since the epoch.
    name: str
    queue: str
    figures: dict[str, float]


class Figures(Counter[str]):
    """The sum of some rows' figures."""

    def buckets(self, time: str) -> list[float]:
        """How many of the "run" or "wait" times were below each bound, and over the one before."""
        return [self[f"{time} {position}"] for position in range(len(BOUNDS) + 1)]

    def quantile(self, time: str, share: float) -> float | None:
        counts = self.buckets(time)
        left = share * sum(counts)
        for count, low, high in zip(counts, [0, *BOUNDS], [*BOUNDS, BOUNDS[-1]], strict=True):
            if count and left <= count:
                return low + (high - low) * left / count
            left -= count
        return None


def bucket_of(seconds: str) -> str:
    return f"width_bucket({seconds}, ARRAY {BOUNDS}::float[])"


def read(span: int, since: float = 0) -> list[Row]:
    """The metrics of one span. A period can have two rows for one name and queue."""
    rows = database.execute(READ, INDEXES_ONLY, span=span, since=since)
    return [Row(start, name, queue, _decode(figures)) for start, name, queue, figures in rows]


def names() -> list[str]:
    """The names of the jobs that have had attempts in the last month."""
    sql = f"SELECT DISTINCT name FROM jobgroups_metric WHERE span = {ALL_TIME}"
    return [name for (name,) in database.execute(sql, INDEXES_ONLY)]


@dataclass(frozen=True)
class Trends:
    steps: dict[datetime, Figures]  # By their starts. The last is under way.
    by_name: dict[str, Figures]


def trends_of(period: Period, only_name: str = "") -> Trends:
    first = (database.now().timestamp() // period.span - period.steps + 1) * period.span
    steps = {first + number * period.span: Figures() for number in range(period.steps)}
    by_name = defaultdict[str, Figures](Figures)
    for start, name, _, figures in read(period.span, since=first):
        if start in steps and name == (only_name or name):
            steps[start].update(figures)
            by_name[name].update(figures)
    return Trends({datetime.fromtimestamp(s, UTC): each for s, each in steps.items()}, by_name)


def attempts_in(figures: Figures) -> int:
    return round(sum(figures[outcome] for outcome in AttemptOutcome))


def error_rate(figures: Figures) -> float | None:
    """The share of errors among the attempts that came to a success or an error."""
    errors = sum(figures[outcome] for outcome in ERRORS)
    decided = errors + figures[AttemptOutcome.SUCCEEDED]
    return errors / decided if decided else None
