"""Preparing the statements that a session repeats, since most take longer to plan than to run.

This is SQL's own PREPARE, so several statements still share one round trip. A session that a pooler
stands before gets none.
"""

import re
import time
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, Self

import psycopg

MAX_STATEMENTS = 200
# A plan that was made for an empty table must not meet a full one.
PLAN_SECONDS = 2.0

# The server has dropped the statement, or a migration has changed its columns.
STALE_STATES = ("26000", "0A000")

# Any other value is read as the statement needs it, as a literal would be.
TYPES = {float: "float8", timedelta: "interval", datetime: "timestamptz"}

PLACEHOLDER = re.compile(r"%\((\w+)\)s")
IS_PLANNED = re.compile(r"[\s(]*(?:SELECT|WITH|INSERT INTO|UPDATE|DELETE FROM)\b")

_numbers = count(1)


class Prepared(NamedTuple):
    names: list[str]
    sql: str
    expires_at: float


class Session:
    """What is prepared in one session."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self.mogrify = psycopg.ClientCursor(connection).mogrify
        self._uses: Counter[object] = Counter()
        self._prepared: dict[object, Prepared] = {}
        self._unconfirmed: dict[object, Prepared] = {}
        # With a threshold the driver prepares too, and drops everyone's statements at a rollback.
        self._is_allowed = None if connection.prepare_threshold is None else False

    def rewrite(
        self, connection: psycopg.Connection, sql: str, values: Mapping[str, Any], after_uses: int
    ) -> str:
        """SQL with the same effect and the same placeholders."""
        if self._is_allowed is False:
            return sql
        key = sql, *[_kind_of(values[name]) for name in _placeholders_in(sql)]
        old = self._prepared.get(key)
        if old and time.monotonic() < old.expires_at:
            return old.sql
        if not (old or self._is_worth_preparing(connection, key, after_uses)):
            return sql
        first, new = _prepare(sql, values)
        self._prepared.pop(key, None)
        self._unconfirmed[key] = new
        deallocation = "".join(f"DEALLOCATE {name}; " for name in old.names) if old else ""
        return deallocation + first

    def __enter__(self) -> Self:
        """The block is one round trip. If it fails, its PREPARE may or may not have run."""
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._unconfirmed:
            self._prepared.update({} if kind else self._unconfirmed)
            self._unconfirmed.clear()

    def forget(self) -> None:
        """The server has none of them any more."""
        self._uses.clear()
        self._prepared.clear()

    def _is_worth_preparing(self, connection: psycopg.Connection, key: object, uses: int) -> bool:
        if len(self._uses) > MAX_STATEMENTS:
            self._uses.clear()
        self._uses[key] += 1
        if self._uses[key] <= uses or len(self._prepared) >= MAX_STATEMENTS:
            return False
        if self._is_allowed is None:
            self._is_allowed = is_direct(connection)
        return self._is_allowed


def session_of(connection: psycopg.Connection) -> Session:
    attributes = vars(connection)
    session: Session = attributes.get("jobgroups_prepared") or Session(connection)
    attributes["jobgroups_prepared"] = session
    return session


def is_direct(connection: psycopg.Connection) -> bool:
    """A pooler has to invent the process id that it tells its client."""
    query = f"SELECT WHERE pg_backend_pid() = {connection.info.backend_pid}"
    return bool(connection.execute(query, prepare=False).rowcount)


@lru_cache(maxsize=MAX_STATEMENTS)
def _placeholders_in(sql: str) -> list[str]:
    return list(dict.fromkeys(PLACEHOLDER.findall(sql)))


def _kind_of(value: object) -> str | bool | None:
    """Its type. NULL, true and false are written into the statement, for the planner to use."""
    if value is None or value is True or value is False:
        return value
    if isinstance(value, int):
        return "integer" if abs(value) < 2**31 else "bigint"
    return TYPES.get(type(value), "unknown")


def _prepare(sql: str, values: Mapping[str, Any]) -> tuple[str, Prepared]:
    """The SQL for the first use, and what follows it."""
    names, preparations, executions = [], [], []
    for statement in sql.split(";"):
        if not IS_PLANNED.match(statement):
            preparations.append(statement)
            executions.append(statement)
            continue
        names.append(name := f"jobgroups_{next(_numbers)}")
        given = [p for p in _placeholders_in(statement) if type(_kind_of(values[p])) is str]
        for position, placeholder in enumerate(given, 1):
            statement = statement.replace(f"%({placeholder})s", f"${position}")
        types = ", ".join(str(_kind_of(values[placeholder])) for placeholder in given)
        arguments = ", ".join(f"%({placeholder})s" for placeholder in given)
        preparations.append(f"PREPARE {name} {f'({types})' if given else ''} AS {statement}")
        executions.append(f"EXECUTE {name} {f'({arguments})' if given else ''}")
        preparations.append(executions[-1])
    prepared = Prepared(names, "; ".join(executions), time.monotonic() + PLAN_SECONDS)
    return "; ".join(preparations), prepared
