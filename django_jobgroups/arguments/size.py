"""A lower bound on the size of a value's JSON, found without writing that.

A value can hold the same part many times over, and so be far larger as JSON than in memory.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any

import msgspec

from django_jobgroups import compat
from django_jobgroups.arguments.custom_types import is_pydantic


def size_of(value: Any, limit: int) -> int:
    """The value's size, counted up to the limit. A circular one raises ``RecursionError``."""
    return _measure(value, limit, {})


def _measure(part: Any, limit: int, known: dict[int, tuple[int, Any]]) -> int:
    kind = type(part)
    if kind is str or kind is bytes:
        return len(part) + 2
    if kind is int:
        return int(part.bit_length()) // 4 + 1
    if kind is float or kind is bool or part is None:
        return 3
    if id(part) not in known:
        size = 2
        for inner in part if kind is list else _parts_of(part):
            if (size := size + _measure(inner, limit, known) + 1) > limit:
                break
        known[id(part)] = size - (size > 2), part  # With the part, so that its id stays taken.
    return known[id(part)][0]


def _parts_of(value: Any) -> Iterable[Any]:
    if type(value) is dict:  # The commonest come first, as each enqueue passes through here.
        return chain(value, value.values())
    kind: Any = type(value := compat.evaluated(value))
    if names := _field_names(kind):
        return [getattr(value, name, None) for name in names]
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, Mapping):
        return chain(value, value.values())
    if isinstance(value, str | bytes | bytearray):
        return [" " * max(0, len(value) - 2)]
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    return vars(value).values() if is_pydantic(kind) else ()


@cache
def _field_names(kind: Any) -> list[str]:
    return (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
