"""Preparing the statements that a session repeats, where planning takes longer than running.

This is SQL's own PREPARE, so a statement still shares one round trip with its settings. It changes
nothing but the speed, and a session that a pooler stands before gets none of it.
"""

import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from weakref import WeakKeyDictionary, WeakSet

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

# A web process's connection may last for only one request.
USES_BEFORE_PREPARING = 5
# A plan that was made for an empty table must not meet a full one. So the tables' sizes are read
# this often, as powers of two, and all plans are discarded when one has changed.
CHECK_SIZES_SECONDS = 2.0
SIZES = """
    SELECT ARRAY (
        SELECT ceil(ln(greatest(pg_relation_size(oid), 250000)) / ln(2)) FROM pg_class
        WHERE relname BETWEEN 'jobgroups_' AND 'jobgroups_z' AND relkind = 'r'
          AND pg_table_is_visible(oid) ORDER BY relname
    )
"""
# The server has dropped the statement, or a migration has changed its columns.
STALE_STATES = ("26000", "0A000")

# The connections of a worker's loops, which repeat a whole transaction after an error.
retrying_transactions: WeakSet[BaseDatabaseWrapper] = WeakSet()

_caches: WeakKeyDictionary[psycopg.Connection, "Cache"] = WeakKeyDictionary()
_numbers = count(1)


class Prepared(str):
    """A statement that pays to be prepared. The type of each placeholder follows from its text."""

    __slots__ = ()


class Cache:
    """The statements that one session has prepared."""

    def __init__(self, uses_before_preparing: int) -> None:
        self.has_old_plans = False
        self._uses_before_preparing = uses_before_preparing
        self._sizes: object = None
        self._uses: Counter[str] = Counter()
        self._calls: dict[str, str] = {}
        self._is_allowed: bool | None = None
        self._check_sizes_at = 0.0

    def call_of(
        self, statement: str, connection: psycopg.Connection, run: Callable[[str], object]
    ) -> str:
        """The statement, or an ``EXECUTE`` that does the same, with the same placeholders."""
        if statement not in self._calls and self._is_worth_preparing(statement, connection):
            name, numbers = f"jobgroups_{next(_numbers)}", _Numbers()
            run(f"PREPARE {name} AS {statement % numbers}")
            arguments = ", ".join(f"%({placeholder})s" for placeholder in numbers)
            self._calls[statement] = f"EXECUTE {name} ({arguments})".removesuffix(" ()")
        return self._calls.get(statement, statement)

    def needs_sizes(self) -> bool:
        """Whether it is time for ``SIZES``, whose answer the caller then notes."""
        return bool(self._calls) and time.monotonic() >= self._check_sizes_at

    def note_sizes(self, sizes: object) -> None:
        self.has_old_plans = self._sizes not in (None, sizes)
        self._sizes, self._check_sizes_at = sizes, time.monotonic() + CHECK_SIZES_SECONDS

    def _is_worth_preparing(self, statement: str, connection: psycopg.Connection) -> bool:
        self._uses[statement] += 1
        if self._uses[statement] <= self._uses_before_preparing:
            return False
        if self._is_allowed is None:
            # With a threshold the driver prepares too, and drops all statements at a rollback.
            self._is_allowed = connection.prepare_threshold is None and is_direct(connection)
        return self._is_allowed


class _Numbers(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"${len(self) + 1}")


def cache_of(wrapper: BaseDatabaseWrapper) -> Cache | None:
    """The session's cache.

    None in an application's transaction, which a stale entry would break.
    """
    if not (wrapper.autocommit or wrapper in retrying_transactions):
        return None
    if not (cache := _caches.get(wrapper.connection)):
        uses = 0 if wrapper in retrying_transactions else USES_BEFORE_PREPARING
        cache = _caches[wrapper.connection] = Cache(uses)
    return cache


def forget(connection: psycopg.Connection) -> None:
    """Forget a session's prepared statements, which it has lost."""
    _caches.pop(connection, None)


def is_direct(connection: psycopg.Connection) -> bool:
    """A pooler has to invent the process id that it tells its client."""
    query = "SELECT WHERE pg_backend_pid() = %s"
    return bool(connection.execute(query, [connection.info.backend_pid], prepare=False).rowcount)
