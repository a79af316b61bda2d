"""The threads on which async jobs' sync calls run, the ORM's among them.

A job has a thread, and a connection, for the length of each call. If a call leaves something in its
connection that the next may rely on, the job keeps both until its attempt ends.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from django_jobgroups.arguments import instances
from django_jobgroups.compat.worker import forget_running_loop, source_of_statement
from django_jobgroups.db import database
from django_jobgroups.db.errors import comes_of_connection_error
from django_jobgroups.execution.event_loop import Call
from django_jobgroups.execution.host import Connections, Depths, Loss
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections.lending import Additions, PooledConnections
from django_jobgroups.worker.connections.pool import ConnectionPool
from django_jobgroups.worker.slots.base import ThreadState

OWN_MODULES = database.__name__, instances.__name__


class WatchedConnections(PooledConnections):
    """Connections that know if they may have state. Any of the project's own SQL counts."""

    def keep_state(self) -> bool:
        """Whether a later call could tell these connections from new ones."""
        is_open = [wrapper for wrapper in self.wrappers() if wrapper.connection is not None]
        return (
            self._has_run_raw_sql
            or (bool(is_open) and not self._has_run_any)  # Someone holds a cursor.
            or any(w.vendor != "postgresql" or not w.autocommit for w in is_open)
            or not all(cursor.closed for cursor in self._server_cursors)
        )

    def release(self) -> Additions:
        self._has_run_any = self._has_run_raw_sql = False
        self._server_cursors: list[Any] = []
        return super().release()

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        source = source_of_statement(OWN_MODULES)
        self._has_run_any |= source != "connect"
        self._has_run_raw_sql |= source is None
        if getattr(cursor := rest[-1]["cursor"].cursor, "name", ""):
            self._server_cursors.append(cursor)
        return super()._execute(execute, sql, *rest)


class SyncThreads:
    def __init__(self, count: int, pool: ConnectionPool) -> None:
        self.waiting: SimpleQueue[SyncCalls] = SimpleQueue()
        self.kept: set[SyncCalls] = set()  # By jobs that are awaiting something else.
        self._count = count
        for number in range(count):
            self._start(number, pool)

    def are_all_kept(self) -> bool:
        """Whether a call waits although no thread is running one."""
        return len(self.kept) >= self._count and not self.waiting.empty()

    def _start(self, number: int, pool: ConnectionPool) -> None:
        start_essential_thread(f"sync-{number + 1}", partial(self._work, number, pool))

    def _work(self, number: int, pool: ConnectionPool) -> None:
        connections, thread = WatchedConnections(pool), ThreadState()
        while self.waiting.get().serve(connections, thread):
            pass
        self._start(number, pool)


class SyncCalls(Connections):
    """One slot's calls, which run one after another. It mirrors their connections for the loop."""

    def __init__(self, threads: SyncThreads, *, is_single: bool = False) -> None:
        self.may_be_in_use = False
        self.baseline: Depths = {}
        self.borrowed: PooledConnections | None = None
        self._threads = threads
        self._calls: deque[Call] = deque()
        self._changed = threading.Condition()
        self._is_served = False
        self._is_closing = is_single
        self._on_release: Future[None] | None = None
        self._loss: Loss | None = None
        self._additions: Additions = {}  # They follow the job from thread to thread.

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
        self._loss, self._additions = None, {}

    def serve(self, connections: WatchedConnections, thread: ThreadState) -> bool:
        """Run calls for as long as the job needs the thread. False if one has spoiled it."""
        self.borrowed = connections
        connections.set_additions(self._additions)
        while call := self._next_call(connections.keep_state() or thread.is_spoiled()):
            call()
            self._loss = connections.loss() or self._loss
        if is_spoiled := thread.is_spoiled():
            forget_running_loop()
        connections.roll_back_to(connections.baseline)
        self._additions = connections.release()
        with self._changed:
            self.borrowed = None
            if self._calls:
                self._threads.waiting.put(self)
            else:
                self._is_served = False
                if self._on_release:
                    self._on_release.set_result(None)
                    self._on_release = None
        return not is_spoiled

    def _next_call(self, keeps_thread: bool) -> Call | None:
        with self._changed:
            if keeps_thread:
                self._threads.kept.add(self)
                self._changed.wait_for(lambda: self._calls or self._is_closing)
                self._threads.kept.discard(self)
            return self._calls.popleft() if self._calls else None

    # What the lifecycle asks. No transaction of a hook's or the library's spans these calls.

    def depths(self) -> Depths:
        return self.baseline

    def any_is_broken(self) -> bool:
        return False

    def loss_behind(self, error: BaseException) -> Loss | None:
        if not comes_of_connection_error(error):
            return None
        # In this order, as the thread notes a loss before it lets go.
        borrowed = self.borrowed
        return (borrowed.loss() if borrowed else None) or self._loss

    def roll_back_to(self, depths: Depths) -> bool:
        """Only say whether a transaction is open. It is rolled back as the thread is freed."""
        borrowed = self.borrowed
        return bool(borrowed and borrowed.are_in_transaction())

    def cancel_queries(self) -> None:
        if borrowed := self.borrowed:
            borrowed.cancel_queries()
