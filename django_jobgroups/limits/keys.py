"""Which of a key's jobs its limit lets start.

A key has no row of its own and no counter that could leak. Its running jobs are counted and its
oldest job is looked up, under a lock that only claims take.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from django_jobgroups.claiming.lanes import GIVEN_LANES, LOOK_PAST, Lane, LaneKind, as_json, jobs_in
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.job.eligibility import (
    DECIDING_COLUMNS,
    key_is_paused,
    may_start,
    oldest_of_key,
    queue_is_paused,
)
from django_jobgroups.limits import rates
from django_jobgroups.limits.limit import Scope

# The keys share a fixed number of locks, as the server's lock table is small. The claim that
# follows needs a snapshot taken under them, so it learns from a setting which were free.
LOCK = Prepared(f"""
    SELECT set_config('jobgroups.keys', coalesce(jsonb_object_agg(key, true)::text, '[]'), true)
    FROM {GIVEN_LANES} WHERE pg_try_advisory_xact_lock(1785684584, hashtext(key) & 2047)
""")
IS_LOCKED = "(SELECT current_setting('jobgroups.keys')::jsonb) ? lane.key"


_OVERRIDE = f"FROM jobgroups_override WHERE scope = '{Scope.KEY}' AND target = lane.key"


def running_with(key: str) -> str:
    """SQL for the number of a key's running jobs. The order only steers the planner."""
    return f"""(SELECT count(*) FROM (
        SELECT FROM jobgroups_job WHERE state = 'running' AND limit_key BETWEEN {key} AND {key}
        ORDER BY limit_key, worker_id
    ) AS running)"""


# The next jobs of ``lane``, each judged by its own numbers, as overridden. It is read from the
# inside out: the lane's jobs, those that may start, their numbers, and whether there is room.
NEXT_JOBS = f"""
    SELECT job.*, bucket.*,
           -- None overtakes one that waits.
           bool_and(has_room AND coalesce(tokens >= place, true))
           OVER (ROWS UNBOUNDED PRECEDING) AS is_within_limit
    FROM (
        SELECT *, CASE
            WHEN limit_ordered
            THEN id = {oldest_of_key("lane.key")} AND {running_with("lane.key")} + place = 1
            WHEN concurrency IS NULL THEN true
            ELSE {running_with("lane.key")} + place <= concurrency
        END AS has_room
        FROM (
            SELECT row_id, id, name, run_after, limit_ordered, row_number() OVER () AS place,
                   coalesce((SELECT concurrency {_OVERRIDE}), limit_concurrency) AS concurrency,
                   CASE WHEN %(heeds_rates)s
                        THEN coalesce((SELECT rate {_OVERRIDE}), limit_rate) END AS rate
            FROM (
                SELECT ctid AS row_id, id, run_after, limit_concurrency, limit_rate, limit_ordered,
                       {DECIDING_COLUMNS}
                {jobs_in(LaneKind.KEY)} LIMIT lane.size + {LOOK_PAST}
            ) AS job
            WHERE {may_start("job")}
              -- This only spares the look at each job of a paused lane.
              AND NOT {queue_is_paused("lane.queue")} AND NOT {key_is_paused("lane.key")}
            LIMIT lane.size
        ) AS numbered
        OFFSET 0 -- For the planner: work has_room out once.
    ) AS job LEFT JOIN LATERAL ({rates.bucket("lane.key", "job.rate")}) AS bucket ON true
"""

HEADS = Prepared(f"""
    SELECT lane.position, name, has_room, rate, tokens, capacity, per_second
    FROM {GIVEN_LANES}, LATERAL ({NEXT_JOBS}) AS head
""")

STARTABLE = f"""
    SELECT lane.queue, coalesce(limit_ordered, concurrency > 0 OR rate > '', false), count(*),
           date_part('epoch', {NOW} - {loadable("min(run_after)")}), bool_or(place = lane.size)
    FROM {GIVEN_LANES}, LATERAL ({NEXT_JOBS}) AS job WHERE is_within_limit GROUP BY 1, 2
"""


class Head(NamedTuple):
    """A lane's next job."""

    job_name: str
    has_room: bool
    rate: str | None
    bucket: rates.Bucket  # Only with a rate.


class Startable(NamedTuple):
    queue: str
    is_limited: bool  # Its key has an order, a concurrency or a rate.
    jobs: int
    oldest_age: float
    is_cut_short: bool


def heads(lanes: Sequence[Lane], *, quarantined: bool) -> list[Head | None]:
    """Each lane's next job. None for a lane that is paused, or has no job that may start."""
    given = as_json([(lane, 1) for lane in lanes])
    rows = database.execute(
        HEADS, bounded(), portions=given, quarantined=quarantined, heeds_rates=True
    )
    found = {row[0]: Head(row[1], row[2], row[3], rates.Bucket(*row[4:])) for row in rows}
    return [found.get(position) for position in range(len(lanes))]


def count_startable(lanes: Sequence[Lane], at_most: int) -> list[Startable]:
    given = as_json([(lane, at_most) for lane in lanes])
    rows = database.execute(
        STARTABLE, INDEXES_ONLY, portions=given, quarantined=False, heeds_rates=True
    )
    return list(starmap(Startable, rows))
