"""The threads on which async jobs' sync calls run, the ORM's among them.

A job has a thread, and a connection, for the length of each call. If a call leaves something in its
connection that the next may rely on, the job keeps both until its attempt ends.
"""

import asyncio
import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from django import db

from django_jobgroups.execution.connections import Connections, Depths, Loss
from django_jobgroups.execution.event_loop import Call
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections import is_connection_error
from django_jobgroups.worker.process.connection_pool import ConnectionPool
from django_jobgroups.worker.process.sessions import PooledConnections

STATELESS = re.compile(r"[\s(]*(SELECT|INSERT|UPDATE|DELETE|WITH|SAVEPOINT|RELEASE|ROLLBACK)", re.I)
# Django writes its own functions in capitals. Any other might set something.
MAY_SET_STATE = re.compile(r"\b[a-z]\w*\(|(?i:set_config|advisory_lock)")


class SyncThreads:
    def __init__(self, count: int, pool: ConnectionPool) -> None:
        self.waiting: SimpleQueue[SyncCalls] = SimpleQueue()
        for number in range(count):
            start_essential_thread(f"sync-{number + 1}", partial(self._work, pool))

    def _work(self, pool: ConnectionPool) -> None:
        connections = _WatchedConnections(pool)
        while True:
            self.waiting.get().serve(connections)


class _WatchedConnections(PooledConnections):
    def __init__(self, pool: ConnectionPool) -> None:
        self._statements = 0
        self._has_set_state = False
        super().__init__(pool)
        for wrapper in db.connections.all():
            wrapper.execute_wrappers.append(self._watch)

    def keep_state(self) -> bool:
        """Whether a later call could tell these connections from new ones."""
        is_open = [wrapper for wrapper in self._wrappers if wrapper.connection is not None]
        return (
            self._has_set_state
            or (bool(is_open) and not self._statements)  # Someone holds a cursor.
            or any(w.vendor != "postgresql" or not w.autocommit for w in is_open)
            or self.have_changed_additions()
        )

    def release(self) -> None:
        super().release()
        self._statements, self._has_set_state = 0, False

    def _watch(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        self._statements += 1
        self._has_set_state |= (
            not (isinstance(sql, str) and STATELESS.match(sql))
            or bool(MAY_SET_STATE.search(sql))
            or bool(getattr(rest[-1]["cursor"].cursor, "name", ""))  # A server-side cursor.
        )
        return execute(sql, *rest)


class SyncCalls(Connections):
    """One slot's calls, which run one after another. It mirrors their connections for the loop."""

    def __init__(self, threads: SyncThreads, *, is_single: bool = False) -> None:
        self.may_be_in_use = False
        self.baseline: Depths = []
        self.borrowed: PooledConnections | None = None
        self._threads = threads
        self._calls: deque[Call] = deque()
        self._changed = threading.Condition()
        self._is_served = False
        self._is_closing = is_single
        self._on_release: Future[None] | None = None
        self._loss: Loss | None = None

    def submit(self, call: Call) -> None:
        self.may_be_in_use = True
        with self._changed:
            self._calls.append(call)
            if self._is_served:
                self._changed.notify()
            else:
                self._is_served = True
                self._threads.waiting.put(self)

    async def close(self) -> None:
        """Wait until its calls are over and its thread is free."""
        with self._changed:
            released = self._on_release = Future() if self._is_served else None
            self._is_closing = True
            self._changed.notify()
        if released:
            await asyncio.wrap_future(released)
        self.may_be_in_use = self._is_closing = False
        self._loss = None

    def serve(self, connections: _WatchedConnections) -> None:
        self.borrowed = connections
        while call := self._next_call(connections):
            call()
            self._loss = connections.loss() or self._loss

    def _next_call(self, connections: _WatchedConnections) -> Call | None:
        keeps_state = connections.may_be_in_use and connections.keep_state()
        with self._changed:
            if keeps_state:
                self._changed.wait_for(lambda: self._calls or self._is_closing)
            if self._calls:
                return self._calls.popleft()
        connections.roll_back_to(connections.baseline)
        connections.release()
        with self._changed:
            if self._calls:
                return self._calls.popleft()
            self._is_served, self.borrowed = False, None
            if self._on_release:
                self._on_release.set_result(None)
                self._on_release = None
        return None

    # What the lifecycle asks. No transaction of a hook's or the library's spans these calls.

    def depths(self) -> Depths:
        return self.baseline

    def any_is_broken(self) -> bool:
        return False

    def loss_behind(self, error: BaseException) -> Loss | None:
        if not is_connection_error(error):
            return None
        # In this order, as the thread notes a loss before it lets go.
        borrowed = self.borrowed
        return (borrowed.loss() if borrowed else None) or self._loss

    def roll_back_to(self, depths: Depths) -> bool:
        """Only says whether a transaction is open. It is rolled back as the thread is freed."""
        borrowed = self.borrowed
        return bool(borrowed and borrowed.are_in_transaction())

    def cancel_queries(self) -> None:
        if borrowed := self.borrowed:
            borrowed.cancel_queries()
