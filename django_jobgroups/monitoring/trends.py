"""The metrics of the last hour, day or month: over time, and by job name."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from django_jobgroups.store import schedules
from django_jobgroups.store.history import metrics
from django_jobgroups.store.history.metrics import Figures
from django_jobgroups.store.types import AttemptOutcome


class Period(NamedTuple):
    span: int  # Of one step, in seconds.
    steps: int


PERIODS = {
    "hour": Period(metrics.MINUTE, 60),
    "day": Period(metrics.HALF_HOUR, 48),
    "month": Period(metrics.HALF_DAY, 60),
}


@dataclass(frozen=True)
class Trends:
    steps: dict[datetime, Figures]  # By their starts. The last is under way.
    by_name: dict[str, Figures]


def trends_of(period: Period) -> Trends:
    first = (schedules.now().timestamp() // period.span - period.steps + 1) * period.span
    steps = {first + number * period.span: Figures() for number in range(period.steps)}
    by_name = defaultdict[str, Figures](Figures)
    for start, name, _, figures in metrics.read(period.span, since=first):
        if start in steps:
            steps[start].update(figures)
            by_name[name].update(figures)
    return Trends({datetime.fromtimestamp(s, UTC): each for s, each in steps.items()}, by_name)


def attempts_in(figures: Figures) -> int:
    return round(sum(figures[outcome] for outcome in AttemptOutcome))


def error_rate(figures: Figures) -> float | None:
    """Among the attempts that came to a success or an error."""
    errors = figures[AttemptOutcome.ERRORED] + figures[AttemptOutcome.FAILED]
    decided = errors + figures[AttemptOutcome.SUCCEEDED]
    return errors / decided if decided else None
