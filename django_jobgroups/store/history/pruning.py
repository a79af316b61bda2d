"""Keeping the history within its age and its number of rows."""

from collections.abc import Iterator
from datetime import timedelta

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.local_settings import NO_JIT, bounded

CHUNK = 10_000

DROP_OLD = f"""
    WITH dropped AS (
        DELETE FROM jobgroups_attempt WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM jobgroups_attempt WHERE finished_at <= {NOW} - %(age)s
            ORDER BY finished_at LIMIT {CHUNK} FOR UPDATE SKIP LOCKED
        ))
        RETURNING 1
    )
    SELECT count(*), (SELECT coalesce(max(id), 0) FROM jobgroups_attempt) FROM dropped
"""

IS_SUCCESS = "(outcome = 'succeeded') IS TRUE"
IS_OTHER = "NOT (outcome = 'succeeded')"

# The last ids to go, of the successes and of the others. Workers that prune at the same time then
# aim at the same rows, where each dropping a number of them would drop too many.
CUTS = f"""
    WITH counted AS MATERIALIZED (
        SELECT count(*) AS total, coalesce(max(id), 0) AS last_id,
               (SELECT count(*) FROM jobgroups_attempt WHERE {IS_OTHER}) AS others
        FROM jobgroups_attempt
    )
    SELECT total, last_id, CASE
        WHEN total <= %(limit)s THEN 0
        WHEN others >= %(target)s THEN last_id
        ELSE (SELECT id FROM jobgroups_attempt WHERE {IS_SUCCESS}
              ORDER BY id OFFSET total - %(target)s - 1 LIMIT 1) END,
        CASE WHEN total <= %(limit)s OR others <= %(target)s THEN 0
        ELSE (SELECT id FROM jobgroups_attempt WHERE {IS_OTHER}
              ORDER BY id OFFSET others - %(target)s - 1 LIMIT 1) END
    FROM counted
"""

DROP_UP_TO = f"""
    WITH dropped AS (
        DELETE FROM jobgroups_attempt WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM jobgroups_attempt WHERE {{kind}} AND id > %(after)s AND id <= %(cut)s
            ORDER BY id LIMIT {CHUNK} FOR UPDATE SKIP LOCKED
        ))
        RETURNING id
    )
    SELECT count(*), max(id) FROM dropped
"""


class HistoryPruner:
    def __init__(self) -> None:
        self._ids_without_row = 0  # At the last count. It bounds the number of rows from above.

    def prune(self, age: timedelta, limit: int) -> Iterator[None]:
        """Yield after each chunk if there is more to do."""
        while (found := database.execute(DROP_OLD, bounded(), age=age)[0])[0] == CHUNK:
            yield
        if found[1] - self._ids_without_row <= limit:
            return
        # A large history gets some room, so that it is not counted again at once.
        target = limit - limit // 100_000 * 1000
        counting = bounded(NO_JIT)  # It reads the whole table, which an index would slow down.
        [(total, last_id, *cuts)] = database.execute(CUTS, counting, limit=limit, target=target)
        for kind, cut in zip((IS_SUCCESS, IS_OTHER), cuts, strict=True):
            count, after = CHUNK, 0
            while cut and count == CHUNK:
                yield
                [(count, after)] = database.execute(
                    DROP_UP_TO.format(kind=kind), bounded(), after=after, cut=cut
                )
        self._ids_without_row = last_id - (total if total <= limit else target)
