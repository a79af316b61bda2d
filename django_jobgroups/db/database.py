"""Running statements on the jobs' database.

To Django's cursor, and to any wrapper around it, each statement looks like one of the ORM's: a
single command with positional parameters, whose rows are read where the cursor then stands.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import psycopg
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.rows import RowFactory, dict_row, tuple_row

from django_jobgroups import compat
from django_jobgroups.conf import conf
from django_jobgroups.db import errors, local_settings, prepared
from django_jobgroups.db.local_settings import INDEXES_ONLY, LocalSettings, bounded
from django_jobgroups.db.sql import NOW, Query, bind
from django_jobgroups.db.transactions import CheckedAtomic, LazyAtomic
from django_jobgroups.utils.logs import logger

Row = tuple[Any, ...]

READ_COMMITTED = Query("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")


def connection() -> BaseDatabaseWrapper:
    wrapper = connections[conf().database]
    if wrapper.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"django_jobgroups needs PostgreSQL, but the database {wrapper.alias!r} is "
            f"{wrapper.display_name}."
        )
    return wrapper


def is_in_transaction() -> bool:
    """Whether a transaction is open. Unlike ``get_autocommit()``, this does not connect."""
    wrapper = connection()
    return wrapper.connection is not None and not wrapper.autocommit


def atomic() -> CheckedAtomic:
    """A transaction at the project's isolation level, or a savepoint in the caller's."""
    return CheckedAtomic(connection().alias)


def lazy_atomic() -> LazyAtomic:
    return LazyAtomic(connection())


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
def own_transaction(settings: LocalSettings = INDEXES_ONLY) -> Iterator[None]:
    """A short transaction at READ COMMITTED, or a savepoint in the caller's, under the settings."""
    # A process that freezes in here must not keep its locks.
    idle_limit = local_settings.duration(conf().worker_timeout.total_seconds())
    applying = local_settings.applying(
        {**settings, "idle_in_transaction_session_timeout": idle_limit}
    )
    is_outermost = connection().get_autocommit()
    with atomic():
        *_, earlier = _control(READ_COMMITTED, applying) if is_outermost else _control(applying)
        yield
        if not is_outermost:
            _control(local_settings.restoring(earlier))


class Statement(NamedTuple):
    """SQL with named placeholders, and their values."""

    sql: str
    values: Mapping[str, Any]


def execute(sql: str, settings: LocalSettings | None = None, /, **values: Any) -> list[Row]:
    """Run one statement under the settings, and return its rows.

    It joins the transaction that is open, or else forms one of its own at READ COMMITTED.
    """
    return _execute([Statement(sql, values)], settings, tuple_row)[-1]


def execute_named(
    sql: str, settings: LocalSettings | None = None, /, **values: Any
) -> list[dict[str, Any]]:
    """Run one statement as ``execute()`` does, and return each row as a dict."""
    return _execute([Statement(sql, values)], settings, dict_row)[-1]


def execute_all(
    statements: Sequence[str | Statement], settings: LocalSettings | None = None, /, **values: Any
) -> list[list[Row]]:
    """Run several statements in one round trip and transaction, and return the rows of each.

    Wrappers around the cursor see only the last. The others have to be safe to repeat.
    """
    complete = [Statement(each, values) if isinstance(each, str) else each for each in statements]
    return _execute(complete, settings, tuple_row)


def _execute(
    statements: Sequence[Statement], settings: LocalSettings | None, rows_as: RowFactory[Any]
) -> list[list[Any]]:
    with cursor() as wrapped:
        wrapper, send = wrapped.db, partial(_send, wrapped, settings, rows_as)
        may_prepare = isinstance(statements[-1].sql, prepared.Prepared)
        if not (may_prepare and (cache := prepared.cache_of(wrapper))):
            return send(statements)

        def prepare(sql: str) -> None:
            send([Statement(sql, {})])

        calls = [
            Statement(cache.call_of(sql, wrapper.connection, prepare), values)
            for sql, values in statements
        ]
        try:
            return _send_with_upkeep(send, calls, cache)
        except db.Error as error:
            if errors.sqlstate(error) not in prepared.STALE_STATES or not wrapper.autocommit:
                raise
        prepared.forget(wrapper.connection)
        return send(statements)


def _send_with_upkeep(
    send: Callable[[Sequence[Statement]], list[list[Any]]],
    calls: Sequence[Statement],
    cache: prepared.Cache,
) -> list[list[Any]]:
    """Send the calls, and with them what keeps the session's plans fit for the tables' sizes."""
    if cache.has_old_plans:
        _, *rows = send([Statement("DISCARD PLANS", {}), *calls])
        cache.has_old_plans = False
    elif cache.needs_sizes():
        sizes, *rows = send([Statement(prepared.SIZES, {}), *calls])
        cache.note_sizes(sizes)
    else:
        rows = send(calls)
    return rows


