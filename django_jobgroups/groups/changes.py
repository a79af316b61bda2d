"""Changes to a group's own row. Settling carries them through to the members."""

from collections.abc import Collection
from typing import Any

from django_jobgroups.db import database
from django_jobgroups.db.sql import array
from django_jobgroups.groups import admission

# Creating a later stage must keep an earlier one from being deleted, but not from ending, and no
# row lock does that. The ids share a fixed number of locks, as the server's lock table is small.
DELETION_LOCK = "1785684583, mod(id, 1024)::integer"


# The group's row after a change; None if there was nothing to change.
Changed = dict[str, Any] | None


IS_ACTIVE = "state = 'active'"

DELETE_CONTENTS = """
    WITH failures AS (
        DELETE FROM jobgroups_job WHERE state = 'failed' AND group_id = ANY (%(ids)s::bigint[])
    ),
    results AS (DELETE FROM jobgroups_result WHERE group_id = ANY (%(ids)s::bigint[]))
    DELETE FROM jobgroups_ledger WHERE group_id = ANY (%(ids)s::bigint[])
"""


def mark_queueing_complete(group_id: int) -> Changed:
    # The row of one that is being opened says so already.
    was_open = admission.being_opened.pop(group_id, None) is not None
    condition = f"{IS_ACTIVE} AND (%(was_open)s OR NOT queueing_complete)"
    return _change(group_id, "queueing_complete = true", condition, was_open=was_open)


def set_blocked(group_id: int, blocked: bool) -> Changed:
    condition = f"{IS_ACTIVE} AND blocked <> %(blocked)s"
    return _change(group_id, "blocked = %(blocked)s", condition, blocked=blocked)


def cancel(group_id: int, reason: str, interrupts: bool) -> Changed:
    """Cancel the group. A second cancel can only add the interruption."""
    changes = f"""
        state = 'cancelling', interrupts = %(interrupts)s,
        cancel_reason = CASE WHEN {IS_ACTIVE} THEN %(reason)s ELSE cancel_reason END
    """
    condition = f"({IS_ACTIVE} OR (state = 'cancelling' AND %(interrupts)s AND NOT interrupts))"
    return _change(group_id, changes, condition, reason=reason, interrupts=interrupts)


def _change(group_id: int, changes: str, condition: str, **parameters: object) -> Changed:
    sql = f"""
        WITH changed AS (
            UPDATE jobgroups_group SET {changes}
            WHERE id = %(id)s AND {condition} RETURNING *
        ),
        listed AS (INSERT INTO jobgroups_ledger (group_id) SELECT id FROM changed)
        SELECT * FROM changed
    """
    return next(iter(database.execute_named(sql, id=group_id, **parameters)), None)


def keep_from_deletion(group_ids: Collection[int]) -> None:
    _lock("pg_advisory_xact_lock_shared", group_ids)


def lock_for_deletion(group_ids: Collection[int]) -> None:
    _lock("pg_advisory_xact_lock", group_ids)


def try_lock_for_deletion(group_ids: Collection[int]) -> list[int]:
    rows = _lock("pg_try_advisory_xact_lock", group_ids)
    return [group_id for group_id, is_locked in rows if is_locked]


def _lock(function: str, group_ids: Collection[int]) -> list[database.Row]:
    return database.execute(
        f"SELECT id, {function}({DELETION_LOCK}) FROM unnest(%(ids)s::bigint[]) AS id",
        ids=array(sorted(group_ids, key=lambda group_id: group_id % 1024)),
    )


def delete_contents(group_ids: Collection[int]) -> None:
    """Delete what ended groups still own, without loading it."""
    database.execute(DELETE_CONTENTS, ids=array(group_ids))
