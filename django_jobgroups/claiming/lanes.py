"""Finding the lanes that have ready jobs.

The ready jobs of one queue and priority form a lane for each key, and those with no key one for
each tree of groups. A lane is a range of a partial index, in order of id. A worker surveys the
lanes now and then, and claims from where it left off in each. That way it seldom walks over the
dead index entries that finished jobs leave behind.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache, lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import msgspec

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.job.eligibility import (
    HAS_EXPIRED,
    IS_CLAIMABLE,
    IS_CLAIMABLE_BY_KEY,
    PAUSED_NAMES,
    queue_is_paused,
)
from django_jobgroups.limits.limit import Scope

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


Portion = tuple[Lane, int]


class Index(NamedTuple):
    """In SQL, how one of the two indexes of ready jobs is laid out."""

    condition: str
    lane_id: str
    lowest_id: str
    below_all_ids: str
    given_id: str  # That of ``lane``.
    as_lane: str  # The group and the key, from ``lane_id``.


INDEXES = {
    LaneKind.GROUP: Index(
        IS_CLAIMABLE,
        f"coalesce(root_id, group_id, {UNGROUPED})",
        "0::bigint",
        "-1",
        "lane.group_id",
        "lane_id, next_id, job_name, NULL::text, has_expired",
    ),
    LaneKind.KEY: Index(
        IS_CLAIMABLE_BY_KEY,
        "limit_key",
        "''::text COLLATE \"C\"",
        "''",
        "lane.key",
        f"{UNGROUPED}::bigint, next_id, job_name, lane_id, has_expired",
    ),
}

GIVEN_LANES = """json_to_recordset(%(portions)s) AS lane (
    position integer, queue text, priority smallint, group_id bigint, key text, next_id bigint,
    size integer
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


class Survey(NamedTuple):
    lanes: list[Lane]
    paused_names: list[str]
    queue_rates: dict[str, str]  # Those that override the settings.


def jobs_in(kind: LaneKind, condition: str = "") -> str:
    """The end of a query for the next jobs of ``lane``."""
    index = INDEXES[kind]
    # BETWEEN, unlike =, keeps the lane in ORDER BY, so that the primary key cannot serve the scan.
    return f"""
        FROM jobgroups_job
        WHERE {index.condition} AND queue = lane.queue AND priority = lane.priority {condition}
          AND {index.lane_id} BETWEEN {index.given_id} AND {index.given_id} AND id >= lane.next_id
        ORDER BY {index.lane_id}, id
    """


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
    after: LaneId,
    until: LaneId,
    size: int,
    *,
    quarantined: bool,
    settings: LocalSettings | None = None,
) -> list[Lane]:
    """The next lanes of a track, within a range of groups or keys."""
    index = INDEXES[track.kind]
    sql = Prepared(f"""
        WITH RECURSIVE lane (lane_id, next_id, job_name, has_expired) AS (
            SELECT greatest(%(after)s, {index.lowest_id}), NULL::bigint, NULL::text, false
            UNION ALL
            SELECT head.* FROM lane, LATERAL (
                SELECT {index.lane_id}, id, name::text, {HAS_EXPIRED} FROM jobgroups_job
                WHERE {index.condition} AND queue = %(queue)s AND priority = %(priority)s
                  AND {index.lane_id} > lane.lane_id AND {index.lane_id} <= %(until)s
                ORDER BY {index.lane_id}, id LIMIT 1
            ) AS head
        )
        SELECT {index.as_lane} FROM lane
        WHERE next_id IS NOT NULL AND NOT {queue_is_paused("%(queue)s")} LIMIT %(size)s
    """)
    bounds = {"after": after, "until": until, "size": size}
    rows = database.execute(
        sql,
        settings or bounded(),
        queue=track.queue,
        priority=track.priority,
        quarantined=quarantined,
        **bounds,
    )
    return [Lane(track.queue, track.priority, *row) for row in rows]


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
        lane (queue, priority, lane_id, next_id, job_name, has_expired, listed) AS (
            SELECT name COLLATE "C", (-32768)::smallint, {index.lowest_id}, NULL::bigint,
                   NULL::text, false, 0
            FROM served WHERE name IS NOT NULL AND NOT {queue_is_paused("served.name")}
            UNION ALL
            SELECT head.*, CASE
                WHEN %(skipped)s::jsonb ? ('{kind} ' || head.priority || ' ' || head.queue)
                THEN %(page_size)s::integer
                WHEN head.priority = lane.priority THEN lane.listed + 1
                ELSE (head.lane_id <> {index.lowest_id})::integer END
            FROM lane, LATERAL (
                SELECT queue::text, priority, {index.lane_id} AS lane_id, id, name::text,
                       {HAS_EXPIRED}
                FROM jobgroups_job
                WHERE {index.condition} AND queue = lane.queue AND (priority, {index.lane_id}) > (
                    (lane.priority + (lane.listed >= %(page_size)s::integer)::integer)::smallint,
                    CASE WHEN lane.listed < %(page_size)s THEN lane.lane_id
                         ELSE {index.below_all_ids} END
                )
                ORDER BY priority, {index.lane_id}, id LIMIT 1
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
