"""Telling from a job's statements how far it can have changed its session."""

import re
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db.models import aggregates, functions

from django_jobgroups import compat


class Use(IntEnum):
    READ = 0  # The session needs no reset.
    WRITE = 1  # Only a trigger can have changed it, so the job relies on nothing there.
    OTHER = 2


WRITING = re.compile(
    r"""[\s(]*(?:INSERT\ INTO\ [\w".]+|UPDATE|DELETE|WITH|SELECT|SAVEPOINT|RELEASE|ROLLBACK\ TO)
        ([^;]*)""",
    re.I | re.X,
)
# A name before a parenthesis may be a function that sets something. INTO makes a table.
CALLS = re.compile(r"""(?<![\w"$])([\w"$]+|\*/)\s*\(|\*/|--|\bINTO\b""", re.I)
HARMLESS = {
    *("SELECT", "DISTINCT", "FROM", "JOIN", "ON", "WHERE", "HAVING", "BY", "OVER", "FILTER", "AS"),
    *("AND", "OR", "NOT", "IN", "ANY", "EXISTS", "WHEN", "THEN", "ELSE", "UNION", "ALL", "CASE"),
    *("VALUES", "CONFLICT", "UNNEST", "EXTRACT", "DATE_TRUNC", "STATEMENT_TIMESTAMP"),
    *("RETURNING", "varchar", "numeric"),
    *(
        name
        for module in (aggregates, functions)
        for kind in vars(module).values()
        if isinstance(name := getattr(kind, "function", None), str) and name
    ),
}
LONGEST_CACHED = 10_000


def use_of(sql: object) -> Use:
    if type(sql) is not str:
        return Use.OTHER
    return _cached_use_of(sql) if len(sql) <= LONGEST_CACHED else _use_of(sql)


def _use_of(sql: str) -> Use:
    if not ((match := WRITING.fullmatch(sql)) and HARMLESS.issuperset(CALLS.findall(match[1]))):
        return Use.OTHER
    return Use.READ if sql.startswith("SELECT") else Use.WRITE


_cached_use_of = lru_cache(maxsize=256)(_use_of)


class SessionUse:
    """Notes each of a connection's exchanges with the server, whoever makes it."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self.since_reset = self.of_exchange = Use.OTHER
        self._connection = connection
        self._wait = connection.wait
        vars(connection).update(wait=self._note_exchange, jobgroups_use=self)
        cursor_class: Any = connection.cursor_factory
        connection.cursor_factory = _judging(cursor_class)

    def _note_exchange(self, steps: Any, *args: Any, **kwargs: Any) -> Any:
        if self.of_exchange > self.since_reset and not compat.is_silent(self._connection, steps):
            self.since_reset = self.of_exchange
        return self._wait(steps, *args, **kwargs)


@cache
def _judging(cursor_class: Any) -> Any:
    """The driver's cursor sees a statement last, after any wrapper has changed it."""

    class Cursor(cursor_class):  # type: ignore[misc]
        def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
            use = self.connection.jobgroups_use
            use.of_exchange = use_of(query)
            try:
                return super().execute(query, *args, **kwargs)
            finally:
                use.of_exchange = Use.OTHER

    return Cursor
