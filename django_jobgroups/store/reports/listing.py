"""Finding the newest rows that match a filter which no index serves."""

from typing import Any

from django.db.models import Max, Min, QuerySet

from django_jobgroups.store import database

LOOKED_AT_FIRST = 30_000

BEFORE_THE_RECENT = """
    SELECT coalesce((
        SELECT id FROM {table} WHERE id < %(before)s ORDER BY id DESC OFFSET %(recent)s LIMIT 1
    ), 0)
"""

RECENT_MATCHES = """
    SELECT id FROM ({selection}) AS match (id) WHERE id > %(floor)s ORDER BY id DESC LIMIT %(limit)s
"""

# Gathering the ids in blocks is several times quicker than sorting them all.
ALL_MATCHES = """
    SELECT id FROM (
        SELECT ids, sum(cardinality(ids)) OVER (ORDER BY block DESC) - cardinality(ids) AS newer
        FROM (
            SELECT id >> 13 AS block, array_agg(id) AS ids FROM ({selection}) AS match (id)
            GROUP BY 1
        ) AS blocks
    ) AS counted, unnest(ids) AS id
    WHERE newer < %(limit)s ORDER BY id DESC LIMIT %(limit)s
"""

# Much of a table is read sooner in its own order than in an index's, and by two processes.
ONE_PASS = database.Prelude(
    """SET LOCAL jit = off; SET LOCAL work_mem = '32MB';
       SET LOCAL enable_indexscan = off; SET LOCAL enable_sort = off;
       SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0;""",
    in_transactions=True,
)


def newest(matching: Any, limit: int, before: int | None = None) -> list[int]:
    """The highest ids in a queryset, with at most one pass over its table.

    Left to itself, the planner walks the primary key backwards, which is slow when the matches
    are old. ``before`` is the bound on the ids that the queryset has, if any.
    """
    parts = {
        "table": matching.model._meta.db_table,
        "selection": matching.as_selection().replace("%", "%%"),
    }
    sizes = {"limit": limit, "recent": LOOKED_AT_FIRST, "before": before or 2**63 - 1}
    [(floor,)] = database.execute(BEFORE_THE_RECENT.format(**parts), database.REPORT, **sizes)
    rows = database.execute(RECENT_MATCHES.format(**parts), database.REPORT, floor=floor, **sizes)
    if floor and len(rows) < limit:
        rows = database.execute(ALL_MATCHES.format(**parts), ONE_PASS, **sizes)
    return [pk for (pk,) in rows]


def id_range(rows: QuerySet[Any]) -> tuple[int, int]:
    found = rows.aggregate(first=Min("pk", default=0), last=Max("pk", default=0))
    return found["first"], found["last"]
