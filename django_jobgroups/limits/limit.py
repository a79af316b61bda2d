"""What a key or a queue may be limited to."""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Self

from django_jobgroups.utils.validation import check_integer, check_label, check_rate

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}

# The 3% leave room for the varying time between a claim and its start.
SHARE_OF_RATE = 0.97
SHARE_AT_ONCE = 0.1


@dataclass(frozen=True)
class Limit:
    """Jobs with the same key take one turn together, and start only within these numbers."""

    key: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: str | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        check_label("A limit's key", self.key)
        if self.concurrency is not None:
            check_integer("concurrency", self.concurrency, 1)
        if self.rate is not None:
            check_rate("rate", self.rate)
        if not isinstance(self.ordered, bool):
            raise TypeError(f"ordered must be True or False, not {self.ordered!r}.")
        if self.ordered and self.concurrency not in (None, 1):
            raise ValueError(
                f"ordered runs one job at a time, so concurrency cannot be {self.concurrency}."
            )


@dataclass(frozen=True)
class RateLimit:
    """A token bucket that stays under ``count`` starts, plus 10%, in any window of ``seconds``."""

    count: int
    seconds: int

    @classmethod
    def parse(cls, rate: str) -> Self:
        return cls(int(rate[:-2]), SECONDS_BY_UNIT[rate[-1]])

    @property
    def tokens_per_second(self) -> float:
        return SHARE_OF_RATE * self.count / self.seconds

    @property
    def capacity(self) -> float:
        return max(1, SHARE_AT_ONCE * self.count)

    def pause(self, tokens: float) -> float:
        """Seconds to wait for a token or, if that is a brief time, for several to claim at once."""
        several = min(self.capacity / 2, 0.05 * self.tokens_per_second)
        return (max(1, several) - tokens) / self.tokens_per_second


class Scope(StrEnum):
    """What a pause or an override applies to."""

    QUEUE = "queue"
    KEY = "key"
    JOB = "job"
    SNOOZE = "snooze"  # A key that one of its jobs has paused.
