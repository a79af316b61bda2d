"""A job thread's connections. Each attempt finds them as a new request would.

Django connects anew for each attempt, with all that database backends and ``connection_created``
receivers do then. Where it would call the driver, it gets a connection from the process's pool.
"""

import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.postgresql.base import DatabaseWrapper
from django.utils.connection import ConnectionDoesNotExist
from psycopg.pq import TransactionStatus

from django_jobgroups import compat
from django_jobgroups.compat import worker as worker_compat
from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.errors import comes_of_connection_error
from django_jobgroups.db.local_settings import answer_seconds
from django_jobgroups.exceptions import Stopping
from django_jobgroups.execution.host import Connections, Loss
from django_jobgroups.job.context import running_job
from django_jobgroups.job.rows import Claim
from django_jobgroups.worker.connections.own import cut, socket_of
from django_jobgroups.worker.connections.pool import (
    ConnectionPool,
    Parameters,
    Pooled,
    destination_of,
)

RETRY_CONNECTING_SECONDS = 0.1
UNACKNOWLEDGED_MILLISECONDS = 15_000


class PooledConnections(Connections):
    """One thread's connections, taken from the pool. Create it in the thread that it serves."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._opened: list[BaseDatabaseWrapper] = []
        self._taken: list[Pooled] = []
        self._server_cursors: list[Any] = []
        self._refused: Loss | None = None
        self._to_stop: Claim | None = None
        self._is_cancelling = False
        self.is_working: Callable[[], bool] = lambda: False
        worker_compat.before_connecting(self._note_opening)
        self.baseline, self.may_be_in_use = {}, False

    def wrappers(self) -> Sequence[BaseDatabaseWrapper]:
        return self._opened

    def loss_behind(self, error: BaseException) -> Loss | None:
        return self.loss() if comes_of_connection_error(error) else None

    def loss(self) -> Loss | None:
        # Django forgets a connection that breaks inside a transaction, so ask the driver.
        is_broken = any(pooled.connection.broken for pooled in self._taken)
        return self._refused or (Loss.BROKEN if is_broken else None)

    def were_refused(self) -> bool:
        return self._refused is Loss.REFUSED

    def release(self) -> None:
        """Give the connections back, with no transaction open."""
        if self._server_cursors and self._open_cursors():
            # Python closes those when it collects them, which would be amid another job's queries.
            for pooled in self._taken:
                pooled.renew = None
        for wrapper in self._opened:
            wrapper.queries_log.clear()  # With DEBUG on, Django keeps thousands.
            self._give_back(wrapper)
            compat.close_with_its_blocks(wrapper)
        for pooled in self._taken:
            pooled.connection.close()
        self._opened, self._taken, self._server_cursors, self._refused = [], [], [], None
        self.may_be_in_use = False

    def can_connect(self) -> bool:
        try:
            database.connection().ensure_connection()
        except db.Error:
            return False
        finally:
            self.release()
        return True

    # The next four are called from the watchdog's thread.

    def stop_at_query(self, claim: Claim) -> None:
        """Make the job's present query, or else its next, raise ``Stopping``."""
        self._to_stop = claim
        self.cancel_queries()

    def cancel_queries(self) -> None:
        for pooled in list(self._taken):
            self._is_cancelling = True
            if pooled.connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
                pooled.renew = None  # The cancel may arrive late.
                with suppress(psycopg.Error):
                    pooled.connection.cancel_safe(timeout=1)
            self._is_cancelling = False

    def cut(self) -> None:
        for pooled in list(self._taken):
            cut(pooled.connection)

    def give_up_if_unacknowledged(self) -> None:
        """Set a TCP timeout. It is not always on, as it also cuts a COPY that waits for a lock."""
        if sys.platform == "linux":
            for pooled in list(self._taken):
                pooled.renew = None
                with suppress(psycopg.Error, OSError), socket_of(pooled.connection) as line:
                    option = socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT
                    line.setsockopt(*option, UNACKNOWLEDGED_MILLISECONDS)

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        while self._is_cancelling:  # The server signals twice, and the second must hit no query.
            time.sleep(0.001)
        if self._to_stop and not str(sql).startswith(("ROLLBACK", "RELEASE")):
            self._raise_once()
        if getattr(cursor := rest[-1]["cursor"].cursor, "name", ""):
            self._server_cursors = [*self._open_cursors(), cursor]
        try:
            return execute(sql, *rest)
        except db.OperationalError:
            self._raise_once()
            raise

    def _open_cursors(self) -> list[Any]:
        return [cursor for cursor in self._server_cursors if not cursor.closed]

    def _raise_once(self) -> None:
        """Raise ``Stopping`` if it is due, and only once, so that the job can still clean up."""
        claim, self._to_stop = self._to_stop, None
        context = running_job.get()
        if claim and context and context._claim is claim and self.is_working():
            claim.notes.was_told_to_stop = True
            raise Stopping

    def _give_back(self, wrapper: BaseDatabaseWrapper) -> None:
        for pooled in self._taken:
            if pooled.connection is wrapper.connection:
                self._taken.remove(pooled)
                wrapper.connection = None
                self._pool.give_back(pooled)
                return

    def _note_opening(self, wrapper: BaseDatabaseWrapper) -> None:
        if wrapper in self._opened:
            return
        if not self._adopt(wrapper):
            return  # The job has made it for itself, and may mean to keep it.
        self._opened.append(wrapper)
        self.may_be_in_use = True

    def _adopt(self, wrapper: BaseDatabaseWrapper) -> bool:
        if self._execute not in wrapper.execute_wrappers:
            if not _is_registered(wrapper):
                return False
            wrapper.execute_wrappers.insert(0, self._execute)
            if wrapper.vendor == "postgresql":
                worker_compat.replace_driver_connect(wrapper, partial(self._connect, wrapper))
        return True

    def _connect(
        self, wrapper: BaseDatabaseWrapper, conninfo: str = "", **parameters: Any
    ) -> psycopg.Connection:
        parameters["conninfo"] = conninfo
        if wrapper not in self._opened:  # A library wants one more connection, for itself.
            return psycopg.connect(**parameters)
        if wrapper.alias in self._pool.aliases:
            pooled = self._take_when_available(wrapper, parameters)
        else:
            pooled = Pooled(psycopg.connect(**parameters))
        self._taken = [p for p in self._taken if p.connection.broken or not p.connection.closed]
        self._taken.append(pooled)
        return pooled.connection

    def _take_when_available(self, wrapper: BaseDatabaseWrapper, parameters: Parameters) -> Pooled:
        give_up_at = None
        while True:
            try:
                pooled = self._pool.take(parameters, wrapper.timezone_name)
            except psycopg.OperationalError as error:
                if give_up_at is None:
                    give_up_at = self._wait_until(wrapper.alias, parameters, error)
                if time.monotonic() >= give_up_at:
                    raise
                # The server may come back, or another job may give its connection back.
                time.sleep(RETRY_CONNECTING_SECONDS)
            else:
                self._refused = None
                return pooled

    def _wait_until(self, alias: str, parameters: Parameters, error: Exception) -> float:
        """A database that has never been reached is the job's own affair."""
        if alias == conf().database:
            self._refused = Loss.REFUSED
        elif destination_of(parameters) in self._pool.reached:
            self._refused = Loss.BROKEN
        else:
            return 0
        self._pool.warnings.warn(f"Jobs are waiting for a connection to {alias!r}: {error}")
        return time.monotonic() + answer_seconds()


