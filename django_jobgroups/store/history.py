"""What has become of one job, whether it still has its row or has left a kept result."""

from datetime import datetime

import msgspec

from django_jobgroups.store import database


class ErroredAttempt(msgspec.Struct):
    type: str
    traceback: str
    worker_id: int | None
    started_at: datetime


class History(msgspec.Struct):
    id: int
    name: str
    queue: str
    priority: int
    arguments: str
    run_after: datetime
    enqueued_at: datetime
    started_at: datetime | None
    attempts: int
    worker_id: int | None
    errors: list[ErroredAttempt]
    state: str  # As in the job's row, or "succeeded".
    finished_at: datetime | None
    error_type: str
    last_error: str
    value: str | None


SHARED = """
    id, name, queue, priority, arguments, run_after, enqueued_at, started_at, attempts, worker_id,
    coalesce(errors, '[]') AS errors
"""

# One statement, so that a job which succeeds meanwhile is seen in one table or the other.
FETCH = f"""
    SELECT to_json(history)::text FROM (
        SELECT {SHARED}, state, failed_at AS finished_at, error_type, last_error, NULL AS value
        FROM jobgroups_job WHERE id = %(id)s
        UNION ALL
        SELECT {SHARED}, 'succeeded', finished_at, '', '', value
        FROM jobgroups_result WHERE id = %(id)s
    ) AS history
"""


def fetch(job_id: int | None) -> list[History]:
    """At most one, unless the ids were reset by hand. The job then comes before the result."""
    rows = database.execute(FETCH, id=job_id)
    return [msgspec.json.decode(row, type=History) for (row,) in rows]
