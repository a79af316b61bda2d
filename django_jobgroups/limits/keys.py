"""Which of a key's jobs its limit lets start.

A key has no row of its own and no counter that could leak. Its running jobs are counted and its
oldest job is looked up, under a lock that only claims take. Only its spent tokens are stored.
"""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from django_jobgroups.claiming.lanes import GIVEN_LANES, LOOK_PAST, Lane, as_json
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.job.eligibility import (
    HAS_EXPIRED,
    IS_CLAIMABLE_BY_KEY,
    groups_let_start,
    key_is_paused,
    name_is_paused,
    oldest_of_key,
    queue_is_paused,
)
from django_jobgroups.limits.limit import SECONDS_BY_UNIT, SHARE_AT_ONCE, SHARE_OF_RATE, Scope

# The keys share a fixed number of locks, as the server's lock table is small. The claim that
# follows needs a snapshot taken under them, so it learns from a setting which were free.
LOCK = Prepared(f"""
    SELECT set_config('jobgroups.keys', coalesce(jsonb_object_agg(key, true)::text, '[]'), true)
    FROM {GIVEN_LANES} WHERE pg_try_advisory_xact_lock(1785684584, hashtext(key) & 2047)
""")
IS_LOCKED = "(SELECT current_setting('jobgroups.keys')::jsonb) ? lane.key"

IS_NOT_PAUSED = f"NOT {queue_is_paused('lane.queue')} AND NOT {key_is_paused('lane.key')}"

_COUNT = "split_part(rate, '/', 1)::float"
_UNITS = " ".join(f"WHEN '{unit}' THEN {seconds}" for unit, seconds in SECONDS_BY_UNIT.items())
PER_SECOND = f"({SHARE_OF_RATE} * {_COUNT} / CASE right(rate, 1) {_UNITS} END)"
CAPACITY = f"greatest(1, {SHARE_AT_ONCE} * {_COUNT})"

# As the job's own rate has paid it off.
DEBT = f"""coalesce((
    SELECT greatest(0, least(spent, {CAPACITY})
                       - {PER_SECOND} * greatest(0, date_part('epoch', read_at - spent_at)))
    FROM jobgroups_key_bucket WHERE key = lane.key
), 0)"""

SPEND = f"""
    INSERT INTO jobgroups_key_bucket (key, spent, spent_at, until)
    SELECT key, max(debt) + count(*), min(read_at),
           min(read_at) + (max(debt) + count(*)) / min({PER_SECOND}) * interval '1 second'
    FROM picked WHERE rate IS NOT NULL GROUP BY key
    ON CONFLICT (key) DO UPDATE
    SET (spent, spent_at, until) = (excluded.spent, excluded.spent_at, excluded.until)
"""


def running_with(key: str) -> str:
    """The order leaves the planner only the index of these."""
    return f"""(SELECT count(*) FROM (
        SELECT FROM jobgroups_job WHERE state = 'running' AND limit_key BETWEEN {key} AND {key}
        ORDER BY limit_key, worker_id
    ) AS running)"""


def _overridden(number: str) -> str:
    override = f"FROM jobgroups_override WHERE scope = '{Scope.KEY}' AND target = lane.key"
    return f"coalesce((SELECT {number} {override}), limit_{number}) AS {number}"


def next_jobs(size: str, *, heeds_rates: bool = True) -> str:
    """The next jobs of ``lane``, each judged by its own numbers. None overtakes one that waits."""
    return f"""
        SELECT *, bool_and(has_room AND coalesce({CAPACITY} - debt >= place, true))
                  OVER (ROWS UNBOUNDED PRECEDING) AS may_start, {CAPACITY} - debt AS tokens
        FROM (
            SELECT *, CASE WHEN rate IS NOT NULL THEN {DEBT} END AS debt, CASE
                WHEN limit_ordered
                THEN id = {oldest_of_key("lane.key")} AND {running_with("lane.key")} + place = 1
                WHEN concurrency IS NULL THEN true
                ELSE {running_with("lane.key")} + place <= concurrency
            END AS has_room
            FROM (
                SELECT row_id, id, name, run_after, limit_ordered,
                       {_overridden("concurrency")},
                       {_overridden("rate") if heeds_rates else "NULL::text AS rate"},
                       row_number() OVER () AS place, clock_timestamp() AS read_at
                FROM (
                    SELECT ctid AS row_id, id, name, group_id, outlasts_cancel, run_after,
                           expires_at, limit_concurrency, limit_rate, limit_ordered
                    FROM jobgroups_job
                    WHERE {IS_CLAIMABLE_BY_KEY} AND queue = lane.queue AND priority = lane.priority
                      AND limit_key BETWEEN lane.key AND lane.key AND id >= lane.next_id
                    ORDER BY limit_key, id LIMIT {size} + {LOOK_PAST}
                ) AS job
                WHERE {groups_let_start("job")} AND NOT {name_is_paused("job.name")}
                  AND NOT {HAS_EXPIRED}
                LIMIT {size}
            ) AS candidate OFFSET 0
        ) AS judged
    """


HEADS = Prepared(f"""
    SELECT lane.position, head.name, head.has_room, head.rate, head.tokens
    FROM {GIVEN_LANES}, LATERAL ({next_jobs("1")}) AS head WHERE {IS_NOT_PAUSED}
""")

STARTABLE = f"""
    SELECT lane.queue, coalesce(limit_ordered, concurrency > 0 OR rate > '', false), count(*),
           date_part('epoch', {NOW} - {loadable("min(run_after)")}), bool_or(place = lane.size)
    FROM {GIVEN_LANES}, LATERAL ({next_jobs("lane.size")}) AS job
    WHERE {IS_NOT_PAUSED} AND may_start GROUP BY 1, 2
"""


class Head(NamedTuple):
    """A lane's next job."""

    job_name: str
    has_room: bool
    rate: str | None
    tokens: float


class Startable(NamedTuple):
    queue: str
    is_limited: bool  # By more than turns.
    jobs: int
    oldest_age: float
    is_cut_short: bool


def heads(lanes: Sequence[Lane], *, quarantined: bool) -> list[Head | None]:
    """None for a lane that is paused, or has no job that its group lets start."""
    given = as_json([(lane, 1) for lane in lanes])
    rows = database.execute(HEADS, bounded(), portions=given, quarantined=quarantined)
    found = {position: Head(*head) for position, *head in rows}
    return [found.get(position) for position in range(len(lanes))]


def count_startable(lanes: Sequence[Lane], at_most: int) -> list[Startable]:
    given = as_json([(lane, at_most) for lane in lanes])
    rows = database.execute(STARTABLE, INDEXES_ONLY, portions=given, quarantined=False)
    return list(starmap(Startable, rows))
