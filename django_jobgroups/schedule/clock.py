"""Letting time pass for the queue in a test, by moving back every time that it waits for."""

from datetime import UTC, datetime, timedelta

from django_jobgroups.db import database
from django_jobgroups.db.sql import loadable
from django_jobgroups.schedule.firing import Scheduler
from django_jobgroups.schedule.models import ScheduleSlot

# By table, the times that something waits for, and when each still counts.
AWAITED = {
    "job": {"run_after": "state = 'scheduled'", "expires_at": "state <> 'running'"},
    "group": {"cancel_at": "state = 'active'"},
    "pause": {"until": "true"},
    "stored_schedule": {"due_at": "enabled"},
}
OTHER_TIMES = {
    "job": ["unknown_since"],
    "callback": ["run_at"],
    "schedule": ["fired_until"],
    "stored_schedule": ["fired_until"],
}

_NEXT_OF_EACH = ", ".join(
    f"(SELECT min({column}) FROM jobgroups_{table} WHERE {condition} AND {column} > %(since)s)"
    for table, columns in AWAITED.items()
    for column, condition in columns.items()
)
NEXT_EVENT = f"SELECT date_part('epoch', {loadable(f'least({_NEXT_OF_EACH})')})"


def _moving(table: str) -> str:
    columns = [*AWAITED.get(table, ()), *OTHER_TIMES.get(table, ())]
    changes = (f"{each} = {each} - %(seconds)s::float * interval '1 second'" for each in columns)
    return f"UPDATE jobgroups_{table} SET {', '.join(changes)}"


MOVES = [_moving(table) for table in AWAITED | OTHER_TIMES]

# A cron needs to know how much has passed in all. That is kept in a row whose name no entry can
# have, so it ends with the test's data.
_TOTAL = ""


class Clock:
    def __init__(self) -> None:
        seconds = ScheduleSlot.objects.filter(name=_TOTAL).values_list("rule", flat=True).first()
        self._passed = timedelta(seconds=float(seconds or 0))
        self._fired_at = database.now()
        self._next_firing: datetime | None = None

    def fire_schedules(self) -> None:
        self._fired_at = database.now()
        self._next_firing = Scheduler(ahead=self._passed).fire_all()

    def until_next_event(self) -> timedelta | None:
        """Zero if something has come due since the schedules were fired."""
        [(at,)] = database.execute(NEXT_EVENT, since=self._fired_at)
        times = [*filter(None, [self._next_firing, at and datetime.fromtimestamp(at, UTC)])]
        return max(timedelta(0), min(times) - database.now()) if times else None

    def move(self, span: timedelta) -> None:
        self._passed += span
        database.execute_all(MOVES, seconds=span.total_seconds())
        total = {"rule": str(self._passed.total_seconds())}
        ScheduleSlot.objects.update_or_create(name=_TOTAL, defaults=total)
