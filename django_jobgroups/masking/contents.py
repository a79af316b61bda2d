"""Looking inside a job's arguments, live or stored, without making a query."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from django_jobgroups.utils.annotations import signature

Items = dict[Any, Any] | list[Any]


def items_of(value: Any) -> Items | None:
    """A collection's items or a record's fields. None for anything else."""
    kind = type(value)
    if kind is dict or kind is list:
        return value  # type: ignore[no-any-return]
    if kind in (str, int, float):
        return None
    if (names := field_names(kind)) is not None:
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return name_task_arguments(kind, fields)
    if issubclass(kind, Mapping):
        return dict(value)
    return list(value) if issubclass(kind, list | tuple | set | frozenset | deque) else None


def keys_of(items: Items) -> Iterable[Any]:
    return items if isinstance(items, dict) else range(len(items))


def field_names(kind: type) -> Sequence[str] | None:
    """The fields that a dataclass, a struct, a pydantic model or a named tuple shows."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.repr]
    if isinstance(model_fields := getattr(kind, "__pydantic_fields__", None), dict):
        return [name for name, field in model_fields.items() if field.repr]
    return getattr(kind, "_fields" if issubclass(kind, tuple) else "__struct_fields__", None)


def read_stored(job_class: type | None, stored: str) -> dict[str, Any] | None:
    """A row's arguments or metadata. None unless they are a JSON object."""
    try:
        fields = msgspec.json.decode(stored or "{}", type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return name_task_arguments(job_class, fields)


def name_task_arguments(job_class: type | None, fields: dict[str, Any]) -> dict[str, Any]:
    """For a ``django.tasks`` task, only its arguments, with names for the positional ones."""
    task: Any = getattr(job_class, "task", None)
    if not hasattr(task, "takes_context") or type(fields.get("args")) is not list:
        return fields
    parameters = list(signature(task.func).parameters.values())[task.takes_context :]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    named = dict(zip(names, fields["args"], strict=False))
    if rest := fields["args"][len(names) :]:
        name = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
        named[f"*{name}"] = rest
    return {"args": named or [], "kwargs": fields.get("kwargs", {})}
