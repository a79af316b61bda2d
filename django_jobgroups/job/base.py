"""The base class of all jobs."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, is_dataclass
from datetime import timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, Unpack, cast, dataclass_transform
from uuid import UUID

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async

from django_jobgroups.arguments.codec import Codec
from django_jobgroups.arguments.nested_jobs import NestableJob
from django_jobgroups.db.sql import as_json
from django_jobgroups.exceptions import UnknownJob
from django_jobgroups.job import enqueueing, registry
from django_jobgroups.job.enqueueing import EnqueueOptions
from django_jobgroups.limits.limit import Limits
from django_jobgroups.masking.reprs import is_generated, job_repr
from django_jobgroups.utils.annotations import annotated_names

if TYPE_CHECKING:
    from django_jobgroups.job.models import JobRecord


F = TypeVar("F", bound=Callable[..., Any])


def _of_an_instance(method: F) -> F:
    """Python's own error would say only that ``self`` is missing."""

    @wraps(method)
    def checked(*args: Any, **options: Any) -> Any:
        if not args or not isinstance(args[0], Job):
            raise TypeError(
                f"Create the job with its arguments first, as in MyJob(a=1).{method.__name__}()."
            )
        return method(*args, **options)

    return cast(F, markcoroutinefunction(checked) if iscoroutinefunction(method) else checked)


@dataclass_transform(kw_only_default=True, field_specifiers=(field, Field))
class Job(NestableJob):
    """Subclass it, annotate the arguments as fields, and write ``perform``."""

    _definition: ClassVar[registry.Definition]
    # A pattern for the end of the stored arguments that replace=True leaves as it is.
    _kept_when_replaced: ClassVar[str | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        try:
            _refuse_what_would_be_lost(cls)
            _keep_masked_repr(cls)
            dataclass(cls, kw_only=True, repr=False)
            cls._definition = registry.Definition(cls)
            registry.register(cls._definition)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{cls.__name__}: {error}") from None

    __repr__ = job_repr

    @abstractmethod
    def perform(self) -> Any:
        """Do the work. May be ``async def``."""
        raise NotImplementedError(f"{type(self).__name__} has no perform() method.")

    def retry_delay(self, attempt: int) -> timedelta:
        """How long to wait after the given attempt, counted from 1, has raised."""
        return self._definition.options.delay_after(attempt)

    def limited_by(self) -> Limits:
        """The job's limits, unless it is enqueued with any. Called after the enqueue hooks."""
        return None

    def key_namespace(self) -> str | int | UUID | None:
        """The tenant whose unique keys and limits' keys the job's are, if that is an argument."""
        return None

    @_of_an_instance
    def enqueue(
        self,
        *,
        unique_key: str | None = None,
        replace: bool = False,
        **options: Unpack[EnqueueOptions],
    ) -> "JobRecord":
        """Store the job, as part of the caller's transaction."""
        from django_jobgroups.job.models import JobRecord  # This module loads before the apps do.

        row = enqueueing.enqueue(self, unique_key=unique_key, replace=replace, **options)
        return JobRecord.from_row(row)

    @_of_an_instance
    async def aenqueue(
        self,
        *,
        unique_key: str | None = None,
        replace: bool = False,
        **options: Unpack[EnqueueOptions],
    ) -> "JobRecord":
        return await sync_to_async(self.enqueue)(unique_key=unique_key, replace=replace, **options)

    def on_enqueue(self) -> Any:
        """Called before the job is stored."""

    def on_before(self) -> Any:
        """Called before each ``perform``."""

    def on_success(self) -> Any:
        """Called after ``perform`` has returned."""

    def on_error(self, error: BaseException, /) -> Any:
        """Called after each attempt that raised."""

    def on_after(self) -> Any:
        """Called after each attempt, however it went."""

    def on_failure(self, error: BaseException, /) -> Any:
        """Called when the job has failed for good."""

    @classmethod
    def _from_entry(cls, arguments: Mapping[str, Any], *, are_json: bool) -> "Job":
        """The job that a schedule entry with these arguments stands for."""
        if not are_json:
            return cls(**arguments)
        job: Job = cls._definition.load(as_json(arguments), takes_bare_keys=True)
        return job

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        """The arguments, as people know them."""
        return list(inspect.signature(cls).parameters.values())

    def _name_to_store(self) -> str:
        self._definition.check_storable(self)
        return self._definition.options.name

    @classmethod
    def _codec_named(cls, name: object) -> Codec:
        if name is None and cls is not Job:  # Version 0.1.0 stored no name.
            name = cls._definition.options.name
        if not (definition := registry.find(str(name))):
            raise UnknownJob(f"No job class has the name {name!r}.")
        return definition.arguments

    @classmethod
    def _removed_fields(cls) -> Sequence[str]:
        return cls._definition.options.removed_fields


RESERVED_NAMES = {
    *("Meta", "_definition"),
    *(name for name, value in vars(Job).items() if callable(value) and not name.startswith("_")),
}


def _keep_masked_repr(job_class: type[Job]) -> None:
    """A dataclass mixin, or @dataclass on the job, would bring a repr that shows secrets."""
    bases = job_class.__mro__[: job_class.__mro__.index(Job)]
    methods = (vars(base).get("__repr__", job_repr) for base in bases)
    written = (method for method in methods if method is not job_repr and not is_generated(method))
    job_class.__repr__ = next(written, job_repr)  # type: ignore[method-assign, assignment]


def _refuse_what_would_be_lost(job_class: type[Job]) -> None:
    annotated = annotated_names(job_class)
    for name in annotated & RESERVED_NAMES:
        raise TypeError(f"{name} cannot be a field: Job uses that name.")
    if "__init__" in vars(job_class) or hasattr(job_class, "__post_init__"):
        raise TypeError(
            "A job is stored as its fields, so it cannot have an __init__ or __post_init__. "
            "Set fields in a classmethod or an @hooks.before_job_enqueue hook."
        )
    for base in filter(is_dataclass, job_class.__mro__[1:]):
        for name in (inherited.name for inherited in fields(base)):
            if name in vars(job_class) and name not in annotated:
                raise TypeError(f"{name} is an inherited field: annotate it to give it a default.")
