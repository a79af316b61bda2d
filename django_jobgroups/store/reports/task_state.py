"""What has become of one job, whether it still has its row or has left a kept result."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from django_jobgroups.store import database
from django_jobgroups.store.binding import array
from django_jobgroups.store.local_settings import LocalSettings, bounded
from django_jobgroups.store.types import Claim

SUCCEEDED = "succeeded"  # The state of a kept result.


class ErroredAttempt(msgspec.Struct):
    type: str
    traceback: str
    worker_id: int | None
    started_at: datetime


class TaskState(msgspec.Struct):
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
    state: str
    finished_at: datetime | None
    error_type: str
    last_error: str
    value: str | None


SHARED = f"""
    id, name, queue, priority, arguments, enqueued_at, started_at, attempts, worker_id,
    {database.loadable("run_after")} AS run_after, coalesce(errors, '[]') AS errors
"""

# One statement, so that a job which succeeds meanwhile is seen in one table or the other.
FETCH = f"""
    SELECT to_json(history)::text FROM (
        SELECT {SHARED}, state, failed_at AS finished_at, error_type, last_error, NULL AS value
        FROM jobgroups_job WHERE id = ANY (%(ids)s::bigint[])
        UNION ALL
        SELECT {SHARED}, '{SUCCEEDED}', finished_at, '', '', value
        FROM jobgroups_result WHERE id = ANY (%(ids)s::bigint[])
    ) AS history
"""


def fetch(job_ids: Iterable[int], settings: LocalSettings | None = None) -> list[TaskState]:
    """At most one for each id, unless the ids were reset by hand."""
    rows = database.execute(FETCH, settings, ids=array(job_ids))
    return [msgspec.json.decode(row, type=TaskState) for (row,) in rows]


def of_running(claims: Sequence[Claim]) -> dict[int, TaskState | None]:
    found = {
        s.id: s for s in fetch([claim.id for claim in claims], bounded()) if s.state != SUCCEEDED
    }
    return {claim.id: found.get(claim.id) for claim in claims}
