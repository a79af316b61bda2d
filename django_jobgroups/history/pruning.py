"""Keeping the history within its age and its number of rows."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import NO_JIT, bounded
from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import Sweep, Sweeper

CHUNK = 10_000

DROP_OLD = Sweep(
    purpose="delete attempt",
    table="jobgroups_attempt",
    condition=f"finished_at <= {NOW} - %(age)s",
    order="finished_at",
    size=CHUNK,
)

LAST_ID = "SELECT coalesce(max(id), 0) FROM jobgroups_attempt"

IS_ROUTINE = "(outcome IN ('succeeded', 'snoozed')) IS TRUE"
# Written so that the partial index serves it.
IS_OTHER = "NOT (outcome = 'succeeded') AND outcome <> 'snoozed'"

# The last ids to go, of the routine rows and of the others. Workers that prune at the same time
# then aim at the same rows, where each dropping a number of them would drop too many.
CUTS = f"""
    WITH counted AS MATERIALIZED (
        SELECT count(*) AS total, coalesce(max(id), 0) AS last_id,
               (SELECT count(*) FROM jobgroups_attempt WHERE {IS_OTHER}) AS others
        FROM jobgroups_attempt
    )
    SELECT total, last_id, CASE
        WHEN total <= %(limit)s THEN 0
        WHEN others >= %(target)s THEN last_id
        ELSE (SELECT id FROM jobgroups_attempt WHERE {IS_ROUTINE}
              ORDER BY id OFFSET total - %(target)s - 1 LIMIT 1) END,
        CASE WHEN total <= %(limit)s OR others <= %(target)s THEN 0
        ELSE (SELECT id FROM jobgroups_attempt WHERE {IS_OTHER}
              ORDER BY id OFFSET others - %(target)s - 1 LIMIT 1) END
    FROM counted
"""

DROP_UP_TO = [
    replace(DROP_OLD, condition=f"{kind} AND id <= %(cut)s", order="id")
    for kind in (IS_ROUTINE, IS_OTHER)
]


class HistoryPruner:
    def __init__(self) -> None:
        self._sweeper = Sweeper()
        self._ids_without_row = 0  # At the last count. It bounds the number of rows from above.

    def prune(self, age: timedelta, limit: int) -> Iterator[None]:
        """Yield after each chunk if there is more to do."""
        yield from self._sweeper.sweep_all(DROP_OLD, age=age)
        if database.execute(LAST_ID, bounded())[0][0] - self._ids_without_row <= limit:
            return
        # A large history gets some room, so that it is not counted again at once.
        target = limit - limit // 100_000 * 1000
        counting = bounded(NO_JIT)  # It reads the whole table, which an index would slow down.
        [(total, last_id, *cuts)] = database.execute(CUTS, counting, limit=limit, target=target)
        for sweep, cut in zip(DROP_UP_TO, cuts, strict=True):
            if cut:
                yield from self._sweeper.sweep_all(sweep, cut=cut)
        self._ids_without_row = last_id - (total if total <= limit else target)
