"""The ``django.tasks`` backend. It is built at import time, before any model can be imported."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar, cast

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import constant_time_compare

from django_jobgroups.backend import api, results
from django_jobgroups.backend.api import AnyResult, AnyTask
from django_jobgroups.backend.finding import find_task
from django_jobgroups.backend.jobs import TaskJob, check_call, job_class_for, running_result
from django_jobgroups.backend.results import altered, result_from
from django_jobgroups.backend.tasks import META_OPTIONS, JobGroupsTask, task
from django_jobgroups.conf import conf
from django_jobgroups.db.transactions import CAUGHT_ERROR, SavepointGuard, TransactionLost
from django_jobgroups.job import eager, enqueueing, registry
from django_jobgroups.job.base import Job
from django_jobgroups.job.options import NOT_INHERITED, Options
from django_jobgroups.utils.logs import logger

__all__ = ["JobGroupsBackend", "as_job", "task"]


P = ParamSpec("P")
R = TypeVar("R")

# What the backend's settings can give all its tasks.
OPTIONS = [name for name in META_OPTIONS if name not in NOT_INHERITED]


class JobGroupsBackend(api.BaseTaskBackend):
    task_class = JobGroupsTask
    runs_on_jobworker = True

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        # No system check of the app's could say this.
        if apps.apps_ready and not apps.is_installed("django_jobgroups"):
            raise ImproperlyConfigured(
                "TASKS names JobGroupsBackend, but django_jobgroups is not in INSTALLED_APPS."
            )
        try:
            for name in self.options:
                if name not in OPTIONS:
                    raise TypeError(f"{name!r} is unknown; the options are {', '.join(OPTIONS)}.")
            Options(name=alias, **self.options)
        except (TypeError, ValueError) as error:
            reason = str(error).removeprefix("Meta.")
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['OPTIONS']: {reason}") from None

    def validate_task(self, task: AnyTask) -> None:
        with api.errors_of_both_packages():
            super().validate_task(task)
            self.job_class(task)  # Django calls this for each @task, which registers it.

    def job_class(self, task: AnyTask) -> type[TaskJob]:
        try:
            defaults = {"max_attempts": 1, "keep_result": True, **self.options}
            return job_class_for(task, defaults, getattr(task, "job_options", {}))
        except (TypeError, ValueError) as error:
            raise api.InvalidTask(str(error).replace("Meta.", "")) from None

    def enqueue(
        self, task: "api.Task[P, R]", args: list[Any], kwargs: dict[str, Any]
    ) -> "api.TaskResult[P, R]":
        task = task if task.backend == self.alias else task.using(backend=self.alias)
        self.validate_task(task)
        with eager.as_one_step():
            result = self._enqueue(task, self._job(task, args, kwargs))
        if conf().eager:
            with suppress(api.TaskResultDoesNotExist):
                result.refresh()
        return result

    def _enqueue(self, task: "api.Task[P, R]", job: TaskJob) -> "api.TaskResult[P, R]":
        options: dict[str, Any] = {"queue": task.queue_name, "priority": int(task.priority)}
        options |= getattr(task, "enqueue_options", {})
        options["run_after"] = options.get("run_after") or task.run_after
        row = enqueueing.enqueue(job, **options)
        if "unique_key" in options and job.token not in row["arguments"]:
            for twin in results.fetch([row["id"]]):
                return cast("api.TaskResult[P, R]", result_from(twin, task))
        result = api.TaskResult(
            task=task,
            id=results.result_id_of(row["id"], job.token),
            status=api.TaskResultStatus.READY,
            enqueued_at=row["enqueued_at"],
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=job.args,
            kwargs=job.kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        with SavepointGuard() as guard:
            for signal in api.signals_named("task_enqueued"):
                signal.send(type(self), task_result=result)
        if guard.rolled_back:
            logger.error("In a receiver of task_enqueued: %s", CAUGHT_ERROR)
        return result

    @api.errors_of_both_packages()
    def get_result(self, result_id: str) -> AnyResult:
        # Outcomes are written in batches, so a task_finished receiver is ahead of the database.
        if (running := running_result.get()) and running.id == str(result_id):
            return running
        for found in results.fetch([results.job_id_in(str(result_id)) or 0]):
            definition = registry.find(found.name)
            if definition and issubclass(definition.job_class, TaskJob):
                result = result_from(found, definition.job_class.task)
                if constant_time_compare(result.id, str(result_id)):
                    return result
        raise api.TaskResultDoesNotExist(result_id)

    def _job(self, task: AnyTask, args: Any, kwargs: dict[str, Any]) -> TaskJob:
        if task.func.__module__ == "__main__":
            raise api.InvalidTask(f"No worker could find {task.module_path}: move it to a module.")
        if getattr(task, "checks_calls", False):
            check_call(task, args, kwargs)
        return self.job_class(task)._calling(*args, **kwargs)


def as_job(task: "api.Task[P, Any]", /, *args: P.args, **kwargs: P.kwargs) -> Job:
    """The job that calls the task with these arguments, in the task's queue and at its priority."""
    backend = _backend_of(task)
    for name in [*getattr(task, "enqueue_options", ()), *["run_after"] * bool(task.run_after)]:
        raise api.InvalidTask(f"as_job() takes no {name} from a task: pass it when enqueueing.")
    job = backend._job(task, args, kwargs)
    options = job._definition.options
    if (task.queue_name, task.priority) != (options.queue, options.priority):
        definition = vars(job)["_definition"] = copy.copy(job._definition)
        definition.options = replace(options, queue=task.queue_name, priority=int(task.priority))
    return job


def job_class_of(task: AnyTask) -> type[Job]:
    return _backend_of(task).job_class(task)


def _backend_of(task: AnyTask) -> JobGroupsBackend:
    if not isinstance(task, api.Task):
        raise TypeError(f"Expected a function under @task, not {task!r}.")
    if not isinstance(backend := task.get_backend(), JobGroupsBackend):
        raise api.InvalidTask(
            f"{task.module_path} belongs to TASKS[{task.backend!r}], which is not JobGroupsBackend."
        )
    return backend


def _find_definition(name: str) -> registry.Definition | None:
    path, _, alias = name.partition("@")
    alias = alias or "default"
    try:
        if alias in api.task_backends.settings:
            backend = api.task_backends[alias]
            with SavepointGuard():
                if isinstance(backend, JobGroupsBackend) and (task := find_task(path)):
                    return backend.job_class(altered(task, backend=alias))._definition
    except TransactionLost:
        raise
    except BaseException:  # Importing runs the module's code.
        logger.exception("Could not load the task %r.", name)
    return None


registry.finders.append(_find_definition)
