"""Enqueueing an entry's job: for its latest slot, or because somebody asks."""

from datetime import datetime

from django.db.models.functions import Now

from django_jobgroups.models import Schedule, ScheduleSlot
from django_jobgroups.recurrence.entries import Entry
from django_jobgroups.store import database, schedules
from django_jobgroups.utils.logs import logger


def fire(entry: Entry, state: schedules.State, since: datetime) -> datetime:
    """Under the entry's lock, deal with its slots after ``since``. Return when the next is."""
    slot, job_id = entry.slots.latest_slot(since, state.now), None
    if slot and state.enabled and (entry.overlap or not state.has_unfinished_job):
        job_id = entry.enqueue()
        logger.debug("The schedule entry %r enqueued job %d.", entry.name, job_id)
    next_slot = entry.slots.next_slot(slot or since)
    if slot or entry.is_stored or (entry.rule, since) != (state.rule, state.fired_until):
        due_at = next_slot if entry.is_stored else None
        schedules.advance(entry.name, entry.rule, slot or since, job_id, due_at)
    return next_slot


def run_now(entry: Entry) -> int:
    """Whether or not it is enabled, or its last job has finished. Return the job's id."""
    with database.atomic():
        job_id = entry.enqueue()
        if entry.is_stored:
            Schedule.objects.filter(name=entry.name).update(last_job_id=job_id)
        else:
            _change_slot(entry, last_job_id=job_id)
    return job_id


def switch(entry: Entry, enabled: bool) -> bool:
    """For an entry in the settings. Return whether anything has changed."""
    slots = ScheduleSlot.objects.filter(name=entry.name)
    if enabled:  # It makes up for no slot that it was off for.
        return bool(slots.filter(enabled=False).update(enabled=True, fired_until=Now()))
    was_on = not slots.filter(enabled=False).exists()
    _change_slot(entry, enabled=False)
    return was_on


def _change_slot(entry: Entry, **values: object) -> None:
    ScheduleSlot.objects.update_or_create(
        name=entry.name, defaults=values, create_defaults={"rule": entry.rule, **values}
    )
