"""May this job start? Every statement that asks takes its answer from here.

A job may start when it is due and has not expired, its group and that group's ancestors are open,
and no pause covers it. The state ``ready`` says that it was due and its groups were open when the
row was last written, and keeps all other jobs out of the indexes that claims read. That may be out
of date at once, so claims ask again, and settling mends the state. Limits are no part of this: the
claim counts a key's jobs and takes tokens.
"""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db.sql import NOW
from django_jobgroups.groups.conditions import GROUP_IS_OPEN, any_ancestor, is_blocking
from django_jobgroups.limits.limit import Scope


class JobState(TextChoices):
    READY = "ready", _("runnable")
    RUNNING = "running", _("running")
    SCHEDULED = "scheduled", _("scheduled")
    HELD = "held", _("held by its group")
    FAILED = "failed", _("failed")


WAITING_STATES = (JobState.READY, JobState.HELD, JobState.SCHEDULED)

# The state of a member that is due, from its group's row. With max_concurrency, only settling
# releases members, as room comes free.
MEMBER_DUE_STATE = (
    f"CASE WHEN {GROUP_IS_OPEN} AND max_concurrency IS NULL THEN 'ready' ELSE 'held' END"
)

# Conditions on a job's row.
IS_IN_A_LANE = "state = 'ready' AND NOT parked"
IS_CLAIMABLE = f"{IS_IN_A_LANE} AND limit_key IS NULL AND quarantined = %(quarantined)s"
IS_CLAIMABLE_BY_KEY = f"{IS_IN_A_LANE} AND limit_key IS NOT NULL AND quarantined = %(quarantined)s"
IS_DUE = f"state = 'scheduled' AND run_after <= {NOW}"
HAS_EXPIRED = f"((expires_at <= {NOW}) IS TRUE)"

# The columns that ``may_start()`` reads.
DECIDING_COLUMNS = "queue, name, limit_key, group_id, outlasts_cancel, expires_at"


def due_state(group_id: str) -> str:
    """The state of a job that is due, given its group's id or NULL."""
    return f"""CASE WHEN {group_id} IS NULL THEN 'ready' ELSE coalesce(
        (SELECT {MEMBER_DUE_STATE} FROM jobgroups_group WHERE id = {group_id}), 'held'
    ) END"""


DUE_STATE = due_state("job.group_id")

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
        ({job}.expires_at <= {NOW}) IS NOT TRUE AND NOT {is_paused(job)} AND {groups_let_start(job)}
    )"""


def is_paused(job: str) -> str:
    return f"""(
        {queue_is_paused(f"{job}.queue")} OR {name_is_paused(f"{job}.name")}
        OR ({job}.limit_key IS NOT NULL AND {key_is_paused(f"{job}.limit_key")})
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
