"""Changes to a group's own row. Settling carries them through to the members."""

from collections.abc import Collection
from typing import Any

from django_jobgroups.store import database

# Creating a later stage must keep an earlier one from being deleted, but not from ending, and no
# row lock does that. The ids share a fixed number of locks, as the server's lock table is small.
DELETION_LOCK = "1785684583, (id %% 1024)::integer"


CREATE_SUCCESSOR = """
    INSERT INTO jobgroups_group (
        name, key, failure_policy, max_concurrency,
        state, blocked, waiting, queueing_complete, cancel_reason
    )
    SELECT name, key, failure_policy, max_concurrency, 'active', false, false, true, ''
    FROM jobgroups_group WHERE id = %(id)s
    RETURNING id
"""

# The group's row after a change; None if there was nothing to change.
Changed = dict[str, Any] | None


def mark_queueing_complete(group_id: int) -> Changed:
    return _change(group_id, "queueing_complete = true", "NOT queueing_complete")


def set_blocked(group_id: int, blocked: bool) -> Changed:
    return _change(group_id, "blocked = %(blocked)s", "blocked <> %(blocked)s", blocked=blocked)


def cancel(group_id: int, reason: str) -> Changed:
    changes = "state = 'cancelling', cancel_reason = %(reason)s"
    return _change(group_id, changes, "true", reason=reason)


def _change(group_id: int, changes: str, condition: str, **parameters: object) -> Changed:
    sql = f"""
        WITH changed AS (
            UPDATE jobgroups_group SET {changes}
            WHERE id = %(id)s AND state = 'active' AND {condition} RETURNING *
        ),
        listed AS (INSERT INTO jobgroups_ledger (group_id) SELECT id FROM changed)
        SELECT * FROM changed
    """
    return next(iter(database.execute_named(sql, id=group_id, **parameters)), None)


def create_successor(group_id: int) -> int | None:
    """A group for the retried failures of one that has ended. None if that one is gone."""
    rows = database.execute(CREATE_SUCCESSOR, id=group_id)
    return rows[0][0] if rows else None


def delete_unused(group_id: int) -> None:
    database.execute(
        """DELETE FROM jobgroups_ledger WHERE group_id = %(id)s;
           DELETE FROM jobgroups_group WHERE id = %(id)s""",
        id=group_id,
    )


def pin(group_id: int) -> str | None:
    """Keep a group from ending until this transaction does, and return its state."""
    sql = "SELECT state FROM jobgroups_group WHERE id = %(id)s FOR KEY SHARE"
    rows = database.execute(sql, id=group_id)
    return rows[0][0] if rows else None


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
        ids=database.array(sorted(group_ids, key=lambda group_id: group_id % 1024)),
    )


def delete_contents(group_ids: Collection[int]) -> None:
    """Delete what ended groups still own, without loading it."""
    database.execute(
        """DELETE FROM jobgroups_job WHERE state = 'failed' AND group_id = ANY (%(ids)s::bigint[]);
           DELETE FROM jobgroups_result WHERE group_id = ANY (%(ids)s::bigint[]);
           DELETE FROM jobgroups_ledger WHERE group_id = ANY (%(ids)s::bigint[])""",
        ids=database.array(group_ids),
    )
