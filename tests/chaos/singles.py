"""Schedules, debouncing and jobs that start at most once, which go on beside the groups."""

from datetime import timedelta

from django.db import transaction

from django_jobgroups.models import Schedule
from django_jobgroups.schedule import operating
from tests.chaos import tenants
from tests.chaos.jobs import Debounced, Once, WriteAsTenant
from tests.chaos.models import Mark

TICK = "tests.chaos.jobs.single.Tick"
SECOND = timedelta(seconds=1)


def start_schedules() -> None:
    """One more is in the settings."""
    entries: dict[str, dict[str, object]] = {
        "cron": {"cron": "*/2 * * * * *"},
        "edited": {"every": 2 * SECOND},
        "no overlap": {"every": SECOND, "overlap": False},
    }
    for name, fields in entries.items():
        Schedule.objects.create(name=name, job=TICK, arguments={"entry": name}, **fields)
    Schedule.objects.bulk_create([Schedule(name="broken", job="gone", every=SECOND)])


def stop_schedules() -> None:
    Schedule.objects.update(enabled=False)
    for entry, _ in operating.in_settings():
        operating.switch(entry, enabled=False)


def add(number: int) -> None:
    """Called after each group."""
    with transaction.atomic():
        key = f"shop:{number // 10}"
        # The second always replaces the first. The first may replace an earlier call's.
        for version in (2 * number, 2 * number + 1):
            job = Debounced(key=key, version=version)
            job.enqueue(unique_key=key, run_after=0.3 * SECOND, replace=True)
            Mark.objects.create(kind="version asked", name=key, number=version)
        if number % 3 == 0:
            Mark.objects.create(kind="once", number=Once().enqueue().pk)
    for owner in tenants.TENANTS:
        with tenants.acting_for(owner):
            WriteAsTenant(owner=owner).enqueue()
    if number % 30 == 0:
        Schedule.objects.filter(name="edited").update(every=(1 + number // 30 % 2) * SECOND)
