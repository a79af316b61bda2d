"""The parts that statements are built from: placeholders, parameters and times.

A statement's text holds only the library's own SQL, and the ORM's. Every value stays a parameter.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.utils import timezone

from django_jobgroups.utils.validation import EARLIEST, LATEST

# Unlike now(), this moves on inside a long transaction.
NOW = "statement_timestamp()"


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
    return msgspec.json.encode(value, enc_hook=str.__str__).decode()  # As for a SafeString.


def loadable(moment: str) -> str:
    """SQL for the nearest moment that Python can hold. NULL stays NULL."""
    earliest, latest = (f"'{bound}'::timestamptz" for bound in (EARLIEST, LATEST))
    return f"""CASE WHEN {moment} < {earliest} THEN {earliest}
                    WHEN {moment} > {latest} THEN {latest} ELSE {moment} END"""


def from_epoch(seconds: float) -> datetime:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else as_django_gives(moment)


def as_django_gives(moment: datetime) -> datetime:
    if settings.USE_TZ:
        return moment.astimezone(UTC)
    return timezone.make_naive(moment, timezone.get_default_timezone())
