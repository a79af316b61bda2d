"""Firing the schedule. Every worker tries each slot, and the database lets one of them."""

import time
from contextvars import copy_context
from datetime import UTC, datetime, timedelta

from django_jobgroups import enqueueing
from django_jobgroups.conf import conf
from django_jobgroups.schedule.entries import Entry
from django_jobgroups.store import database, schedules
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.connections import close_connections, is_connection_error

# The database's clock may be set, and this machine's may stand still in a suspend.
READ_CLOCK_EVERY_SECONDS = 30.0
RETRY_SOON = timedelta(seconds=1)
RETRY_BROKEN = timedelta(minutes=1)
AT_ONCE = datetime.min.replace(tzinfo=UTC)


class Scheduler:
    def __init__(self) -> None:
        self._due: dict[Entry, datetime] = {}
        self._adopted: set[Entry] = set()
        self._look_at = 0.0
        for name, setting in conf().schedule.items():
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
            if not copy_context().run(self._fire, entry, now):
                return now + RETRY_SOON
        except BaseException as error:
            close_connections()
            logger.exception("The schedule entry %r did not fire; trying again.", entry.name)
            is_passing = is_connection_error(error) or database.is_lock_timeout(error)
            return now + (RETRY_SOON if is_passing else RETRY_BROKEN)
        self._adopted.add(entry)
        return entry.cron.next_slot(now)

    def _fire(self, entry: Entry, now: datetime) -> bool:
        """Enqueue the latest unfired slot, if any. Return False if another worker is at it."""
        with database.own_transaction():
            if not (row := schedules.lock(entry.name, entry.rule)):
                return False
            rule, fired_until = row
            if rule != entry.rule and entry not in self._adopted:
                # Like a new entry, a changed one has no past. Only a first visit may conclude
                # that, or old and new workers would reset each other throughout a deploy.
                schedules.advance(entry.name, entry.rule, now)
            elif slot := entry.cron.latest_slot(fired_until, now):
                schedules.advance(entry.name, entry.rule, slot)
                job = enqueueing.enqueue(entry.build_job(), **entry.options)
                logger.debug("The schedule entry %r enqueued job %d.", entry.name, job["id"])
        return True
