"""Telling when a job cannot have changed its session, which then needs no reset."""

import re
from functools import cache, lru_cache
from typing import Any

import psycopg

from django_jobgroups import compat

SELECT = re.compile(r"SELECT\s[^;]*")
# A name before a parenthesis may be a function that sets something. INTO makes a table.
CALLS = re.compile(r"""([\w"$]+|\*/)\s*\(|--|\bINTO\b""", re.I)
HARMLESS = {
    *("SELECT", "DISTINCT", "FROM", "JOIN", "ON", "WHERE", "HAVING", "BY", "OVER", "FILTER", "AS"),
    *("AND", "OR", "NOT", "IN", "ANY", "EXISTS", "WHEN", "THEN", "ELSE", "UNION", "ALL"),
    *("COUNT", "SUM", "MIN", "MAX", "AVG", "COALESCE", "UPPER", "LOWER"),
}
LONGEST_JUDGED = 10_000


@lru_cache(maxsize=256)
def only_reads(sql: str) -> bool:
    return bool(SELECT.fullmatch(sql)) and HARMLESS.issuperset(CALLS.findall(sql))


class SessionUse:
    """Notes each of a connection's exchanges with the server, whoever makes it."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self.may_have_changed = True
        self.is_reading = False
        self._wait = connection.wait
        vars(connection).update(wait=self._note_exchange, jobgroups_use=self)
        cursor_class: Any = connection.cursor_factory
        connection.cursor_factory = _judging(cursor_class)

    def _note_exchange(self, steps: Any, *args: Any, **kwargs: Any) -> Any:
        self.may_have_changed |= not (self.is_reading or compat.sets_autocommit(steps))
        return self._wait(steps, *args, **kwargs)


@cache
def _judging(cursor_class: Any) -> Any:
    """The driver's cursor sees a statement last, after any wrapper has changed it."""

    class Cursor(cursor_class):  # type: ignore[misc]
        def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
            use = self.connection.jobgroups_use
            use.is_reading = (
                type(query) is str and len(query) <= LONGEST_JUDGED and only_reads(query)
            )
            try:
                return super().execute(query, *args, **kwargs)
            finally:
                use.is_reading = False

    return Cursor
