"""In SQL, the states that no column holds. The admin, the command and ``status()`` share them."""

from django_jobgroups.groups import members
from django_jobgroups.groups.conditions import is_below
from django_jobgroups.groups.nesting import HAS_FAILURES
from django_jobgroups.job.eligibility import oldest_of_key

JOBS_LOOKED_AT = 1000

# The group ``top``, and those inside it that have not ended.
_LIVE_TREE = f"""(
    SELECT top.id, top.state, top.failure_policy UNION ALL
    SELECT id, state, failure_policy FROM jobgroups_group AS below
    WHERE {is_below("below", "top")} AND finished_at IS NULL
) AS g"""


def _any_inside(*states: str, condition: str = "true") -> str:
    """Whether one of the first jobs in these states meets the condition. It stops at that one."""
    jobs = " UNION ALL ".join(
        f"(SELECT state, limit_key, limit_ordered {members.in_state(state, 'g.id')})"
        for state in states
    )
    return f"""((
        SELECT true FROM (
            SELECT member.* FROM {_LIVE_TREE}, LATERAL ({jobs} OFFSET 0) AS member
            LIMIT {JOBS_LOOKED_AT}
        ) AS member WHERE {condition} LIMIT 1
    ) IS NOT NULL)"""


_CAN_GO_ON = f"""(state <> 'running' AND limit_ordered AND (
    SELECT state = 'failed' FROM jobgroups_job WHERE id = {oldest_of_key("member.limit_key")}
)) IS NOT TRUE"""

# The conditions on a group read these columns of ``top``.
GROUP_COLUMNS = "id, path, state, failure_policy, queueing_complete"

HAS_RUNNING_JOBS = _any_inside("running")

# No job inside it can go on, and a failure is why: its own, or one that holds an ordered key.
IS_HELD_BY_FAILURES = f"""CASE
    WHEN top.state <> 'active' OR NOT top.queueing_complete THEN false
    WHEN {_any_inside("running", "ready", "scheduled", condition=_CAN_GO_ON)} THEN false
    ELSE {_any_inside("ready", "scheduled")} OR (
        SELECT true FROM {_LIVE_TREE}
        WHERE state = 'active' AND failure_policy = 'hold' AND {HAS_FAILURES} LIMIT 1
    ) IS NOT NULL
END"""
