"""The job classes by name. A stored name is only ever looked up here, never imported."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_type_hints

import msgspec

from django_jobgroups.arguments.codec import Codec
from django_jobgroups.arguments.unknown_fields import first_unknown
from django_jobgroups.exceptions import InvalidArguments, UnknownJob
from django_jobgroups.hooks import collect_hooks
from django_jobgroups.job.habits import check_signatures
from django_jobgroups.job.options import read_options
from django_jobgroups.utils.annotations import annotated_names

METHODS = ("perform", "on_enqueue", "on_before", "on_success", "on_error", "on_failure", "on_after")


class Definition:
    """What is worked out once for each job class."""

    def __init__(self, job_class: type[Any]) -> None:
        self.job_class = job_class
        field_names = {field.name for field in dataclasses.fields(job_class)}
        self.options = read_options(job_class, field_names)
        # What plain mixins annotate looks like a field, and is not stored.
        self.false_fields = {
            name
            for base in job_class.__mro__
            for name in annotated_names(base)
            if name not in field_names and not name.startswith("_")
        }
        self.hooks = collect_hooks(job_class)
        check_signatures(job_class, self.hooks)
        self.arguments = Codec(job_class.__name__, job_class)
        self.timeout_seconds = self.options.timeout.total_seconds()
        self.is_async = any(
            inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
            for method in [*self.hooks, *(getattr(job_class, name) for name in METHODS)]
        )
        perform = self._perform = job_class.perform
        self.is_abstract = getattr(perform, "__isabstractmethod__", False)
        if inspect.isgeneratorfunction(perform) or inspect.isasyncgenfunction(perform):
            raise TypeError("perform() must not yield: its body would never run.")
        self.runs_on_the_loop = inspect.iscoroutinefunction(perform)
        if self.options.atomic and self.runs_on_the_loop:
            raise TypeError("An async job cannot be atomic: Django has no async transactions.")

    def check_storable(self, job: object) -> None:
        """Raise unless a worker would get the same class with the same fields."""
        label = self.job_class.__name__
        if self.is_abstract:
            raise TypeError(f"{label} has no perform() method.")
        if definitions.get(self.options.name, self).job_class is not self.job_class:
            raise TypeError(
                f"A later class has taken the name {self.options.name!r}: give each a Meta.name."
            )
        for name in self.false_fields and self.false_fields.intersection(vars(job)):
            raise InvalidArguments(
                f"{label}.{name} would be lost: a mixin that declares fields must subclass Job."
            )

    def load(self, arguments: str, *, takes_bare_keys: bool = False) -> Any:
        """The job with these arguments. It never ignores a field, which could be ``dry_run``."""
        codec = self.arguments
        job = codec.load(arguments, takes_bare_keys=takes_bare_keys)
        is_as_stored = not codec.may_query and msgspec.json.encode(job) == arguments.encode()
        if not is_as_stored and (field := first_unknown(arguments, job)):
            raise UnknownJob(
                f"{self.options.name} has no field {field!r}. "
                "If it was removed, name it in Meta.removed_fields."
            )
        return job

    @cached_property
    def result(self) -> Codec:
        label = f"The result of {self.job_class.__name__}"
        try:
            hints = get_type_hints(self._perform, include_extras=True)
        except NameError as error:
            raise InvalidArguments(f"{label} has an unusable annotation: {error}") from error
        return Codec(label, hints.get("return", Any))


definitions: dict[str, Definition] = {}

# Asked about unknown names. The django.tasks backend adds one that finds real tasks only.
finders: list[Callable[[str], Definition | None]] = []


def find(name: str) -> Definition | None:
    return definitions.get(name) or next(filter(None, (finder(name) for finder in finders)), None)


def names() -> list[str]:
    """The names under which this process's jobs are stored."""
    return sorted({known.options.name for known in definitions.values() if not known.is_abstract})


def register(definition: Definition) -> None:
    names = definition.options.names
    for name in names:
        other = definitions.get(name)
        # The same path is the same class, defined anew by a reload or a test.
        if other and _path_of(other) != _path_of(definition):
            raise ValueError(f"The name {name!r} already belongs to {_path_of(other)}.")
    definitions.update(dict.fromkeys(names, definition))


def _path_of(definition: Definition) -> str:
    return f"{definition.job_class.__module__}.{definition.job_class.__qualname__}"
