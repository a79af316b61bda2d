"""Each task gets a job class of its own, so that rows, logs and the admin show the task's name."""

import inspect
import json
import logging
from collections.abc import Awaitable, Mapping, Sized
from contextvars import ContextVar
from dataclasses import MISSING, field, fields
from functools import lru_cache, partial
from itertools import chain
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, ClassVar, Self

from django.utils import timezone

from django_jobgroups import hooks
from django_jobgroups.arguments.round_trip import SCALARS
from django_jobgroups.backend import api, results
from django_jobgroups.backend.api import AnyResult, AnyTask
from django_jobgroups.backend.results import altered, first_result, overwrite, result_from
from django_jobgroups.backend.tasks import META_OPTIONS, options_in
from django_jobgroups.compat import TASK_PACKAGES
from django_jobgroups.db import database
from django_jobgroups.exceptions import InvalidArguments, InvalidResult
from django_jobgroups.execution.outcomes import ErrorReport
from django_jobgroups.execution.retry_policy import is_expected
from django_jobgroups.job import registry
from django_jobgroups.job.base import Job
from django_jobgroups.job.context import current_job, running_job
from django_jobgroups.job.habits import instead_of
from django_jobgroups.limits.limit import Limits
from django_jobgroups.masking.contents import RenamesFields
from django_jobgroups.masking.errors import original_of
from django_jobgroups.utils.annotations import signature

# Each attempt has its own context, so this never outlives it.
running_result: ContextVar[AnyResult | None] = ContextVar("running_result", default=None)


class TaskCall(Job):
    """As the last base, it puts these before any mixin's fields, where ``TASK_TOKEN`` looks."""

    args: list[Any]
    kwargs: dict[str, Any]


