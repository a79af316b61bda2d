"""Keeping a database error that somebody caught from undoing a transaction in silence.

After a failed query, a transaction can only be rolled back, and ``atomic()`` does so without a word
if the exception never reached it.
"""

from collections.abc import Callable
from typing import Any, Self

import psycopg
from django import db
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError
from psycopg.pq import TransactionStatus

from django_jobgroups import compat

CAUGHT_ERROR = (
    "A database error was caught inside a transaction, which had to be rolled back. "
    "Put the query that may fail in an atomic() block of its own."
)


class TransactionLost(TransactionManagementError):
    """The transaction is broken, and no savepoint can mend it."""


def status(connection: BaseDatabaseWrapper) -> int | None:
    """libpq's transaction status; None without an open PostgreSQL connection."""
    raw = connection.connection
    return raw.pgconn.transaction_status if isinstance(raw, psycopg.Connection) else None


def is_broken(connection: BaseDatabaseWrapper) -> bool:
    return connection.needs_rollback or status(connection) == TransactionStatus.INERROR


class CheckedAtomic(transaction.Atomic):
    """An ``atomic()`` that commits or raises."""

    def __init__(self, using: str) -> None:
        super().__init__(using, savepoint=True, durable=False)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is None and is_broken(transaction.get_connection(self.using)):
            super().__exit__(TransactionManagementError, None, None)
            raise TransactionManagementError(CAUGHT_ERROR)
        super().__exit__(kind, error, traceback)


class SavepointGuard:
    """A block whose failed queries undo only its own writes, in every transaction that is open.

    It costs no round trip unless it makes a query. Exceptions pass through.
    """

    rolled_back = False

    def __enter__(self) -> Self:
        self._savepoints = [
            _LazySavepoint(connection)
            for connection in db.connections.all(initialized_only=True)
            if connection.connection and not connection.autocommit and not is_broken(connection)
        ]
        for savepoint in self._savepoints:
            savepoint.connection.execute_wrappers.insert(0, savepoint)
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        for savepoint in self._savepoints:
            savepoint.connection.execute_wrappers.remove(savepoint)
        for savepoint in self._savepoints:
            self.rolled_back |= is_broken(savepoint.connection)
            try:
                savepoint.close()
            except TransactionLost:
                if not isinstance(error, db.Error | psycopg.Error):  # That one says why.
                    raise


class LazyAtomic:
    """A ``CheckedAtomic`` that, inside a transaction, costs no round trip until its first query."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        self._atomic = CheckedAtomic(connection.alias) if connection.get_autocommit() else None
        self._savepoint = _LazySavepoint(connection)

    def __enter__(self) -> Self:
        if self._atomic:
            self._atomic.__enter__()
        else:
            self._connection.validate_no_broken_transaction()
            self._connection.execute_wrappers.insert(0, self._savepoint)
        return self

    def skip_if_unused(self) -> None:
        """Set no savepoint for the one statement that is left, which is atomic by itself."""
        self._savepoint.has_queried = True

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._atomic:
            self._atomic.__exit__(kind, error, traceback)
            return
        self._connection.execute_wrappers.remove(self._savepoint)
        was_broken = is_broken(self._connection)
        self._connection.needs_rollback |= kind is not None
        try:
            self._savepoint.close()
        except TransactionLost:
            if kind is None:
                raise
        if kind is None and was_broken:
            raise TransactionManagementError(CAUGHT_ERROR)


class _LazySavepoint:
    """An execute wrapper that sets a savepoint before the first query."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection = connection
        self._callbacks = compat.count_commit_callbacks(connection)
        self.has_queried = False
        self._id: str | None = None

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        if not self.has_queried:
            self.has_queried = True
            self._id = self.connection.savepoint()
        return execute(*query)

    def close(self) -> None:
        connection = self.connection
        try:
            if is_broken(connection):
                connection.needs_rollback = False
                compat.drop_commit_callbacks(connection, keep=self._callbacks)
                if self._id:
                    connection.savepoint_rollback(self._id)
            if self._id and not connection.autocommit:
                connection.savepoint_commit(self._id)
        except db.Error as error:
            connection.needs_rollback = True
            raise TransactionLost(CAUGHT_ERROR) from error
        # A COPY, or the driver's own cursor, passes no execute wrapper.
        if is_broken(connection) or connection.closed_in_transaction:
            connection.needs_rollback = True
            raise TransactionLost(CAUGHT_ERROR)
