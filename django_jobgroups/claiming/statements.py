"""The claim: taking ready jobs from their lanes, in one statement."""

from collections.abc import Callable, Collection, Sequence
from itertools import starmap
from typing import NamedTuple

from django_jobgroups.claiming.lanes import (
    GIVEN_LANES,
    LOOK_PAST,
    LaneKind,
    Portion,
    as_json,
    jobs_in,
)
from django_jobgroups.db import database, encoding
from django_jobgroups.db.local_settings import durable
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.refusals import count_of_locked
from django_jobgroups.db.sql import NOW
from django_jobgroups.groups.conditions import has_children, is_blocking
from django_jobgroups.job.eligibility import (
    DECIDING_COLUMNS,
    may_start,
    name_is_paused,
    queue_is_paused,
)
from django_jobgroups.job.rows import Claim, claim_columns
from django_jobgroups.limits import keys, rates

# Workers take a queue's tokens one after another.
LOCK_QUEUE = Prepared("SELECT pg_advisory_xact_lock(1785684587, hashtext(%(queue)s))")
QUEUE_BUCKET = Prepared(rates.bucket(rates.key_of_queue("%(queue)s"), "%(queue_rate)s::text"))

TAKE_PICKED = f"""
    UPDATE jobgroups_job
    SET state = 'running', claim = claim + 1, worker_id = %(worker_id)s,
        started_at = CASE WHEN interruption = '' THEN {NOW} ELSE started_at END
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM picked))
    RETURNING {claim_columns()}
"""


def _claiming(picks: str, *, key_tokens: str = "") -> Prepared:
    """The whole claim, around a query that locks the jobs to take from each ``lane``."""
    queue_tokens = (
        f"SELECT {rates.key_of_queue('%(queue)s')}, queue_bucket.* FROM queue_bucket, picked"
    )
    return Prepared(f"""
        WITH queue_bucket AS MATERIALIZED ({QUEUE_BUCKET}),
        lane AS MATERIALIZED (
            SELECT queue, priority, group_id, key, next_id,
                   least(size, (SELECT floor(tokens)::integer FROM queue_bucket)) AS size
            FROM {GIVEN_LANES}
            WHERE %(worker_id)s::bigint IS NULL
               OR EXISTS (SELECT FROM jobgroups_worker WHERE id = %(worker_id)s)
        ),
        picked AS MATERIALIZED ({picks}),
        spent AS ({rates.spending(" UNION ALL ".join(filter(None, [queue_tokens, key_tokens])))}),
        taken AS ({TAKE_PICKED})
        SELECT * FROM taken WHERE {count_of_locked("taken", locked="picked")} > 0
    """)


CLAIM_BY_KEY = _claiming(
    f"""
    SELECT locked.ctid, lane.key, tokens, capacity, per_second, read_at
    FROM lane, LATERAL ({keys.NEXT_JOBS}) AS job, LATERAL (
        SELECT ctid FROM jobgroups_job WHERE ctid = job.row_id FOR UPDATE SKIP LOCKED
    ) AS locked
    WHERE is_within_limit AND {keys.IS_LOCKED}
    """,
    key_tokens="SELECT key, tokens, capacity, per_second, read_at FROM picked",
)

# The condition of ``ByName``. A paused class's jobs are left out here already, so that they do not
# count towards ``LOOK_PAST``.
_IS_CHOSEN = f"""
    AND id < lane.next_id + %(within)s::bigint AND (name = ANY (%(names)s)) = %(are_wanted)s
    AND NOT {name_is_paused("name")}
"""

CLAIM_BY_GROUP = _claiming(f"""
    SELECT job.ctid FROM lane, LATERAL (
        SELECT ctid FROM (
            SELECT ctid, {DECIDING_COLUMNS} {jobs_in(LaneKind.GROUP, _IS_CHOSEN)}
            LIMIT lane.size + {LOOK_PAST} FOR UPDATE SKIP LOCKED
        ) AS job
        WHERE {may_start("job")} LIMIT lane.size
    ) AS job
    -- The rest only spares the look at each job of a lane in which none may start. A cancelled tree
    -- may have cancellation jobs, and so may a successor that has taken over a failed one.
    WHERE NOT {queue_is_paused("lane.queue")} AND (
        SELECT {is_blocking("root")} OR (
            state <> 'active' AND predecessor_id IS NULL AND NOT {has_children("root")}
        ) FROM jobgroups_group AS root WHERE id = lane.group_id
    ) IS NOT TRUE
""")

# As ``database.execute_all``. A worker's own sends a batch of outcomes along.
Execute = Callable[..., list[list[database.Row]]]


class ByName(NamedTuple):
    """A choice of only the jobs with these names, or only the others, among a lane's next ids."""

    names: Collection[str]
    are_wanted: bool
    within: int


ANY_NAME = ByName((), are_wanted=False, within=2**62)


class Claimed(NamedTuple):
    claims: list[Claim]
    queue_bucket: rates.Bucket | None  # As it was before the claim, if the queue has a rate.


def claim(
    portions: Sequence[Portion],
    worker_id: int | None,
    *,
    quarantined: bool,
    queue_rate: str | None = None,
    by_name: ByName = ANY_NAME,
    heeds_rates: bool = True,
    execute: Execute = database.execute_all,
) -> Claimed:
    """Claim up to each portion's size from its lane.

    Either no lane has a key, or each has its own. With a ``queue_rate``, there is only one lane.
    """
    if not portions:
        return Claimed([], None)
    first_lane = portions[0][0]
    statements = [LOCK_QUEUE, QUEUE_BUCKET] if queue_rate else []
    statements += [keys.LOCK, CLAIM_BY_KEY] if first_lane.key else [CLAIM_BY_GROUP]
    rows = execute(
        statements,
        durable(),
        portions=as_json(portions),
        worker_id=worker_id,
        quarantined=quarantined,
        queue=first_lane.queue,
        queue_rate=queue_rate,
        heeds_rates=heeds_rates,
        names=sorted(map(encoding.escaped, by_name.names)) or "{}",
        are_wanted=by_name.are_wanted,
        within=by_name.within,
    )
    bucket = rates.Bucket(*rows[1][0][:3]) if queue_rate else None
    return Claimed(list(starmap(Claim, rows[-1])), bucket)


def claim_regardless(job_id: int) -> Claim:
    """Claim one job for a test, whatever its limit or a pause says."""
    picked = "WITH picked AS (SELECT ctid FROM jobgroups_job WHERE id = %(id)s)"
    return Claim(*database.execute(picked + TAKE_PICKED, id=job_id, worker_id=None)[0])
