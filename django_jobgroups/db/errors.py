"""Telling the database's errors apart."""

from typing import Any

import psycopg
from django import db

from django_jobgroups.conf import conf

SERIALIZATION_FAILURE, DEADLOCK = CONFLICTS = "40001", "40P01"
CONFLICT_NOTE = "This conflict was on the job queue's own tables."
SKIPPED = "A trigger has skipped the row."

# Connections, transactions, rights, resources, locks and the schema: nothing that one row causes.
GENERAL_CLASSES = ("08", "0A", "25", "26", "28", "3D", "3F", "40", "42", "53", "55", "57", "58")


def explain(error: Exception) -> None:
    """Add a note to the error of one of the library's own statements."""
    if isinstance(error.__cause__, psycopg.errors.UndefinedTable):
        error.add_note(f"Run `manage.py migrate --database {conf().database}`.")
    elif is_skip(error):
        error.args = (SKIPPED,)
    elif sqlstate(error) in CONFLICTS or is_lock_timeout(error):
        error.add_note(CONFLICT_NOTE)


def sqlstate(error: BaseException) -> str:
    """The server's code for an error, whether or not Django has wrapped it; else empty."""
    cause = _cause_of(error)
    return (cause.sqlstate or "") if isinstance(cause, psycopg.Error) else ""


def is_connection_error(error: BaseException) -> bool:
    cause = _cause_of(error)
    # The driver's InternalError is how a pooler's "server lost" comes back after a BEGIN or COMMIT.
    if not isinstance(cause, psycopg.OperationalError | psycopg.InternalError):
        return False
    # No state: the client's own error. 08: connection exception. 57P0: the server shut down.
    return cause.sqlstate is None or cause.sqlstate.startswith(("08", "57P0"))


def comes_of_connection_error(error: BaseException) -> bool:
    """Whether the error or any of its causes is a lost connection or an ended idle transaction."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and not any(cause is seen for seen in causes):
        causes.append(cause)
        cause = cause.__cause__
    idle_timeout = psycopg.errors.IdleInTransactionSessionTimeout.sqlstate
    return any(is_connection_error(each) or sqlstate(each) == idle_timeout for each in causes)


def is_skip(error: Exception) -> bool:
    """Whether ``refusals.count_of()`` has raised it."""
    is_cast = sqlstate(error) == psycopg.errors.InvalidTextRepresentation.sqlstate
    return is_cast and SKIPPED in str(error)


def is_lock_timeout(error: BaseException) -> bool:
    return sqlstate(error) == psycopg.errors.LockNotAvailable.sqlstate


def is_cancelled_query(error: BaseException) -> bool:
    return sqlstate(error) == psycopg.errors.QueryCanceled.sqlstate


def is_own_conflict(error: BaseException) -> bool:
    """Whether a statement of the library's lost out to another transaction."""
    return bool(sqlstate(error)) and CONFLICT_NOTE in getattr(error, "__notes__", ())


def is_serializable_conflict(error: BaseException) -> bool:
    """Whether a transaction above READ COMMITTED has lost out to another."""
    return sqlstate(error) == SERIALIZATION_FAILURE


def summary_of(error: Exception) -> str:
    """The server's message without its detail, which may quote the row."""
    cause = None if is_skip(error) else _cause_of(error)
    return (isinstance(cause, psycopg.Error) and cause.diag.message_primary) or str(error)


def blames_the_data(error: Exception) -> bool:
    """Whether the same statement could succeed at once for other rows."""
    if db.connections[conf().database].in_atomic_block:
        return False
    if code := sqlstate(error):
        return not code.startswith(GENERAL_CLASSES)
    return not isinstance(error, db.OperationalError | db.InterfaceError)


def _cause_of(error: BaseException) -> Any:
    """The driver's error behind Django's. COPY raises the driver's unwrapped."""
    return error.__cause__ if isinstance(error, db.Error) else error
