"""Jobs in other jobs' fields. Each is stored with its name, so a subclass comes back as itself."""

import dataclasses
from functools import cache
from typing import Any, TypedDict

from django_jobgroups.utils.annotations import field_types, replacing

NAME_KEY = "$job"


def is_job_class(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "_is_job")


class StandIn(type):
    """Takes a job class's place in an annotation, or msgspec would read that as a dataclass."""

    job_class: Any

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.job_class)


class Nested:
    """Does the same for a job in a value."""

    def __init__(self, job: Any) -> None:
        self.job = job


@cache
def stored_type(declared: Any) -> Any:
    """For a job class that has jobs in its fields, a dict of the fields. Else the type itself."""
    if not (is_job_class(declared) and (hints := field_types(declared))):
        return declared
    own = {field.name: hints[field.name] for field in dataclasses.fields(declared)}
    replaced = {name: replacing(hint, _stand_in_for) for name, hint in own.items()}
    make: Any = TypedDict
    return declared if replaced == own else make(declared.__name__, replaced, total=False)


def as_stored(job: Any) -> dict[str, Any]:
    return {field.name: _marked(getattr(job, field.name)) for field in dataclasses.fields(job)}


def _marked(value: Any) -> Any:
    if is_job_class(type(value)):
        return Nested(value)
    if type(value) in (list, tuple):
        return [_marked(item) for item in value]
    return {key: _marked(item) for key, item in value.items()} if type(value) is dict else value


def _stand_in_for(kind: Any) -> Any:
    return _stand_in(kind) if is_job_class(kind) else kind


@cache
def _stand_in(job_class: type) -> type:
    return StandIn(job_class.__name__, (), {"job_class": job_class})
