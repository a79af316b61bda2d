"""Changes to a group's own row. Settling carries them through to the members."""

from collections.abc import Collection

from django_jobgroups.store import database
from django_jobgroups.store.fragments import record

# Creating a later stage must keep an earlier one from being deleted, but not from ending, and no
# row lock does that. The ids share a fixed number of locks, as the server's lock table is small.
DELETION_LOCK = "1785684583, (id %% 1024)::integer"


def is_active(group_id: int) -> bool:
    sql = "SELECT FROM jobgroups_group WHERE id = %(id)s AND state = 'active'"
    return bool(database.execute(sql, id=group_id))


def mark_queueing_complete(group_id: int) -> bool:
    return _change(group_id, "queueing_complete = true", "NOT queueing_complete")


def set_blocked(group_id: int, blocked: bool) -> bool:
    return _change(group_id, "blocked = %(blocked)s", "blocked <> %(blocked)s", blocked=blocked)


def cancel(group_id: int, reason: str) -> bool:
    changes = "state = 'cancelling', cancel_reason = %(reason)s"
    return _change(group_id, changes, "true", reason=reason)


def _change(group_id: int, changes: str, condition: str, **parameters: object) -> bool:
    """Change an active group, and say whether there was anything to change."""
    sql = f"""
        WITH changed AS (
            UPDATE jobgroups_group SET {changes}
            WHERE id = %(id)s AND state = 'active' AND {condition} RETURNING id AS group_id
        )
        {record("changed")} RETURNING group_id
    """
    return bool(database.execute(sql, id=group_id, **parameters))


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
