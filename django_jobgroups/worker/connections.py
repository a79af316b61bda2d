"""Database connections in a worker: set up to last, and checked between jobs."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus

from django_jobgroups.conf import conf
from django_jobgroups.transactions import is_broken, status

# Without these, a server that vanishes is waited for until the kernel gives up, minutes later.
NETWORK_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}

PING_AFTER_IDLE_SECONDS = 1.0


def worker_settings(database: dict[str, Any]) -> dict[str, Any]:
    """A PostgreSQL entry of DATABASES, as a worker uses it."""
    options = {**NETWORK_OPTIONS, **database["OPTIONS"], "application_name": "jobworker"}
    # Each thread keeps its connection, so a pool could only run dry.
    options.pop("pool", None)
    return {**database, "OPTIONS": options, "AUTOCOMMIT": True}


def is_connection_loss(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, db.Error) else error  # COPY raises it unwrapped.
    if not isinstance(cause, psycopg.OperationalError):
        return False
    # No state: the client's own error. 08: connection exception. 57P0: the server shut down.
    return cause.sqlstate is None or cause.sqlstate.startswith(("08", "57P0"))


def reconnect_later() -> None:
    """After a database error, have this thread's next query open a new connection."""
    for wrapper in db.connections.all(initialized_only=True):
        _close(wrapper)


class Connections:
    """One job thread's connections. They stay open: reconnecting costs more than a quick job."""

    def __init__(self) -> None:
        self._wrappers = db.connections.all()
        self._checked_at: dict[str, float] = {}
        # In this attempt. Django forgets a connection that breaks inside a transaction.
        self._used: list[psycopg.Connection] = []
        self._dropped: set[str] = set()
        self.baseline = self.depths()  # Zeros, except inside a test's transaction.

    def take_over_health_checks(self) -> None:
        """Django's own check is optional, and costs a round trip for each job."""
        for wrapper in self._wrappers:
            check = partial(self._drop_if_stale, wrapper)
            wrapper.close_if_health_check_failed = check  # type: ignore[method-assign]
        connection_created.connect(self._note_use)

    def _note_use(self, connection: BaseDatabaseWrapper, **kwargs: object) -> None:
        if connection in self._wrappers and connection.vendor == "postgresql":
            self._used.append(connection.connection)

    def check_at_next_use(self) -> None:
        """A job's first query may come an hour after its start. Later ones rely on the session."""
        self._used.clear()
        self._dropped.clear()
        for wrapper in self._wrappers:
            wrapper.health_check_done = False
            wrapper.errors_occurred &= wrapper.connection is not None

    def _drop_if_stale(self, wrapper: BaseDatabaseWrapper) -> None:
        if wrapper.health_check_done or wrapper.connection is None or wrapper.in_atomic_block:
            return
        wrapper.health_check_done = True
        now = time.monotonic()
        was_idle = now - self._checked_at.get(wrapper.alias, 0) > PING_AFTER_IDLE_SECONDS
        self._checked_at[wrapper.alias] = now
        if _is_usable(wrapper, ping=was_idle):
            self._note_use(wrapper)
        else:
            self._dropped.add(wrapper.alias)
            _close(wrapper)

    def depths(self) -> list[int]:
        return [len(wrapper.atomic_blocks) for wrapper in self._wrappers]

    def roll_back_to(self, depths: list[int]) -> bool:
        """Roll back the transactions opened since ``depths()``, and say whether there were any."""
        found = False
        for wrapper, depth in zip(self._wrappers, depths, strict=True):
            while len(wrapper.atomic_blocks) > depth:
                found = True
                wrapper.needs_rollback = True
                with suppress(db.Error):
                    wrapper.atomic_blocks[-1].__exit__(None, None, None)
            if not depth and wrapper.connection is not None and _is_busy(wrapper):
                found = True
                _close(wrapper)
        return found

    def any_is_broken(self) -> bool:
        return any(map(is_broken, self._wrappers))

    def were_cut_off(self, error: BaseException) -> bool:
        """Whether the error is the loss of one of these, and not of one that the job opened."""
        return is_connection_loss(error) and (
            any(connection.broken for connection in self._used)
            or any(map(self._could_not_reconnect, self._wrappers))
        )

    def _could_not_reconnect(self, wrapper: BaseDatabaseWrapper) -> bool:
        was_connected = wrapper.alias in self._dropped or wrapper.alias == conf().database
        return was_connected and wrapper.connection is None and wrapper.errors_occurred

    def cancel_queries(self) -> None:
        """Called from another thread."""
        for wrapper in self._wrappers:
            if status(wrapper) == TransactionStatus.ACTIVE:
                with suppress(psycopg.Error, AttributeError):
                    wrapper.connection.cancel_safe(timeout=1)

    def forget_queries(self) -> None:
        """With DEBUG on, Django keeps the text of thousands of queries."""
        for wrapper in self._wrappers:
            wrapper.queries_log.clear()


def _is_busy(wrapper: BaseDatabaseWrapper) -> bool:
    calm = (None, TransactionStatus.IDLE, TransactionStatus.UNKNOWN)
    return not wrapper.autocommit or status(wrapper) not in calm


def _is_usable(wrapper: BaseDatabaseWrapper, *, ping: bool) -> bool:
    if wrapper.vendor == "postgresql":
        try:
            # A server that dropped us has sent an error and then closed. This needs no round trip.
            wrapper.connection.pgconn.consume_input()
            wrapper.connection.pgconn.consume_input()
        except psycopg.Error:
            return False
    if ping or wrapper.errors_occurred:
        wrapper.errors_occurred = False
        return wrapper.is_usable()
    return True


def _close(wrapper: BaseDatabaseWrapper) -> None:
    # Otherwise Django keeps the dead connection until an atomic block exits, which may be never.
    wrapper.in_atomic_block = wrapper.closed_in_transaction = wrapper.needs_rollback = False
    wrapper.atomic_blocks.clear()
    with suppress(db.Error):
        wrapper.close()
