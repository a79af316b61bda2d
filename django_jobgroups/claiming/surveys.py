"""The queries that find the lanes with ready jobs."""

from collections.abc import Sequence
from functools import cache
from itertools import starmap
from typing import Any, NamedTuple

import msgspec

from django_jobgroups.claiming.lanes import (
    DETAILS,
    GIVEN_LANES,
    INDEXES,
    Lane,
    LaneId,
    LaneKind,
    TrackKey,
    as_json,
    hash_of,
    jobs_in,
)
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.job.eligibility import (
    GATES_HASH,
    HAS_EXPIRED,
    IS_DUE,
    IS_IN_A_LANE,
    LIMITED_GROUP_ID,
    PAUSED_NAMES,
    queue_is_paused,
)
from django_jobgroups.limits.limit import Scope

# One look passes over so many expired jobs at the head of a lane.
EXPIRED_LOOKED_PAST = 200_000

_OF_JOB = f"id, name::text, {HAS_EXPIRED}, further_limits, {LIMITED_GROUP_ID}"
_OF_NO_JOB = "NULL::bigint, NULL::text, false, NULL::text, 0::bigint"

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
        WITH RECURSIVE lane (lane_id, hash, next_id, job_name, {DETAILS}) AS (
            SELECT greatest(%(after)s, {index.lowest_id}),
                   {hash_of("%(further_limits)s::text", "%(limited_group_id)s::bigint")},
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
        lane (queue, priority, lane_id, hash, next_id, job_name, {DETAILS}, listed) AS (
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