class TaskJob(TaskCall, RenamesFields):
    # The random part of the result's id.
    token: str = field(default="", repr=False, compare=False)

    task: ClassVar[AnyTask]
    given_options: ClassVar[tuple[Mapping[str, Any], Mapping[str, Any]]]
    # So the ids of earlier results go on working.
    _kept_when_replaced: ClassVar[str | None] = '"token":"[0-9a-f]+"}$'

    @classmethod
    def _calling(cls, /, *args: Any, **kwargs: Any) -> Self:
        if SCALARS.issuperset(map(type, chain(args, kwargs.values()))):
            return cls(args=list(args), kwargs=kwargs)
        cls._definition.arguments.refuse_if_too_large([args, kwargs])
        try:
            return cls(args=through_json(args), kwargs=through_json(kwargs))
        except TypeError as error:
            error.add_note("A task's arguments are plain JSON: pass this as text, or write a Job.")
            raise

    @classmethod
    def _from_entry(cls, arguments: Mapping[str, Any], *, are_json: bool) -> Self:
        """The job of a schedule entry, whose arguments are those of the task's function."""
        check_call(cls.task, (), arguments)
        return cls._calling(**arguments)

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        return list(signature(cls.task.func).parameters.values())[cls.task.takes_context :]

    @classmethod
    def _fields_to_show(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """All but the token, with names for the positional arguments."""
        if not hasattr(cls, "task") or type(fields.get("args")) is not list:
            return fields
        parameters = cls._parameters()
        positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [p.name for p in parameters if p.kind in positional]
        named = dict(zip(names, fields["args"], strict=False))
        if rest := fields["args"][len(names) :]:
            name = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
            named[f"*{name}"] = rest
        shown = {name: value for name, value in fields.items() if name != "token"}
        return shown | {"args": named or []}

    def _name_to_store(self) -> str:
        if self._definition is not type(self)._definition:  # as_job() has given it its own.
            raise TypeError(
                f"in a job's field, {self.task.name} would lose the queue and priority from "
                "using(). Give them where it is enqueued."
            )
        return super()._name_to_store()

    def limited_by(self) -> Limits:
        function = self.given_options[1].get("limited_by")
        return function(*self.args, **self.kwargs) if function else super().limited_by()

    # These are hooks, so that the on_* callbacks are left to the task's mixins.

    @hooks.before_job_enqueue
    def _draw_token(self) -> None:
        self.token = results.new_token()

    @hooks.before_job_attempt
    def _announce_start(self) -> None:
        self._send("task_started", self._result())

    @hooks.after_job_success
    def _announce_success(self) -> None:
        database.on_commit(partial(self._finish, self._result(), api.TaskResultStatus.SUCCESSFUL))

    @hooks.after_job_failure
    def _announce_failure(self, error: BaseException) -> None:
        result, described = self._result(), ErrorReport.of(error)
        result.errors.append(
            api.TaskError(exception_class_path=described.type, traceback=described.traceback)
        )
        traceback = error.__traceback__
        try:
            raise error  # Receivers look for it in sys.exc_info().
        except BaseException:
            error.with_traceback(traceback)
            self._finish(result, api.TaskResultStatus.FAILED)

    def _call(self) -> Any:
        context = [api.TaskContext(task_result=self._result())] if self.task.takes_context else []
        return self.task.func(*context, *self.args, **self.kwargs)

    def _keep(self, returned: Any) -> Any:
        if isinstance(returned, GeneratorType | AsyncGeneratorType):
            return returned  # Its body has not run, for which the attempt fails.
        if not self._definition.options.keep_result:
            return None
        try:
            self._definition.result.refuse_if_too_large(returned)
        except InvalidArguments as error:
            raise InvalidResult(str(error)) from None
        value = through_json(returned)
        overwrite(self._result(), _return_value=value)
        return value

    def _result(self) -> AnyResult:
        if result := running_result.get():
            return result
        context = current_job()
        if not context._claim.has_errors:
            result = first_result(context._claim, context._arguments or "", self.task, self.token)
        elif found := context._host.ask(results.of_running, context._claim):
            result = result_from(found, self.task)
        else:
            raise api.TaskResultDoesNotExist(context.id)  # This worker was presumed dead.
        running_result.set(result)
        return result

    def _finish(self, result: AnyResult, status: api.TaskResultStatus) -> None:
        overwrite(result, status=status, finished_at=timezone.now())
        # A receiver's error must not make a task that has done its work run again.
        self._send("task_finished", result, is_robust=True)

    def _send(self, name: str, result: AnyResult, *, is_robust: bool = False) -> None:
        sender = type(self.task.get_backend())
        for signal in api.signals_named(name):
            (signal.send_robust if is_robust else signal.send)(sender, task_result=result)

    def _perform(self) -> Any:
        # A plain decorator on an async function returns its coroutine.
        returned = self._call()
        return self._await(returned) if type(returned) is CoroutineType else self._keep(returned)

    async def _perform_async(self) -> Any:
        return await self._await(self._call())

    async def _await(self, call: Awaitable[Any]) -> Any:
        return self._keep(await call)


def _lower_expected_failure(record: logging.LogRecord) -> bool:
    """Django logs each failed task as an error, and by default mails that to the admins."""
    error, job = record.exc_info and record.exc_info[1], running_job.get()
    definition = job and registry.definitions.get(job.name)
    if error and definition and is_expected(original_of(error), definition.options):
        record.levelno, record.levelname, record.exc_info = logging.INFO, "INFO", None
        return logging.getLogger(record.name).isEnabledFor(logging.INFO)
    return True


for _package in TASK_PACKAGES:
    logging.getLogger(_package).addFilter(_lower_expected_failure)


def check_call(task: AnyTask, args: Sized, kwargs: Mapping[str, Any]) -> None:
    _check_shape(task.func, task.takes_context + len(args), tuple(kwargs))


@lru_cache(maxsize=1024)
def _check_shape(function: Any, positional: int, keywords: tuple[str, ...]) -> None:
    # A decorator may supply arguments, so its wrapper is what counts.
    takes = signature(function, follow_wrapped=False)
    try:
        takes.bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError as error:
        advice = [instead_of(name) for name in keywords if name not in takes.parameters]
        advice += [instead_of("bind")] if "self" in takes.parameters else []
        message = (
            f"{function.__name__}({', '.join(takes.parameters)}) cannot be called so: {error}."
        )
        raise TypeError(" ".join([message, *filter(None, advice)])) from None


def job_class_for(
    task: AnyTask, defaults: Mapping[str, Any], own: Mapping[str, Any]
) -> type[TaskJob]:
    """The task's job class. It has one for each backend, since their default options differ."""
    suffix = "" if task.backend == "default" else f"@{task.backend}"
    name = own.get("name", task.module_path) + suffix
    known = registry.definitions.get(name)
    if (
        known
        and issubclass(known.job_class, TaskJob)
        and known.job_class.task.func is task.func
        and known.job_class.given_options == (defaults, own)
    ):
        return known.job_class

    mixins = [mixin for mixin in own.get("mixins", ()) if mixin is not Job]
    meta = {**defaults, **options_in(mixins), **{n: own[n] for n in META_OPTIONS if n in own}}
    if meta["max_attempts"] == 1 and "max_attempts" not in own and getattr(task, "checks_calls", 0):
        for option in sorted(own.keys() & {"retry_delay", "retry_on"}):
            raise TypeError(
                f"{option} would do nothing, as a task has one attempt: give max_attempts."
            )
    meta |= {"name": name, "aliases": [alias + suffix for alias in own.get("aliases", ())]}
    meta |= {"queue": task.queue_name, "priority": int(task.priority)}
    is_async = inspect.iscoroutinefunction(task.func)
    job_class: type[TaskJob] = type(
        task.name,
        (TaskJob, *mixins, TaskCall),
        {
            "perform": TaskJob._perform_async if is_async else TaskJob._perform,
            "__module__": task.func.__module__,
            "__qualname__": task.func.__qualname__,
            "Meta": type("Meta", (), meta),
            "task": altered(task, run_after=None, enqueue_options={}),
            "given_options": (defaults, own),
        },
    )
    for each in fields(job_class):
        if each.default is each.default_factory is MISSING and each.name not in ("args", "kwargs"):
            raise TypeError(f"A mixin's field {each.name!r} needs a default: no call can give it.")
    return job_class


def through_json(value: Any) -> Any:
    """What Django promises for arguments and results: tuples become lists, and keys strings."""
    if type(value) in SCALARS:
        return value
    return json.loads(json.dumps(api.normalize_json(value)))
