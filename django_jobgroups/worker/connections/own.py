"""The connections of a worker's own loops: no wait on them is long, and no trouble goes unsaid."""

import socket
import time
from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus

from django_jobgroups.db import database, errors, prepared, sessions
from django_jobgroups.db.database import close_connections
from django_jobgroups.db.local_settings import answer_seconds
from django_jobgroups.db.transactions import status
from django_jobgroups.utils.logs import Warnings, logger

# Without these, a server that vanishes is waited for until the kernel gives up, hours later.
NETWORK_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}

WATCH_EVERY_SECONDS = 0.1


class WorkerSettings(UserDict[str, Any]):
    """A PostgreSQL entry of DATABASES, as a worker uses it.

    It is a view and no copy, so a password that is renewed there reaches the next connection.
    """

    def __init__(self, entry: dict[str, Any]) -> None:
        self.data = entry

    def __getitem__(self, name: str) -> Any:
        return worker_settings(self.data)[name]


def worker_settings(entry: dict[str, Any]) -> dict[str, Any]:
    options = {**NETWORK_OPTIONS, **entry["OPTIONS"]}
    options.pop("pool", None)  # A process has a pool of its own, which never runs dry.
    return {**entry, "OPTIONS": options, "AUTOCOMMIT": True, "CONN_HEALTH_CHECKS": False}


@contextmanager
def supervisor_connection() -> Iterator[None]:
    """Swap in a connection that is set up to last."""
    original = database.connection()
    view: Any = WorkerSettings(original.settings_dict)
    own = type(original)(view, original.alias)
    db.connections[original.alias] = own

    def name_session(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
        if connection is own:
            with own.wrap_database_errors:
                sessions.name_if_direct(own.connection, "jobworker")

    connection_created.connect(name_session)
    try:
        with closing(own):
            yield
    finally:
        connection_created.disconnect(name_session)
        db.connections[original.alias] = original


@contextmanager
def socket_of(connection: psycopg.Connection) -> Iterator[socket.socket]:
    with socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        yield duplicate


def cut(connection: psycopg.Connection) -> None:
    """From any thread, make the connection's queries fail at once. A cancel could hang as well."""
    with suppress(psycopg.Error, OSError), socket_of(connection) as line:
        line.shutdown(socket.SHUT_RDWR)


class OwnConnection:
    """One loop's use of the database. Another thread calls ``watch()`` at a steady pace."""

    def __init__(self, user: str) -> None:
        self.ticks = 0  # Rises with each turn of the loop and each of its statements.
        self.is_cut_off = False
        self.is_waiting_for_lock = False
        self._user = user
        self._wrapper: Any = None
        self._failing_since: float | None = None
        self._warnings = Warnings()
        self._watched_ticks = self._watches_unanswered = 0
        self._was_cut = False

    @contextmanager
    def adopted(self) -> Iterator[None]:
        """Take charge of the calling thread's connection."""
        self._wrapper = database.connection()
        prepared.retrying_transactions.add(self._wrapper)
        try:
            with self._wrapper.execute_wrapper(self._tick_for_statement):
                yield
        finally:
            prepared.retrying_transactions.discard(self._wrapper)

    def take_turn(self, *steps: Callable[[], object]) -> bool:
        """Run the steps, and say whether all got through. One that fails stops no other."""
        self.ticks += 1
        self._wrapper.queries_log.clear()  # With DEBUG on, Django keeps thousands.
        has_failed, losses = False, 0
        for step in steps:
            try:
                step()
            except db.Error as error:
                has_failed = True
                self._note_failure(error)
                if not errors.is_lock_timeout(error):
                    close_connections()
                # Only a second loss shows that the server is away, where each step would wait.
                if (losses := losses + errors.is_connection_error(error)) == 2:
                    break
        if not has_failed and self._failing_since is not None:
            if self.is_cut_off:
                logger.info("The %s can use the database again.", self._user)
            self._failing_since, self.is_cut_off = None, False
        return not has_failed

    def watch(self) -> None:
        """Cut a query that gets no answer. Time is counted in calls, which pause with the GIL."""
        is_waiting = self._wrapper and status(self._wrapper) == TransactionStatus.ACTIVE
        is_same_wait = is_waiting and self.ticks == self._watched_ticks
        self._watched_ticks = self.ticks
        self._watches_unanswered = self._watches_unanswered + 1 if is_same_wait else 0
        if self._watches_unanswered * WATCH_EVERY_SECONDS > answer_seconds():
            self.cut()

    def cut(self) -> None:
        if connection := self._wrapper and self._wrapper.connection:
            self._was_cut = True
            cut(connection)

    def _tick_for_statement(self, execute: Callable[..., Any], *query: Any) -> Any:
        self.ticks += 1
        return execute(*query)

    def _note_failure(self, error: db.Error) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
            self._warnings.forget()
        self.is_waiting_for_lock = errors.is_lock_timeout(error)
        if self.is_waiting_for_lock and now < self._failing_since + answer_seconds():
            return
        self.is_cut_off |= not errors.blames_the_data(error)
        cause, self._was_cut = "it gave no answer" if self._was_cut else error, False
        problem = "Lost the database" if errors.is_connection_error(error) else "A statement failed"
        self._warnings.warn(f"{problem}; the {self._user} is trying again: {cause}")
