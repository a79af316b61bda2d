"""What people do to jobs: run them now, cancel them, delete them.

Each function takes a query for job ids, so that no list of jobs passes through Python.
"""

from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, LocalSettings
from django_jobgroups.db.sql import NOW, Query, loadable
from django_jobgroups.groups.ledger import entries_for
from django_jobgroups.history import recording
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job import endings
from django_jobgroups.job.eligibility import DUE_STATE
from django_jobgroups.job.receipts import voiding

THESE = "id = ANY (ARRAY (%(selection)s))"

RUN_NOW = f"""
    WITH hurried AS (
        UPDATE jobgroups_job AS job SET state = {DUE_STATE}, run_after = {NOW},
               expires_at = expires_at - greatest({loadable("run_after")} - {NOW}, '0')
        WHERE {THESE} AND state = 'scheduled' RETURNING group_id, root_id
    ),
    counted AS ({entries_for("hurried")})
    SELECT count(*) FROM hurried
"""

WERE_FAILED = "count(*) FILTER (WHERE state = 'failed')"


def _deleting(condition: str, more: str = "") -> str:
    return f"""
        WITH deleted AS (
            DELETE FROM jobgroups_job WHERE {THESE} AND {condition}
            RETURNING *
        ),
        {endings.of_deleted("deleted", "'cancelled'")},
        counted AS ({entries_for("deleted", cancelled="count(*)", failed=f"-{WERE_FAILED}")}) {more}
        SELECT count(*) FROM deleted
    """


DELETE = _deleting("state <> 'running'")
_RECORDING = f", {recording.of_unstarted('deleted', AttemptOutcome.CANCELLED)}"
DISCARD_WAITING = _deleting("state NOT IN ('running', 'failed')", _RECORDING)
DISCARD_MARKED = _deleting("is_cancelled AND state <> 'running'", _RECORDING)

# Not only running jobs: one may have come back since the waiting ones were discarded.
MARK_CANCELLED = f"""
    WITH locked AS MATERIALIZED (
        SELECT id, claim, state FROM jobgroups_job
        WHERE {THESE} AND state <> 'failed' AND NOT is_cancelled FOR NO KEY UPDATE
    ),
    voided AS ({voiding("SELECT id, claim FROM locked WHERE state = 'running'")}),
    marked AS (
        UPDATE jobgroups_job SET is_cancelled = true WHERE id = ANY (ARRAY (
            SELECT id FROM locked EXCEPT SELECT job_id FROM voided WHERE has_committed
        ))
        RETURNING 1
    )
    SELECT count(*) FROM marked
"""


def run_now(selection: Query) -> int:
    return _apply(RUN_NOW, selection, INDEXES_ONLY)


def delete(selection: Query) -> int:
    return _apply(DELETE, selection)


def cancel(selection: Query) -> int:
    """Cancel the selected jobs within the caller's transaction, and return their number."""
    count = _apply(DISCARD_WAITING, selection)
    if marked := _apply(MARK_CANCELLED, selection):
        _apply(DISCARD_MARKED, selection)
    return count + marked


def _apply(sql: str, selection: Query, settings: LocalSettings | None = None) -> int:
    [(count,)] = database.execute(sql, settings, selection=selection, **recording.keeping())
    if count:
        wake(Topic.CLAIM)
        wake(Topic.MAINTENANCE)
    return int(count)
