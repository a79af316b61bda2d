"""A job's row as Python sees it: on its way into the table, and once it is claimed."""

from collections.abc import Sequence
from contextvars import ContextVar
from datetime import datetime
from enum import StrEnum

import msgspec

from django_jobgroups.db.sql import NOW, array
from django_jobgroups.limits.limit import read_further

TIMING = ("run_at", "delay", "expires_after")


class Interruption(StrEnum):
    """What the next attempt must know about one that never reported back."""

    NONE = ""
    STARTED = "started"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    COMMITTED = "committed"  # An atomic job had succeeded, but its row could not be removed.


class NewJob(msgspec.Struct, gc=False, omit_defaults=True):
    """A serialised job. Each field is a column of ``Callback``, and most of ``JobRecord`` too."""

    name: str
    queue: str
    priority: int
    arguments: str
    metadata: str
    limit_key: str | None = None
    limit_concurrency: int | None = None
    limit_rate: str | None = None
    limit_ordered: bool | None = None
    further_limits: str | None = None
    # It is due at a moment, or else after a delay. The two spans are in seconds.
    run_at: datetime | None = None
    delay: float = 0
    expires_after: float | None = None


FIELDS = NewJob.__struct_fields__
REQUIRED_FIELDS = FIELDS[: -len(NewJob.__struct_defaults__)]
OPTIONAL_FIELDS = dict(zip(FIELDS[len(REQUIRED_FIELDS) :], NewJob.__struct_defaults__, strict=True))
# The fields that become the job's columns as they are.
COPIED_COLUMNS = [name for name in FIELDS if name not in TIMING]


class Notes(msgspec.Struct, gc=False):
    """What a process notes about a claim while it has it. Times are the monotonic clock's."""

    # Written before the job is handed to a slot.
    claimed_at: float = 0
    start_by: float = float("inf")  # After this, the job's row is checked again first.
    process: str = ""  # The process that had the claim, if another one recovers it.
    # Written by the attempt.
    began_at: float | None = None
    ended_at: float = 0
    records_success: bool = True
    masked_traceback: str | None = None
    progress: tuple[int, int | None, str] | None = None
    checkpoint: str | None = None  # The one that is being saved.
    has_changed_controls: bool = False
    # Any thread may set these, and none clears them.
    is_cancelled: bool = False
    was_told_to_stop: bool = False


class Claim(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A worker's right to run a job, with the job's row as it was claimed.

    It lasts while the row has this token. Each field but the notes is read from the column of its
    name, unless ``claim_columns()`` says otherwise.
    """

    id: int
    token: int
    name: str
    queue: str
    priority: int
    group_id: int | None
    root_id: int | None
    ended_group_id: int | None
    limit_key: str | None
    further_limits: str | None
    group_has_limit: bool
    worker_id: int | None
    attempts: int
    crashes: int
    free_retries: int
    interruption: str
    was_cancelled: bool
    has_errors: bool  # Of earlier attempts.
    # None if they are large. The attempt then fetches them, which bounds a batch in bytes.
    arguments: str | None
    metadata: str | None
    # In seconds since the epoch, by the database's clock.
    enqueued_at: float
    run_after: float
    started_at: float
    expires_at: float | None

    notes: Notes = msgspec.field(default_factory=Notes)

    @property
    def takes_room(self) -> bool:
        """Whether the job counts towards a limit while it runs."""
        return bool(self.limit_key or self.group_has_limit)

    @property
    def keys(self) -> list[str]:
        further = (limit.key for limit in read_further(self.further_limits))
        return [self.limit_key, *further] if self.limit_key else []


# The job that is running here, which may add to groups that are closed to others.
enqueuing_job: ContextVar[Claim | None] = ContextVar("enqueuing_job", default=None)


def claim_columns(inline_bytes: int = 8192) -> str:
    """The select list whose rows make a ``Claim`` each."""
    is_small = f"octet_length(arguments) + octet_length(metadata) <= {inline_bytes}"
    computed = {
        "token": "claim",
        "was_cancelled": "is_cancelled",
        "has_errors": "errors IS NOT NULL",
        "started_at": f"(SELECT date_part('epoch', {NOW}))",
        **{text: f"CASE WHEN {is_small} THEN {text} END" for text in ("arguments", "metadata")},
        **{at: f"date_part('epoch', {at})" for at in ("enqueued_at", "run_after", "expires_at")},
    }
    return ", ".join(computed.get(name, name) for name in Claim.__struct_fields__[:-1])


# The rows whose claims still stand. IS TRUE makes the pairs a hashed filter: as a join, stale
# statistics could ruin the plan.
CLAIMED = """
    id = ANY (%(ids)s::bigint[])
    AND ((id, claim) IN (SELECT * FROM unnest(%(ids)s::bigint[], %(tokens)s::integer[]))) IS TRUE
"""


def pairs(claims: Sequence[Claim]) -> dict[str, str]:
    """The parameters of ``CLAIMED``."""
    return {
        "ids": array([claim.id for claim in claims]),
        "tokens": array([claim.token for claim in claims]),
    }
