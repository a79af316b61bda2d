"""The sync calls of an attempt's async code: where they run, and when they have all ended.

A ``sync_to_async`` call goes to the attempt's own thread, and ``asyncio.to_thread()`` to a new one.
Neither can be cancelled once it has begun, so the attempt lasts as long as they do.
"""

import asyncio
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from typing import Any

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from django_jobgroups.carriers import crossing
from django_jobgroups.compat import worker as compat

# For asyncio.to_thread() and name lookups, which all jobs share. They start only when needed.
MAX_BLOCKING_THREADS = 256

Function = Callable[[], Any]


class Permits:
    """Bounds how many threads of one kind have database connections at once."""

    def __init__(self, count: int) -> None:
        self.free = threading.Semaphore(count)
        self.waiting: set[Permit] = set()
        self.last_granted_at = 0.0

    def are_all_kept(self, seconds: float) -> bool:
        """Whether a thread waits, and none has been given a permit for this long."""
        return bool(self.waiting) and time.monotonic() - self.last_granted_at > seconds


class Permit:
    """One thread's right to have connections. It takes that as it connects."""

    def __init__(self, permits: Permits) -> None:
        self._permits = permits
        self._held: list[None] = []  # A list, so that of two threads only one gives it back.

    @property
    def is_awaited(self) -> bool:
        return self in self._permits.waiting

    def take(self) -> None:
        if self._held:
            return
        permits = self._permits
        if not permits.free.acquire(blocking=False):
            permits.waiting.add(self)
            permits.free.acquire()
        permits.last_granted_at = time.monotonic()
        permits.waiting.discard(self)
        self._held.append(None)

    def give_back(self) -> None:
        with suppress(IndexError):
            self._held.pop()
            self._permits.free.release()


class Calls(ABC):
    """One attempt's calls."""

    is_closed = False

    def __init__(self) -> None:
        self.pending: set[Future[Any]] = set()
        self.blocking: set[BlockingCall] = set()

    def make_current(self) -> None:
        """Have this context's calls, and those of the tasks that it creates, count as these."""
        _current.set(self)
        _use_router()

    async def ended(self) -> None:
        """Wait for the calls that have been made so far. A cancel does not shorten that."""
        loop = asyncio.get_running_loop()
        for future in list(self.pending):
            is_done = asyncio.Event()
            future.add_done_callback(partial(_set_from_a_thread, loop, is_done))
            while not is_done.is_set():
                with suppress(asyncio.CancelledError):
                    await is_done.wait()

    async def close(self) -> None:
        """Wait for the calls. Any later one is from a task that has outlived the attempt."""
        self.is_closed = True
        await self.ended()

    # The next two are called from the watchdog's thread.

    def cancel_queries(self) -> None:
        for call in list(self.blocking):
            for connection in call.connections():
                if connection.pgconn.transaction_status == TransactionStatus.ACTIVE:
                    with suppress(psycopg.Error):
                        connection.cancel_safe(timeout=1)

    def abandon(self, cut: Callable[[psycopg.Connection], None]) -> None:
        """Take the connections from calls that are stuck, as other jobs may be waiting for them."""
        for call in list(self.blocking):
            for connection in call.connections():
                cut(connection)
            call.permit.give_back()

    @abstractmethod
    def _send(self, future: Future[Any], function: Function) -> None:
        """Have the attempt's thread fulfil the future."""

    def _track(self, future: Future[Any]) -> Future[Any]:
        self.pending.add(future)
        future.add_done_callback(self.pending.discard)
        return future


class BlockingCall:
    """A call on a new thread, which so finds nothing that another job has left there."""

    def __init__(self, function: Function, permits: Permits) -> None:
        self.permit = Permit(permits)
        self._function = function
        self._variables = copy_context()  # Unlike to_thread(), run_in_executor() passes none.
        self._wrappers: set[BaseDatabaseWrapper] = set()

    def run(self) -> Any:
        future: Future[Any] = Future()
        arguments = [fulfil, future, self._run_here]
        threading.Thread(target=Context().run, args=arguments, name="blocking").start()
        return future.result()

    def connections(self) -> list[psycopg.Connection]:
        opened = [wrapper.connection for wrapper in list(self._wrappers)]
        return [each for each in opened if isinstance(each, psycopg.Connection)]

    def _run_here(self) -> Any:
        compat.before_connecting(self._note_opening)
        try:
            return crossing.on_this_thread(self._variables, self._function)
        finally:
            self.permit.give_back()

    def _note_opening(self, wrapper: BaseDatabaseWrapper) -> None:
        self.permit.take()
        self._wrappers.add(wrapper)


class BlockingThreads(ThreadPoolExecutor, crossing.CarryingExecutor):
    """The event loop's default executor."""

    permits = Permits(MAX_BLOCKING_THREADS)

    @staticmethod
    def of_this_process() -> "BlockingThreads":
        return _blocking_threads(os.getpid())

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        call = BlockingCall(partial(function, *args, **kwargs), self.permits)
        future = super().submit(call.run)
        if (calls := _current.get(None)) and not calls.is_closed:
            calls.blocking.add(call)
            calls._track(future).add_done_callback(lambda _: calls.blocking.discard(call))
        return future


@cache
def _blocking_threads(process_id: int) -> BlockingThreads:
    return BlockingThreads(MAX_BLOCKING_THREADS, "blocking")


class _Router(Executor):
    """The executor of thread-sensitive ``sync_to_async`` calls."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (calls := _current.get()).is_closed:
            return BlockingThreads.of_this_process().submit(function, *args, **kwargs)
        future: Future[Any] = Future()
        calls._send(future, partial(function, *args, **kwargs))
        return calls._track(future)


def fulfil(future: Future[Any], function: Function) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def _set_from_a_thread(loop: asyncio.AbstractEventLoop, event: asyncio.Event, _: object) -> None:
    loop.call_soon_threadsafe(event.set)


_current: ContextVar[Calls] = ContextVar("calls")
_use_router = compat.thread_sensitive_executor_setter(_Router())
