"""Finding the lanes that have ready jobs.

The ready jobs of one queue and priority form a lane for each key, and those with no key one for
each tree of groups. Jobs with further limits or a ``max_concurrency`` get lanes of their own beside
that, and share its turn. A lane is a range of a partial index, in order of id. A worker surveys the
lanes now and then, and claims from where it left off in each. That way it seldom walks over the
dead index entries that finished jobs leave behind.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache, lru_cache
from itertools import starmap
from typing import Any, NamedTuple, Self

import msgspec

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.job.eligibility import (
    GATES_HASH,
    HAS_EXPIRED,
    IS_CLAIMABLE,
    IS_CLAIMABLE_BY_KEY,
    IS_DUE,
    IS_IN_A_LANE,
    LIMITED_GROUP_ID,
    PAUSED_NAMES,
    queue_is_paused,
)
from django_jobgroups.limits.limit import Scope, read_further

UNGROUPED = 0

# A claim passes over jobs that were just blocked or have just expired, but only this many.
LOOK_PAST = 1000
EXPIRED_LOOKED_PAST = 200_000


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
_DETAILS = "has_expired, further_limits, limited_group_id"
_OF_JOB = f"id, name::text, {HAS_EXPIRED}, further_limits, {LIMITED_GROUP_ID}"
_OF_NO_JOB = "NULL::bigint, NULL::text, false, NULL::text, 0::bigint"

INDEXES = {
    LaneKind.GROUP: Index(
        IS_CLAIMABLE,
        f"coalesce(root_id, group_id, {UNGROUPED})",
        "0::bigint",
        "-1",
        "lane.group_id",
        f"lane_id, next_id, job_name, NULL::text, {_DETAILS}",
    ),
    LaneKind.KEY: Index(
        IS_CLAIMABLE_BY_KEY,
        "limit_key",
        "''::text COLLATE \"C\"",
        "''",
        "lane.key",
        f"{UNGROUPED}::bigint, next_id, job_name, lane_id, {_DETAILS}",
    ),
}

GIVEN_LANES = """json_to_recordset(%(portions)s) AS lane (
    position integer, queue text, priority smallint, group_id bigint, key text, next_id bigint,
    further_limits text, limited_group_id bigint, queue_rate text, misses integer, size integer
)"""

CONTROLS = Prepared(f"""
    SELECT {PAUSED_NAMES}, ARRAY (
        SELECT ARRAY [target, rate] FROM jobgroups_override WHERE scope = '{Scope.QUEUE}'
    )
""")

LAST_IDS = """
    SELECT (SELECT coalesce(max(id), 0) FROM jobgroups_group), coalesce((
        SELECT limit_key FROM jobgroups_job WHERE limit_key IS NOT NULL
        ORDER BY limit_key DESC, id + 0 DESC LIMIT 1
    ), '')
"""


_LANE_OF_JOB = f"""
    queue, priority, CASE WHEN limit_key IS NULL THEN coalesce(root_id, group_id, 0) ELSE 0 END,
    0, name, limit_key, false, further_limits, {LIMITED_GROUP_ID}
"""

NEWEST = Prepared(f"""
    SELECT id, {IS_IN_A_LANE} AND quarantined = %(quarantined)s, {_LANE_OF_JOB}
    FROM jobgroups_job WHERE id > %(id)s ORDER BY id DESC LIMIT 200
""")

DUE = Prepared(f"""
    SELECT * FROM (
        SELECT {_LANE_OF_JOB} FROM jobgroups_job WHERE {IS_DUE} ORDER BY run_after LIMIT 30
    ) AS job (queue, priority, tree) WHERE tree > 0 OR limit_key IS NOT NULL
