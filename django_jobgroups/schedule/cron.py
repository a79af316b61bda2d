"""The moments at which a cron expression fires in a time zone.

cronsim supplies wall-clock times, and they are placed on the time line here. Left to itself,
it fires a six-field expression twice in a repeated hour, and loses times in half-hour changes.
"""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import takewhile

from cronsim import CronSim, CronSimError

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
MINUTE = timedelta(minutes=1)
LARGEST_CLOCK_CHANGE = timedelta(hours=3)


class Cron:
    """A cron expression's times, in UTC, as Python compares those of one zone by wall clock."""

    def __init__(self, expression: str, zone: tzinfo) -> None:
        fields = NICKNAMES.get(expression.strip().lower(), expression).split()
        try:
            simulation = CronSim(" ".join(fields), datetime.now(UTC))
            next(simulation)
        except CronSimError as error:
            raise ValueError(_explain(expression, str(error))) from None
        except StopIteration:
            raise ValueError(f"The cron expression {expression!r} never fires.") from None
        self._zone = zone
        self._seconds = [timedelta(seconds=second) for second in sorted(simulation.seconds)]
        self._minutes = " ".join(fields[-5:])
        # As in cron itself, a wildcard minute or hour means an interval, not a time of day.
        self._is_interval = any(field.startswith("*") for field in fields[-5:-3])

    def next_after(self, after: datetime) -> datetime:
        return next(self._times(after))

    def latest_between(self, after: datetime, until: datetime) -> datetime | None:
        """The last time in the period. A long period costs no more than a short one."""
        earlier = CronSim(self._minutes, self._wall_time_up_to(until), reverse=True)
        start = next(self._moments(earlier, fold=0))
        times = self._times(max(after, start - MINUTE))
        return max(takewhile(lambda time: time <= until, times), default=None)

    def _times(self, after: datetime) -> Iterator[datetime]:
        start = self._wall_time_up_to(after)
        folds = (0, 1) if self._is_interval else (0,)
        passes = [self._moments(CronSim(self._minutes, start), fold) for fold in folds]
        for minute in heapq.merge(*passes):
            yield from (minute + second for second in self._seconds if minute + second > after)

    def _moments(self, wall_times: Iterator[datetime], fold: int) -> Iterator[datetime]:
        """A time of day that the clock skips moves to the end of the gap; an interval drops it."""
        for wall in wall_times:
            while not (self._is_interval or self._exists(wall)):
                wall += MINUTE
            if self._exists(wall):
                yield wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)

    def _exists(self, wall: datetime) -> bool:
        local = wall.replace(tzinfo=self._zone)
        return local == local.astimezone(UTC).astimezone(self._zone)

    def _wall_time_up_to(self, moment: datetime) -> datetime:
        """A wall time before any that could stand for the moment's minute, or a later one."""
        moment = moment.astimezone(UTC) - MINUTE
        return min(
            (moment + shift).astimezone(self._zone).replace(tzinfo=None) - shift
            for shift in (-LARGEST_CLOCK_CHANGE, LARGEST_CLOCK_CHANGE)
        )


def _explain(expression: str, error: str) -> str:
    field = error.removeprefix("Bad ").replace("-", " ")
    cause = f"its {field} is not valid" if error.startswith("Bad ") else "it needs five parts"
    return (
        f"{expression!r} is not a cron expression: {cause}. Give the minute, hour, day of month, "
        "month and day of week, as in 30 2 * * MON-FRI."
    )
