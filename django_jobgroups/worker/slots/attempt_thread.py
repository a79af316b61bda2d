"""An async attempt's own thread, on which its sync calls run, the ORM's among them.

The thread starts with the first call and ends with the attempt. It has a connection only for the
length of a call, unless the call leaves something there that the next may rely on.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any

import psycopg
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobgroups.arguments import instances
from django_jobgroups.carriers import carrying
from django_jobgroups.carriers.carrying import Carried
from django_jobgroups.compat import forget_running_loop
from django_jobgroups.compat import worker as compat
from django_jobgroups.db import database
from django_jobgroups.db.errors import comes_of_connection_error
from django_jobgroups.execution.calls import Calls, Function, Permit, Permits, fulfil
from django_jobgroups.execution.host import Connections, Depths, Loss
from django_jobgroups.utils.awaiting import is_on_a_loop
from django_jobgroups.utils.logs import logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections.lending import PooledConnections
from django_jobgroups.worker.connections.pool import ConnectionPool

OWN_MODULES = database.__name__, instances.__name__


class WatchedConnections(PooledConnections):
    """Connections that know if they may have state. Any of the project's own SQL counts."""

    def __init__(self, pool: ConnectionPool, permit: Permit) -> None:
        super().__init__(pool)
        self._permit = permit
        self._has_run_any = self._has_run_raw_sql = False

    def keep_state(self) -> bool:
        """Whether a later call could tell these connections from new ones."""
        is_open = [wrapper for wrapper in self.wrappers() if wrapper.connection is not None]
        return (
            self._has_run_raw_sql
            or (bool(is_open) and not self._has_run_any)  # Someone holds a cursor.
            or any(w.vendor != "postgresql" or not w.autocommit for w in is_open)
            or bool(self._open_cursors())
        )

    def release(self) -> None:
        self._has_run_any = self._has_run_raw_sql = False
        super().release()
        self._permit.give_back()

    def _note_opening(self, wrapper: BaseDatabaseWrapper) -> None:
        self._permit.take()
        super()._note_opening(wrapper)

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        source = compat.source_of_statement(OWN_MODULES)
        self._has_run_any |= source != "connect"
        self._has_run_raw_sql |= source is None
        return super()._execute(execute, sql, *rest)


class AttemptThread(Calls, Connections):
    """One attempt's thread. It also shows its connections to the loop and the watchdog."""

    may_be_in_use = False
    baseline: Depths = {}
    permit: Permit | None = None
    connections: WatchedConnections | None = None

    _loss: Loss | None = None
    _is_in_carriers = _keeps_transaction = False

    def __init__(self, pool: ConnectionPool, permits: Permits) -> None:
        super().__init__()
        self._pool, self._permits = pool, permits

    async def close(self) -> None:
        if self.may_be_in_use:
            self._inbox.put(None)
            self._track(self._has_ended)
        await super().close()

    def _send(self, future: Future[Any], function: Function) -> None:
        if not self.may_be_in_use:
            self._inbox: SimpleQueue[Function | None] = SimpleQueue()
            self._has_ended: Future[None] = Future()
            self._unanswered: set[Future[Any]] = set()
            self._carriers = ExitStack()
            self.permit = Permit(self._permits)
            start_essential_thread("async-job", partial(Context().run, self._serve, self.permit))
            self.may_be_in_use = True
        self._unanswered.add(future)
        future.add_done_callback(self._unanswered.discard)
        call = partial(self._call, carrying.current.get(), function)
        self._inbox.put(partial(fulfil, future, call))

    def _serve(self, permit: Permit) -> None:
        connections = self.connections = WatchedConnections(self._pool, permit)
        while call := self._inbox.get():
            call()
            self._loss = connections.loss() or self._loss
            # Django closes no connection on a thread where a loop was left running.
            is_free = connections.may_be_in_use and not is_on_a_loop()
            if is_free and self._inbox.empty() and not connections.keep_state():
                connections.release()
        forget_running_loop()
        try:
            self._carriers.close()
            caches.close_all()
        except BaseException:
            logger.exception("Could not clean up after an async job.")
        connections.roll_back_to(self.baseline)
        connections.release()
        self._has_ended.set_result(None)

    def _call(self, carried: Carried | None, function: Function) -> Any:
        if carried and not self._is_in_carriers:
            # Once, and outside the caller's variables, so that the job can enter another tenant.
            self._carriers.enter_context(carried.entered())
            self._is_in_carriers = True
        try:
            return function()
        finally:
            self._keeps_transaction = self.are_in_transaction()

    # What the lifecycle asks, from either thread.

    def wrappers(self) -> Sequence[BaseDatabaseWrapper]:
        return list(self.connections.wrappers()) if self.connections else ()

    def need_their_thread(self) -> bool:
        return self.may_be_in_use and bool(self._unanswered or self._keeps_transaction)

    def roll_back_to(self, depths: Depths) -> bool:
        return self.need_their_thread() and super().roll_back_to(depths)

    def loss_behind(self, error: BaseException) -> Loss | None:
        if not (self.connections and comes_of_connection_error(error)):
            return None
        # In this order, as the thread notes a loss before it lets go.
        return self.connections.loss() or self._loss

    # What the watchdog does.

    def cancel_queries(self) -> None:
        super().cancel_queries()
        if self.connections:
            self.connections.cancel_queries()

    def abandon(self, cut: Callable[[psycopg.Connection], None]) -> None:
        super().abandon(cut)
        if self.connections and self.permit:
            self.connections.cut()
            self.permit.give_back()