""")


class Survey(NamedTuple):
    lanes: list[Lane]
    paused_names: list[str]
    queue_rates: dict[str, str]  # Those that override the settings.


def jobs_in(kind: LaneKind, condition: str = "") -> str:
    """The end of a query for the next jobs of ``lane``."""
    index = INDEXES[kind]
    own = _hash_of("lane.further_limits", "lane.limited_group_id")
    # BETWEEN, unlike =, keeps the hash in ORDER BY, so that the primary key cannot serve the scan.
    return f"""
        FROM jobgroups_job
        WHERE {index.condition} AND queue = lane.queue AND priority = lane.priority {condition}
          AND {index.lane_id} = {index.given_id} AND {GATES_HASH} BETWEEN {own} AND {own}
          AND id >= lane.next_id
        ORDER BY {GATES_HASH}, id
    """


def _hash_of(further_limits: str, limited_group_id: str) -> str:
    return f"hashtextextended(coalesce({further_limits}, ''), {limited_group_id})"


def as_json(portions: Sequence[Portion]) -> str:
    """The parameter of ``GIVEN_LANES``."""
    records = [
        {**msgspec.structs.asdict(lane), "position": position, "size": size}
        for position, (lane, size) in enumerate(portions)
    ]
    return msgspec.json.encode(records).decode()


def survey(queues: Sequence[str] | None, *, quarantined: bool) -> list[Lane]:
    """All lanes of the queues that are not paused."""
    choice = _choice(queues, quarantined, 2**31 - 1)
    rows = database.execute(_survey_sql(bool(queues)), bounded(), **choice)
    return list(starmap(Lane, rows))


def survey_pages(
    queues: Sequence[str] | None,
    size: int,
    without: Sequence[TrackKey] = (),
    *,
    quarantined: bool,
    settings: LocalSettings | None = None,
) -> Survey:
    """At most a page of each track's lanes, and at most one lane of the tracks given."""
    rows, [(paused_names, queue_rates)] = database.execute_all(
        [_survey_sql(bool(queues)), CONTROLS],
        settings or bounded(),
        **_choice(queues, quarantined, size, without),
    )
    return Survey(list(starmap(Lane, rows)), paused_names, dict(queue_rates))


def page(
    track: TrackKey,
    after: Lane,
    until: LaneId,
    size: int,
    *,
    quarantined: bool,
    settings: LocalSettings | None = None,
) -> list[Lane]:
    """The lanes of a track that follow one, up to a group or a key."""
    index = INDEXES[track.kind]
    sql = Prepared(f"""
        WITH RECURSIVE lane (lane_id, hash, next_id, job_name, {_DETAILS}) AS (
            SELECT greatest(%(after)s, {index.lowest_id}),
                   {_hash_of("%(further_limits)s::text", "%(limited_group_id)s::bigint")},
                   {_OF_NO_JOB}
            UNION ALL
            SELECT head.* FROM lane, LATERAL (
                SELECT {index.lane_id}, {GATES_HASH}, {_OF_JOB} FROM jobgroups_job
                WHERE {index.condition} AND queue = %(queue)s AND priority = %(priority)s
                  AND ({index.lane_id}, {GATES_HASH}) > (lane.lane_id, lane.hash)
                  AND {index.lane_id} <= %(until)s
                ORDER BY {index.lane_id}, {GATES_HASH}, id LIMIT 1
            ) AS head
        )
        SELECT {index.as_lane} FROM lane
        WHERE next_id IS NOT NULL AND NOT {queue_is_paused("%(queue)s")} LIMIT %(size)s
    """)
    rows = database.execute(
        sql,
        settings or bounded(),
        queue=track.queue,
        priority=track.priority,
        quarantined=quarantined,
        after=after.id,
        further_limits=after.further_limits,
        limited_group_id=after.limited_group_id,
        until=until,
        size=size,
    )
    return [Lane(track.queue, track.priority, *row) for row in rows]


def newest(after_id: int, queues: Sequence[str], *, quarantined: bool) -> tuple[list[Lane], int]:
    """The lanes of the last jobs that were enqueued after one, and the last job's id."""
    rows = database.execute(NEWEST, bounded(), id=after_id, quarantined=quarantined)
    places = {row[2:] for row in rows if row[1] and row[2] in (queues or [row[2]])}
    return list(starmap(Lane, places)), max((row[0] for row in rows), default=after_id)


def of_due_jobs() -> list[Lane]:
    """The lanes that the next few jobs to be promoted will join, other than the plain ones."""
    return list(starmap(Lane, set(database.execute(DUE, bounded()))))


