"""What people do with schedule entries: list them, switch them, and run them now."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from operator import itemgetter
from typing import Any

from django.db.models.functions import Now
from django.utils import timezone

from django_jobgroups.db import database
from django_jobgroups.schedule.entries import Entry, settings_by_name
from django_jobgroups.schedule.firing import ADD_SETTING, SETTINGS, STORED, UNFINISHED_JOB_IDS
from django_jobgroups.schedule.models import Firing, Schedule, ScheduleSlot

NOTE_EXTRA_RUN = f"""
    UPDATE {{table}} SET last_job_id = %(job_id)s, earlier_job_ids = to_jsonb({UNFINISHED_JOB_IDS}),
           run_by_hand_at = clock_timestamp()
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
    return [
        Upcoming(
            name=entry.name,
            job=entry.job_name,
            cron=entry.expression,
            every=entry.every,
            timezone=entry.zone.key,
            next_run=next_run,
        )
        for next_run, entry, _firing in soonest(limit)
    ]


def soonest(limit: int | None) -> list[tuple[datetime, Entry, Firing]]:
    entries: list[tuple[Entry, Firing]] = [
        (entry, row) for entry, row in in_settings() if row.enabled and not row.error
    ]
    for stored in Schedule.objects.filter(enabled=True, error="").order_by("due_at")[:limit]:
        with suppress(TypeError, ValueError):
            entries.append((stored.entry(), stored))
    found = [(next_runs(entry, firing, 1)[0], entry, firing) for entry, firing in entries]
    return sorted(found, key=itemgetter(0))[:limit]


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


def run_now(entry: Entry, unless_run_since: datetime | None = None) -> int | None:
    """Enqueue the entry's job, even if it is off or its last one runs. Return the job's id.

    Return None instead if somebody has run it by hand since that moment.
    """
    with database.atomic():
        if not entry.is_stored:
            database.execute(ADD_SETTING, name=entry.name)
        model: Any = Schedule if entry.is_stored else ScheduleSlot
        rows = model.objects.filter(name=entry.name)
        rows.select_for_update(no_key=True).exists()
        if unless_run_since and rows.filter(run_by_hand_at__gt=unless_run_since).exists():
            return None
        job_id = entry.enqueue()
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
