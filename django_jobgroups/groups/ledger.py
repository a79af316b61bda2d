"""The ledger: each group's counts, and the durable list of groups that need settling.

A group's settled rows have its totals, with all that its descendants have passed up. Counts that
are still on their way name the tree's root.
"""

from collections.abc import Collection

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, array
from django_jobgroups.groups.conditions import has_children, is_below, root_above

COUNTS = ("added", "succeeded", "failed", "cancelled")
COLUMNS = ", ".join([*COUNTS, "first_success_at"])
SUMS = ", ".join([*(f"sum({count})" for count in COUNTS), "min(first_success_at)"])

# The totals are kept in a few slices of time, the newest of which give the group's present rate.
SLICE = f"""width_bucket(
    coalesce(date_part('epoch', {NOW} - first_success_at), 0), ARRAY [10, 60, 600, 3600]::float[]
)"""

FOLD = Prepared(f"""
    WITH folded AS (
        DELETE FROM jobgroups_ledger WHERE group_id = ANY (%(ids)s::bigint[]) RETURNING *
    )
    INSERT INTO jobgroups_ledger (group_id, root_id, settled, {COLUMNS})
    SELECT group_id, NULL, true, {SUMS} FROM folded GROUP BY group_id, {SLICE}
    UNION ALL
    SELECT parent_id, root_id, false, {SUMS} FROM folded, LATERAL (
        SELECT parent_id FROM jobgroups_group WHERE id = group_id AND path <> '' OFFSET 0
    ) AS own
    WHERE root_id IS NOT NULL AND ({", ".join(COUNTS)}) <> (0, 0, 0, 0) GROUP BY 1, 2
""")

UNSETTLED = Prepared("""
    SELECT DISTINCT group_id FROM jobgroups_ledger WHERE NOT settled AND group_id > %(id)s
    ORDER BY group_id LIMIT %(limit)s
""")


def totals_of(group: str) -> str:
    """An array of the ``COUNTS`` of a group and its descendants, given the name of its row."""
    sums = ", ".join(f"coalesce(sum({count}), 0)::bigint" for count in COUNTS)
    root = f"coalesce({root_above(group)}, {group}.id)"
    # With "=", one wide tree would make the planner expect it in each group, and compile the query.
    return f"""(
        SELECT ARRAY [{sums}] FROM (
            SELECT {COLUMNS} FROM jobgroups_ledger WHERE group_id = {group}.id
            UNION ALL
            SELECT {COLUMNS} FROM jobgroups_ledger AS entry
            WHERE {has_children(group)} AND root_id BETWEEN {root} AND {root}
              AND CASE WHEN {group}.path = '' THEN group_id <> {group}.id ELSE (
                  SELECT {is_below("below", group)} FROM jobgroups_group AS below
                  WHERE below.id = entry.group_id
              ) END
        ) AS entries
    )"""


def entries_for(source: str, **counts: str) -> str:
    """SQL that adds an entry for each group among the rows of ``source``, with these aggregates."""
    return f"""
        INSERT INTO jobgroups_ledger ({", ".join(["group_id, root_id", *counts])})
        SELECT {", ".join(["group_id, root_id", *counts.values()])}
        FROM {source} WHERE group_id IS NOT NULL GROUP BY group_id, root_id
    """


def touch(group_ids: Collection[int]) -> None:
    """Put groups on the list."""
    if group_ids:
        database.execute(
            "INSERT INTO jobgroups_ledger (group_id) SELECT unnest(%(ids)s::bigint[])",
            ids=array(group_ids),
        )


def unsettled(after_id: int = 0, limit: int | None = None) -> list[int]:
    rows = database.execute(UNSETTLED, bounded(), id=after_id, limit=limit)
    return [group_id for (group_id,) in rows]


def fold(group_ids: Collection[int]) -> None:
    """Take groups off the list, leaving only their totals."""
    database.execute(FOLD, ids=array(group_ids))


def forget_deleted(group_ids: Collection[int]) -> None:
    """Remove rows that were written while their group was being deleted."""
    database.execute(
        """DELETE FROM jobgroups_ledger AS ledger WHERE group_id = ANY (%(ids)s::bigint[])
           AND (SELECT id FROM jobgroups_group WHERE id = ledger.group_id) IS NULL""",
        ids=array(group_ids),
    )
