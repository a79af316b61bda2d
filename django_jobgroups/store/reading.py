"""Queries that need their planner settings inside a caller's transaction too, as in a view."""

from typing import Any

from django_jobgroups.store import database

INDEXES_ONLY = database.PLANNED.removeprefix(database.READ_COMMITTED)


def read(sql: str, settings: str = INDEXES_ONLY, /, **parameters: Any) -> list[database.Row]:
    if not database.connection().get_autocommit():
        # Rolling back undoes the settings, which are not meant for the caller's own queries.
        sql = f"SAVEPOINT reading; {settings} {sql}; ROLLBACK TO reading; RELEASE reading"
    return database.execute(sql, settings, **parameters)
