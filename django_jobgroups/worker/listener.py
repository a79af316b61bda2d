"""Waking a worker as soon as another process has something for it."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import closing

import psycopg
from django import db

from django_jobgroups.store import wakeups
from django_jobgroups.worker.background import start_essential_thread

logger = logging.getLogger("django_jobgroups")


def start_listener(alias: str, handlers: Mapping[str, Callable[[], None]]) -> None:
    start_essential_thread("listener", lambda: _run(alias, handlers))


def _run(alias: str, handlers: Mapping[str, Callable[[], None]]) -> None:
    while True:
        try:
            with closing(db.connections.create_connection(alias)) as wrapper:
                wakeups.listen(wrapper)
                _relay(wrapper.connection, handlers)
        except (db.Error, psycopg.Error) as error:
            logger.warning("Not listening for new jobs, only polling: %s", error)
            time.sleep(1)


def _relay(connection: psycopg.Connection, handlers: Mapping[str, Callable[[], None]]) -> None:
    # Whatever was sent while nobody listened is lost, so begin as if all topics had been.
    second_look_at = dict.fromkeys(handlers, 0.0)
    while True:
        for topic, due_at in list(second_look_at.items()):
            if due_at <= time.monotonic():
                del second_look_at[topic]
                handlers[topic]()
        timeout = min(second_look_at.values()) - time.monotonic() if second_look_at else None
        for notification in connection.notifies(timeout=timeout, stop_after=1):
            if handler := handlers.get(topic := notification.payload):
                handler()
                second_look_at[topic] = time.monotonic() + wakeups.COALESCING_WINDOW
