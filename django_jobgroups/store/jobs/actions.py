"""What people do to jobs that are not running: retry them, run them now, delete them.

Each function takes a query for job ids, so that no list of jobs passes through Python.
"""

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import DUE_STATE, RETRIED_STATE
from django_jobgroups.store.groups import changes
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.types import GroupState
from django_jobgroups.store.wakeups import Topic, wake

THESE = "id = ANY (ARRAY ({selection}))"

# Jobs that move to a new group count as cancelled in the one they leave.
RETRY = f"""
    WITH retried AS (
        UPDATE jobgroups_job
        SET state = {RETRIED_STATE},
            group_id = %(to_group)s, run_after = {NOW}, failed_at = NULL, unknown_since = NULL,
            attempts = 0, crashes = 0, free_retries = 0, quarantined = false, interruption = ''
        WHERE {THESE} AND state = 'failed' AND group_id IS NOT DISTINCT FROM %(from_group)s
        RETURNING group_id
    ),
    moved AS (SELECT count(*) AS jobs, count(*) * %(moves)s::integer AS transfers FROM retried),
    counted AS (
        INSERT INTO jobgroups_ledger (group_id, added, failed, cancelled)
        SELECT entry.* FROM moved, LATERAL (VALUES
            (%(from_group)s::bigint, 0, -jobs, transfers), (%(to_group)s::bigint, transfers, 0, 0)
        ) AS entry (group_id)
        WHERE group_id IS NOT NULL
    )
    SELECT jobs FROM moved
"""

RUN_NOW = f"""
    WITH hurried AS (
        UPDATE jobgroups_job AS job SET state = {DUE_STATE}, run_after = {NOW}
        WHERE {THESE} AND state = 'scheduled' RETURNING group_id
    ),
    counted AS ({entries_for("hurried")})
    SELECT count(*) FROM hurried
"""

WERE_FAILED = "count(*) FILTER (WHERE state = 'failed')"

DELETE = f"""
    WITH deleted AS (
        DELETE FROM jobgroups_job WHERE {THESE} AND state <> 'running' RETURNING group_id, state
    ),
    counted AS ({entries_for("deleted", cancelled="count(*)", failed=f"-{WERE_FAILED}")})
    SELECT count(*) FROM deleted
"""


def retry(selection: str, group_id: int | None) -> tuple[int, int | None]:
    """Give one group's failed jobs all their attempts again, within the caller's transaction.

    Return their number and, if the group takes no more jobs, the new group that they move to.
    """
    if group_id is None or changes.pin(group_id) == GroupState.ACTIVE:
        return _apply(RETRY, selection, from_group=group_id, to_group=group_id, moves=False), None
    if not (successor_id := changes.create_successor(group_id)):
        return 0, None
    count = _apply(RETRY, selection, from_group=group_id, to_group=successor_id, moves=True)
    if not count:
        changes.delete_unused(successor_id)
    return count, successor_id if count else None


def run_now(selection: str) -> int:
    return _apply(RUN_NOW, selection)


def delete(selection: str) -> int:
    return _apply(DELETE, selection)


def _apply(sql: str, selection: str, **parameters: object) -> int:
    sql = sql.format(selection=selection.replace("%", "%%"))
    [(count,)] = database.execute(sql, **parameters)
    wake(Topic.CLAIM)
    wake(Topic.MAINTENANCE)
    return int(count)
