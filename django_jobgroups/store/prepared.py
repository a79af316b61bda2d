"""Preparing the statements that a worker's loops repeat, which take longer to plan than to run.

This is SQL's own PREPARE, so a statement still shares one round trip with its settings. Only the
loops' own connections last long enough to gain from it, and only if no pooler stands before them.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self
from weakref import WeakKeyDictionary

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

# A plan that was made for an empty table must not meet a full one.
PLAN_SECONDS = 2.0


class Prepared(str):
    """A statement that pays to be prepared. The type of each placeholder follows from its text."""

    __slots__ = ()


class Cache:
    """The statements that one session has prepared."""

    def __init__(self) -> None:
        self._calls: dict[str, str] = {}
        self._planned_at = time.monotonic()

    @classmethod
    def of(cls, wrapper: BaseDatabaseWrapper) -> Self | None:
        """None unless the open connection is to prepare statements."""
        if (caches := _caches.get(wrapper)) is None:
            return None
        connection = wrapper.connection
        if connection not in caches:
            # With a threshold the driver prepares too, and drops all statements at a rollback.
            is_safe = connection.prepare_threshold is None and is_direct(connection)
            caches[connection] = cls() if is_safe else None
        return caches[connection]  # type: ignore[return-value]

    def call_of(self, statement: Prepared, run: Callable[[str], object]) -> str:
        """The ``EXECUTE`` that does what the statement does, with the same named placeholders."""
        if statement not in self._calls:
            name, numbers = f"jobgroups_{len(self._calls) + 1}", _Numbers()
            run(f"PREPARE {name} AS {statement % numbers}")
            arguments = ", ".join(f"%({placeholder})s" for placeholder in numbers)
            self._calls[statement] = f"EXECUTE {name} ({arguments})".removesuffix(" ()")
        return self._calls[statement]

    def has_old_plans(self) -> bool:
        """Whether it is time for ``DISCARD PLANS``, which the caller then sends."""
        if is_time := time.monotonic() >= self._planned_at + PLAN_SECONDS:
            self._planned_at = time.monotonic()
        return is_time


class _Numbers(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"${len(self) + 1}")


_caches: dict[BaseDatabaseWrapper, WeakKeyDictionary[psycopg.Connection, Cache | None]] = {}


@contextmanager
def caching(wrapper: BaseDatabaseWrapper) -> Iterator[None]:
    """Have each connection that the wrapper opens prepare the ``Prepared`` statements."""
    _caches[wrapper] = WeakKeyDictionary()
    try:
        yield
    finally:
        del _caches[wrapper]


def is_direct(connection: psycopg.Connection) -> bool:
    """A pooler has to invent the process id that it tells its client."""
    query = "SELECT WHERE pg_backend_pid() = %s"
    return bool(connection.execute(query, [connection.info.backend_pid], prepare=False).rowcount)
