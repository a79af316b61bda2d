"""What people do to jobs that are not running: retry them, run them now, delete them.

Each function takes a query for job ids, so that no list of jobs passes through Python.
"""

from django_jobgroups.store import database
from django_jobgroups.store.fragments import DUE_STATE, NOW, record
from django_jobgroups.store.wakeups import Topic, wake

THESE = "id = ANY (ARRAY ({selection}))"

# Jobs that move to a new group count as cancelled in the one they leave.
RETRY = f"""
    WITH retried AS (
        UPDATE jobgroups_job
        SET state = CASE WHEN group_id IS NULL THEN 'ready' ELSE 'held' END,
            group_id = %(to_group)s, run_after = {NOW}, failed_at = NULL, unknown_since = NULL,
            attempts = 0, crashes = 0, lost_connections = 0, quarantined = false, interruption = ''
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
    counted AS ({record("hurried")})
    SELECT count(*) FROM hurried
"""

WERE_FAILED = "count(*) FILTER (WHERE state = 'failed')"

DELETE = f"""
    WITH deleted AS (
        DELETE FROM jobgroups_job WHERE {THESE} AND state <> 'running' RETURNING group_id, state
    ),
    counted AS ({record("deleted", cancelled="count(*)", failed=f"-{WERE_FAILED}")})
    SELECT count(*) FROM deleted
"""


def retry(selection: str, from_group: int | None, to_group: int | None) -> int:
    """Give failed jobs all their attempts again. The caller keeps ``to_group`` from ending."""
    moves = from_group != to_group
    return _apply(RETRY, selection, from_group=from_group, to_group=to_group, moves=moves)


def run_now(selection: str) -> int:
    return _apply(RUN_NOW, selection)


def delete(selection: str) -> int:
    return _apply(DELETE, selection)


def _apply(sql: str, selection: str, **parameters: object) -> int:
    sql = sql.format(selection=selection.replace("%", "%%"))
    [(count,)] = database.execute(sql, **parameters)
    wake(Topic.CLAIM)
    wake(Topic.UPKEEP)
    return int(count)
