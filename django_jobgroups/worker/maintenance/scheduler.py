"""Firing the schedule. Every worker tries each slot, and the database lets one of them."""

import time
from contextvars import copy_context
from datetime import UTC, datetime, timedelta

from django.db.models.functions import Now

from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.models import Schedule
from django_jobgroups.recurrence.entries import Entry, settings_by_name
from django_jobgroups.schedule.firing import fire
from django_jobgroups.store import database, errors, schedules
from django_jobgroups.store.errors import is_connection_error
from django_jobgroups.store.local_settings import bounded
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.connections import close_connections

# The database's clock may be set, and this machine's may stand still in a suspend.
READ_CLOCK_EVERY_SECONDS = 30.0
# Then the other chores have their turn.
FIRE_FOR_SECONDS = 0.1
RETRY_SOON = timedelta(seconds=1)
RETRY_BROKEN = timedelta(minutes=1)
AT_ONCE = datetime.min.replace(tzinfo=UTC)
MAX_ERROR_LENGTH = 1000


class Scheduler:
    """For the entries in the settings."""

    def __init__(self) -> None:
        self._due: dict[Entry, datetime] = {}
        self._adopted: set[Entry] = set()
        self._look_at = 0.0
        for name, setting in settings_by_name().items():
            try:
                self._due[Entry(name, setting)] = AT_ONCE
            except (TypeError, ValueError) as error:
                logger.error("The schedule entry %r is ignored: %s", name, error)

    def fire_due(self) -> float:
        """Return the seconds until there is more to do. Before then, this makes no query."""
        if not self._due:
            return float("inf")
        if time.monotonic() >= self._look_at:
            now, read_at = schedules.now(), time.monotonic()
            for entry, due in self._due.items():
                if due <= now:
                    self._due[entry] = self._visit(entry, now)
            wait = (min(self._due.values()) - now).total_seconds()
            self._look_at = read_at + min(wait, READ_CLOCK_EVERY_SECONDS)
        return max(0, self._look_at - time.monotonic())

    def _visit(self, entry: Entry, now: datetime) -> datetime:
        """Return when to come back."""
        try:
            # What one entry's enqueue hooks set must not reach the next.
            next_slot = copy_context().run(self._fire, entry, now)
        except BaseException as error:
            return _after_error(entry.name, error, now, is_stored=False)
        if next_slot:
            self._adopted.add(entry)
        return next_slot or now + RETRY_SOON

    def _fire(self, entry: Entry, now: datetime) -> datetime | None:
        """None if another worker is at it."""
        with database.own_transaction(bounded()):
            if not (state := schedules.lock(entry.name, entry.rule)):
                return None
            # Like a new entry, a changed one has no past. Only a first visit may conclude that,
            # or old and new workers would reset each other throughout a deploy.
            is_changed = state.rule != entry.rule and entry not in self._adopted
            since = max(now, state.fired_until) if is_changed else state.fired_until
            return fire(entry, state._replace(now=now), since)


class StoredScheduler:
    """For the entries in the database."""

    def __init__(self) -> None:
        # The rows that are still due because not even their error could be written, by id.
        self._resting_until: dict[int, float] = {}

    def fire_due(self) -> float:
        """Return the seconds until the next look."""
        now, has_fired = time.monotonic(), False
        self._resting_until = {pk: at for pk, at in self._resting_until.items() if at > now}
        while time.monotonic() < now + FIRE_FOR_SECONDS and copy_context().run(self._fire_next):
            has_fired = True
        return 0 if has_fired else FIRE_FOR_SECONDS  # Else another worker or an editor has it.

    def _fire_next(self) -> bool:
        state = None
        try:
            with database.own_transaction(bounded()):
                if state := schedules.lock_next_due(self._resting_until):
                    entry = Schedule.objects.get(pk=state.id or 0).entry()
                    is_changed = state.rule != entry.rule
                    fire(entry, state, (is_changed and state.changed_at) or state.fired_until)
        except BaseException as error:
            if not state:
                raise
            again_at = _after_error(state.name, error, state.now, is_stored=True)
            if Schedule.objects.filter(pk=state.id or 0, due_at__lte=Now()).exists():
                rest = (again_at - state.now).total_seconds()
                self._resting_until[state.id or 0] = time.monotonic() + rest
        return bool(state)


def _after_error(name: str, error: BaseException, now: datetime, *, is_stored: bool) -> datetime:
    """Return when to try again."""
    close_connections()
    logger.exception("The schedule entry %r did not fire; trying again.", name)
    is_passing = is_connection_error(error) or errors.is_lock_timeout(error)
    again_at = now + (RETRY_SOON if is_passing else RETRY_BROKEN)
    message = Secrets().mask(f"{type(error).__name__}: {error}", MAX_ERROR_LENGTH)
    with database.after_the_fact("Could not note that error"):
        schedules.note_error(name, message, again_at if is_stored else None)
    return again_at
