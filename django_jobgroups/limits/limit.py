"""What a key or a queue may be limited to."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from functools import lru_cache

from django_jobgroups.utils.validation import check_integer, check_label, check_rate

MAX_LIMITS = 4


@dataclass(frozen=True)
class Limit:
    """Jobs with the same key take one turn together, and start only within these numbers."""

    key: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: str | None = None
    ordered: bool = False
    shared: bool = False  # The key gets no tenant's namespace.

    def __post_init__(self) -> None:
        check_label("A limit's key", self.key)
        if self.concurrency is not None:
            check_integer("concurrency", self.concurrency, 1)
        if self.rate is not None:
            check_rate("rate", self.rate)
        for flag in ("ordered", "shared"):
            if not isinstance(value := getattr(self, flag), bool):
                raise TypeError(f"{flag} must be True or False, not {value!r}.")
        if self.ordered and self.concurrency not in (None, 1):
            raise ValueError(
                f"ordered runs one job at a time, so concurrency cannot be {self.concurrency}."
            )


Limits = Limit | Sequence[Limit] | None


def as_sequence(what: str, given: object) -> Sequence[Limit]:
    """Check one job's limits."""
    if given is None or isinstance(given, Limit):
        return [given] if given else []
    if not (isinstance(given, list | tuple) and all(isinstance(each, Limit) for each in given)):
        raise TypeError(f"{what} must be a Limit, a list of them or None, not {given!r}.")
    if len(given) > MAX_LIMITS:
        raise ValueError(f"{what} has {len(given)} limits; a job can have {MAX_LIMITS}.")
    for limit in given[1:]:
        if limit.ordered:
            raise ValueError(
                f"Only a job's first limit can be ordered, so put {limit.key!r} first."
            )
    return given


def stored_further(limits: Sequence[Limit], keys: Sequence[str]) -> str:
    """The column ``further_limits``, for the limits after the first and their stored keys."""
    records = [
        {"key": str(key), "concurrency": limit.concurrency, "rate": limit.rate}
        for key, limit in zip(keys, limits, strict=True)
    ]
    return json.dumps(records, ensure_ascii=False, separators=(",", ":"))


def as_further_key(key: str) -> str:
    """Text that is in ``further_limits`` exactly if the key is."""
    return f'{{"key":{json.dumps(key, ensure_ascii=False)},'


@lru_cache(maxsize=4096)
def read_further(stored: str | None) -> tuple[Limit, ...]:
    return tuple(Limit(**record) for record in json.loads(stored or "[]"))


class Scope(StrEnum):
    """What a pause, an override or a gate applies to."""

    QUEUE = "queue"
    KEY = "key"
    JOB = "job"
    GROUP = "group"
    SNOOZE = "snooze"  # A key that one of its jobs has paused.
