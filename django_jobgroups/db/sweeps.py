"""Changing all the rows that meet a condition, a chunk at a time.

A sweep passes over locked rows, and over any that the database refuses to change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from django import db

from django_jobgroups.db import database, errors
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.refusals import Isolator, count_of_locked, may_be_one_rows_fault
from django_jobgroups.db.sql import Query

ALL = Query("true")
IN_CHUNK = "ctid = ANY (ARRAY (SELECT ctid FROM locked))"


@dataclass(frozen=True, kw_only=True)
class Sweep:
    purpose: str  # What it does to one row, for the log: "expire job".
    table: str
    condition: str
    order: str
    key: str = "id"
    size: int = 5000
    # The queries of a WITH, of which "changed" returns each row ``IN_CHUNK``. Empty: delete them.
    changes: str = ""
    on_refusal: Callable[[Any, db.Error], None] | None = None

    def apply(self, choice: Query = ALL, /, **values: object) -> int:
        """Change one chunk of the rows that also match the choice, and return their number."""
        deletion = f"changed AS (DELETE FROM {self.table} WHERE {IN_CHUNK} RETURNING 1)"
        statement = f"""
            WITH locked AS MATERIALIZED (SELECT ctid {self._chunk()} FOR UPDATE SKIP LOCKED),
            {self.changes or deletion}
            SELECT {count_of_locked("changed", table=self.table)}
        """
        return int(database.execute(statement, bounded(), **values, choice=choice)[0][0])

    def keys(self, choice: Query, /, **values: object) -> list[Any]:
        """The keys of the next chunk's rows."""
        sql = f"SELECT {self.key} {self._chunk()} FOR UPDATE SKIP LOCKED"
        return [key for (key,) in database.execute(sql, bounded(), **values, choice=choice)]

    def has_rows(self) -> str:
        """SQL that says whether there is anything to change."""
        first = (
            f"SELECT true FROM {self.table} WHERE {self.condition} ORDER BY {self.order} LIMIT 1"
        )
        return f"({first}) IS NOT NULL"

    def _chunk(self) -> str:
        return f"""
            FROM {self.table} WHERE {self.condition} AND %(choice)s
            ORDER BY {self.order} LIMIT {self.size}
        """


class Swept(NamedTuple):
    count: int  # type: ignore[assignment]
    has_more: bool


class Sweeper:
    """Runs sweeps, and remembers the rows that each has to leave out."""

    def __init__(self) -> None:
        self._isolators: dict[Sweep, Isolator[Any]] = {}

    def sweep_all(self, sweep: Sweep, /, **values: object) -> Iterator[None]:
        """Yield after each chunk if there is more to do."""
        while self.sweep_chunk(sweep, **values).has_more:
            yield

    def sweep_chunk(self, sweep: Sweep, /, **values: object) -> Swept:
        isolator = self._isolators.setdefault(sweep, Isolator(sweep.purpose))
        counts = []

        def change(keys: list[Any]) -> None:
            counts.append(sweep.apply(Query(f"{sweep.key} = ANY (%s)", [keys]), **values))

        for key, error in isolator.search(change):
            if sweep.on_refusal and not errors.is_lock_timeout(error):
                sweep.on_refusal(key, error)
                counts.append(1)
        excluded = list(isolator.excluded())
        others = Query(f"{sweep.key} <> ALL (%s)", [excluded]) if excluded else ALL
        try:
            count = sweep.apply(others, **values)
        except db.Error as error:
            if not may_be_one_rows_fault(error):
                raise
            count = 0
            isolator.suspect(sweep.keys(others, **values))
        return Swept(count + sum(counts), count >= sweep.size or isolator.is_searching())
