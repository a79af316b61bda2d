"""The ledger: each group's counts, and the durable list of groups that need settling."""

from collections.abc import Collection

from django_jobgroups.store import database

FOLD = """
    WITH folded AS (
        DELETE FROM jobgroups_ledger WHERE group_id = ANY (%(ids)s::bigint[]) RETURNING *
    )
    INSERT INTO jobgroups_ledger (
        group_id, settled, added, succeeded, failed, cancelled, first_success_at
    )
    SELECT group_id, true, sum(added), sum(succeeded), sum(failed), sum(cancelled),
           min(first_success_at)
    FROM folded GROUP BY group_id
"""


def entries_for(source: str, **counts: str) -> str:
    """SQL that adds an entry for each group among the rows of ``source``, with these aggregates."""
    return f"""
        INSERT INTO jobgroups_ledger ({", ".join(["group_id", *counts])})
        SELECT {", ".join(["group_id", *counts.values()])}
        FROM {source} WHERE group_id IS NOT NULL GROUP BY group_id
    """


def touch(group_ids: Collection[int]) -> None:
    """Put groups on the list."""
    if group_ids:
        database.execute(
            "INSERT INTO jobgroups_ledger (group_id) SELECT unnest(%(ids)s::bigint[])",
            ids=database.array(group_ids),
        )


def unsettled(after_id: int = 0, limit: int | None = None) -> list[int]:
    sql = """SELECT DISTINCT group_id FROM jobgroups_ledger WHERE NOT settled AND group_id > %(id)s
             ORDER BY group_id LIMIT %(limit)s"""
    return [group_id for (group_id,) in database.execute(sql, id=after_id, limit=limit)]


def fold(group_ids: Collection[int]) -> None:
    """Take groups off the list, leaving each one row with its totals."""
    database.execute(FOLD, ids=database.array(group_ids))


def forget_deleted(group_ids: Collection[int]) -> None:
    """Remove rows that were written while their group was being deleted."""
    database.execute(
        """DELETE FROM jobgroups_ledger AS ledger WHERE group_id = ANY (%(ids)s::bigint[])
           AND (SELECT id FROM jobgroups_group WHERE id = ledger.group_id) IS NULL""",
        ids=database.array(group_ids),
    )