def last_ids() -> dict[LaneKind, LaneId]:
    """The highest group id and key, which a lap that begins now has to reach."""
    [(group_id, key)] = database.execute(LAST_IDS, bounded())
    return {LaneKind.GROUP: group_id, LaneKind.KEY: key}


def _choice(
    queues: Sequence[str] | None, quarantined: bool, size: int, without: Sequence[TrackKey] = ()
) -> dict[str, Any]:
    skipped = {f"{track.kind} {track.priority} {track.queue}": True for track in without}
    return {
        "queues": list(queues or ()),
        "quarantined": quarantined,
        "page_size": size,
        "skipped": msgspec.json.encode(skipped).decode(),
    }


@cache
def _survey_sql(has_named_queues: bool) -> str:
    scans = (f"({_skip_scan(kind, has_named_queues)})" for kind in INDEXES)
    return Prepared(" UNION ALL ".join(scans))


def _skip_scan(kind: LaneKind, has_named_queues: bool) -> str:
    """SQL that skips from each lane's head to the next, and after a page to the next priority."""
    index = INDEXES[kind]
    all_queues = f"""
        (SELECT queue FROM jobgroups_job WHERE {index.condition} ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM jobgroups_job WHERE {index.condition} AND queue > served.name
                ORDER BY queue LIMIT 1)
        FROM served WHERE served.name IS NOT NULL
    """
    return f"""
        WITH RECURSIVE served (name) AS (
            {"SELECT unnest(%(queues)s::text[])" if has_named_queues else all_queues}
        ),
        lane (queue, priority, lane_id, hash, next_id, job_name, {_DETAILS}, listed) AS (
            SELECT name COLLATE "C", (-32768)::smallint, {index.lowest_id}, 0::bigint,
                   {_OF_NO_JOB}, 0
            FROM served WHERE name IS NOT NULL AND NOT {queue_is_paused("served.name")}
            UNION ALL
            SELECT head.*, CASE
                WHEN %(skipped)s::jsonb ? ('{kind} ' || head.priority || ' ' || head.queue)
                THEN %(page_size)s::integer
                WHEN head.priority = lane.priority THEN lane.listed + 1
                ELSE (head.lane_id <> {index.lowest_id})::integer END
            FROM lane, LATERAL (
                SELECT queue::text, priority, {index.lane_id} AS lane_id, {GATES_HASH}, {_OF_JOB}
                FROM jobgroups_job
                WHERE {index.condition} AND queue = lane.queue
                  AND (priority, {index.lane_id}, {GATES_HASH}) > (
                    (lane.priority + (lane.listed >= %(page_size)s::integer)::integer)::smallint,
                    CASE WHEN lane.listed < %(page_size)s THEN lane.lane_id
                         ELSE {index.below_all_ids} END,
                    lane.hash
                )
                ORDER BY priority, {index.lane_id}, {GATES_HASH}, id LIMIT 1
            ) AS head
        )
        SELECT queue, priority, {index.as_lane} FROM lane WHERE next_id IS NOT NULL
    """


FIRST_LIVE = f"""
    SELECT id, name, has_expired FROM {GIVEN_LANES}, LATERAL (
        SELECT *, lead(false, 1, true) OVER () AS is_last FROM (
            SELECT id, name, {HAS_EXPIRED} AS has_expired {{jobs}} LIMIT {EXPIRED_LOOKED_PAST}
        ) AS job
    ) AS job
    WHERE is_last OR NOT has_expired LIMIT 1
"""


def skip_expired(lane: Lane, *, quarantined: bool) -> bool:
    """Move the lane on towards its first job that can still start. False if it is at its end."""
    sql = FIRST_LIVE.format(jobs=jobs_in(LaneKind.KEY if lane.key else LaneKind.GROUP))
    rows = database.execute(sql, bounded(), portions=as_json([(lane, 1)]), quarantined=quarantined)
    for job_id, lane.job_name, lane.has_expired in rows:
        lane.next_id = job_id + lane.has_expired
    return bool(rows)
