"""What goes into the store's statements, and what comes out."""

from datetime import datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import msgspec

from django_jobgroups.limits import Limit

UNGROUPED = 0


class JobState(StrEnum):
    READY = "ready"
    RUNNING = "running"
    SCHEDULED = "scheduled"
    HELD = "held"
    FAILED = "failed"


class GroupState(StrEnum):
    ACTIVE = "active"
    CANCELLING = "cancelling"
    COMPLETED = "completed"
    CANCELLED = "cancelled"


class LinkState(StrEnum):
    """What a later stage knows of an earlier one."""

    UNCHECKED = "unchecked"
    AWAITED = "awaited"
    PASSED = "passed"


LIVE_STATES = (GroupState.ACTIVE, GroupState.CANCELLING)
WAITING_STATES = (JobState.READY, JobState.HELD, JobState.SCHEDULED)


class AttemptOutcome(StrEnum):
    """How an attempt has ended, in the words that users see."""

    SUCCEEDED = "succeeded"
    ERRORED = "errored"
    FAILED = "failed"
    SNOOZED = "snoozed"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


class Interruption(StrEnum):
    """What the next attempt must know about one that never reported back."""

    NONE = ""
    STARTED = "started"
    TIMED_OUT = "timed out"
    CRASHED = "crashed"
    COMMITTED = "committed"  # An atomic job had succeeded, but its row could not be removed.


class Scope(StrEnum):
    """What a pause or an override applies to."""

    QUEUE = "queue"
    KEY = "key"
    JOB = "job"
    SNOOZE = "snooze"  # A key that one of its jobs has paused.


class Identity(msgspec.Struct):
    """A worker process's row, and the name that its transactions carry."""

    id: int
    application_name: str


class Draft(msgspec.Struct, gc=False):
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


class Placement(msgspec.Struct):
    """Checked enqueue options: the job is due at ``run_at``, or else in ``delay`` seconds."""

    queue: str | None = None
    priority: int | None = None
    run_at: datetime | None = None
    delay: float = 0
    limit: Limit | None = None
    expires_after: timedelta | None = None


class LaneKind(StrEnum):
    PLAIN = "plain"
    GROUP = "group"
    KEY = "key"


class TrackKey(NamedTuple):
    """Lanes that take turns among themselves, and one turn together."""

    priority: int
    queue: str
    kind: LaneKind


_track_key = lru_cache(maxsize=1024)(TrackKey)

LaneId = int | str


class Lane(msgspec.Struct, gc=False):
    """The ready jobs of one queue and priority that have one key, or no key and one tree."""

    queue: str
    priority: int
    group_id: int  # The root's.
    next_id: int
    job_name: str  # A guess at the jobs to come: the slowest class in the last claim.
    key: str | None = None
    has_expired: bool = False  # Its next job has.
    last_size: int = 0

    @property
    def id(self) -> LaneId:
        return self.key or self.group_id

    @property
    def track(self) -> TrackKey:
        kind = LaneKind.KEY if self.key else LaneKind.GROUP if self.group_id else LaneKind.PLAIN
        return _track_key(self.priority, self.queue, kind)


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


class Transition(msgspec.Struct, gc=False, kw_only=True, omit_defaults=True):
    """How the row of a job that has not succeeded changes. None leaves a column as it is."""

    fails: bool = False
    cancels: bool = False
    delay: float | None = None
    error_type: str | None = None
    traceback: str | None = None
    uses_attempt: bool = False
    is_unstarted: bool = False  # It keeps its unique key and its expiry.
    pauses_key: bool = False
    is_unknown: bool | None = None
    crashes: int | None = None
    free_retries: int | None = None
    quarantined: bool | None = None
    interruption: str | None = None
    # What the history is to say, if anything.
    outcome: str | None = None
    worker: str | None = None
    masked_traceback: str | None = None
