"""Firing the schedule. Every worker tries each entry, and its row's lock lets one of them."""

import time
from collections.abc import Iterable
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db.models.functions import Now

from django_jobgroups.db import database, encoding, errors
from django_jobgroups.db.database import close_connections
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.sql import NOW, array, loadable
from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.schedule.entries import Entry, settings_by_name
from django_jobgroups.schedule.models import Schedule
from django_jobgroups.utils.logs import logger

SETTINGS_TABLE, STORED_TABLE = "jobgroups_schedule", "jobgroups_stored_schedule"

STATE = f"""
    rule, date_part('epoch', {loadable("fired_until")}) AS fired_until, enabled, coalesce((
        SELECT state <> 'failed' FROM jobgroups_job WHERE id = last_job_id
    ), false) AS has_unfinished_job, date_part('epoch', {NOW}) AS now
"""

# NOT EXISTS keeps the insert from waiting for a worker that is firing the entry.
ADD = f"""
    INSERT INTO {SETTINGS_TABLE} (name, rule) SELECT %(name)s, %(rule)s
    WHERE NOT EXISTS (SELECT FROM {SETTINGS_TABLE} WHERE name = %(name)s)
    ON CONFLICT DO NOTHING
"""
LOCK = f"SELECT {STATE} FROM {SETTINGS_TABLE} WHERE name = %(name)s FOR UPDATE SKIP LOCKED"

LOCK_DUE = f"""
    SELECT {STATE}, date_part('epoch', {loadable("due_at")}) AS changed_at, id, name
    FROM {STORED_TABLE} WHERE enabled AND due_at <= {NOW} AND id <> ALL (%(excluded)s::bigint[])
    ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
"""

NEXT_DUE = f"""
    SELECT date_part('epoch', due_at) - date_part('epoch', {NOW}) FROM {STORED_TABLE}
    WHERE enabled ORDER BY due_at LIMIT 1
"""

ADVANCE = """
    UPDATE {table} SET rule = %(rule)s, fired_until = %(until)s, error = '', {due}
           last_job_id = coalesce(%(job_id)s::bigint, last_job_id)
    WHERE name = %(name)s
"""

NOTE_ERROR = """
    UPDATE {table} SET {due} error = %(error)s WHERE name = (
        SELECT name FROM {table} WHERE name = %(name)s FOR NO KEY UPDATE SKIP LOCKED
    )
"""


class State(NamedTuple):
    rule: str
    fired_until: datetime
    enabled: bool
    has_unfinished_job: bool
    now: datetime
    # Of an entry in the database.
    changed_at: datetime | None = None
    id: int | None = None
    name: str = ""


def lock(name: str, rule: str) -> State | None:
    """That of an entry in the settings; None if another worker has the lock."""
    return _state_in(database.execute_all([ADD, LOCK], name=name, rule=rule)[-1])


def lock_next_due(excluded_ids: Iterable[int]) -> State | None:
    return _state_in(database.execute(LOCK_DUE, excluded=array(excluded_ids)))


def advance(
    name: str, rule: str, until: datetime, job_id: int | None, due_at: datetime | None
) -> None:
    """Only an entry in the database has a ``due_at``, here and in the next."""
    values = {"rule": rule, "until": until, "job_id": job_id, "due_at": due_at}
    database.execute(_for_table(ADVANCE, due_at), name=name, **values)


def note_error(name: str, error: str, due_at: datetime | None) -> None:
    database.execute(
        _for_table(NOTE_ERROR, due_at),
        bounded(),
        name=name,
        error=encoding.escaped(error),
        due_at=due_at,
    )


def _for_table(sql: str, due_at: datetime | None) -> str:
    if due_at:
        return sql.format(table=STORED_TABLE, due="due_at = %(due_at)s,")
    return sql.format(table=SETTINGS_TABLE, due="")


def _state_in(rows: list[database.Row]) -> State | None:
    for row in rows:
        values: list[Any] = [datetime.fromtimestamp(v, UTC) if type(v) is float else v for v in row]
        return State(*values)
    return None


def fire(entry: Entry, state: State, since: datetime) -> datetime:
    """Under the entry's lock, deal with its slots after ``since``. Return when the next is."""
    slot, job_id = entry.times.latest_between(since, state.now), None
    if slot and state.enabled and (entry.overlap or not state.has_unfinished_job):
        job_id = entry.enqueue()
        logger.debug("The schedule entry %r enqueued job %d.", entry.name, job_id)
    next_time = entry.times.next_after(slot or since)
    if slot or entry.is_stored or (entry.rule, since) != (state.rule, state.fired_until):
        due_at = next_time if entry.is_stored else None
        advance(entry.name, entry.rule, slot or since, job_id, due_at)
    return next_time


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
            now, read_at = database.now(), time.monotonic()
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
            next_time = copy_context().run(self._fire, entry, now)
        except BaseException as error:
            return _after_error(entry.name, error, now, is_stored=False)
        if next_time:
            self._adopted.add(entry)
        return next_time or now + RETRY_SOON

    def _fire(self, entry: Entry, now: datetime) -> datetime | None:
        """None if another worker is at it."""
        with database.own_transaction(bounded()):
            if not (state := lock(entry.name, entry.rule)):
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
                if state := lock_next_due(self._resting_until):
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
    is_passing = errors.is_connection_error(error) or errors.is_lock_timeout(error)
    again_at = now + (RETRY_SOON if is_passing else RETRY_BROKEN)
    message = Secrets().mask(f"{type(error).__name__}: {error}", MAX_ERROR_LENGTH)
    with database.after_the_fact("Could not note that error"):
        note_error(name, message, again_at if is_stored else None)
    return again_at
