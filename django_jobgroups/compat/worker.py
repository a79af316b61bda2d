"""Every use of private names, and every patch, that running jobs needs.

``compat.checking`` tries most of them before a worker starts.
"""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache, partial, wraps
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

import psycopg
from asgiref.local import Local
from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.core.cache import caches
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.adapt import AdaptersMap

from django_jobgroups.compat import TASK_PACKAGES

# Django's own statements come from these functions, and so do those of a backend's set-up.
STATEMENT_SOURCES = {
    "django.db.models.sql.compiler": {"execute_sql"},
    "django.db.backends.base.base": {
        *("connect", "savepoint", "savepoint_commit", "savepoint_rollback"),
    },
}

_this_thread = threading.local()


def before_connecting(callback: Callable[[BaseDatabaseWrapper], None] | None) -> None:
    """On this thread, call the callback with each Django connection that is about to open."""
    _patch_connect()
    _this_thread.before_connecting = callback


@cache
def _patch_connect() -> None:
    connect = BaseDatabaseWrapper.connect

    @wraps(connect)
    def announce_and_connect(wrapper: BaseDatabaseWrapper) -> None:
        if callback := getattr(_this_thread, "before_connecting", None):
            callback(wrapper)
        connect(wrapper)

    BaseDatabaseWrapper.connect = announce_and_connect  # type: ignore[method-assign,assignment]


def replace_driver_connect(wrapper: BaseDatabaseWrapper, connect: Callable[..., Any]) -> None:
    """Have the backend call this in the place of ``psycopg.connect()``, and do all else itself."""
    vars(wrapper)["Database"] = _Driver(connect)


class _Driver:
    def __init__(self, connect: Callable[..., Any]) -> None:
        self.connect = connect

    def __getattr__(self, name: str) -> Any:
        return getattr(psycopg, name)


def renewal_of(connection: psycopg.Connection) -> Callable[[], None]:
    """Give a function that undoes whatever is set on the driver's side of this new connection."""
    adapters, row_factory = AdaptersMap(connection.adapters), connection.row_factory
    cursor_factory, threshold = connection.cursor_factory, connection.prepare_threshold
    attributes = set(vars(connection))

    def renew() -> None:
        for name in vars(connection).keys() - attributes:
            delattr(connection, name)
        psycopg.Connection.__init__(connection, connection.pgconn, row_factory)
        connection.cursor_factory, connection.prepare_threshold = cursor_factory, threshold
        connection._adapters = AdaptersMap(adapters)

    return renew


def source_of_statement(own_modules: tuple[str, ...] = ()) -> str | None:
    """In an execute wrapper, name the function of Django's or these modules that is querying."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module in own_modules or function in STATEMENT_SOURCES.get(module, ()):
            return function
        frame = frame.f_back
    return None


def frame_of(thread_id: int) -> FrameType | None:
    return sys._current_frames().get(thread_id)


def report_new_subprocesses(report: Callable[[int], None]) -> None:
    """The system cannot say which thread or task started a subprocess, so Python has to."""
    open_program, start_process = subprocess.Popen.__init__, BaseProcess.start

    @wraps(open_program)
    def open_and_report(program: Any, *args: Any, **kwargs: Any) -> None:
        open_program(program, *args, **kwargs)
        report(program.pid)

    @wraps(start_process)
    def start_and_report(process: Any) -> None:
        may_be_shared = serves_a_pool(process)  # Then it runs other jobs' calls too.
        start_process(process)
        if not may_be_shared:
            report(process.pid)

    subprocess.Popen.__init__ = open_and_report  # type: ignore[method-assign,assignment]
    BaseProcess.start = start_and_report  # type: ignore[method-assign,assignment]


def serves_a_pool(process: BaseProcess) -> bool:
    module = getattr(vars(process).get("_target"), "__module__", None)
    return module in ("concurrent.futures.process", "multiprocessing.pool")


class DaemonThread(threading.Thread):
    """A daemon whose own threads are none, so the process waits for those that a job starts."""

    _has_begun = False

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        return not self._has_begun

    def run(self) -> None:
        self._has_begun = True
        super().run()


def share_backends_between_contexts() -> None:
    """Keep cache and task backends for each thread, or each attempt would connect them anew."""
    tasks = (getattr(sys.modules.get(name), "task_backends", None) for name in TASK_PACKAGES)
    for handler in filter(None, [caches, *tasks]):
        keep_backends_by_thread(handler)


def keep_backends_by_thread(handler: object) -> None:
    vars(handler)["_connections"] = Local(thread_critical=True)


def thread_sensitive_executor_setter(executor: Executor) -> Callable[[], object]:
    """Give a function that sends its context's ``sync_to_async`` calls to the executor."""
    key = ThreadSensitiveContext()
    SyncToAsync.context_to_thread_executor[key] = executor
    return partial(SyncToAsync.thread_sensitive_context.set, key)


def release_logging_locks() -> None:
    """Release this thread's logging locks, which an exception can leak before Python 3.13."""
    private = vars(logging)
    handlers = filter(None, (reference() for reference in list(private["_handlerList"])))
    for lock in [private["_lock"], *(handler.lock for handler in handlers)]:
        while isinstance(lock, type(private["_lock"])) and lock._is_owned():
            lock.release()
