"""Claiming ready jobs from their lanes."""

from collections.abc import Collection, Sequence
from itertools import starmap

import msgspec

from django_jobgroups.conf import RateLimit
from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import IS_CLAIMABLE, may_start
from django_jobgroups.store.jobs.lanes import GROUP
from django_jobgroups.store.types import UNGROUPED, Claim, Lane

# Larger jobs fetch their own arguments when they start, which bounds a batch in bytes.
MAX_INLINE_BYTES = 8192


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
              AND {GROUP} BETWEEN lane.group_id AND lane.group_id AND id >= lane.next_id {{filter}}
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
              CASE WHEN {IS_SMALL} THEN metadata END, errors IS NOT NULL,
              date_part('epoch', enqueued_at), date_part('epoch', run_after),
              (SELECT date_part('epoch', {NOW}))
"""

UNLIMITED_CLAIM = CLAIM.format(size="lane.size", spend="", filter="")

CLAIM_BY_NAME = CLAIM.format(
    size="lane.size",
    spend="",
    filter="AND id < lane.next_id + %(within)s AND (name = ANY (%(names)s)) = %(are_wanted)s",
)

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
    filter="",
)

Portion = tuple[Lane, int]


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


def claim_by_name(
    portions: Sequence[Portion],
    worker_id: int | None,
    *,
    quarantined: bool,
    names: Collection[str],
    are_wanted: bool,
    within: int,
) -> list[Claim]:
    """Claim only the jobs with these names, or only the others, among each lane's next ids."""
    rows = database.execute(
        CLAIM_BY_NAME,
        database.DURABLE,
        portions=_as_json(portions),
        worker_id=worker_id,
        quarantined=quarantined,
        names=sorted(names),
        are_wanted=are_wanted,
        within=within,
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
