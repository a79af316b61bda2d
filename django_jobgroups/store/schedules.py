"""How far each schedule entry has fired. Its row's lock picks one worker for each slot.

Times go through the epoch, because Django's connections return naive ones when USE_TZ is off.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django_jobgroups.store import database, encoding
from django_jobgroups.store.binding import array
from django_jobgroups.store.database import NOW, loadable
from django_jobgroups.store.local_settings import bounded

SETTINGS_TABLE, STORED_TABLE = "jobgroups_schedule", "jobgroups_stored_schedule"

CLOCK = f"SELECT date_part('epoch', {NOW})"

STATE = f"""
    rule, date_part('epoch', {loadable("fired_until")}) AS fired_until, enabled, coalesce((
        SELECT state <> 'failed' FROM jobgroups_job WHERE id = last_job_id
    ), false) AS has_unfinished_job, date_part('epoch', {NOW}) AS now
"""

# NOT EXISTS keeps the insert from waiting for a worker that is firing the entry.
ADD = f"""
    INSERT INTO {SETTINGS_TABLE} (name, rule) SELECT %(name)s, %(rule)s
    WHERE NOT EXISTS (SELECT FROM {SETTINGS_TABLE} WHERE name = %(name)s)
    ON CONFLICT DO NOTHING
"""
LOCK = f"SELECT {STATE} FROM {SETTINGS_TABLE} WHERE name = %(name)s FOR UPDATE SKIP LOCKED"

LOCK_DUE = f"""
    SELECT {STATE}, date_part('epoch', {loadable("due_at")}) AS changed_at, id, name
    FROM {STORED_TABLE} WHERE enabled AND due_at <= {NOW} AND id <> ALL (%(excluded)s::bigint[])
    ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
"""

NEXT_DUE = f"""
    SELECT date_part('epoch', due_at) - date_part('epoch', {NOW}) FROM {STORED_TABLE}
    WHERE enabled ORDER BY due_at LIMIT 1
"""

ADVANCE = """
    UPDATE {table} SET rule = %(rule)s, fired_until = %(until)s, error = '', {due}
           last_job_id = coalesce(%(job_id)s::bigint, last_job_id)
    WHERE name = %(name)s
"""

NOTE_ERROR = """
    UPDATE {table} SET {due} error = %(error)s WHERE name = (
        SELECT name FROM {table} WHERE name = %(name)s FOR NO KEY UPDATE SKIP LOCKED
    )
"""


class State(NamedTuple):
    rule: str
    fired_until: datetime
    enabled: bool
    has_unfinished_job: bool
    now: datetime
    # Of an entry in the database.
    changed_at: datetime | None = None
    id: int | None = None
    name: str = ""


def now() -> datetime:
    return datetime.fromtimestamp(database.execute(CLOCK, bounded())[0][0], UTC)


def lock(name: str, rule: str) -> State | None:
    """That of an entry in the settings; None if another worker has the lock."""
    return _state_in(database.execute_all([ADD, LOCK], name=name, rule=rule)[-1])


def lock_next_due(excluded_ids: Iterable[int]) -> State | None:
    return _state_in(database.execute(LOCK_DUE, excluded=array(excluded_ids)))


def advance(
    name: str, rule: str, until: datetime, job_id: int | None, due_at: datetime | None
) -> None:
    """Only an entry in the database has a ``due_at``, here and in the next."""
    values = {"rule": rule, "until": until, "job_id": job_id, "due_at": due_at}
    database.execute(_for_table(ADVANCE, due_at), name=name, **values)


def note_error(name: str, error: str, due_at: datetime | None) -> None:
    database.execute(
        _for_table(NOTE_ERROR, due_at),
        bounded(),
        name=name,
        error=encoding.escaped(error),
        due_at=due_at,
    )


def _for_table(sql: str, due_at: datetime | None) -> str:
    if due_at:
        return sql.format(table=STORED_TABLE, due="due_at = %(due_at)s,")
    return sql.format(table=SETTINGS_TABLE, due="")


def _state_in(rows: list[database.Row]) -> State | None:
    for row in rows:
        values: list[Any] = [datetime.fromtimestamp(v, UTC) if type(v) is float else v for v in row]
        return State(*values)
    return None
