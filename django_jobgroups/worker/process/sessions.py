"""A job thread's connections. Each attempt finds them as a new request would.

Django connects anew for each attempt, with all that ``connection_created`` receivers and database
backends do then. What it gets is a connection from the process's pool, whose session was reset.
Where none of them would do anything, that connection is only put in place.
"""

import socket
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus

from django_jobgroups import compat
from django_jobgroups.conf import conf
from django_jobgroups.context import running_job
from django_jobgroups.exceptions import Stopping
from django_jobgroups.execution.connections import Connections, Loss
from django_jobgroups.store.errors import is_connection_error
from django_jobgroups.store.local_settings import answer_seconds
from django_jobgroups.store.types import Claim
from django_jobgroups.worker.connections import cut, socket_of
from django_jobgroups.worker.process.connection_pool import ConnectionPool, Pooled
from django_jobgroups.worker.process.session_use import Use

RETRY_CONNECTING_SECONDS = 0.1
UNACKNOWLEDGED_MILLISECONDS = 15_000


class PooledConnections(Connections):
    """Create it in the thread that it serves."""

    def __init__(self, pool: ConnectionPool) -> None:
        super().__init__()
        self._pool = pool
        self._jobs_database = db.connections[conf().database]
        self._taken: list[Pooled] = []
        # By alias: the settings and the pool's key of the connection that was last given back.
        self._last_used: dict[str, tuple[dict[str, Any], Hashable]] = {}
        self._refused: Loss | None = None
        self._to_stop: Claim | None = None
        self.is_working: Callable[[], bool] = lambda: False
        # What a backend adds to Django's wrapper, such as django-tenants' schema.
        self._additions: list[tuple[BaseDatabaseWrapper, dict[str, Any]]] = []
        for wrapper in self._wrappers:
            wrapper.execute_wrappers.append(self._stop_if_cancelled)
            if wrapper.vendor == "postgresql":
                plain = vars(DatabaseWrapper(wrapper.settings_dict, wrapper.alias))
                if added := {k: v for k, v in vars(wrapper).items() if k not in plain}:
                    self._additions.append((wrapper, added))
                take = partial(self._take, wrapper, wrapper.get_new_connection)
                wrapper.get_new_connection = take  # type: ignore[method-assign]
            if type(wrapper) is DatabaseWrapper:
                vars(wrapper)["connect"] = partial(self._connect, wrapper, wrapper.connect)
        self._is_all_pooled = all(wrapper.vendor == "postgresql" for wrapper in self._wrappers)
        self.release()

    def loss_behind(self, error: BaseException) -> Loss | None:
        return self.loss() if is_connection_error(error) else None

    def loss(self) -> Loss | None:
        # Django forgets a connection that breaks inside a transaction, so ask the driver.
        is_broken = any(pooled.connection.broken for pooled in self._taken)
        return self._refused or (Loss.BROKEN if is_broken else None)

    def early_reset(self) -> str | None:
        pooled = self._of_jobs_database()
        return pooled.reset or None if pooled and pooled.use.since_reset < Use.OTHER else None

    def note_early_reset(self) -> None:
        if pooled := self._of_jobs_database():
            pooled.use.since_reset = Use.READ

    def added_values(self) -> list[object]:
        return [vars(wrapper).get(name) for wrapper, added in self._additions for name in added]

    def were_refused(self) -> bool:
        return self._refused is Loss.REFUSED

    def release(self) -> None:
        """After an attempt, once no transaction is open."""
        for wrapper in self._wrappers:
            if wrapper.connection is not None:
                wrapper.queries_log.clear()  # With DEBUG on, Django keeps thousands.
                if not self._give_back(wrapper):
                    compat.close_with_its_blocks(wrapper)
        if self._taken:
            for pooled in self._taken:
                pooled.connection.close()
            self._taken = []
        for wrapper, added in self._additions:
            vars(wrapper).update(added)
        self._refused = None
        self.may_be_in_use = bool(self._additions) or not self._is_all_pooled

    def can_connect(self) -> bool:
        try:
            self._jobs_database.ensure_connection()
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
            if pooled.connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
                pooled.is_reusable = False  # The cancel may arrive late.
                with suppress(psycopg.Error):
                    pooled.connection.cancel_safe(timeout=1)

    def cut(self) -> None:
        for pooled in list(self._taken):
            cut(pooled.connection)

    def give_up_if_unacknowledged(self) -> None:
        """Not always on, since it also cuts a COPY whose server is only waiting for a lock."""
        if sys.platform == "linux":
            for pooled in list(self._taken):
                pooled.is_reusable = False
                with suppress(psycopg.Error, OSError), socket_of(pooled.connection) as line:
                    option = socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT
                    line.setsockopt(*option, UNACKNOWLEDGED_MILLISECONDS)

    def _stop_if_cancelled(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        if self._to_stop and not str(sql).startswith(("ROLLBACK", "RELEASE")):
            self._raise_once()
        try:
            return execute(sql, *rest)
        except db.OperationalError:
            self._raise_once()
            raise

    def _raise_once(self) -> None:
        """Once, so that the job can still clean up."""
        claim, self._to_stop = self._to_stop, None
        context = running_job.get()
        if claim and context and context._claim is claim and self.is_working():
            claim.was_told_to_stop = True
            raise Stopping

    def _of_jobs_database(self) -> Pooled | None:
        connection = self._jobs_database.connection
        return next((pooled for pooled in self._taken if pooled.connection is connection), None)

    def _give_back(self, wrapper: BaseDatabaseWrapper) -> bool:
        for position, pooled in enumerate(self._taken):
            if pooled.connection is wrapper.connection:
                del self._taken[position]
                wrapper.connection = None
                role = wrapper.settings_dict["OPTIONS"].get("assume_role")
                self._pool.give_back(pooled, wrapper.timezone_name, role)
                settings = {
                    **wrapper.settings_dict,
                    "OPTIONS": {**wrapper.settings_dict["OPTIONS"]},
                }
                self._last_used[wrapper.alias] = settings, pooled.key
                return True
        return False

    def _connect(self, wrapper: BaseDatabaseWrapper, connect: Callable[[], None]) -> None:
        settings, key = self._last_used.pop(wrapper.alias, (None, None))
        # The one receiver is the process's own, which has seen all of the pool's connections.
        is_as_before = settings == wrapper.settings_dict and len(connection_created.receivers) == 1
        if is_as_before and (pooled := self._pool.take(key)):
            self.may_be_in_use = True
            wrapper.connection = self._lend(wrapper, pooled)
        else:
            connect()

    def _take(self, wrapper: Any, connect: Callable[..., Any], parameters: dict[str, Any]) -> Any:
        """Stands in for the wrapper's ``get_new_connection``."""
        key = wrapper.alias, *map(parameters.get, ("host", "port", "dbname", "user", "options"))
        self.may_be_in_use, give_up_at = True, None
        while not (pooled := self._pool.take(key)):
            try:
                connection = connect(parameters)
            except psycopg.OperationalError as error:
                if give_up_at is None:
                    give_up_at = self._wait_until(wrapper.alias, key, error)
                if time.monotonic() >= give_up_at:
                    raise
                # The server may come back, or another job may give its connection back.
                time.sleep(RETRY_CONNECTING_SECONDS)
            else:
                pooled = Pooled.of(connection, key, wrapper.isolation_level)
                self._pool.reached.add(key)
                break
        return self._lend(wrapper, pooled)

    def _lend(self, wrapper: Any, pooled: Pooled) -> psycopg.Connection:
        self._refused = None
        self._taken = [p for p in self._taken if p.connection.broken or not p.connection.closed]
        self._taken.append(pooled)
        wrapper.isolation_level = pooled.isolation_level
        return pooled.connection

    def _wait_until(self, alias: str, key: object, error: Exception) -> float:
        """A database that has never been reached is the job's own affair."""
        if alias == conf().database:
            self._refused = Loss.REFUSED
        elif key in self._pool.reached:
            self._refused = Loss.BROKEN
        else:
            return 0
        self._pool.warnings.warn(f"Jobs are waiting for a connection to {alias!r}: {error}")
        return time.monotonic() + answer_seconds()
