"""Naming a process's transactions, so that they can be ended once it is gone, and no others.

A pooler lends a server connection to other clients, and may leave its name on it. So a session is
named only if it provably is this process's alone. Otherwise each transaction is, while it lasts.
"""

from collections.abc import Callable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL

from django_jobgroups.transactions import status

# A pooler has to invent the process id that it tells its client.
NAME_OWN_SESSION = SQL(
    "SELECT set_config('application_name', {}, false) WHERE pg_backend_pid() = {}"
)
NAME_TRANSACTION = SQL("SET LOCAL application_name = {}")


def mark_transactions(name: str) -> None:
    def name_transaction(execute: Callable[..., Any], *query: Any) -> Any:
        connection = query[-1]["connection"]
        if not connection.autocommit and status(connection) == TransactionStatus.IDLE:
            with connection.wrap_database_errors:
                connection.connection.execute(NAME_TRANSACTION.format(name), prepare=False)
        return execute(*query)

    def name_session(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
        if (
            connection.vendor == "postgresql"
            and name_transaction not in connection.execute_wrappers
        ):
            raw = connection.connection
            statement = NAME_OWN_SESSION.format(name, raw.info.backend_pid)
            if not raw.execute(statement, prepare=False).rowcount:
                connection.execute_wrappers.insert(0, name_transaction)

    connection_created.connect(name_session, weak=False)
