"""What people do with schedule entries: list them, switch them, and run them now."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice

from django.db.models.functions import Now
from django.utils import timezone

from django_jobgroups.db import database
from django_jobgroups.schedule.entries import Entry, settings_by_name
from django_jobgroups.schedule.firing import ADD_SETTING, SETTINGS, STORED, UNFINISHED_JOB_IDS
from django_jobgroups.schedule.models import Firing, Schedule, ScheduleSlot

NOTE_EXTRA_RUN = f"""
    UPDATE {{table}} SET last_job_id = %(job_id)s, earlier_job_ids = to_jsonb({UNFINISHED_JOB_IDS})
    WHERE name = %(name)s
"""


@dataclass(frozen=True, kw_only=True)
class Upcoming:
    name: str
    job: str
    cron: str
    every: timedelta | None
    timezone: str
    next_run: datetime


def upcoming(limit: int | None = None) -> list[Upcoming]:
    """Each entry that is enabled and not broken, with its next time, soonest first."""
    entries: list[tuple[Entry, Firing]] = [
        (entry, row) for entry, row in in_settings() if row.enabled and not row.error
    ]
    for stored in Schedule.objects.filter(enabled=True, error="").order_by("due_at")[:limit]:
        with suppress(TypeError, ValueError):
            entries.append((stored.entry(), stored))
    found = (
        Upcoming(
            name=entry.name,
            job=entry.job_name,
            cron=entry.expression,
            every=entry.every,
            timezone=entry.zone.key,
            next_run=next_runs(entry, firing, 1)[0],
        )
        for entry, firing in entries
    )
    return sorted(found, key=lambda entry: entry.next_run)[:limit]


def in_settings() -> Iterator[tuple[Entry, ScheduleSlot]]:
    named = settings_by_name()
    rows = ScheduleSlot.objects.in_bulk(named)
    for name, setting in named.items():
        with suppress(TypeError, ValueError):  # The system checks report these.
            yield (
                Entry(name, setting),
                rows.get(name) or ScheduleSlot(name=name, rule="", error=""),
            )


def next_runs(entry: Entry, firing: Firing, count: int) -> list[datetime]:
    return list(islice(_times_from_now(entry, firing), count))


def _times_from_now(entry: Entry, firing: Firing) -> Iterator[datetime]:
    moment = now = datetime.now(UTC)
    if entry.every and firing.rule == entry.rule:
        last = firing.fired_until
        if timezone.is_naive(last):
            last = timezone.make_aware(last, timezone.get_default_timezone())
        moment = entry.times.latest_between(last, now) or last
    while True:
        yield (moment := entry.times.next_after(moment))


def run_now(entry: Entry) -> int:
    """Enqueue the entry's job, even if it is off or its last one runs. Return the job's id."""
    with database.atomic():
        job_id = entry.enqueue()
        if not entry.is_stored:
            database.execute(ADD_SETTING, name=entry.name)
        sql = NOTE_EXTRA_RUN.format(table=(STORED if entry.is_stored else SETTINGS).table)
        database.execute(sql, name=entry.name, job_id=job_id)
    return job_id


def switch(entry: Entry, enabled: bool) -> bool:
    """Switch an entry in the settings on or off. Return whether anything has changed."""
    rows = ScheduleSlot.objects.filter(name=entry.name)
    if enabled:  # It makes up for no time that it was off for.
        return bool(rows.filter(enabled=False).update(enabled=True, fired_until=Now()))
    was_on = not rows.filter(enabled=False).exists()
    ScheduleSlot.objects.update_or_create(name=entry.name, defaults={"enabled": False})
    return was_on
