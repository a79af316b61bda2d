"""Ending the wait for a database that is connected and does not answer."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg

from django_jobgroups.store import database


@contextmanager
def queries_fail_when(is_too_late: Callable[[], bool]) -> Iterator[None]:
    """Cut this thread's connection whenever the condition holds. A cancel could hang as well."""
    wrapper, is_over = database.connection(), threading.Event()

    def watch() -> None:
        while not is_over.wait(0.5):
            if is_too_late() and (connection := wrapper.connection):
                with (
                    suppress(psycopg.Error, OSError),
                    socket.socket(fileno=socket.dup(connection.fileno())) as line,
                ):
                    line.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=watch, name="tripwire", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
