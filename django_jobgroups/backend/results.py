"""A job's stored state, told as a ``TaskResult``."""

import json
from dataclasses import fields
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from django_jobgroups.backend import result_ids
from django_jobgroups.backend.api import AnyResult, AnyTask, TaskError, TaskResult, TaskResultStatus
from django_jobgroups.store.reports.task_state import SUCCEEDED, TaskState
from django_jobgroups.store.types import Claim, JobState
from django_jobgroups.utils.moments import as_django_gives, from_epoch

T = TypeVar("T")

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
        id=result_ids.encode(stored.id, arguments.get("token")),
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


def first_result(claim: Claim, task: AnyTask, token: str) -> AnyResult:
    """That of a running task with no earlier error, which its claim says all about."""
    run_after = from_epoch(claim.run_after) if claim.run_after > claim.enqueued_at else None
    if (claim.queue, claim.priority, run_after) != (task.queue_name, task.priority, None):
        task = altered(task, queue_name=claim.queue, priority=claim.priority, run_after=run_after)
    # Not the job's own arguments, which the function may change.
    arguments = msgspec.json.decode(claim.arguments or "")
    started_at = from_epoch(claim.started_at)
    return TaskResult(
        task=task,
        id=result_ids.encode(claim.id, token),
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
    """Unlike ``using()``, this does not validate: a job may be in a queue that QUEUES lacks."""
    values = {field.name: getattr(task, field.name) for field in fields(task)}
    return overwrite(object.__new__(type(task)), **{**values, **changes})


def overwrite(frozen: T, **values: Any) -> T:
    """The framework's dataclasses are frozen to their users, and backends write them this way."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
    return frozen


def _as_django_gives(moment: datetime | None) -> datetime | None:
    return moment and as_django_gives(moment)
