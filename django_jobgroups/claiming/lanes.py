"""Lanes, and how SQL finds their jobs.

The ready jobs of one queue and priority form a lane for each key, and those with no key one for
each tree of groups. Jobs with further limits or a ``max_concurrency`` get lanes of their own beside
that, and share its turn. A lane is a range of a partial index, in order of id. A worker surveys the
lanes now and then, and claims from where it left off in each. That way it seldom walks over the
dead index entries that finished jobs leave behind.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec

from django_jobgroups.job.eligibility import (
    GATES_HASH,
    IS_CLAIMABLE,
    IS_CLAIMABLE_BY_KEY,
)
from django_jobgroups.limits.limit import read_further

UNGROUPED = 0

# A claim passes over jobs that were just blocked or have just expired, but only this many.
LOOK_PAST = 1000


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

LaneId = int | str  # A tree's root or a key.
Turn = tuple[str, int, LaneId]
Branch = tuple[str | None, int]  # Which of a turn's lanes.
# A key, a group or a queue whose limit a job has to pass, as in "key:crm".
Gate = str


class Lane(msgspec.Struct, gc=False):
    """The ready jobs of one queue and priority, one key or else one tree, and the same gates."""

    queue: str
    priority: int
    group_id: int  # The root's.
    next_id: int
    job_name: str  # A guess at the jobs to come: the slowest class in the last claim.
    key: str | None = None
    has_expired: bool = False  # Its next job has.
    further_limits: str | None = None
    limited_group_id: int = 0
    queue_rate: str | None = None
    last_size: int = 0
    misses: int = 0  # Claims in a row that gave nothing although the gates had room.

    @classmethod
    def of_job(cls, job: Any) -> Self:
        """The lane that begins with a job, given its claim or its record."""
        tree = UNGROUPED if job.limit_key else job.root_id or job.group_id or UNGROUPED
        place = job.queue, job.priority, tree, job.id, job.name, job.limit_key
        return cls(*place, False, job.further_limits, job.group_id if job.group_has_limit else 0)

    @property
    def id(self) -> LaneId:
        return self.key or self.group_id

    @property
    def turn(self) -> Turn:
        return self.queue, self.priority, self.key or self.group_id

    @property
    def branch(self) -> Branch:
        return self.further_limits, self.limited_group_id

    @property
    def track(self) -> TrackKey:
        kind = LaneKind.KEY if self.key else LaneKind.GROUP if self.group_id else LaneKind.PLAIN
        return _track_key(self.priority, self.queue, kind)

    @property
    def has_gates(self) -> bool:
        return bool(self.key or self.limited_group_id or self.queue_rate or self.further_limits)

    def gates(self) -> list[Gate]:
        gates = ["key:" + self.key] if self.key else []
        if self.further_limits:
            gates += ["key:" + limit.key for limit in read_further(self.further_limits)]
        if self.limited_group_id:
            gates.append(f"group:{self.limited_group_id}")
        if self.queue_rate:
            gates.append("queue:" + self.queue)
        return gates


Portion = tuple[Lane, int]


class Index(NamedTuple):
    """In SQL, how one of the two indexes of ready jobs is laid out."""

    condition: str
    lane_id: str
    lowest_id: str
    below_all_ids: str
    given_id: str  # That of ``lane``.
    as_lane: str  # The group and the key, from ``lane_id``.


# What a lane takes from its first job.
DETAILS = "has_expired, further_limits, limited_group_id"

INDEXES = {
    LaneKind.GROUP: Index(
        IS_CLAIMABLE,
        f"coalesce(root_id, group_id, {UNGROUPED})",
        "0::bigint",
        "-1",
        "lane.group_id",
        f"lane_id, next_id, job_name, NULL::text, {DETAILS}",
    ),
    LaneKind.KEY: Index(
        IS_CLAIMABLE_BY_KEY,
        "limit_key",
        "''::text COLLATE \"C\"",
        "''",
        "lane.key",
        f"{UNGROUPED}::bigint, next_id, job_name, lane_id, {DETAILS}",
    ),
}

GIVEN_LANES = """json_to_recordset(%(portions)s) AS lane (
    position integer, queue text, priority smallint, group_id bigint, key text, next_id bigint,
    further_limits text, limited_group_id bigint, queue_rate text, misses integer, size integer
)"""


def jobs_in(kind: LaneKind, condition: str = "") -> str:
    """The end of a query for the next jobs of ``lane``."""
    index = INDEXES[kind]
    own = hash_of("lane.further_limits", "lane.limited_group_id")
    # BETWEEN, unlike =, keeps the hash in ORDER BY, so that the primary key cannot serve the scan.
    return f"""
        FROM jobgroups_job
        WHERE {index.condition} AND queue = lane.queue AND priority = lane.priority {condition}
          AND {index.lane_id} = {index.given_id} AND {GATES_HASH} BETWEEN {own} AND {own}
          AND id >= lane.next_id
        ORDER BY {GATES_HASH}, id
    """


def hash_of(further_limits: str, limited_group_id: str) -> str:
    return f"hashtextextended(coalesce({further_limits}, ''), {limited_group_id})"


def as_json(portions: Sequence[Portion]) -> str:
    """The parameter of ``GIVEN_LANES``."""
    records = [
        {**msgspec.structs.asdict(lane), "position": position, "size": size}
        for position, (lane, size) in enumerate(portions)
    ]
    return msgspec.json.encode(records).decode()
