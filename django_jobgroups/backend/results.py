"""A task's result: its id, and its job's stored state told as a ``TaskResult``."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from django_jobgroups.backend.api import AnyResult, AnyTask, TaskError, TaskResult, TaskResultStatus
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.sql import array, as_django_gives, from_epoch, loadable
from django_jobgroups.job.eligibility import JobState
from django_jobgroups.job.rows import Claim

SUCCEEDED = "succeeded"  # The state of a kept result.
T = TypeVar("T")


def new_token() -> str:
    """The 74 random bits of a result's id, which are stored with the arguments.

    The rest of that UUID is the job's id. It finds the row, so no index is needed.
    """
    version, variant = 0x8 << 76, 0b10 << 62
    return f"{secrets.randbits(76) & ~(0b11 << 62) | version | variant:020x}"


def result_id_of(job_id: int, token: str | None) -> str:
    """A task that version 0.1.0 stored has no token, and is known by its job's id."""
    if not token:
        return str(job_id)
    digits = f"{job_id:012x}"
    return f"{digits[:8]}-{digits[8:]}-{token[:4]}-{token[4:8]}-{token[8:]}"


def job_id_in(result_id: str) -> int | None:
    if re.fullmatch(r"[0-9]{1,18}", result_id):
        return int(result_id)
    match = re.match(r"([0-9a-f]{8})-([0-9a-f]{4})-", result_id)
    return int(match[1] + match[2], 16) if match else None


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
    {loadable("run_after")} AS run_after, coalesce(errors, '[]') AS errors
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
    UNION ALL
    SELECT job::text FROM jobgroups_ending
    WHERE job_id = ANY (%(ids)s::bigint[]) AND job IS NOT NULL
"""


def fetch(job_ids: Iterable[int], settings: LocalSettings | None = None) -> list[TaskState]:
    """The stored states of these jobs: one for each at most, unless ids were reset by hand."""
    rows = database.execute(FETCH, settings, ids=array(job_ids))
    return [msgspec.json.decode(row, type=TaskState) for (row,) in rows]


def of_running(claims: Sequence[Claim]) -> dict[int, TaskState | None]:
    found = {
        s.id: s for s in fetch([claim.id for claim in claims], bounded()) if s.state != SUCCEEDED
    }
    return {claim.id: found.get(claim.id) for claim in claims}


STATUS_BY_STATE = {
    JobState.RUNNING: TaskResultStatus.RUNNING,
    JobState.FAILED: TaskResultStatus.FAILED,
    SUCCEEDED: TaskResultStatus.SUCCESSFUL,
}


def result_from(stored: TaskState, task: AnyTask) -> AnyResult:
    attempts = [(error.worker_id, error.started_at) for error in stored.errors]
    if stored.started_at and stored.state in (JobState.RUNNING, SUCCEEDED):
        attempts.append((stored.worker_id, stored.started_at))
    # Django counts attempts by their worker ids, and only the latest errors are kept.
    forgotten = [""] * (stored.attempts - len(stored.errors))

    errors = [(error.type, error.traceback) for error in stored.errors]
    if stored.state == JobState.FAILED and errors[-1:] != [(stored.error_type, stored.last_error)]:
        errors.append((stored.error_type, stored.last_error))  # It was unable to start.

    is_deferred = stored.run_after > stored.enqueued_at
    arguments = json.loads(stored.arguments)
    result: AnyResult = TaskResult(
        task=altered(
            task,
            queue_name=stored.queue,
            priority=stored.priority,
            run_after=_as_django_gives(stored.run_after if is_deferred else None),
        ),
        id=result_id_of(stored.id, arguments.get("token")),
        status=STATUS_BY_STATE.get(stored.state, TaskResultStatus.READY),
        enqueued_at=_as_django_gives(stored.enqueued_at),
        started_at=_as_django_gives(attempts[0][1] if attempts else None),
        last_attempted_at=_as_django_gives(attempts[-1][1] if attempts else None),
        finished_at=_as_django_gives(stored.finished_at),
        args=arguments["args"],
        kwargs=arguments["kwargs"],
        backend=task.backend,
        errors=[TaskError(exception_class_path=path, traceback=text) for path, text in errors],
        worker_ids=[*forgotten, *(str(worker_id or "") for worker_id, _ in attempts)],
    )
    if stored.value is not None:
        overwrite(result, _return_value=json.loads(stored.value))
    return result


def first_result(claim: Claim, stored_arguments: str, task: AnyTask, token: str) -> AnyResult:
    """The result of a running task with no earlier error, built from its claim alone."""
    run_after = from_epoch(claim.run_after) if claim.run_after > claim.enqueued_at else None
    if (claim.queue, claim.priority, run_after) != (task.queue_name, task.priority, None):
        task = altered(task, queue_name=claim.queue, priority=claim.priority, run_after=run_after)
    # Not the job's own arguments, which the function may change.
    arguments = msgspec.json.decode(stored_arguments)
    started_at = from_epoch(claim.started_at)
    return TaskResult(
        task=task,
        id=result_id_of(claim.id, token),
        status=TaskResultStatus.RUNNING,
        enqueued_at=from_epoch(claim.enqueued_at),
        started_at=started_at,
        last_attempted_at=started_at,
        finished_at=None,
        args=arguments["args"],
        kwargs=arguments["kwargs"],
        backend=task.backend,
        errors=[],
        worker_ids=[str(claim.worker_id or "")],
    )


def altered(task: AnyTask, **changes: Any) -> AnyTask:
    """A changed copy of the task. Unlike ``using()``, it takes a queue that QUEUES lacks."""
    values = {field.name: getattr(task, field.name) for field in fields(task)}
    values |= {name: value for name, value in changes.items() if name in values}
    return overwrite(object.__new__(type(task)), **values)


def overwrite(frozen: T, **values: Any) -> T:
    """Set fields of one of the framework's frozen dataclasses, as its backends do."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen


def _as_django_gives(moment: datetime | None) -> datetime | None:
    return moment and as_django_gives(moment)
