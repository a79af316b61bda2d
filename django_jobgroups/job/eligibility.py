"""May this job start? Every statement that asks takes its answer from here.

A job may start when it is due and has not expired, its group and that group's ancestors are open,
and no pause covers it. The state ``ready`` says that it was due and its groups were open when the
row was last written, and keeps all other jobs out of the indexes that claims read. That may be out
of date at once, so claims ask again, and settling mends the state. Limits are no part of this: the
claim counts a key's jobs and takes tokens.
"""

from enum import StrEnum

from django_jobgroups.db.sql import NOW
from django_jobgroups.groups.conditions import GROUP_IS_OPEN, any_ancestor, is_blocking
from django_jobgroups.limits.limit import Scope


class JobState(StrEnum):
    READY = "ready"
    RUNNING = "running"
    SCHEDULED = "scheduled"
    HELD = "held"
    FAILED = "failed"


WAITING_STATES = (JobState.READY, JobState.HELD, JobState.SCHEDULED)

# With max_concurrency, only settling releases members, as room comes free.
_NEEDS_NO_RELEASE = f"({GROUP_IS_OPEN} AND max_concurrency IS NULL)"

# Conditions on a job's row.
IS_IN_A_LANE = "state = 'ready' AND NOT parked"
IS_CLAIMABLE = f"{IS_IN_A_LANE} AND limit_key IS NULL AND quarantined = %(quarantined)s"
IS_CLAIMABLE_BY_KEY = f"{IS_IN_A_LANE} AND limit_key IS NOT NULL AND quarantined = %(quarantined)s"
IS_DUE = f"state = 'scheduled' AND run_after <= {NOW}"
HAS_EXPIRED = f"((expires_at <= {NOW}) IS TRUE)"

# The state of a row named ``job`` that has become due.
DUE_STATE = f"""
    CASE WHEN job.group_id IS NULL THEN 'ready'
         WHEN (SELECT {_NEEDS_NO_RELEASE} FROM jobgroups_group WHERE id = job.group_id) THEN 'ready'
         ELSE 'held' END
"""

# The same for a job that may be moving to another group, which settling then releases it in.
RETRIED_STATE = "CASE WHEN group_id IS NULL THEN 'ready' ELSE 'held' END"

# A condition on a pause's row.
IS_IN_FORCE = f"(until > {NOW}) IS NOT FALSE"


def _paused(scope: Scope) -> str:
    return f"ARRAY (SELECT target FROM jobgroups_pause WHERE scope = '{scope}' AND {IS_IN_FORCE})"


PAUSED_NAMES = _paused(Scope.JOB)


def name_is_paused(name: str) -> str:
    return f"({name} = ANY ({PAUSED_NAMES}))"


def queue_is_paused(queue: str) -> str:
    return f"({queue} = ANY ({_paused(Scope.QUEUE)}))"


def key_is_paused(key: str) -> str:
    """Looked up one by one, since there may be very many."""
    return f"""((
        SELECT true FROM jobgroups_pause
        WHERE scope IN ('{Scope.KEY}', '{Scope.SNOOZE}') AND target = {key} AND {IS_IN_FORCE}
        LIMIT 1
    ) IS NOT NULL)"""


def oldest_of_key(key: str) -> str:
    """The id of the job that an ordered one of this key would have to be, or wait for."""
    return f"""(
        SELECT id FROM jobgroups_job WHERE limit_key BETWEEN {key} AND {key}
        ORDER BY limit_key, id + 0 LIMIT 1
    )"""


def may_start(job: str) -> str:
    """Whether a due job may start now, given the name of its row."""
    return f"""(
        {groups_let_start(job)} AND NOT {queue_is_paused(f"{job}.queue")}
        AND NOT {name_is_paused(f"{job}.name")}
        AND ({job}.limit_key IS NULL OR NOT {key_is_paused(f"{job}.limit_key")})
    )"""


def groups_let_start(job: str) -> str:
    def is_closed(group: str) -> str:
        return (
            f"({is_blocking(group)} OR ({group}.state <> 'active' AND NOT {job}.outlasts_cancel))"
        )

    return f"""({job}.group_id IS NULL OR (
        SELECT NOT ({is_closed("own")} OR {any_ancestor("own", is_closed("ancestor"))})
        FROM jobgroups_group AS own WHERE own.id = {job}.group_id
    ))"""


def expiry(run_after: str, seconds: str) -> str:
    """When a new job expires. NULL if the seconds are."""
    return f"greatest({run_after}, {NOW}) + {seconds} * interval '1 second'"


def entry_state(run_after: str) -> str:
    """The state of a new job that has no group."""
    if run_after == NOW:
        return "'ready'"
    return f"CASE WHEN {run_after} > {NOW} THEN 'scheduled' ELSE 'ready' END"


def member_entry_state(run_after: str) -> str:
    """The state of a new member, in a query on its group's row."""
    later = "" if run_after == NOW else f"WHEN {run_after} > {NOW} THEN 'scheduled'"
    return f"CASE {later} WHEN {_NEEDS_NO_RELEASE} THEN 'ready' ELSE 'held' END"
