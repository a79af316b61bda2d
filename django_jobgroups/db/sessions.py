"""Statements about a connection's own session: its name, its role and its search path."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL

from django_jobgroups.conf import conf
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import duration

NAME_IF_DIRECT = SQL("SELECT set_config('application_name', {}, false) WHERE pg_backend_pid() = {}")
NAME_TRANSACTION = SQL("SET LOCAL application_name = {}")

CURRENT_ACCESS = """
    SELECT current_setting('role'), current_setting('search_path'),
           (SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE pg_class.oid = to_regclass('jobgroups_receipt'))
"""

SET_ACCESS = """
    SELECT set_config('role', %(role)s, %(is_local)s),
           set_config('search_path', %(search_path)s, %(is_local)s)
"""


class RoleAndSearchPath(NamedTuple):
    """The settings that decide whether a statement reaches the queue's tables."""

    role: str
    search_path: str
    schema: str  # Where that path finds the tables.


def ping() -> None:
    database.execute("SELECT")


def current_role_and_path() -> RoleAndSearchPath:
    return RoleAndSearchPath(*database.execute(CURRENT_ACCESS)[0])


def set_role_and_path(role_and_path: RoleAndSearchPath) -> None:
    is_local = database.connection().in_atomic_block
    database.execute(SET_ACCESS, **role_and_path._asdict(), is_local=is_local)


@contextmanager
def with_role_and_path(role_and_path: RoleAndSearchPath) -> Iterator[None]:
    usual = current_role_and_path()
    set_role_and_path(role_and_path)
    yield
    set_role_and_path(usual)


def borrowing(role_and_path: RoleAndSearchPath) -> dict[str, str]:
    """The settings for one of the library's statements in a job's transaction."""
    # The application may have locked a row, and must not keep the thread with it.
    patience = duration(conf().worker_timeout.total_seconds() / 3)
    return {
        "lock_timeout": patience,
        "role": role_and_path.role,
        "search_path": role_and_path.search_path,
    }


def name_if_direct(connection: psycopg.Connection, name: str) -> bool:
    statement = NAME_IF_DIRECT.format(name, connection.info.backend_pid)
    usual, connection.autocommit = connection.autocommit, True
    with psycopg.Cursor(connection) as cursor:
        is_direct = bool(cursor.execute(statement, prepare=False).rowcount)
    connection.autocommit = usual
    return is_direct


def name_transaction(connection: psycopg.Connection, name: str) -> None:
    connection.execute(NAME_TRANSACTION.format(name), prepare=False)
