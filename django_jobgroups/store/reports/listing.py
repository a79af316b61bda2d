"""Finding the newest jobs that match a filter which no index serves."""

from django_jobgroups.store import database

SORTED_UP_TO = 30_000

RECENT_MATCHES = """
    SELECT id FROM ({selection}) AS job (id)
    WHERE id > coalesce(
        (SELECT id FROM jobgroups_job ORDER BY id DESC OFFSET %(sorted)s LIMIT 1), 0
    )
    ORDER BY id DESC LIMIT %(limit)s
"""

ANY_MATCHES = (
    "SELECT id FROM ({selection} LIMIT %(sorted)s) AS job (id) ORDER BY id DESC LIMIT %(limit)s"
)

# A scan then starts at the table's first page, so that each page of a list finds the same jobs.
STEADY_SCAN = database.Prelude(
    "SET LOCAL synchronize_seqscans = off; SET LOCAL jit = off;", in_transactions=True
)


def newest(selection: str, limit: int) -> list[int]:
    """The highest ids in a query for job ids, with at most one pass over the table.

    Left to itself, the planner walks the primary key backwards, which is slow when the matches
    are old. The price: of very many old matches, these may not be the newest.
    """
    selection = selection.replace("%", "%%")
    sizes = {"limit": limit, "sorted": SORTED_UP_TO}
    rows = database.execute(RECENT_MATCHES.format(selection=selection), STEADY_SCAN, **sizes)
    if len(rows) < limit:
        rows += database.execute(ANY_MATCHES.format(selection=selection), STEADY_SCAN, **sizes)
    return sorted({pk for (pk,) in rows}, reverse=True)[:limit]
