"""Running statements on the jobs' database."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import psycopg
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.rows import RowFactory, dict_row, tuple_row

from django_jobgroups.conf import conf
from django_jobgroups.store import prepared
from django_jobgroups.utils.logs import logger
from django_jobgroups.utils.transactions import CheckedAtomic, LazyAtomic

Row = tuple[Any, ...]

# Unlike now(), this moves on inside a long transaction.
NOW = "statement_timestamp()"


class Prelude(NamedTuple):
    """Settings for one round trip. In a caller's transaction they are left out, or undone."""

    sql: str
    in_transactions: bool = False
    may_prepare: bool = False  # On any connection. A worker's own prepare all that they repeat.


_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"

# A queue's statistics are always stale, so leave the planner nothing but the intended index.
# The penalties would otherwise switch JIT on.
_INDEXES_ONLY = """
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off; SET LOCAL jit = off;
"""

BARE = Prelude("", may_prepare=True)
READ_COMMITTED = Prelude(_READ_COMMITTED, may_prepare=True)
PLANNED = Prelude(_READ_COMMITTED + _INDEXES_ONLY)
# Whatever the server's default, a crash must not forget that a job may have started.
DURABLE = Prelude(f"{PLANNED.sql} SET LOCAL synchronous_commit = on;")
# For queries that need their plan in a view's transaction too.
REPORT = Prelude(_INDEXES_ONLY, in_transactions=True)

SERIALIZATION_FAILURE, DEADLOCK = CONFLICTS = "40001", "40P01"
CONFLICT_NOTE = "This conflict was on the job queue's own tables."

# Connections, transactions, rights, resources and locks: nothing that one row's data could cause.
GENERAL_ERROR_CLASSES = ("08", "25", "26", "28", "3D", "3F", "40", "42", "53", "55", "57", "58")


# A web process's connection may last for only one request.
USES_BEFORE_PREPARING = 10

_limits: ContextVar[str] = ContextVar("limits", default="")


@contextmanager
def waiting_at_most(for_locks: float, for_statements: float) -> Iterator[None]:
    """Bound, in seconds, the waits of the transactions that the store begins in this block."""
    token = _limits.set(
        f"SET LOCAL lock_timeout = {for_locks * 1000:.0f}; "
        f"SET LOCAL statement_timeout = {for_statements * 1000:.0f}; "
        "SET LOCAL plan_cache_mode = force_generic_plan;"
    )
    try:
        yield
    finally:
        _limits.reset(token)


@dataclass
class Statement:
    """One that returns rows. They are None until it has run."""

    sql: str
    parameters: dict[str, Any]
    rows: list[Row] | None = None


_to_send_first: ContextVar[Statement | None] = ContextVar("to_send_first", default=None)


@contextmanager
def sending_first(statement: Statement) -> Iterator[None]:
    """Have the statement share the first round trip of the block, if that makes one."""
    token = _to_send_first.set(statement)
    try:
        yield
    finally:
        _to_send_first.reset(token)


def connection() -> BaseDatabaseWrapper:
    wrapper = connections[conf().database]
    if wrapper.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"django_jobgroups needs PostgreSQL, but the database {wrapper.alias!r} is "
            f"{wrapper.display_name}."
        )
    return wrapper


def is_in_transaction() -> bool:
    """Unlike ``get_autocommit()``, this opens no connection."""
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
def own_transaction() -> Iterator[None]:
    """A short transaction in which each statement sees the latest commits."""
    is_outermost = connection().get_autocommit()
    with atomic():
        if is_outermost:
            # A process that freezes in here must not keep its locks.
            milliseconds = int(conf().worker_timeout.total_seconds() * 1000)
            idle_limit = f"SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"
            execute(f"{PLANNED.sql} {_limits.get()} {idle_limit}")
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
            vars(djangos)["is_jobgroups"] = True
            yield djangos
    except Exception as error:
        _explain(error)
        raise


def is_own(djangos: CursorWrapper) -> bool:
    """Whether it came from ``cursor()``, whose statements leave nothing in a session."""
    return "is_jobgroups" in vars(djangos)


def _explain(error: Exception) -> None:
    if isinstance(error.__cause__, psycopg.errors.UndefinedTable):
        error.add_note(f"Run `manage.py migrate --database {conf().database}`.")
    elif sqlstate(error) in CONFLICTS or is_lock_timeout(error):
        error.add_note(CONFLICT_NOTE)


