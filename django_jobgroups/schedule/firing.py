"""Firing the schedule. Every worker tries each entry, and its row's lock lets one of them."""

import math
import time
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.db.models.functions import Now

from django_jobgroups.db import database, encoding, errors
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.refusals import updating
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.schedule.entries import Entry, settings_by_name, times_of
from django_jobgroups.schedule.models import Schedule, ScheduleSlot
from django_jobgroups.schedule.rules import Contender
from django_jobgroups.utils.logs import logger

# The database's clock may be set, and this machine's may stand still in a suspend.
READ_CLOCK_EVERY_SECONDS = 30.0
# Then the other chores have their turn.
FIRE_FOR_SECONDS = 0.1
RETRY_SOON = timedelta(seconds=1)
RETRY_BROKEN = timedelta(minutes=1)
# How soon a worker notices that the one whose rule it follows is gone.
RECONSIDER_AFTER = timedelta(seconds=5)
AT_ONCE = datetime.min.replace(tzinfo=UTC)
MAX_ERROR_LENGTH = 1000


class Source(NamedTuple):
    """The table of one kind of entry, and the SQL in which the two kinds differ.

    A stored entry's row says when it is due. For one in the settings, each worker remembers that.
    """

    table: str
    is_due: str = "true"
    changed_at: str = "NULL::timestamptz"
    set_due: str = ""


SETTINGS = Source("jobgroups_schedule")
STORED = Source(
    "jobgroups_stored_schedule", f"enabled AND due_at <= {NOW}", "due_at", "due_at = %(due_at)s,"
)

SECONDS_TO_NEXT_STORED = f"""(
    SELECT date_part('epoch', due_at) - date_part('epoch', {NOW}) FROM {STORED.table}
    WHERE enabled ORDER BY due_at LIMIT 1
)"""

DUE_STORED = f"""
    SELECT name FROM {STORED.table} WHERE {STORED.is_due} AND name <> ALL (%(excluded)s::text[])
    ORDER BY due_at LIMIT 100
"""

# In an entry's row, the jobs that it has enqueued and that still wait or run.
UNFINISHED_JOB_IDS = """ARRAY (
    SELECT id FROM jobgroups_job WHERE (state <> 'failed') IS TRUE AND id = ANY (
        last_job_id || ARRAY (SELECT jsonb_array_elements_text(earlier_job_ids)::bigint)
    )
)"""

# NOT EXISTS keeps the insert from waiting for a worker that is firing the entry.
ADD_SETTING = f"""
    INSERT INTO {SETTINGS.table} (name) SELECT %(name)s
    WHERE NOT EXISTS (SELECT FROM {SETTINGS.table} WHERE name = %(name)s) ON CONFLICT DO NOTHING
"""


class State(NamedTuple):
    """An entry's row."""

    rule: str
    enabled: bool
    has_unfinished_job: bool
    fired_until: datetime
    changed_at: datetime | None


