"""Finding the newest rows that match a filter which no index serves."""

from typing import Any

from django.db.models import Max, Min, QuerySet

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, NO_JIT

LOOKED_AT_FIRST = 30_000

BEFORE_THE_RECENT = """
    SELECT coalesce((
        SELECT id FROM {table} WHERE id < %(before)s ORDER BY id DESC OFFSET %(recent)s LIMIT 1
    ), 0)
"""

RECENT_MATCHES = """
    SELECT id FROM (%(selection)s) AS match (id)
    WHERE id > %(floor)s ORDER BY id DESC LIMIT %(limit)s
"""

# Gathering the ids in blocks is several times quicker than sorting them all.
ALL_MATCHES = """
    SELECT id FROM (
        SELECT ids, sum(cardinality(ids)) OVER (ORDER BY block DESC) - cardinality(ids) AS newer
        FROM (
            SELECT id >> 13 AS block, array_agg(id) AS ids FROM (%(selection)s) AS match (id)
            GROUP BY 1
        ) AS blocks
    ) AS counted, unnest(ids) AS id
    WHERE newer < %(limit)s ORDER BY id DESC LIMIT %(limit)s
"""

# Much of a table is read sooner in its own order than in an index's, and by two processes.
ONE_PASS = {
    **NO_JIT,
    "work_mem": "32MB",
    "enable_indexscan": "off",
    "enable_sort": "off",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
}


def newest(matching: Any, limit: int, before: int | None = None) -> list[int]:
    """The highest ids in a queryset, with at most one pass over its table.

    Left to itself, the planner walks the primary key backwards, which is slow when the matches
    are old. ``before`` is the bound on the ids that the queryset has, if any.
    """
    recent = BEFORE_THE_RECENT.format(table=matching.model._meta.db_table)
    [(floor,)] = database.execute(
        recent, INDEXES_ONLY, before=before or 2**63 - 1, recent=LOOKED_AT_FIRST
    )
    wanted = {"selection": matching.as_id_query(), "limit": limit}
    rows = database.execute(RECENT_MATCHES, INDEXES_ONLY, floor=floor, **wanted)
    if floor and len(rows) < limit:
        rows = database.execute(ALL_MATCHES, ONE_PASS, **wanted)
    return [pk for (pk,) in rows]


def id_range(rows: QuerySet[Any]) -> tuple[int, int]:
    found = rows.aggregate(first=Min("pk", default=0), last=Max("pk", default=0))
    return found["first"], found["last"]
