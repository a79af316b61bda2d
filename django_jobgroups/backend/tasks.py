"""A Django ``Task`` that has every option of a job, under any backend and any version of Django."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import FrozenInstanceError, dataclass, field, fields, replace
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from django_jobgroups.backend import api
from django_jobgroups.backend.results import overwrite
from django_jobgroups.job import enqueueing
from django_jobgroups.job.habits import instead_of
from django_jobgroups.job.options import OPTION_NAMES, Options
from django_jobgroups.limits.limit import Limits
from django_jobgroups.utils.validation import check_label

P = ParamSpec("P")
R = TypeVar("R")

# Of a job's options, a task has a queue and a priority in Django's own way, and has no fields.
META_OPTIONS = [
    name
    for name in OPTION_NAMES
    if name not in ("queue", "priority", "removed_fields", "discard_if_missing")
]
OPTIONS = [*META_OPTIONS, "limited_by", "mixins"]

DJANGOS_FIELDS = {
    "priority": 0,
    "backend": "default",
    "queue_name": "default",
    "run_after": None,
    "takes_context": False,
}
CELERY_METHODS = {
    "delay": "enqueue(...)",
    "delay_on_commit": "enqueue(...), which is part of your transaction",
    "apply_async": "using(...).enqueue(...)",
    "apply": "call(...)",
    "retry": "raise Retry(delay)",
    **dict.fromkeys(["s", "si"], "as_job(task, ...)"),
}

if TYPE_CHECKING:

    class _Task(api.Task[P, R]): ...
else:

    class _Task(api.Task, Generic[P, R]): ...


@dataclass(frozen=True, kw_only=True, init=False)
class JobGroupsTask(_Task[P, R]):
    job_options: Mapping[str, Any] = field(compare=False)
    enqueue_options: Mapping[str, Any] = field(compare=False)  # From using().
    # Under Django's own decorator, a call that cannot work fails only when it runs.
    checks_calls: bool = field(default=False, compare=False)

    def __init__(self, **given: Any) -> None:
        """Any keyword beside the fields is a job's option, as Django's decorator passes those."""
        own = {each.name: given.pop(each.name) for each in fields(self) if each.name in given}
        overwrite(self, **{**DJANGOS_FIELDS, "job_options": {}, "enqueue_options": {}, **own})
        if given := {name: value for name, value in given.items() if value is not None}:
            overwrite(self, job_options=_checked(given))
        self.get_backend().validate_task(self)

    def using(
        self,
        *,
        priority: int | None = None,
        queue_name: str | None = None,
        run_after: datetime | timedelta | None = None,
        backend: str | None = None,
        unique_key: str | None = None,
        replace: bool | None = None,
        limit: Limits = None,
        expires_after: timedelta | None = None,
        **unknown: Any,
    ) -> Self:
        """A task that is enqueued with these options."""
        for name in unknown:
            advice = "Say queue_name." if name == "queue" else instead_of(name)
            raise TypeError(advice or f"using() has no option {name!r}.")
        delay, moment = (None, run_after) if isinstance(run_after, datetime) else (run_after, None)
        enqueueing.resolve_options(
            {"run_after": delay, "limit": limit, "expires_after": expires_after}
        )
        if unique_key is not None:
            check_label("unique_key", unique_key)
        options = _without_none(
            unique_key=unique_key, replace=replace, limit=limit, expires_after=expires_after
        )
        changes = _without_none(priority=priority, queue_name=queue_name, backend=backend)
        if run_after is not None:
            options["run_after"], changes["run_after"] = delay, moment
        return self._changed(**changes, enqueue_options={**self.enqueue_options, **options})

    def _changed(self, **changes: Any) -> Self:
        changed = replace(self, **changes)
        for name in vars(self).keys() & {"enqueue", "aenqueue"}:  # A test's patch holds for it too.
            setattr(changed, name, getattr(self, name))
        return changed

    def get_result(self, result_id: str) -> "api.TaskResult[P, R]":
        with api.errors_of_both_packages():
            return api.Task.get_result(self, result_id)

    async def aget_result(self, result_id: str) -> "api.TaskResult[P, R]":
        with api.errors_of_both_packages():
            return await api.Task.aget_result(self, result_id)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if instead := CELERY_METHODS.get(name):
                raise AttributeError(f"{name} is Celery's word: use {instead}.")
            return object.__getattribute__(self, name)


def _unless_a_field(change: Callable[..., None]) -> Callable[..., None]:
    def change_or_refuse(task: Any, name: str, *value: Any) -> None:
        if name in task.__dataclass_fields__:
            raise FrozenInstanceError(f"A task's {name} cannot be changed: call using().")
        change(task, name, *value)

    return change_or_refuse


# Only the fields are frozen, so that a test can patch a method.
for _method in ("__setattr__", "__delattr__"):
    setattr(JobGroupsTask, _method, _unless_a_field(getattr(object, _method)))


class _WithContext(Protocol):
    def __call__(self, function: Callable[Concatenate[Any, P], R], /) -> JobGroupsTask[P, R]: ...


@overload
def task(function: Callable[P, R], /, **options: Any) -> JobGroupsTask[P, R]: ...
@overload
def task(*, takes_context: Literal[True], **options: Any) -> _WithContext: ...
@overload
def task(**options: Any) -> Callable[[Callable[P, R]], JobGroupsTask[P, R]]: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Django's ``@task``, with a job's options. Under another backend, those are ignored."""
    for name in options.keys() & {"run_after", "func", "job_options", "enqueue_options"}:
        raise TypeError(f"{name} is no option of the decorator's: give run_after to using().")
    if options.get("max_attempts", 1) is None:
        raise TypeError("max_attempts cannot be None: give a large number, or raise Snooze.")
    if "queue" in options:
        options.setdefault("queue_name", options.pop("queue"))

    def decorate(function: Callable[..., Any]) -> JobGroupsTask[..., Any]:
        mixins = options.get("mixins")
        inherited = options_in(mixins) if isinstance(mixins, list | tuple) else {}
        place = _without_none(queue_name=inherited.get("queue"), priority=inherited.get("priority"))
        return JobGroupsTask(func=function, checks_calls=True, **{**place, **options})

    return decorate if function is None else decorate(function)


def options_in(mixins: Sequence[type]) -> dict[str, Any]:
    """What the mixins' ``Meta`` classes set."""
    bases = [base for mixin in mixins if inspect.isclass(mixin) for base in mixin.__mro__]
    # A base that two of them share yields to both.
    metas = [vars(base)["Meta"] for base in dict.fromkeys(reversed(bases)) if "Meta" in vars(base)]
    return {name: getattr(m, name) for m in metas for name in OPTION_NAMES if hasattr(m, name)}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name in options.keys() - OPTIONS:
        known = ", ".join([*OPTIONS, "queue_name", "priority", "backend", "takes_context"])
        raise TypeError(instead_of(name) or f"{name} is not an option; the options are {known}.")
    mixins = options.get("mixins", ())
    try:
        meta: dict[str, Any] = {name: options[name] for name in META_OPTIONS if name in options}
        Options(**{"name": "task", **meta})
        if not callable(options.get("limited_by", callable)):
            raise TypeError("limited_by must be a function of the task's arguments.")
        if not (isinstance(mixins, list | tuple) and all(map(inspect.isclass, mixins))):
            raise TypeError(f"mixins must be a list of classes, not {mixins!r}.")
    except (TypeError, ValueError) as error:
        with api.errors_of_both_packages():
            raise api.InvalidTask(str(error).replace("Meta.", "")) from None
    return options


def _without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
