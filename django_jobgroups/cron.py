"""The moments at which a cron expression fires in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
MINUTE = timedelta(minutes=1)


class Cron:
    """Slots are in UTC, because Python compares two times of one zone by their wall clocks."""

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        fields = NICKNAMES.get(expression.strip().lower(), expression).split()
        self._zone = zone
        # Given six fields, cronsim would fire twice in a repeated hour and never in a skipped one.
        self._minutes = " ".join(fields[-5:])
        try:
            simulation = CronSim(" ".join(fields), datetime.now(UTC))
            next(simulation)
        except CronSimError as error:
            raise ValueError(f"{expression!r} is not a cron expression: {error}.") from None
        except StopIteration:
            raise ValueError(f"The cron expression {expression!r} never fires.") from None
        self._seconds = sorted(simulation.seconds)

    def next_slot(self, after: datetime) -> datetime:
        return next(self._slots(after))

    def latest_slot(self, after: datetime, until: datetime) -> datetime | None:
        """The last slot in the period. A long period costs no more than a short one."""
        # Going backwards may miss a slot near a clock change, so it only finds where to start.
        earlier = CronSim(self._minutes, until.astimezone(self._zone), reverse=True)
        start = next(minute for minute in earlier if minute.astimezone(UTC) <= until)
        slots = self._slots(max(after, start.astimezone(UTC) - MINUTE))
        return max(takewhile(lambda slot: slot <= until, slots), default=None)

    def _slots(self, after: datetime) -> Iterator[datetime]:
        after = after.astimezone(UTC)
        for minute in CronSim(self._minutes, (after - MINUTE).astimezone(self._zone)):
            for second in self._seconds:
                if (slot := minute.astimezone(UTC) + timedelta(seconds=second)) > after:
                    yield slot
