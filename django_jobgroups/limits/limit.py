"""What a key or a queue may be limited to."""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum

from django_jobgroups.utils.validation import check_integer, check_label, check_rate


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


class Scope(StrEnum):
    """What a pause or an override applies to."""

    QUEUE = "queue"
    KEY = "key"
    JOB = "job"
    SNOOZE = "snooze"  # A key that one of its jobs has paused.
