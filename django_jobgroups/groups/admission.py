"""Who may add a job or a child to a group."""

from functools import cache
from typing import Any

from django import db

from django_jobgroups.db import database, errors
from django_jobgroups.exceptions import GroupClosed
from django_jobgroups.groups.conditions import GroupState, ancestors_of, any_ancestor
from django_jobgroups.job.rows import Claim

IS_CANCELLED_ABOVE = any_ancestor("g", "ancestor.state <> 'active'")

# FOR KEY SHARE keeps the group from ending before the caller commits, and hinders nothing else.
ADMITTING_GROUP = f"""
    FROM jobgroups_group AS g
    WHERE id = %(group_id)s AND ({{is_exempt}} OR (
        state = 'active' AND (NOT queueing_complete OR {{is_insider}}) AND NOT {IS_CANCELLED_ABOVE}
    ))
    FOR KEY SHARE
"""

CALLER = "SELECT FROM jobgroups_job WHERE id = %(caller)s AND claim = %(token)s"
IS_RUNNING = f"EXISTS ({CALLER})"

# A child's cancellation job may add to its parent even while that is being cancelled, which then
# discards the addition, and fill a group that it has opened there. An error would hold the cancel
# up for all of the job's retries.
OUTLASTS_CANCEL = f"EXISTS ({CALLER} AND outlasts_cancel)"

# While the caller runs, the group cannot end: the caller is inside it, or inside an earlier stage.
HOLDS_IT_OPEN = f"""(
    SELECT CASE WHEN g.id = ANY (ids) THEN true ELSE ids && ARRAY (
        WITH RECURSIVE earlier (id) AS (
            SELECT earlier_id FROM jobgroups_stage
            WHERE later_id = ANY (g.id || {ancestors_of("g")})
            UNION SELECT earlier_id FROM jobgroups_stage JOIN earlier ON later_id = earlier.id
        )
        SELECT id FROM earlier
    ) END
    FROM jobgroups_group AS own, LATERAL (SELECT own.id || {ancestors_of("own")}) AS line (ids)
    WHERE own.id = %(caller_group_id)s
)"""

# The groups inside their open() blocks, and whether each has been added to. No other transaction
# can see them yet, so their rows say from the start that queueing is complete.
being_opened: dict[int, bool] = {}


def for_caller(group_id: int, caller: Claim | None) -> tuple[str, dict[str, Any]]:
    """The end of a query that finds the group, as ``g``, if the caller may add to it."""
    is_new = group_id in being_opened
    if not (caller and caller.group_id):
        return _admitting("true" if is_new else "false"), {"group_id": group_id}
    is_member = caller.group_id == group_id
    values = {"caller": caller.id, "token": caller.token, "caller_group_id": caller.group_id}
    is_insider = IS_RUNNING if is_member else f"({IS_RUNNING} AND {HOLDS_IT_OPEN})"
    is_exempt = OUTLASTS_CANCEL if caller.ended_group_id and (is_member or is_new) else "false"
    return _admitting("true" if is_new else is_insider, is_exempt), {"group_id": group_id, **values}


def note_addition(group_id: int | None) -> None:
    if group_id in being_opened:
        being_opened[group_id] = True


def refusal(group_id: int, what: str = "jobs") -> Exception:
    """Why an insert into the group has added nothing."""
    sql = f"""
        SELECT state, {IS_CANCELLED_ABOVE}, queueing_complete FROM jobgroups_group AS g
        WHERE id = %(id)s
    """
    match database.execute(sql, id=group_id):
        case [(GroupState.ACTIVE, True, _)]:
            reason = f"is inside a group that was cancelled, and takes no more {what}"
        case [(GroupState.ACTIVE, _, False)]:
            return db.IntegrityError(errors.SKIPPED)
        case [(GroupState.ACTIVE, _, _)]:
            reason = (
                "is marked queueing complete: only its running members, and those of its "
                "descendants and of earlier stages, may add to it"
            )
        case [(state, _, _)]:
            reason = f"is {state} and takes no more {what}"
        case _:
            reason = "no longer exists"
    return GroupClosed(f"Group {group_id} {reason}.")


@cache
def _admitting(is_insider: str, is_exempt: str = "false") -> str:
    return ADMITTING_GROUP.format(is_insider=is_insider, is_exempt=is_exempt)
