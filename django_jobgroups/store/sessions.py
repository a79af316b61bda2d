"""Statements about a connection's own session: its name, its role, and resetting it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
from psycopg.sql import SQL, Identifier

from django_jobgroups.conf import conf
from django_jobgroups.store import database
from django_jobgroups.store.local_settings import duration

NAME_IF_DIRECT = SQL("SELECT set_config('application_name', {}, false) WHERE pg_backend_pid() = {}")
NAME_TRANSACTION = SQL("SET LOCAL application_name = {}")

# Not DISCARD ALL, which can share no round trip with what must be set again.
RESET = SQL("""
    SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; DISCARD TEMP; DISCARD SEQUENCES;
    SET client_encoding = {};
    SELECT pg_advisory_unlock_all(), set_config('application_name', {}, false)
""")
# Behind a pooler, these could be another client's.
RESET_IF_DIRECT = SQL("CLOSE ALL; UNLISTEN *")

CURRENT_ACCESS = "SELECT current_setting('role'), current_setting('search_path')"

SET_ACCESS = """
    SELECT set_config('role', %(role)s, %(is_local)s),
           set_config('search_path', %(search_path)s, %(is_local)s)
"""

# Around a statement in a job's transaction, whose own settings return for the rest of it.
BORROW_ACCESS = """
    SELECT set_config('jobgroups.role', current_setting('role'), true),
           set_config('jobgroups.search_path', current_setting('search_path'), true),
           set_config('jobgroups.lock_timeout', current_setting('lock_timeout'), true),
           set_config('role', %(role)s, true), set_config('search_path', %(search_path)s, true),
           set_config('lock_timeout', %(lock_timeout)s, true);
"""
RETURN_ACCESS = """;
    SELECT set_config('role', current_setting('jobgroups.role'), true),
           set_config('search_path', current_setting('jobgroups.search_path'), true),
           set_config('lock_timeout', current_setting('jobgroups.lock_timeout'), true)
"""
# The same in half the time, where the job itself has set nothing.
USE_DEFAULT_ACCESS = """
    SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT;
    SET LOCAL lock_timeout = %(lock_timeout)s;
"""
RETURN_DEFAULT_ACCESS = "; SET LOCAL lock_timeout TO DEFAULT"


class Access(NamedTuple):
    """The settings that decide whether a statement reaches the queue's tables."""

    role: str
    search_path: str


def ping() -> None:
    database.execute("SELECT")


def current_access() -> Access:
    return Access(*database.execute(CURRENT_ACCESS)[0])


def set_access(access: Access) -> None:
    is_local = database.connection().in_atomic_block
    database.execute(SET_ACCESS, **access._asdict(), is_local=is_local)


@contextmanager
def with_access(access: Access) -> Iterator[None]:
    usual = current_access()
    set_access(access)
    yield
    set_access(usual)


def borrowing(access: Access) -> dict[str, str]:
    """The settings for one of the library's statements in a job's transaction."""
    # The application may have locked a row, and must not keep the thread with it.
    return {"lock_timeout": duration(conf().worker_timeout.total_seconds() / 3), **access._asdict()}


def name_if_direct(connection: psycopg.Connection, name: str) -> bool:
    statement = NAME_IF_DIRECT.format(name, connection.info.backend_pid)
    return bool(connection.execute(statement, prepare=False).rowcount)


def name_transaction(connection: psycopg.Connection, name: str) -> None:
    connection.execute(NAME_TRANSACTION.format(name), prepare=False)


def reset_statement(
    connection: psycopg.Connection, own_name: str | None, time_zone: str | None, role: str | None
) -> str:
    """Makes the session as new, but for its prepared statements.

    ``own_name`` is its name, if no pooler stands before it.
    """
    parts: list[psycopg.sql.Composable] = [RESET.format("UTF8", own_name or "jobworker")]
    if own_name:
        parts.append(RESET_IF_DIRECT)
    if time_zone:
        parts.append(SQL("SET TIME ZONE {}").format(time_zone))
    if role:
        parts.append(SQL("SET ROLE {}").format(Identifier(role)))
    return SQL("; ").join(parts).as_string(connection)
