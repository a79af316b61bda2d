"""The connections that a process's jobs share, each reset after an attempt that did more than read.

A reset is sent as a connection comes back, and its answer is read as the connection goes out again.
So no job waits for it twice, and it doubles as the check that the server is still there.
"""

import os
import selectors
import sys
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.pq import ExecStatus, TransactionStatus

from django_jobgroups import compat
from django_jobgroups.store import prepared, sessions
from django_jobgroups.store.local_settings import answer_seconds
from django_jobgroups.utils.logs import Warnings
from django_jobgroups.worker.process.ownership import Ownership
from django_jobgroups.worker.process.session_use import SessionUse, Use

# A connection that has only just answered is not checked, as each check hands over the GIL.
CHECK_AFTER_IDLE_SECONDS = 0.005
PING_AFTER_IDLE_SECONDS = 1.0
CLOSE_AFTER_IDLE_SECONDS = 60.0

# The default one makes four system calls for a single wait, and each hands over the GIL.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@dataclass(slots=True)
class Pooled:
    connection: psycopg.Connection
    key: Hashable  # Where it leads.
    isolation_level: Any  # As Django's wrapper notes it.
    driver_options: tuple[Any, ...]
    adapters: AdaptersMap
    use: SessionUse
    reset: str = ""
    idle_since: float = 0
    is_reusable: bool = True

    @classmethod
    def of(cls, connection: psycopg.Connection, key: Hashable, isolation_level: Any) -> Self:
        connection.autocommit = True  # As Django is about to set it.
        adapters, use = AdaptersMap(connection.adapters), SessionUse(connection)
        return cls(connection, key, isolation_level, driver_options(connection), adapters, use)


def driver_options(connection: psycopg.Connection) -> tuple[Any, ...]:
    """What a job may have set on the client's side, where no reset reaches."""
    factories = connection.row_factory, connection.cursor_factory
    return connection.autocommit, connection.isolation_level, connection.read_only, *factories


class ConnectionPool:
    """It has no limit of its own, since each thread takes at most one for each database.

    It takes no lock either, as a timeout may interrupt a job anywhere in here.
    """

    def __init__(self, ownership: Ownership) -> None:
        self.reached: set[Hashable] = set()
        self.warnings = Warnings()
        self._ownership = ownership
        self._idle: defaultdict[Hashable, list[Pooled]] = defaultdict(list)
        if sys.platform != "win32":
            # A job's forked child would share their sockets with other jobs.
            os.register_at_fork(after_in_child=self._idle.clear)

    def take(self, key: Hashable) -> Pooled | None:
        """The one that was used last, so that the others can be closed in time."""
        with suppress(IndexError):
            while not _is_ready(pooled := self._idle[key].pop()):
                pooled.connection.close()
            return pooled
        return None

    def give_back(self, pooled: Pooled, time_zone: str | None, role: str | None) -> None:
        connection = pooled.connection
        is_at_rest = connection.pgconn.transaction_status == TransactionStatus.IDLE
        is_as_it_was = pooled.is_reusable and driver_options(connection) == pooled.driver_options
        if not (is_at_rest and is_as_it_was):
            connection.close()
            return
        compat.restore_adapters(connection, pooled.adapters)
        if not pooled.reset:
            name = self._ownership.name if self._ownership.is_direct(connection) else None
            pooled.reset = sessions.reset_statement(connection, name, time_zone, role)
        try:
            if pooled.use.since_reset:
                connection.pgconn.send_query(self._reset_of(pooled).encode())
        except psycopg.Error:
            connection.close()
        else:
            pooled.idle_since = time.monotonic()
            self._idle[pooled.key].append(pooled)

    def _reset_of(self, pooled: Pooled) -> str:
        connection = pooled.connection
        # With a threshold, the driver has statements of its own.
        may_deallocate = (
            self._ownership.is_direct(connection) and connection.prepare_threshold is None
        )
        if pooled.use.since_reset < Use.OTHER or not may_deallocate:
            return pooled.reset
        prepared.forget(connection)
        return f"{pooled.reset}; DEALLOCATE ALL"

    def close_idle(self, *, at_once: bool) -> None:
        limit = time.monotonic() - (0 if at_once else CLOSE_AFTER_IDLE_SECONDS)
        for idle in list(self._idle.values()):
            with suppress(IndexError):
                while idle[0].idle_since <= limit:
                    idle.pop(0).connection.close()


def _is_ready(pooled: Pooled) -> bool:
    pgconn = pooled.connection.pgconn
    try:
        if pooled.use.since_reset and not _succeeds(pooled.connection):
            return False
        pooled.use.since_reset = Use.READ
        idle_seconds = time.monotonic() - pooled.idle_since
        if idle_seconds > PING_AFTER_IDLE_SECONDS:
            pgconn.send_query(b"")
            return _succeeds(pooled.connection)
        if idle_seconds > CHECK_AFTER_IDLE_SECONDS:
            pgconn.consume_input()  # A server that dropped us has sent an error and then closed.
            pgconn.consume_input()
    except psycopg.Error:
        return False
    return True


def _succeeds(connection: psycopg.Connection) -> bool:
    """Wait for the results of what was sent. They come together, unless one is an error."""
    pgconn = connection.pgconn
    with Selector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        while selector.select(answer_seconds()):
            pgconn.consume_input()
            if not pgconn.is_busy():
                results = iter(pgconn.get_result, None)
                return all(result.status != ExecStatus.FATAL_ERROR for result in results)
    return False
