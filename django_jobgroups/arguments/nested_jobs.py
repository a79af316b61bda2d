"""Jobs in other jobs' fields. Each is stored with its name, so a subclass comes back as itself."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

from django_jobgroups.utils.annotations import field_types, replacing

if TYPE_CHECKING:
    from django_jobgroups.arguments.codec import Codec

NAME_KEY = "$job"


class NestableJob:
    """What storing and loading need to know of a job class. ``Job`` gives the answers."""

    def _name_to_store(self) -> str:
        """Raise unless a worker would get the same class with the same fields."""
        raise NotImplementedError

    @classmethod
    def _codec_named(cls, name: object) -> "Codec":
        """The codec of the job class that is stored under the name."""
        raise NotImplementedError

    @classmethod
    def _removed_fields(cls) -> Sequence[str]:
        raise NotImplementedError


def is_job_class(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, NestableJob)


class StandIn(type):
    """Takes a job class's place in an annotation, or msgspec would read that as a dataclass."""

    job_class: Any

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.job_class)


class Nested:
    """Takes a job's place in a value, or msgspec would write it as a dataclass."""

    def __init__(self, job: Any) -> None:
        self.job = job


@cache
def stored_type(declared: Any) -> Any:
    """The type to decode. For a job class with jobs in its fields, that is a dict of them."""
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
