"""The pieces of SQL that several steps share."""

# Unlike now(), this moves on inside a long transaction.
NOW = "statement_timestamp()"

# Of a group's row: its members may start.
OPEN = "(state = 'active' AND NOT blocked AND NOT waiting)"

# Of a group's row: members that become due need not wait for settle to release them.
UNGATED = f"({OPEN} AND max_concurrency IS NULL)"

# The state of a job that is due. It may be out of date at once; settle then corrects it.
DUE_STATE = f"""
    CASE WHEN job.group_id IS NULL THEN 'ready'
         WHEN (SELECT {UNGATED} FROM jobgroups_group WHERE id = job.group_id) THEN 'ready'
         ELSE 'held' END
"""


def record(source: str, **counts: str) -> str:
    """Insert a ledger row for each group among the rows of ``source``, with these aggregates."""
    return f"""
        INSERT INTO jobgroups_ledger ({", ".join(["group_id", *counts])})
        SELECT {", ".join(["group_id", *counts.values()])}
        FROM {source} WHERE group_id IS NOT NULL GROUP BY group_id
    """
