"""Claiming ready jobs from their lanes."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import starmap
from typing import Any

from django_jobgroups.claiming.lanes import (
    GIVEN_LANES,
    LOOK_PAST,
    UNGROUPED,
    LaneKind,
    Portion,
    as_json,
    jobs_in,
)
from django_jobgroups.db import database, encoding
from django_jobgroups.db.local_settings import durable
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of
from django_jobgroups.db.sql import NOW
from django_jobgroups.groups.conditions import has_children, is_blocking
from django_jobgroups.job.eligibility import (
    HAS_EXPIRED,
    groups_let_start,
    name_is_paused,
    queue_is_paused,
)
from django_jobgroups.job.rows import Claim
from django_jobgroups.limits import keys
from django_jobgroups.limits.limit import RateLimit

# Larger jobs fetch their own arguments when they start, which bounds a batch in bytes.
MAX_INLINE_BYTES = 8192

IS_SMALL = f"octet_length(arguments) + octet_length(metadata) <= {MAX_INLINE_BYTES}"

WORKER_IS_ALIVE = """(
    %(worker_id)s::bigint IS NULL
    OR EXISTS (SELECT FROM jobgroups_worker WHERE id = %(worker_id)s)
)"""

TAKE_PICKED = f"""
    UPDATE jobgroups_job
    SET state = 'running', claim = claim + 1, worker_id = %(worker_id)s,
        started_at = CASE WHEN interruption = '' THEN {NOW} ELSE started_at END
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM picked))
    RETURNING id, claim, name, queue, priority, group_id, ended_group_id, attempts, crashes,
              free_retries, interruption, CASE WHEN {IS_SMALL} THEN arguments END,
              CASE WHEN {IS_SMALL} THEN metadata END, errors IS NOT NULL,
              date_part('epoch', enqueued_at), date_part('epoch', run_after),
              (SELECT date_part('epoch', {NOW})), limit_key, root_id,
              date_part('epoch', expires_at), is_cancelled
"""

# It locks the queue's bucket, so workers take their tokens one after another.
FILL_BUCKET = Prepared("""
    INSERT INTO jobgroups_bucket AS bucket (queue, tokens, filled_at)
    VALUES (%(queue)s, 1, clock_timestamp())
    ON CONFLICT (queue) DO UPDATE SET filled_at = clock_timestamp(), tokens = least(
        %(capacity)s::float,
        bucket.tokens
        + %(rate)s::float * greatest(0, date_part('epoch', clock_timestamp() - bucket.filled_at))
    )
    RETURNING tokens
""")
WITHIN_TOKENS = """least(
    lane.size, (SELECT floor(tokens)::integer FROM jobgroups_bucket WHERE queue = %(queue)s)
)"""
SPEND_TOKENS = """
    UPDATE jobgroups_bucket SET tokens = tokens - (SELECT count(*) FROM picked)
    WHERE queue = %(queue)s
"""

BY_NAME = "AND id < lane.next_id + %(within)s AND (name = ANY (%(names)s)) = %(are_wanted)s"


# As ``database.execute_all``. A worker's own sends a batch of outcomes along.
Execute = Callable[..., list[list[database.Row]]]


def claim(
    portions: Sequence[Portion],
    worker_id: int | None,
    *,
    quarantined: bool,
    heeds_rates: bool = True,
    execute: Execute = database.execute_all,
) -> list[Claim]:
    """Claim up to each portion's size from its lane. Either none has a key, or each its own."""
    if not portions:
        return []
    statements = _statements(bool(portions[0][0].key), heeds_rates=heeds_rates)
    *_, rows = execute(statements, durable(), **_given(portions, worker_id, quarantined))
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
    [rows] = database.execute_all(
        _statements(False, condition=BY_NAME),
        durable(),
        **_given(portions, worker_id, quarantined),
        names=sorted(map(encoding.escaped, names)),
        are_wanted=are_wanted,
        within=within,
    )
    return list(starmap(Claim, rows))


