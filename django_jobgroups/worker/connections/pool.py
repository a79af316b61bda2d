"""The connections that a process's jobs share. Each is reset after every use.

Behind a pooler a reset would reach other clients. There a connection is closed, as a request's is.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from django import db
from psycopg.pq import ExecStatus, TransactionStatus

from django_jobgroups.compat import worker as compat
from django_jobgroups.db import prepared
from django_jobgroups.db.local_settings import answer_seconds
from django_jobgroups.utils.logs import Warnings
from django_jobgroups.worker.connections.own import cut
from django_jobgroups.worker.connections.ownership import Ownership

# A connection that has only just answered is not checked, as each check hands over the GIL.
CHECK_AFTER_IDLE_SECONDS = 0.005
PING_AFTER_IDLE_SECONDS = 1.0
CLOSE_AFTER_IDLE_SECONDS = 60.0
IDLE_FOR_EACH_THREAD = 3

Parameters = dict[str, Any]  # Of psycopg.connect().


@dataclass(slots=True, eq=False)
class Pooled:
    connection: psycopg.Connection
    opened_with: Parameters | None = None
    renew: Callable[[], None] | None = None  # None if it cannot be used again.
    idle_since: float = 0


class ConnectionPool:
    """The idle connections. It takes no lock, as a timeout may interrupt a job anywhere in it."""

    def __init__(self, ownership: Ownership, threads: int) -> None:
        # Any later alias may be one of thousands, for a database that is about to be dropped.
        self.aliases = frozenset(db.connections)
        self.reached: set[str] = set()
        self.warnings = Warnings()
        self._ownership = ownership
        self._most_idle = IDLE_FOR_EACH_THREAD * threads
        self._idle: list[Pooled] = []
        self._unanswered: dict[Pooled, float] = {}  # Since when.
        # For each destination that no pooler stands before, the options that it would get anyway.
        self._direct: dict[str, str] = {}
        if sys.platform != "win32":
            # A job's forked child would share their sockets with other jobs.
            os.register_at_fork(after_in_child=self._idle.clear)

    def take(self, parameters: Parameters, time_zone: str | None) -> Pooled:
        """Take the connection that was used last, so that others can be closed, or a new one."""
        wanted = {**parameters, "password": None}
        for pooled in self._idle[::-1]:
            if pooled.opened_with == wanted and self._remove(pooled):
                if self._is_alive(pooled):
                    return pooled
                pooled.connection.close()
        connection, is_reusable = self._open(parameters, time_zone)
        return Pooled(connection, wanted, compat.renewal_of(connection) if is_reusable else None)

    def give_back(self, pooled: Pooled) -> None:
        if (renew := pooled.renew) and self._reset(pooled):
            while pooled.connection.pgconn.notifies():  # libpq keeps those that nobody has read.
                pass
            renew()
            pooled.idle_since = time.monotonic()
            self._idle.append(pooled)
            self._close(self._idle[: -self._most_idle])
        else:
            pooled.connection.close()

    def watch(self, *, needs_no_idle: bool) -> None:
        """From the watchdog's thread, close idle connections and cut those that give no answer."""
        now = time.monotonic()
        limit = now if needs_no_idle else now - CLOSE_AFTER_IDLE_SECONDS
        self._close([pooled for pooled in self._idle[:] if pooled.idle_since <= limit])
        for pooled, asked_at in list(self._unanswered.items()):
            if now > asked_at + answer_seconds():
                cut(pooled.connection)

    def _reset(self, pooled: Pooled) -> bool:
        prepared.forget(pooled.connection)
        is_at_rest = pooled.connection.pgconn.transaction_status == TransactionStatus.IDLE
        return is_at_rest and self._succeeds(pooled, b"DISCARD ALL")

    def _is_alive(self, pooled: Pooled) -> bool:
        idle_seconds = time.monotonic() - pooled.idle_since
        if idle_seconds > PING_AFTER_IDLE_SECONDS:
            return self._succeeds(pooled, b"")
        try:
            if idle_seconds > CHECK_AFTER_IDLE_SECONDS:
                # A server that dropped us has sent an error and then closed.
                pooled.connection.pgconn.consume_input()
                pooled.connection.pgconn.consume_input()
        except psycopg.Error:
            return False
        return True

    def _succeeds(self, pooled: Pooled, command: bytes) -> bool:
        """Run a command through libpq itself, where the driver would hand over the GIL often."""
        self._unanswered[pooled] = time.monotonic()
        try:
            return pooled.connection.pgconn.exec_(command).status != ExecStatus.FATAL_ERROR
        except psycopg.Error:
            return False
        finally:
            del self._unanswered[pooled]

    def _close(self, idle: list[Pooled]) -> None:
        for pooled in filter(self._remove, idle):
            pooled.connection.close()

    def _remove(self, pooled: Pooled) -> bool:
        """Take a connection off the idle list. False if another thread was first."""
        try:
            self._idle.remove(pooled)
        except ValueError:
            return False
        return True

    def _open(self, parameters: Parameters, zone: str | None) -> tuple[psycopg.Connection, bool]:
        """Open a connection, and say whether a reset restores its name and reaches it alone.

        A reset goes back to the start-up options. A pooler may refuse those, or pass them on to
        other clients, so only a destination that has proved to be direct is given any.
        """
        destination = destination_of(parameters)
        if (options := self._direct.get(destination)) is None:
            connection = psycopg.connect(**parameters)
            self.reached.add(destination)
            if not self._ownership.is_direct(connection):
                return connection, False
            options = self._direct[destination] = connection.info.options
            connection.close()
        options += f" -c TimeZone={zone}" if zone else ""
        named = {**parameters, "options": options, "application_name": self._ownership.name}
        with suppress(psycopg.OperationalError):
            connection = psycopg.connect(**named)
            if self._ownership.is_direct(connection):
                return connection, True
            connection.close()
        self._direct.pop(destination, None)
        return psycopg.connect(**parameters), False


def destination_of(parameters: Parameters) -> str:
    names = "conninfo", "service", "host", "hostaddr", "port", "dbname", "user", "options"
    return repr([parameters.get(name) for name in names])
