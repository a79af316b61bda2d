"""A job's history, told as a ``TaskResult``."""

import json
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from django_jobgroups.backend import result_ids
from django_jobgroups.backend.api import AnyResult, AnyTask, TaskError, TaskResult, TaskResultStatus
from django_jobgroups.store.history import History

T = TypeVar("T")

STATUS_BY_STATE = {
    "running": TaskResultStatus.RUNNING,
    "failed": TaskResultStatus.FAILED,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}


def result_from(history: History, task: AnyTask) -> AnyResult:
    attempts = [(error.worker_id, error.started_at) for error in history.errors]
    if history.started_at and history.state in ("running", "succeeded"):
        attempts.append((history.worker_id, history.started_at))
    # Django counts attempts by their worker ids, and only the latest errors are kept.
    forgotten = [""] * (history.attempts - len(history.errors))

    errors = [(error.type, error.traceback) for error in history.errors]
    if history.state == "failed" and errors[-1:] != [(history.error_type, history.last_error)]:
        errors.append((history.error_type, history.last_error))  # It was unable to start.

    is_deferred = history.run_after > history.enqueued_at
    arguments = json.loads(history.arguments)
    result: AnyResult = TaskResult(
        task=altered(
            task,
            queue_name=history.queue,
            priority=history.priority,
            run_after=_as_django_gives(history.run_after if is_deferred else None),
        ),
        id=result_ids.encode(history.id, arguments.get("token")),
        status=STATUS_BY_STATE.get(history.state, TaskResultStatus.READY),
        enqueued_at=_as_django_gives(history.enqueued_at),
        started_at=_as_django_gives(attempts[0][1] if attempts else None),
        last_attempted_at=_as_django_gives(attempts[-1][1] if attempts else None),
        finished_at=_as_django_gives(history.finished_at),
        args=arguments["args"],
        kwargs=arguments["kwargs"],
        backend=task.backend,
        errors=[TaskError(exception_class_path=path, traceback=text) for path, text in errors],
        worker_ids=[*forgotten, *(str(worker_id or "") for worker_id, _ in attempts)],
    )
    if history.value is not None:
        overwrite(result, _return_value=json.loads(history.value))
    return result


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
    if moment is None:
        return None
    if settings.USE_TZ:
        return moment.astimezone(UTC)
    return timezone.make_naive(moment, timezone.get_default_timezone())
