"""Running statements on the jobs' database."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from psycopg.rows import RowFactory, dict_row, tuple_row

from django_jobgroups.conf import conf
from django_jobgroups.transactions import CheckedAtomic

logger = logging.getLogger("django_jobgroups")

Row = tuple[Any, ...]

READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"

# A queue's statistics are always stale, so leave the planner nothing but the intended index.
# The penalties would otherwise switch JIT on.
PLANNED = f"""{READ_COMMITTED}
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off; SET LOCAL jit = off;
"""

# Whatever the server's default, a crash must not forget that a job may have started.
DURABLE = f"{PLANNED} SET LOCAL synchronous_commit = on;"


def connection() -> BaseDatabaseWrapper:
    wrapper = connections[conf().database]
    if wrapper.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"django_jobgroups needs PostgreSQL, but the database {wrapper.alias!r} is "
            f"{wrapper.display_name}."
        )
    return wrapper


def atomic() -> CheckedAtomic:
    """A transaction at the project's isolation level, or a savepoint in the caller's."""
    return CheckedAtomic(connection().alias)


@contextmanager
def after_the_fact(consequence: str) -> Iterator[None]:
    """Follow up on a change. Once that is committed, an error must not look like its failure."""
    wrapper = connection()
    try:
        yield
    except db.Error as error:
        if wrapper.in_atomic_block or not wrapper.autocommit:
            raise  # The change is not committed, and now it cannot be.
        logger.warning("%s: %s", consequence, error)


def on_commit(function: Callable[[], object]) -> None:
    wrapper = connection()
    if wrapper.in_atomic_block:
        wrapper.on_commit(function)
    else:
        function()


@contextmanager
def own_transaction() -> Iterator[None]:
    """A short transaction in which each statement sees the latest commits."""
    is_outermost = connection().get_autocommit()
    with atomic():
        if is_outermost:
            # A process that freezes in here must not keep its locks.
            milliseconds = int(conf().worker_timeout.total_seconds() * 1000)
            execute(f"{PLANNED} SET LOCAL idle_in_transaction_session_timeout = {milliseconds}")
        yield


@contextmanager
def cursor() -> Iterator[CursorWrapper]:
    """Django's cursor, made to take several statements at once and never to prepare one."""
    wrapper = connection()
    try:
        with wrapper.cursor() as djangos, wrapper.wrap_database_errors:
            if not isinstance(djangos.cursor, psycopg.ClientCursor):  # server_side_binding is on.
                djangos.cursor.close()
                djangos.cursor = psycopg.ClientCursor(wrapper.connection)
            yield djangos
    except Exception as error:
        if isinstance(error.__cause__, psycopg.errors.UndefinedTable):
            error.add_note(f"Run `manage.py migrate --database {wrapper.alias}`.")
        raise


def execute_all(
    sql: str, prelude: str = PLANNED, rows_as: RowFactory[Any] = tuple_row, /, **parameters: Any
) -> list[list[Any]]:
    """Run statements in one round trip and return the rows of each that has any.

    Outside a transaction they form their own, which starts with ``prelude``.
    """
    with cursor() as djangos:
        results = djangos.cursor
        djangos.execute(prelude + sql if djangos.db.autocommit else sql, parameters)
        results.row_factory = rows_as
        row_sets = []
        while True:
            if results.rownumber is not None:
                row_sets.append(results.fetchall())
            if not results.nextset():
                return row_sets


def execute(sql: str, prelude: str = PLANNED, /, **parameters: Any) -> list[Row]:
    """As ``execute_all``, returning only the last rows."""
    row_sets = execute_all(sql, prelude, **parameters)
    return row_sets[-1] if row_sets else []


def execute_named(sql: str, prelude: str = PLANNED, /, **parameters: Any) -> list[dict[str, Any]]:
    """As ``execute``, with each row as a dict."""
    return execute_all(sql, prelude, dict_row, **parameters)[-1]


def array(numbers: Iterable[int]) -> str:
    """An array literal, built many times faster than psycopg adapts a list."""
    return "{" + ",".join(map(str, numbers)) + "}"