def claim_within(
    limit: RateLimit,
    portion: Portion,
    worker_id: int | None,
    *,
    quarantined: bool,
    execute: Execute = database.execute_all,
) -> tuple[list[Claim], float]:
    """Claim what the queue's rate allows. Also return the tokens that were there beforehand."""
    [(tokens,)], *_, rows = execute(
        [FILL_BUCKET, *_statements(bool(portion[0].key), has_queue_rate=True)],
        durable(),
        **_given([portion], worker_id, quarantined),
        queue=portion[0].queue,
        capacity=limit.capacity,
        rate=limit.tokens_per_second,
    )
    return list(starmap(Claim, rows)), tokens


def claim_regardless(job_id: int) -> Claim:
    """For a test that runs one job, whatever its limit or a pause says."""
    picked = "WITH picked AS (SELECT ctid FROM jobgroups_job WHERE id = %(id)s)"
    return Claim(*database.execute(picked + TAKE_PICKED, id=job_id, worker_id=None)[0])


def _given(portions: Sequence[Portion], worker_id: int | None, quarantined: bool) -> dict[str, Any]:
    return {"portions": as_json(portions), "worker_id": worker_id, "quarantined": quarantined}


@cache
def _statements(
    has_key: bool, *, has_queue_rate: bool = False, heeds_rates: bool = True, condition: str = ""
) -> Sequence[Prepared]:
    size = WITHIN_TOKENS if has_queue_rate else "lane.size"
    picks = _picks_by_key(size, heeds_rates) if has_key else _picks_by_group(size, condition)
    claim = Prepared(f"""
        WITH picked AS MATERIALIZED ({picks} AND {WORKER_IS_ALIVE})
        {f", spent_by_keys AS ({keys.SPEND})" if has_key else ""}
        {f", spent_by_queue AS ({SPEND_TOKENS})" if has_queue_rate else ""}
        , taken AS ({TAKE_PICKED})
        SELECT * FROM taken WHERE {count_of("taken", locked="picked")} > 0
    """)
    return (keys.LOCK, claim) if has_key else (claim,)


def _picks_by_group(size: str, condition: str) -> str:
    jobs = jobs_in(LaneKind.GROUP, f"AND NOT {name_is_paused('name')} {condition}")
    # The root's row answers for its own members. A cancelled tree may have cancellation jobs, and
    # so may a successor that has taken over a failed one.
    return f"""
        SELECT job.ctid FROM {GIVEN_LANES}
        LEFT JOIN LATERAL (
            SELECT state = 'active' AS is_active,
                   {is_blocking("g")} OR (
                       state <> 'active' AND predecessor_id IS NULL AND NOT {has_children("g")}
                   ) AS is_shut
            FROM jobgroups_group AS g WHERE id = lane.group_id OFFSET 0
        ) AS root ON true,
        LATERAL (
            SELECT ctid FROM (
                SELECT ctid, group_id, root_id, outlasts_cancel, expires_at {jobs}
                LIMIT {size} + {LOOK_PAST} FOR UPDATE SKIP LOCKED
            ) AS job
            WHERE (lane.group_id = {UNGROUPED} OR NOT root.is_shut) AND NOT {HAS_EXPIRED} AND CASE
                WHEN root_id IS NULL THEN root.is_active IS NOT FALSE
                ELSE {groups_let_start("job")} END
            LIMIT {size}
        ) AS job
        WHERE NOT {queue_is_paused("lane.queue")}
    """


def _picks_by_key(size: str, heeds_rates: bool) -> str:
    return f"""
        SELECT locked.ctid, lane.key, job.rate, job.debt, job.read_at
        FROM {GIVEN_LANES}, LATERAL ({keys.next_jobs(size, heeds_rates=heeds_rates)}) AS job,
             LATERAL (
                 SELECT ctid FROM jobgroups_job WHERE ctid = job.row_id FOR UPDATE SKIP LOCKED
             ) AS locked
        WHERE job.may_start AND {keys.IS_LOCKED} AND {keys.IS_NOT_PAUSED}
    """
