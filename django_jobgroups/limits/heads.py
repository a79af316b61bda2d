"""Looking, with no lock, at what the gates of some lanes would let start."""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from django_jobgroups.claiming.lanes import GIVEN_LANES, Gate, Lane, as_json
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY, LocalSettings
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, loadable
from django_jobgroups.job.eligibility import oldest_of_key
from django_jobgroups.limits import gates, rates

# Nothing announces that a reservation has lapsed.
RESERVED_RECHECK_SECONDS = 0.1

HEADS = Prepared(f"""
    WITH candidate AS MATERIALIZED (
        SELECT position, queue_rate, lane.priority AS lane_priority, job.*, holder.*
        FROM {GIVEN_LANES}, LATERAL ({gates.next_jobs("1")}) AS job LEFT JOIN LATERAL (
            SELECT state AS holder_state, group_id AS holder_group_id FROM jobgroups_job
            WHERE NOT is_in_order AND id = {oldest_of_key("lane.key")} LIMIT 1
        ) AS holder ON true
    ),
    {gates.room_for("position, id, name, holder_state, holder_group_id")}
    SELECT position, id, name, holder_state, holder_group_id,
           {gates.NAME}, running, concurrency, rate, tokens, capacity, per_second, kept
    FROM room
""")

_IN_ORDER = f"SELECT * FROM ({gates.next_jobs('lane.size')}) AS job WHERE is_in_order"
_COUNTED = "position, id, queue, run_after, further_limits, group_has_limit"
STARTABLE = f"""
    WITH {gates.candidates(_IN_ORDER)},
    {gates.room_for(f"round, {_COUNTED}")}
    SELECT queue, is_limited, sum(jobs)::bigint,
           date_part('epoch', {NOW} - {loadable("min(oldest)")}), max(jobs) >= %(size)s,
           string_agg(ids, ',') FILTER (WHERE is_limited)
    FROM (
        SELECT queue, has_numbers OR further_limits IS NOT NULL OR group_has_limit, count(*),
               min(run_after), string_agg(id::text, ',')
        FROM ({gates.passing(_COUNTED)}) AS job GROUP BY position, 1, 2
    ) AS lane (queue, is_limited, jobs, oldest, ids)
    GROUP BY 1, 2
"""


class Room(NamedTuple):
    """What one gate has left for a job. The bucket's numbers come only with a rate."""

    gate: Gate
    running: int | None
    concurrency: int | None
    rate: str | None
    tokens: float
    capacity: float
    per_second: float
    kept: int  # 1 if a place is reserved for another job.

    @property
    def is_full(self) -> bool:
        return self.concurrency is not None and (self.running or 0) >= self.concurrency

    def seconds_to_wait(self) -> float:
        """Infinity if a job has to end first."""
        if self.is_full:
            return float("inf")
        if self.rate and (seconds := rates.Bucket(*self[4:7]).seconds_to_wait()):
            return seconds
        places = self.concurrency - (self.running or 0) if self.concurrency else float("inf")
        is_kept = self.kept and (places < 2 or (self.rate and self.tokens < 2))
        return RESERVED_RECHECK_SECONDS if is_kept else 0


class Head(NamedTuple):
    """A lane's next job."""

    id: int
    name: str
    # Of the older job that it waits for, if its key is ordered.
    holder_state: str | None
    holder_group_id: int | None
    rooms: list[Room]

    def may_start(self) -> bool:
        return not (self.holder_state or any(room.seconds_to_wait() for room in self.rooms))


class Startable(NamedTuple):
    queue: str
    is_limited: bool  # By more than a key with no numbers.
    jobs: int
    oldest_age: float
    is_cut_short: bool
    limited_ids: str | None = None  # With commas between them.


def of_lanes(
    lanes: Sequence[Lane], settings: LocalSettings, *, quarantined: bool
) -> list[Head | None]:
    """Each lane's next job. None for a lane that is paused, or has no job that may start."""
    given = as_json([(lane, 1) for lane in lanes])
    values = {"portions": given, "quarantined": quarantined, "heeds_rates": True}
    found: list[Head | None] = [None] * len(lanes)
    for position, *row in database.execute(HEADS, settings, **values) if lanes else ():
        job_id, name, state, group_id = row[:4]
        head = found[position] = found[position] or Head(job_id, name, state, group_id, [])
        head.rooms.append(Room(*row[4:]))
    return found


def count_startable(lanes: Sequence[Lane], at_most: int) -> list[Startable]:
    # A job that waits at one gate must not count against another, which other lanes share.
    sharing = [lane for lane in lanes if len(lane.gates()) > 1]
    heads = zip(sharing, of_lanes(sharing, INDEXES_ONLY, quarantined=False), strict=True)
    closed = {id(lane) for lane, head in heads if not (head and head.may_start())}
    given = as_json([(lane, at_most) for lane in lanes if id(lane) not in closed])
    values = {"portions": given, "size": at_most, "quarantined": False, "heeds_rates": True}
    return list(starmap(Startable, database.execute(STARTABLE, INDEXES_ONLY, **values)))
