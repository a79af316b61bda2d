"""May this job start? Every statement that asks takes its answer from here.

A job may start when it is due and has not expired, its group and that group's ancestors are open,
and no pause covers it. The state ``ready`` says that it was due and its groups were open when the
row was last written, and keeps all other jobs out of the indexes that claims read. That may be out
of date at once, so claims ask again, and settling mends the state. Limits are no part of this:
see ``limits.gates``.
"""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db.sql import NOW
from django_jobgroups.groups.conditions import (
    GROUP_IS_OPEN,
    any_ancestor,
    is_blocking,
    is_overdue,
    with_descendants,
)
from django_jobgroups.limits.limit import MAX_LIMITS, Scope


class JobState(TextChoices):
    READY = "ready", _("runnable")
    RUNNING = "running", _("running")
    SCHEDULED = "scheduled", _("scheduled")
    HELD = "held", _("held by its group")
    FAILED = "failed", _("failed")


WAITING_STATES = (JobState.READY, JobState.HELD, JobState.SCHEDULED)

# For a new member, from its group's row: its state once it is due, and its ``group_has_limit``.
MEMBER_DUE_STATE = f"CASE WHEN {GROUP_IS_OPEN} THEN 'ready' ELSE 'held' END"
GROUP_HAS_LIMIT = "(max_concurrency IS NOT NULL)"

# Conditions on a job's row.
IS_IN_A_LANE = "state = 'ready' AND NOT parked"
IS_CLAIMABLE = f"{IS_IN_A_LANE} AND limit_key IS NULL AND quarantined = %(quarantined)s"
IS_CLAIMABLE_BY_KEY = f"{IS_IN_A_LANE} AND limit_key IS NOT NULL AND quarantined = %(quarantined)s"
IS_DUE = f"state = 'scheduled' AND run_after <= {NOW}"
HAS_EXPIRED = f"((expires_at <= {NOW}) IS TRUE)"

# The columns that ``may_start()`` reads.
DECIDING_COLUMNS = "queue, name, limit_key, further_limits, group_id, outlasts_cancel, expires_at"

# Jobs with the same further limits and ``max_concurrency`` lie together in the indexes of ready
# jobs, so none has to be sought behind a backlog that waits for those.
LIMITED_GROUP_ID = "CASE WHEN group_has_limit THEN group_id ELSE 0 END"
GATES_HASH = f"hashtextextended(coalesce(further_limits, ''), {LIMITED_GROUP_ID})"

# Each has an index of the running jobs.
FURTHER_KEYS = [
    f"((further_limits::jsonb -> {position} ->> 'key') COLLATE \"C\")"
    for position in range(MAX_LIMITS - 1)
]


def due_state(group_id: str, group_has_limit: str) -> str:
    """The state of a job that is due, given its group's id or NULL, and its own flag.

    Where the flag is wrong, as in a row from an older release, settling sets it with the release.
    """
    return f"""CASE WHEN {group_id} IS NULL THEN 'ready' ELSE coalesce((
        SELECT {MEMBER_DUE_STATE} FROM jobgroups_group
        WHERE id = {group_id} AND {GROUP_HAS_LIMIT} = {group_has_limit}
    ), 'held') END"""


DUE_STATE = due_state("job.group_id", "job.group_has_limit")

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


def further_limits_of(job: str) -> str:
    """For a ``FROM`` clause, given the name of a job's or a lane's row."""
    return f"""
        jsonb_to_recordset({job}.further_limits::jsonb)
        AS further (key text, concurrency integer, rate text)
    """


def any_key_is_paused(job: str, first_key: str) -> str:
    return f"""(
        ({first_key} IS NOT NULL AND {key_is_paused(first_key)})
        OR ({job}.further_limits IS NOT NULL AND (
            SELECT bool_or({key_is_paused("further.key")}) FROM {further_limits_of(job)}
        ))
    )"""


_YIELDING_GROUPS = with_descendants("SELECT id FROM jobgroups_group WHERE yields_order AND waiting")


def oldest_of_key(key: str) -> str:
    """The id of the job that an ordered one of this key would have to be, or wait for."""
    return f"""(
        SELECT id FROM jobgroups_job WHERE limit_key BETWEEN {key} AND {key} AND CASE
            WHEN group_id IS NULL OR state IN ('ready', 'running') THEN true
            ELSE group_id NOT IN ({_YIELDING_GROUPS}) END
        ORDER BY limit_key, id + 0 LIMIT 1
    )"""


def may_start(job: str) -> str:
    """Whether a due job may start now, given the name of its row."""
    return f"""(
        ({job}.expires_at <= {NOW}) IS NOT TRUE AND NOT {is_paused(job)} AND {groups_let_start(job)}
    )"""


def is_paused(job: str) -> str:
    return f"""(
        {queue_is_paused(f"{job}.queue")} OR {name_is_paused(f"{job}.name")}
        OR {any_key_is_paused(job, f"{job}.limit_key")}
    )"""


def groups_let_start(job: str) -> str:
    def is_closed(group: str) -> str:
        is_cancelled = f"({group}.state <> 'active' OR {is_overdue(group)})"
        return f"({is_blocking(group)} OR ({is_cancelled} AND NOT {job}.outlasts_cancel))"

    return f"""({job}.group_id IS NULL OR (
        SELECT NOT ({is_closed("own")} OR {any_ancestor("own", is_closed("ancestor"))})
        FROM jobgroups_group AS own WHERE own.id = {job}.group_id
    ))"""
