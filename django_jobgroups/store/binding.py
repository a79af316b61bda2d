"""From a statement with named placeholders to what Django's cursor takes from the ORM.

The text holds only the library's own SQL, and the ORM's. Every value stays a parameter.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec


class Query(NamedTuple):
    """SQL with ``%s`` placeholders, and their values. As a value itself, it is a subquery."""

    sql: str
    parameters: Sequence[Any] = ()


def bind(statement: str, values: Mapping[str, Any]) -> Query:
    """Turn each ``%(name)s`` into a positional placeholder. The statement has no other ``%``."""
    placeholders = _Placeholders(values)
    return Query(statement % placeholders, placeholders.parameters)


class _Placeholders:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.parameters: list[Any] = []
        self._values = values

    def __getitem__(self, name: str) -> str:
        value = self._values[name]
        if type(value) is Query:
            self.parameters += value.parameters
            return value.sql
        self.parameters.append(value)
        return "%s"


def array(numbers: Iterable[int]) -> str:
    """The value of an array parameter, built many times faster than psycopg adapts a list."""
    return "{" + as_json(list(numbers))[1:-1] + "}"


def as_json(value: object) -> str:
    """The value of a ``json`` or ``jsonb`` parameter."""
    return msgspec.json.encode(value).decode()