class Scheduler:
    """Fires the entries of the settings and those of the database, in the same way."""

    def __init__(self, contender: Contender | None = None, ahead: timedelta = timedelta(0)) -> None:
        self._ahead = ahead  # How much time a test has let pass.
        self._contender = contender or Contender()
        self._in_settings: dict[str, Entry] = {}
        for name, setting in settings_by_name().items():
            try:
                self._in_settings[name] = Entry(name, setting)
            except (TypeError, ValueError) as error:
                logger.error("The schedule entry %r is ignored: %s", name, error)
        # When to come back. A stored entry is here only while its row cannot say so.
        self._visit_at = {(SETTINGS, name): AT_ONCE for name in self._in_settings}
        self._overruled: set[str] = set()  # The settings' entries that it has warned about.
        self._look_at = 0.0 if self._in_settings else math.inf

    def fire_due(self, seconds_to_next_stored: float = 0) -> float:
        """Return the seconds until there is more to do. Before then, this makes no query."""
        if (wait := min(self._look_at - time.monotonic(), seconds_to_next_stored)) > 0:
            return wait
        now, read_at = database.now(), time.monotonic()
        due = self._due(now, with_stored=seconds_to_next_stored <= 0)
        stop_at = time.monotonic() + FIRE_FOR_SECONDS
        for source, name in due:
            if time.monotonic() > stop_at:
                return 0
            # What one entry's enqueue hooks set must not reach the next.
            copy_context().run(self._visit, source, name, now)
        waits = [
            (self._visit_at[SETTINGS, name] - now).total_seconds() for name in self._in_settings
        ]
        if waits:
            self._look_at = read_at + min(*waits, READ_CLOCK_EVERY_SECONDS)
        if any(source is STORED for source, _ in due):
            return 0
        # A stored entry that is still due is locked, or cannot be written.
        to_stored = seconds_to_next_stored if seconds_to_next_stored > 0 else FIRE_FOR_SECONDS
        return max(0, min(self._look_at - time.monotonic(), to_stored))

    def fire_all(self) -> datetime | None:
        """For a test, fire what is due and raise any error. Return the settings' next time."""
        now, next_times = database.now(), []
        for name in self._in_settings:
            with database.own_transaction():
                next_times.append(self._fire(SETTINGS, name, now))
        due = Schedule.objects.filter(enabled=True, due_at__lte=Now()).order_by("due_at")
        for _ in range(2):  # A new entry's first visit only notes its times.
            for entry in due.all():
                with database.own_transaction():
                    self._fire(STORED, entry.name, database.now())
        return min(filter(None, next_times), default=None)

    def _due(self, now: datetime, *, with_stored: bool) -> list[tuple[Source, str]]:
        self._visit_at = {
            key: at for key, at in self._visit_at.items() if key[0] is SETTINGS or at > now
        }
        excluded = [name for source, name in self._visit_at if source is STORED]
        stored = database.execute(DUE_STORED, bounded(), excluded=excluded) if with_stored else []
        in_settings = [key for key, at in self._visit_at.items() if at <= now]
        return [*in_settings, *((STORED, name) for (name,) in stored)]

    def _visit(self, source: Source, name: str, now: datetime) -> None:
        try:
            with database.own_transaction(bounded()):
                again_at = self._fire(source, name, now)
            row_has_due_time = source is STORED and again_at is not None
        except BaseException as error:
            again_at, row_has_due_time = _note_error(source, name, error, now)
        if not row_has_due_time:
            self._visit_at[source, name] = again_at or now + RETRY_SOON

    def _fire(self, source: Source, name: str, now: datetime) -> datetime | None:
        """Enqueue the entry's job if it is time to. Return its next time, or None if locked."""
        if source is SETTINGS:
            database.execute(ADD_SETTING, name=name)
            if ScheduleSlot.objects.filter(name=name, enabled=False).exists():  # A lock is a write.
                return self._in_settings[name].times.next_after(now + self._ahead) - self._ahead
        if not (state := _lock(source, name)):
            return None
        entry = (
            self._in_settings[name]
            if source is SETTINGS
            else Schedule.objects.get(name=name).entry()
        )
        since, rule, times = state.fired_until, entry.rule, entry.times
        if state.rule != rule:
            if source is STORED or self._contender.takes_over(name):
                # Like a new entry, a changed one has no past.
                since = state.changed_at or max(since, self._just_before_visit(name, now))
                if source is SETTINGS and state.rule:
                    _warn_of_change(entry, state.rule)
            else:
                rule, times = state.rule, times_of(state.rule)
                self._warn_of_overruling(entry, rule)

        # A stored entry's new times commit before it fires: an error moves ``changed_at``.
        until = since if source is STORED and state.rule != rule else now
        latest, job_id = times.latest_between(since + self._ahead, until + self._ahead), None
        latest = latest and latest - self._ahead
        is_due = bool(latest and state.enabled)
        if is_due and (entry.overlap or not state.has_unfinished_job):
            job_id = entry.enqueue()
            logger.debug("The schedule entry %r enqueued job %d.", name, job_id)
        next_time = times.next_after((latest or since) + self._ahead) - self._ahead
        if is_due or source is STORED or (rule, since) != (state.rule, state.fired_until):
            changes = f"""
                {source.set_due} rule = %(rule)s, fired_until = %(until)s, error = '',
                last_job_id = coalesce(%(job_id)s::bigint, last_job_id)
            """
            values = {"rule": rule, "until": latest or since, "job_id": job_id}
            sql = updating(source.table, "name = %(name)s", changes)
            database.execute(sql, name=name, due_at=next_time, **values)
        return next_time if rule == entry.rule else min(next_time, now + RECONSIDER_AFTER)

    def _just_before_visit(self, name: str, now: datetime) -> datetime:
        """A worker that has come for one of its own times does not skip that."""
        planned = self._visit_at.get((SETTINGS, name), AT_ONCE)
        return now if planned is AT_ONCE else planned - timedelta.resolution

    def _warn_of_overruling(self, entry: Entry, rule: str) -> None:
        if entry.name not in self._overruled:
            self._overruled.add(entry.name)
            logger.warning(
                "The schedule entry %r is %r here, but %r in another process, whose times count. "
                "If you have edited the settings, restart the worker. Otherwise, unless a deploy "
                "is under way, the settings give each process other times.",
                *(entry.name, _with_unit(entry.rule), _with_unit(rule)),
            )


def _warn_of_change(entry: Entry, old_rule: str) -> None:
    logger.warning(
        "The schedule entry %r has changed from %r to %r, and makes up for no earlier run. "
        "That is expected after an edit. Times that change at each start may never come.",
        *(entry.name, _with_unit(old_rule), _with_unit(entry.rule)),
    )


def _with_unit(rule: str) -> str:
    return f"{rule} seconds" if rule.startswith("every ") else rule


def _lock(source: Source, name: str) -> State | None:
    """The times go through the epoch, since Django's connections give naive ones without USE_TZ."""
    sql = f"""
        SELECT rule, enabled,
               cardinality({UNFINISHED_JOB_IDS}) > 0,
               date_part('epoch', {loadable("fired_until")}),
               date_part('epoch', {loadable(source.changed_at)})
        FROM {source.table} WHERE name = %(name)s AND {source.is_due} FOR NO KEY UPDATE SKIP LOCKED
    """
    for row in database.execute(sql, name=name):
        values: list[Any] = [datetime.fromtimestamp(v, UTC) if type(v) is float else v for v in row]
        return State(*values)
    return None


def _note_error(
    source: Source, name: str, error: BaseException, now: datetime
) -> tuple[datetime, bool]:
    """Return when to try the entry again, and whether its row now says so."""
    database.close_connections()
    logger.exception("The schedule entry %r did not fire; trying again.", name)
    is_transient = errors.is_connection_error(error) or errors.is_lock_timeout(error)
    again_at = now + (RETRY_SOON if is_transient else RETRY_BROKEN)
    message = encoding.escaped(Secrets().mask(f"{type(error).__name__}: {error}", MAX_ERROR_LENGTH))
    sql = f"""
        UPDATE {source.table} SET {source.set_due} error = %(error)s WHERE name = (
            SELECT name FROM {source.table} WHERE name = %(name)s FOR NO KEY UPDATE SKIP LOCKED
        )
        RETURNING 1
    """
    with database.after_the_fact("Could not note that error"):
        is_noted = database.execute(sql, bounded(), name=name, error=message, due_at=again_at)
        return again_at, source is STORED and bool(is_noted)
    return again_at, False
