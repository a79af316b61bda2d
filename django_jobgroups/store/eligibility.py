"""May this job start? Every statement that asks takes its answer from here.

A job may start when it is due and its group, if it has one, is open. The state ``ready`` says that
this held when the row was last written, and keeps all other jobs out of the index that claims read.
That may be out of date at once, so a claim asks ``may_start`` again, and settling mends the state.
A rate limit is no part of this: the claim takes its tokens.
"""

from django_jobgroups.store.database import NOW

# Conditions on a group's row.
GROUP_IS_OPEN = "(state = 'active' AND NOT blocked AND NOT waiting)"
# With max_concurrency, only settling releases members, as slots come free.
_NEEDS_NO_RELEASE = f"({GROUP_IS_OPEN} AND max_concurrency IS NULL)"

# Conditions on a job's row.
IS_CLAIMABLE = "state = 'ready' AND quarantined = %(quarantined)s"
IS_DUE = f"state = 'scheduled' AND run_after <= {NOW}"

# The state of a row named ``job`` that has become due.
DUE_STATE = f"""
    CASE WHEN job.group_id IS NULL THEN 'ready'
         WHEN (SELECT {_NEEDS_NO_RELEASE} FROM jobgroups_group WHERE id = job.group_id) THEN 'ready'
         ELSE 'held' END
"""

# The same for a job that may be moving to another group, which settling then releases it in.
RETRIED_STATE = "CASE WHEN group_id IS NULL THEN 'ready' ELSE 'held' END"


def may_start(group_id: str) -> str:
    """Whether a due job may start now, given an expression for its group's id or NULL."""
    return f"""(
        {group_id} IS NULL OR (SELECT {GROUP_IS_OPEN} FROM jobgroups_group WHERE id = {group_id})
    )"""


def entry_state(run_after: str) -> str:
    """The state of a new job that has no group."""
    if run_after == NOW:
        return "'ready'"
    return f"CASE WHEN {run_after} > {NOW} THEN 'scheduled' ELSE 'ready' END"


def member_entry_state(run_after: str) -> str:
    """The state of a new member, in a query on its group's row."""
    later = "" if run_after == NOW else f"WHEN {run_after} > {NOW} THEN 'scheduled'"
    return f"CASE {later} WHEN {_NEEDS_NO_RELEASE} THEN 'ready' ELSE 'held' END"