def _send(
    wrapped: CursorWrapper,
    settings: LocalSettings | None,
    rows_as: RowFactory[Any],
    statements: Sequence[Statement],
) -> list[list[Any]]:
    is_alone = wrapped.db.autocommit
    leading = [READ_COMMITTED] * is_alone
    leading += [local_settings.applying(settings)] if settings else []
    *others, last = starmap(bind, statements)
    preamble = _Preamble(wrapped.cursor, leading + others)
    with wrapped.db.execute_wrapper(preamble):
        wrapped.execute(*last)
    rows = _rows_of(wrapped.cursor, rows_as)
    if settings and not is_alone:
        _control(local_settings.restoring(preamble.rows[len(leading) - 1]))
    return [*preamble.rows[len(leading) :], rows]


@contextmanager
def orm_queries_under(settings: LocalSettings) -> Iterator[None]:
    """Run each of the ORM's queries under the settings, as ``execute()`` runs a statement."""

    def send(execute: Callable[..., Any], sql: str, values: Any, many: bool, context: Any) -> Any:
        wrapped = context["cursor"]
        _bind_on_the_client(wrapped)
        preamble = _Preamble(wrapped.cursor, [local_settings.applying(settings)])
        with wrapped.db.wrap_database_errors:
            result = preamble(execute, sql, values, many, context)
        if not wrapped.db.autocommit:
            _control(local_settings.restoring(preamble.rows[0]))
        return result

    with connection().execute_wrapper(send):
        yield


class _Preamble:
    """The innermost execute wrapper. It sends queries ahead of a statement, and reads their rows.

    So they come before whatever other wrappers put first, and those never see their results.
    """

    def __init__(self, driver_cursor: psycopg.Cursor[Any], queries: list[Query]) -> None:
        self.rows: list[list[Row]] = []
        self._cursor = driver_cursor
        self._queries = queries

    def __call__(
        self, execute: Callable[..., Any], sql: str, parameters: Any, many: bool, context: Any
    ) -> Any:
        if not self._queries or context["cursor"].cursor is not self._cursor:
            return execute(sql, parameters, many, context)
        result = execute(*_joined([*self._queries, Query(sql, parameters or ())]), many, context)
        rows = _rows_of_each(self._cursor, len(self._queries))
        self.rows = self.rows or rows  # A wrapper may run statements of its own on the cursor.
        return result


def _control(*queries: Query) -> list[list[Row]]:
    """Set up a transaction. As with BEGIN, no wrapper gets to run a query first."""
    wrapper = connection()
    wrapper.validate_no_broken_transaction()
    with wrapper.wrap_database_errors, psycopg.ClientCursor(wrapper.connection) as own:
        own.execute(*_joined(queries))
        return _rows_of_each(own, len(queries))


def _joined(queries: Sequence[Query]) -> Query:
    parameters = [value for query in queries for value in query.parameters]
    return Query("; ".join([query.sql for query in queries]), parameters)


def _rows_of_each(driver_cursor: psycopg.Cursor[Any], count: int) -> list[list[Row]]:
    row_sets = []
    for _ in range(count):
        row_sets.append(_rows_of(driver_cursor, tuple_row))
        driver_cursor.nextset()
    return row_sets


def _rows_of(driver_cursor: psycopg.Cursor[Any], rows_as: RowFactory[Any]) -> list[Any]:
    if driver_cursor.rownumber is None:
        return []
    if driver_cursor.row_factory is not rows_as:
        driver_cursor.row_factory = rows_as
    return driver_cursor.fetchall()


@contextmanager
def cursor() -> Iterator[CursorWrapper]:
    """Django's cursor, made to take several statements at once and never to prepare one."""
    wrapper = connection()
    try:
        with wrapper.cursor() as wrapped, wrapper.wrap_database_errors:
            _bind_on_the_client(wrapped)
            yield wrapped
    except Exception as error:
        errors.explain(error)
        raise


def _bind_on_the_client(wrapped: CursorWrapper) -> None:
    if not isinstance(wrapped.cursor, psycopg.ClientCursor):  # server_side_binding is on.
        wrapped.cursor.close()
        wrapped.cursor = psycopg.ClientCursor(wrapped.db.connection)


def execute_and_commit(sql: str) -> None:
    """End the outermost atomic block's transaction with these statements, in one round trip.

    It calls libpq itself, where the driver would hand over the GIL several times for each.
    """
    wrapper = connection()
    raw: psycopg.Connection = wrapper.connection
    try:
        with wrapper.wrap_database_errors:
            statements = [sql]
            if raw.pgconn.transaction_status == TransactionStatus.IDLE:
                statements.insert(0, "BEGIN")
            result = raw.pgconn.exec_("; ".join([*statements, "COMMIT"]).encode())
            has_failed = result.status == ExecStatus.FATAL_ERROR
            # An error with no state is libpq's own, which may not yet call the connection bad.
            if raw.closed or (has_failed and not result.error_field(DiagnosticField.SQLSTATE)):
                raw.pgconn.finish()
                raise psycopg.OperationalError(result.get_error_message())
            if has_failed:
                raise psycopg.errors.error_from_result(result)
    except Exception as error:
        errors.explain(error)
        raise


CLOCK = f"SELECT date_part('epoch', {NOW})"


def now() -> datetime:
    return datetime.fromtimestamp(execute(CLOCK, bounded())[0][0], UTC)


def close_connections() -> None:
    """Have this thread's next query open a new connection."""
    for wrapper in db.connections.all(initialized_only=True):
        compat.close_with_its_blocks(wrapper)
