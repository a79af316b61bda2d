"""Trying out the private behaviour that a worker relies on, so that no change to it is silent."""

import asyncio
import io
import logging
import multiprocessing.pool
import platform
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import Context, copy_context
from functools import partial
from importlib.metadata import version
from typing import Any

import psycopg
from asgiref.local import Local
from asgiref.sync import sync_to_async
from django.core.cache import CacheHandler
from django.core.exceptions import ImproperlyConfigured
from django.db.utils import ConnectionHandler
from psycopg.pq import Format, PGconn
from psycopg.types.string import TextLoader

from django_jobgroups import compat
from django_jobgroups.compat import worker


class _Intercepted(Exception):
    pass


def require(package: str, behaviour: str, probe: Callable[[], bool]) -> None:
    """Run the probe on a thread of its own, and raise unless it returns true."""
    try:
        with ThreadPoolExecutor(1) as thread:
            if thread.submit(probe).result():
                return
        cause = None
    except Exception as error:
        cause = error
    installed = platform.python_version() if package == "Python" else version(package)
    raise ImproperlyConfigured(
        f"django_jobgroups cannot run jobs with {package} {installed}, with which it is unable to "
        f"{behaviour}. Install a newer django_jobgroups, or an older {package}."
    ) from cause


def require_all() -> None:
    """Raise unless every private behaviour is as expected. This needs no database."""
    require("Django", "lend connections to jobs", _lends)
    require("psycopg", "reset a connection", _renews)
    require("Django", "keep cache backends between jobs", _keeps_backends)
    require("asgiref", "choose the thread of a sync call", _routes_sync_calls)
    require("asgiref", "pass variables between threads", _adopts_context)
    require("asgiref", "pass variables to asyncio.to_thread()", _passes_locals)
    require("Python", "wait for the threads that jobs start", _starts_no_daemons)
    require("Python", "tell a pool's processes from a job's", _knows_pools)
    require("Python", "free the logging locks of an interrupted job", _releases_logging_locks)


def _lends() -> bool:
    def intercept(**parameters: object) -> None:
        raise _Intercepted

    worker.before_connecting(lambda wrapper: worker.replace_driver_connect(wrapper, intercept))
    # Its port is no number, so a connect that escapes reaches no server.
    entry = {"ENGINE": "django.db.backends.postgresql", "NAME": "none", "PORT": "none"}
    try:
        ConnectionHandler({"default": entry})["default"].ensure_connection()
    except _Intercepted:
        return True
    return False


def _renews() -> bool:
    def state() -> tuple[object, ...]:
        loader = connection.adapters.get_loader(psycopg.postgres.types["int4"].oid, Format.TEXT)
        return loader, connection.row_factory, connection.cursor_factory, connection.prepared_max

    with closing(psycopg.Connection(PGconn.connect_start(b"port=none"))) as connection:
        renew, new = worker.renewal_of(connection), state()
        connection.adapters.register_loader("int4", TextLoader)
        connection.cursor_factory, connection.prepared_max = psycopg.ClientCursor, 1
        connection.add_notice_handler(print)
        renew()
        with suppress(ValueError):
            connection.remove_notice_handler(print)
            return False
        return state() == new


def _keeps_backends() -> bool:
    caches = CacheHandler({"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}})
    worker.keep_backends_by_thread(caches)
    return Context().run(lambda: caches["default"]) is Context().run(lambda: caches["default"])


def _routes_sync_calls() -> bool:
    async def thread_of_a_call(choose: Callable[[], object]) -> int:
        choose()
        return await sync_to_async(threading.get_ident)()

    with ThreadPoolExecutor(1) as chosen:
        used = asyncio.run(thread_of_a_call(worker.thread_sensitive_executor_setter(chosen)))
        return used == chosen.submit(threading.get_ident).result()


def _adopts_context() -> bool:
    local = Local()
    local.value = True
    variables = copy_context()

    def read() -> bool:
        compat.adopt_context(variables)
        return hasattr(local, "value")

    with ThreadPoolExecutor(1) as other:
        return other.submit(Context().run, read).result()


def _passes_locals() -> bool:
    class Passing(ThreadPoolExecutor):
        def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return super().submit(compat.call_with_locals, partial(function, *args, **kwargs))

    async def read_on_a_thread() -> bool:
        asyncio.get_running_loop().set_default_executor(Passing())
        local = Local()
        local.value = True
        return await asyncio.to_thread(hasattr, local, "value")

    return asyncio.run(read_on_a_thread())


def _starts_no_daemons() -> bool:
    inherited: list[bool] = []
    thread = worker.DaemonThread(target=lambda: inherited.append(threading.Thread().daemon))
    thread.start()
    thread.join()
    return inherited == [False]


def _knows_pools() -> bool:
    return worker.serves_a_pool(multiprocessing.Process(target=multiprocessing.pool.Pool))


def _releases_logging_locks() -> bool:
    handler = logging.StreamHandler(io.StringIO())
    handler.acquire()
    worker.release_logging_locks()
    with suppress(RuntimeError):
        handler.release()
        return False
    return True
