"""The ways in which an attempt can end, as the history, the metrics and the pages know them."""

from enum import StrEnum


class AttemptOutcome(StrEnum):
    """How an attempt has ended, in the words that users see."""

    SUCCEEDED = "succeeded"
    ERRORED = "errored"
    FAILED = "failed"
    SNOOZED = "snoozed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