def execute_and_commit(sql: str, parameters: dict[str, Any], reset: str | None) -> None:
    """End the outermost atomic block's transaction with these statements, in one round trip.

    It calls libpq itself, where the driver would hand over the GIL several times for each. Only a
    session that is to be reset here is sure to have its prepared statements.
    """
    wrapper = connection()
    raw: psycopg.Connection = wrapper.connection
    try:
        with wrapper.wrap_database_errors, prepared.session_of(raw) as session:
            if reset:
                sql = session.rewrite(raw, sql, parameters, after_uses=0)
            statements = [session.mogrify(sql, parameters)]
            if raw.pgconn.transaction_status == TransactionStatus.IDLE:
                statements.insert(0, "BEGIN")
            result = raw.pgconn.exec_("; ".join([*statements, "COMMIT", reset or ""]).encode())
            has_failed = result.status == ExecStatus.FATAL_ERROR
            # An error with no state is libpq's own, which may not yet call the connection bad.
            if raw.closed or (has_failed and not result.error_field(DiagnosticField.SQLSTATE)):
                raw.pgconn.finish()
                raise psycopg.OperationalError(result.get_error_message())
            if has_failed:
                raise psycopg.errors.error_from_result(result)
    except Exception as error:
        _explain(error)
        raise


def execute_all(
    sql: str, prelude: Prelude = PLANNED, rows_as: RowFactory[Any] = tuple_row, /, **parameters: Any
) -> list[list[Any]]:
    """Run statements in one round trip and return the rows of each that has any.

    Outside a transaction they form their own.
    """
    first = _to_send_first.get()
    if first:
        _to_send_first.set(None)
    with cursor() as djangos:
        try:
            _send(djangos, sql, parameters, prelude, first)
        except db.Error as error:
            if sqlstate(error) not in prepared.STALE_STATES:
                raise
            prepared.session_of(djangos.db.connection).forget()
            if not djangos.db.autocommit:
                raise
            _send(djangos, sql, parameters, prelude, first)
        results, row_sets = djangos.cursor, []
        if results.row_factory is not rows_as:
            results.row_factory = rows_as
        while True:
            if results.rownumber is not None:
                row_sets.append(results.fetchall())
            if not results.nextset():
                break
    if first:
        first.rows = row_sets.pop(0)
    return row_sets


def _send(
    djangos: CursorWrapper,
    sql: str,
    parameters: dict[str, Any],
    prelude: Prelude,
    first: Statement | None,
) -> None:
    wrapper, limits = djangos.db, _limits.get()
    raw, session = wrapper.connection, prepared.session_of(wrapper.connection)
    # A caller's transaction could not survive a statement that the server has dropped.
    may_prepare = bool(limits) or (wrapper.autocommit and prelude.may_prepare)

    def rewritten(sql: str, values: dict[str, Any]) -> str:
        uses = 0 if limits else USES_BEFORE_PREPARING
        return session.rewrite(raw, sql, values, uses) if may_prepare else sql

    with session:
        sql = rewritten(sql, parameters)
        if first:
            text = djangos.cursor.mogrify(rewritten(first.sql, first.parameters), first.parameters)
            sql = f"{text.replace('%', '%%')}; {sql}"
        if wrapper.autocommit:
            sql = prelude.sql + limits + sql
        elif prelude.in_transactions:
            sql = f"SAVEPOINT own; {prelude.sql} {sql}; ROLLBACK TO own; RELEASE own"
        djangos.execute(sql, parameters)


def execute(sql: str, prelude: Prelude = PLANNED, /, **parameters: Any) -> list[Row]:
    """As ``execute_all``, returning only the last rows."""
    row_sets = execute_all(sql, prelude, **parameters)
    return row_sets[-1] if row_sets else []


def execute_named(
    sql: str, prelude: Prelude = PLANNED, /, **parameters: Any
) -> list[dict[str, Any]]:
    """As ``execute``, with each row as a dict."""
    return execute_all(sql, prelude, dict_row, **parameters)[-1]


def sqlstate(error: BaseException) -> str:
    """The server's code for an error, whether or not Django has wrapped it; else empty."""
    cause = error.__cause__ if isinstance(error, db.Error) else error
    return (cause.sqlstate or "") if isinstance(cause, psycopg.Error) else ""


def is_lock_timeout(error: BaseException) -> bool:
    return sqlstate(error) == psycopg.errors.LockNotAvailable.sqlstate


def is_cancelled_query(error: BaseException) -> bool:
    return sqlstate(error) == psycopg.errors.QueryCanceled.sqlstate


def is_own_conflict(error: BaseException) -> bool:
    """Whether a statement of the store's lost out to another transaction."""
    return bool(sqlstate(error)) and CONFLICT_NOTE in getattr(error, "__notes__", ())


def is_serializable_conflict(error: BaseException) -> bool:
    """Such a conflict is reported at whichever statement comes next, on whatever table."""
    cause: Any = error.__cause__ if isinstance(error, db.Error) else error
    return sqlstate(error) == SERIALIZATION_FAILURE and cause.diag.source_file == "predicate.c"


def blames_the_data(error: Exception) -> bool:
    """Whether the same statement could succeed at once for other rows."""
    if connection().in_atomic_block:
        return False
    if code := sqlstate(error):
        return not code.startswith(GENERAL_ERROR_CLASSES)
    return not isinstance(error, db.OperationalError | db.InterfaceError)


def array(numbers: Iterable[int]) -> str:
    """An array literal, built many times faster than psycopg adapts a list."""
    return "{" + msgspec.json.encode(list(numbers))[1:-1].decode() + "}"
