"""Naming a process's transactions, so that they can be ended once it is gone, and no others.

A pooler lends a server connection to other clients, and may leave its name on it. So a session is
named only if it provably is this process's alone. Otherwise each transaction is, while it lasts.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus

from django_jobgroups.db import sessions
from django_jobgroups.db.transactions import status


class Ownership:
    def __init__(self, name: str) -> None:
        self.name = name
        self._is_direct: WeakKeyDictionary[psycopg.Connection, bool] = WeakKeyDictionary()
        connection_created.connect(self._name_session, weak=False)

    def is_direct(self, connection: psycopg.Connection) -> bool:
        """The first call names the session if it is, and has to be outside any transaction."""
        if (is_direct := self._is_direct.get(connection)) is None:
            is_direct = self._is_direct[connection] = sessions.name_if_direct(connection, self.name)
        return is_direct

    def _name_session(self, connection: BaseDatabaseWrapper, **kwargs: object) -> None:
        if connection.vendor == "postgresql":
            with connection.wrap_database_errors:
                is_direct = self.is_direct(connection.connection)
            if not is_direct and self._name_transaction not in connection.execute_wrappers:
                connection.execute_wrappers.insert(0, self._name_transaction)

    def _name_transaction(self, execute: Callable[..., Any], *query: Any) -> Any:
        connection = query[-1]["connection"]
        if not connection.autocommit and status(connection) == TransactionStatus.IDLE:
            with connection.wrap_database_errors:
                sessions.name_transaction(connection.connection, self.name)
        return execute(*query)
