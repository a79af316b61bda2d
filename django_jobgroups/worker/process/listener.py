"""Waking a worker as soon as another process has something for it."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from threading import Event, Lock

import psycopg
from django import db
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobgroups.claiming import wakeups
from django_jobgroups.claiming.wakeups import Topic, Wakeup
from django_jobgroups.conf import conf
from django_jobgroups.db import prepared
from django_jobgroups.db.database import close_connections
from django_jobgroups.utils.logs import Warnings, logger
from django_jobgroups.worker.background import start_essential_thread

RECONNECT_AFTER_SECONDS = 1
PROBE_AGAIN_AFTER_SECONDS = 600
CLEAN_UP_SECONDS = 2

DEAF = (
    "The database %r delivers no notifications, as behind a pooler in transaction mode, so new "
    'jobs are found by polling. Set JOBGROUPS["LISTEN_DATABASE"] to a direct connection or None.'
)


class Listener:
    def __init__(self, handle: Callable[[Wakeup], None]) -> None:
        self.is_listening = False
        self._handle = handle
        self._stopping = Event()
        self._probing = Lock()

    def start(self) -> None:
        if alias := conf().listen_database:
            start_essential_thread("listener", partial(self._run, alias))

    def stop(self) -> None:
        """Let a probe clean up, or its subscription would stay on one of a pooler's sessions."""
        self._stopping.set()
        self._probing.acquire(timeout=CLEAN_UP_SECONDS)

    def _run(self, alias: str) -> None:
        warnings = Warnings()
        while True:
            try:
                with closing(db.connections.create_connection(alias)) as wrapper:
                    # A pooler would pass what a deaf listener subscribes to on to other clients.
                    if self._can_hear(wrapper):
                        wakeups.listen(wrapper)
                        warnings.forget()
                        self.is_listening = True
                        _relay(wrapper.connection, self._handle)
                if not self._stopping.is_set():
                    logger.warning(DEAF, alias)
                time.sleep(PROBE_AGAIN_AFTER_SECONDS)
            except (db.Error, psycopg.Error) as error:
                self.is_listening = False
                warnings.warn(f"Not listening for new jobs, only polling: {error}")
                time.sleep(RECONNECT_AFTER_SECONDS)

    def _can_hear(self, listener: BaseDatabaseWrapper) -> bool:
        listener.ensure_connection()
        if prepared.is_direct(listener.connection) and listener.alias == conf().database:
            return True
        try:
            with self._probing:
                return wakeups.hears_notifications(listener, self._stopping)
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
