"""Looking inside a job's arguments, live or stored, without making a query."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

Items = dict[Any, Any] | list[Any]


class RenamesFields:
    """A record whose stored fields lack the names by which a secret is known."""

    @classmethod
    def _fields_to_show(cls, fields: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError


def items_of(value: Any) -> Items | None:
    """A collection's items or a record's fields. None for anything else."""
    kind = type(value)
    if kind is dict or kind is list:
        return value  # type: ignore[no-any-return]
    if kind in (str, int, float):
        return None
    if (names := field_names(kind)) is not None:
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return _as_shown(kind, fields)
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
    return _as_shown(job_class, fields)


def _as_shown(kind: type | None, fields: dict[str, Any]) -> dict[str, Any]:
    return kind._fields_to_show(fields) if kind and issubclass(kind, RenamesFields) else fields
