"""Waking a worker as soon as another process has something for it."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from threading import Event

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobgroups.conf import conf
from django_jobgroups.store import prepared, wakeups
from django_jobgroups.store.wakeups import Topic, Wakeup
from django_jobgroups.utils.logs import Warnings, logger
from django_jobgroups.worker.background import start_essential_thread
from django_jobgroups.worker.connections import close_connections

RECONNECT_AFTER_SECONDS = 1
PROBE_AGAIN_AFTER_SECONDS = 600

DEAF = (
    "The database %r delivers no notifications, as behind a pooler in transaction mode, so new "
    'jobs are found by polling. Set JOBGROUPS["LISTEN_DATABASE"] to a direct connection or None.'
)


def start_listener(alias: str, handle: Callable[[Wakeup], None], listening: Event) -> None:
    start_essential_thread("listener", lambda: _run(alias, handle, listening))


def _run(alias: str, handle: Callable[[Wakeup], None], listening: Event) -> None:
    warnings = Warnings()
    while True:
        try:
            with closing(db.connections.create_connection(alias)) as wrapper:
                # A pooler would pass what a deaf listener subscribes to on to its other clients.
                if _can_hear(wrapper):
                    wakeups.listen(wrapper)
                    warnings.forget()
                    listening.set()
                    _relay(wrapper.connection, handle)
            logger.warning(DEAF, alias)
            time.sleep(PROBE_AGAIN_AFTER_SECONDS)
        except (db.Error, psycopg.Error) as error:
            listening.clear()
            warnings.warn(f"Not listening for new jobs, only polling: {error}")
            time.sleep(RECONNECT_AFTER_SECONDS)


def _can_hear(listener: BaseDatabaseWrapper) -> bool:
    listener.ensure_connection()
    if prepared.is_direct(listener.connection) and listener.alias == conf().database:
        return True
    try:
        return wakeups.hears_notifications(listener)
    finally:
        close_connections()  # This thread has no further use for the one that sent the probe.


def _relay(connection: psycopg.Connection, handle: Callable[[Wakeup], None]) -> None:
    # Whatever was sent while nobody listened is lost, so begin as if all topics had been.
    second_looks = deque((0.0, topic) for topic in Topic)
    while True:
        while second_looks and second_looks[0][0] <= time.monotonic():
            handle(Wakeup(second_looks.popleft()[1]))
        timeout = second_looks[0][0] - time.monotonic() if second_looks else None
        for notification in connection.notifies(timeout=timeout, stop_after=1):
            wakeup = Wakeup.parse(notification.payload)
            handle(wakeup)
            second_looks.append((time.monotonic() + wakeups.COALESCING_WINDOW, wakeup.topic))
