"""A job's row as Python sees it: on its way into the table, and once it is claimed."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum

import msgspec

from django_jobgroups.db.sql import array
from django_jobgroups.limits.limit import Limit


class Interruption(StrEnum):
    """What the next attempt must know about one that never reported back."""

    NONE = ""
    STARTED = "started"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    COMMITTED = "committed"  # An atomic job had succeeded, but its row could not be removed.


class NewJob(msgspec.Struct, gc=False):
    """A serialised job."""

    name: str
    queue: str
    priority: int
    arguments: str
    metadata: str
    limit_key: str | None = None
    limit_concurrency: int | None = None
    limit_rate: str | None = None
    limit_ordered: bool | None = None
    expires_after: float | None = None  # In seconds.


class ResolvedOptions(msgspec.Struct):
    """Checked enqueue options: the job is due at ``run_at``, or else in ``delay`` seconds."""

    queue: str | None = None
    priority: int | None = None
    run_at: datetime | None = None
    delay: float = 0
    limit: Limit | None = None
    expires_after: timedelta | None = None


class Claim(msgspec.Struct, gc=False):
    """A worker's right to run a job. It lasts while the row has this token."""

    id: int
    token: int
    name: str
    queue: str
    priority: int
    group_id: int | None = None
    ended_group_id: int | None = None
    attempts: int = 0
    crashes: int = 0
    free_retries: int = 0
    interruption: str = Interruption.NONE
    arguments: str | None = None
    metadata: str | None = None
    has_errors: bool = False  # Of earlier attempts.
    # In seconds since the epoch, by the database's clock.
    enqueued_at: float = 0
    run_after: float = 0
    started_at: float = 0
    limit_key: str | None = None
    root_id: int | None = None
    expires_at: float | None = None
    is_cancelled: bool = False
    # Filled in by the worker.
    worker_id: int | None = None
    start_by: float = float("inf")
    was_told_to_stop: bool = False
    has_receipt: bool = False
    # For the history. The times are the monotonic clock's.
    claimed_at: float = 0
    began_at: float | None = None
    ended_at: float = 0
    process: str = ""  # If it is another than this one.
    records_success: bool = True
    masked_traceback: str | None = None
    # What the job has last reported, or is saving.
    progress: tuple[int, int | None, str] | None = None
    checkpoint: str | None = None


LIMIT_COLUMNS = ", limit_key, limit_concurrency, limit_rate, limit_ordered"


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
