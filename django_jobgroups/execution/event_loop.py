"""The process's one event loop, and where its tasks' ``sync_to_async`` calls run."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from django import db

from django_jobgroups.compat import worker as compat
from django_jobgroups.utils.logs import logger

THREAD_NAME = "event-loop"
# For asyncio.to_thread() and name lookups, which all jobs share. They start only when needed.
MAX_BLOCKING_THREADS = 256

Call = Callable[[], None]

_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id, as a fork has no loop thread.
_starting = threading.Lock()
_destination: ContextVar[Callable[[Call], None]] = ContextVar("destination")


def event_loop() -> asyncio.AbstractEventLoop:
    """The process's event loop. It starts at the first call, and lasts as long as the process."""
    with _starting:
        if not (loop := _loops.get(os.getpid())):
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            loop.set_default_executor(_BlockingThreads())
            threading.Thread(target=_run, args=[loop], name=THREAD_NAME, daemon=True).start()
        return loop


def send_sync_calls_to(destination: Callable[[Call], None]) -> None:
    """In this context, hand each thread-sensitive ``sync_to_async`` call to the function."""
    _destination.set(destination)
    _use_router()


def limit_blocking_connections(count: int) -> None:
    _BlockingThreads.permits = threading.Semaphore(count)


def run_elsewhere(call: Call) -> None:
    """Run a sync call of a task that has outlived the attempt which created it."""
    event_loop().run_in_executor(None, call)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            logger.exception("A task tried to end the event loop, which other jobs share.")


class _BlockingThreads(ThreadPoolExecutor):
    """Each call has a new thread, so it finds nothing that another job has left there.

    A call that queries waits for one of a few permits, and keeps it until it returns.
    """

    permits = threading.Semaphore(MAX_BLOCKING_THREADS)

    def __init__(self) -> None:
        super().__init__(MAX_BLOCKING_THREADS, "blocking")

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # Unlike to_thread(), run_in_executor() would leave the job's tenant behind.
        call = partial(copy_context().run, self._call, partial(function, *args, **kwargs))
        return super().submit(_call_on_a_new_thread, call)

    def _call(self, function: Callable[[], Any]) -> Any:
        permits, has_permit = self.permits, False

        def take_permit(wrapper: object) -> None:
            nonlocal has_permit
            has_permit = has_permit or permits.acquire()

        compat.before_connecting(take_permit)
        try:
            return function()
        finally:
            compat.forget_running_loop()
            db.connections.close_all()
            if has_permit:
                permits.release()


def _call_on_a_new_thread(function: Callable[[], Any]) -> Any:
    future: Future[Any] = Future()
    threading.Thread(target=_fulfil, args=[future, function], name="blocking").start()
    return future.result()


class _Router(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        _destination.get()(partial(_fulfil, future, partial(function, *args, **kwargs)))
        return future


def _fulfil(future: Future[Any], function: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


_use_router = compat.thread_sensitive_executor_setter(_Router())