class ReusedConnections(PooledConnections):
    """The connections of a thread that runs one attempt after another, and keeps its wrappers."""

    def __init__(self, pool: ConnectionPool) -> None:
        super().__init__(pool)
        self._usual = {alias: db.connections[alias] for alias in pool.aliases}
        # What a backend adds to Django's wrapper, such as django-tenants' schema.
        self._additions: list[tuple[BaseDatabaseWrapper, dict[str, Any]]] = []
        for alias, wrapper in self._usual.items():
            if wrapper.vendor == "postgresql":
                plain = vars(DatabaseWrapper(wrapper.settings_dict, alias)).keys() | {"Database"}
                if added := {name: vars(wrapper)[name] for name in vars(wrapper).keys() - plain}:
                    self._additions.append((wrapper, added))
        self.release()

    def release(self) -> None:
        others = [w for w in self._opened if self._usual.get(w.alias) is not w]
        super().release()
        for wrapper in filter(_is_remade_on_demand, others):
            del db.connections[wrapper.alias]
        for wrapper, added in self._additions:
            vars(wrapper).update(added)
        self.may_be_in_use = bool(self._additions)


def _is_registered(wrapper: BaseDatabaseWrapper) -> bool:
    try:
        return db.connections[wrapper.alias] is wrapper
    except ConnectionDoesNotExist:
        return False


def _is_remade_on_demand(wrapper: BaseDatabaseWrapper) -> bool:
    return wrapper.alias in db.connections.settings and _is_registered(wrapper)
