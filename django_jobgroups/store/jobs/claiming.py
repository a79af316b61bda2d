"""Finding ready jobs and claiming them.

The ready jobs of one queue, priority and group form a lane: a range of the partial index, in order
of id. A worker surveys the lanes now and then, and claims from where it left off in each. That way
it seldom walks over the dead index entries that finished jobs leave behind.
"""

from collections.abc import Sequence
from itertools import starmap

import msgspec

from django_jobgroups.conf import RateLimit
from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import IS_CLAIMABLE, may_start
from django_jobgroups.store.types import UNGROUPED, Claim, Lane

# Larger jobs fetch their own arguments when they start, which bounds a batch in bytes.
MAX_INLINE_BYTES = 8192


GROUP = f"coalesce(group_id, {UNGROUPED})"

NAMED_QUEUES = "SELECT unnest(%(queues)s::text[])"

ALL_QUEUES = f"""
    (SELECT queue FROM jobgroups_job WHERE {IS_CLAIMABLE} ORDER BY queue LIMIT 1)
    UNION ALL
    SELECT (SELECT queue FROM jobgroups_job WHERE {IS_CLAIMABLE} AND queue > served.name
            ORDER BY queue LIMIT 1)
    FROM served WHERE served.name IS NOT NULL
"""

# Skips from the head of each lane to the head of the next.
SURVEY = f"""
    WITH RECURSIVE served (name) AS ({{queues}}),
    lane (queue, priority, group_id, next_id, job_name) AS (
        SELECT name COLLATE "C", (-32768)::smallint, 0::bigint, NULL::bigint, NULL::text
        FROM served WHERE name IS NOT NULL
        UNION ALL
        SELECT head.* FROM lane, LATERAL (
            SELECT queue::text, priority, {GROUP}, id, name::text FROM jobgroups_job
            WHERE {IS_CLAIMABLE} AND queue = lane.queue
              AND (priority, {GROUP}) > (lane.priority, lane.group_id)
            ORDER BY priority, {GROUP}, id LIMIT 1
        ) AS head
    )
    SELECT * FROM lane WHERE next_id IS NOT NULL
"""

IS_SMALL = f"octet_length(arguments) + octet_length(metadata) <= {MAX_INLINE_BYTES}"

# BETWEEN, unlike =, keeps the group in ORDER BY, so that the primary key cannot serve the scan.
CLAIM = f"""
    WITH picked AS MATERIALIZED (
        SELECT job.ctid
        FROM json_to_recordset(%(portions)s) AS lane (
            queue text, priority smallint, group_id bigint, next_id bigint, size integer
        ), LATERAL (
            SELECT ctid FROM jobgroups_job
            WHERE {IS_CLAIMABLE} AND queue = lane.queue AND priority = lane.priority
              AND {GROUP} BETWEEN lane.group_id AND lane.group_id AND id >= lane.next_id
            ORDER BY {GROUP}, id LIMIT {{size}}
            FOR UPDATE SKIP LOCKED
        ) AS job
        WHERE {may_start(f"nullif(lane.group_id, {UNGROUPED})")}
          AND (%(worker_id)s IS NULL OR EXISTS (
               SELECT FROM jobgroups_worker WHERE id = %(worker_id)s))
    ) {{spend}}
    UPDATE jobgroups_job
    SET state = 'running', claim = claim + 1, worker_id = %(worker_id)s, started_at = {NOW}
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM picked))
    RETURNING id, claim, name, queue, priority, group_id, ended_group_id, attempts, crashes,
              free_retries, interruption, CASE WHEN {IS_SMALL} THEN arguments END,
              CASE WHEN {IS_SMALL} THEN metadata END
"""

UNLIMITED_CLAIM = CLAIM.format(size="lane.size", spend="")

# The first statement locks the queue's bucket, so workers take their tokens one after another.
LIMITED_CLAIM = """
    INSERT INTO jobgroups_bucket AS bucket (queue, tokens, filled_at)
    VALUES (%(queue)s, 1, clock_timestamp())
    ON CONFLICT (queue) DO UPDATE SET filled_at = clock_timestamp(), tokens = least(
        %(capacity)s,
        bucket.tokens
        + %(rate)s * greatest(0, extract(epoch FROM clock_timestamp() - bucket.filled_at))
    )
    RETURNING tokens;
""" + CLAIM.format(
    size="""least(
        lane.size, (SELECT floor(tokens) FROM jobgroups_bucket WHERE queue = %(queue)s)
    )""",
    spend=""", spent AS (
        UPDATE jobgroups_bucket SET tokens = tokens - (SELECT count(*) FROM picked)
        WHERE queue = %(queue)s
    )""",
)

Portion = tuple[Lane, int]


def survey(queues: Sequence[str] | None, *, quarantined: bool) -> list[Lane]:
    sql = SURVEY.format(queues=NAMED_QUEUES if queues else ALL_QUEUES)
    rows = database.execute(sql, queues=list(queues or ()), quarantined=quarantined)
    return list(starmap(Lane, rows))


def claim(portions: Sequence[Portion], worker_id: int | None, *, quarantined: bool) -> list[Claim]:
    """Claim up to each portion's size from its lane."""
    rows = database.execute(
        UNLIMITED_CLAIM,
        database.DURABLE,
        portions=_as_json(portions),
        worker_id=worker_id,
        quarantined=quarantined,
    )
    return list(starmap(Claim, rows))


def claim_within(
    limit: RateLimit, portion: Portion, worker_id: int | None, *, quarantined: bool
) -> tuple[list[Claim], float]:
    """Claim what the rate limit allows. Also return the tokens that were there beforehand."""
    [[(tokens,)], rows] = database.execute_all(
        LIMITED_CLAIM,
        database.DURABLE,
        portions=_as_json([portion]),
        worker_id=worker_id,
        quarantined=quarantined,
        queue=portion[0].queue,
        capacity=limit.capacity,
        rate=limit.tokens_per_second,
    )
    return list(starmap(Claim, rows)), tokens


def _as_json(portions: Sequence[Portion]) -> str:
    records = [{**msgspec.structs.asdict(lane), "size": size} for lane, size in portions]
    return msgspec.json.encode(records).decode()
