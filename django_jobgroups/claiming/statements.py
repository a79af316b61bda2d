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
from django_jobgroups.db import database, encoding, sql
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
from django_jobgroups.limits import gates, rates

TAKE_PICKED = f"""
    UPDATE jobgroups_job
    SET state = 'running', claim = claim + 1, worker_id = %(worker_id)s,
        started_at = CASE WHEN interruption = '' THEN {NOW} ELSE started_at END
    WHERE ctid = ANY (ARRAY (SELECT ctid FROM picked))
    RETURNING {claim_columns()}
"""


def _claiming(picking: str, afterwards: str = "") -> Prepared:
    """The whole claim, around queries that lock the jobs to take, and list them as ``picked``."""
    return Prepared(f"""
        WITH lane AS MATERIALIZED (
            SELECT * FROM {GIVEN_LANES}
            WHERE %(worker_id)s::bigint IS NULL
               OR EXISTS (SELECT FROM jobgroups_worker WHERE id = %(worker_id)s)
        ),
        {picking},
        taken AS ({TAKE_PICKED}) {afterwards}
        SELECT * FROM taken WHERE {count_of_locked("taken", locked="picked")} > 0
    """)


# After each miss, a lane looks further for jobs that no other transaction has locked.
_NEXT_JOBS = gates.next_jobs("lane.size - 1 + (1 << 2 * lane.misses)")
_LOCKED_IN_ORDER = f"""
    SELECT job.* FROM ({_NEXT_JOBS}) AS job, LATERAL (
        SELECT FROM jobgroups_job WHERE ctid = row_id AND is_in_order FOR UPDATE SKIP LOCKED
    ) AS locked
    LIMIT lane.size
"""

CLAIM_AT_GATES = _claiming(
    f"""
    {gates.candidates(_LOCKED_IN_ORDER, "lane")},
    {gates.room_for("row_id, id, position, round")},
    picked (ctid) AS MATERIALIZED ({gates.passing("row_id", gates.IS_LOCKED)})
    """,
    f", spent AS ({rates.spending('room WHERE (id IN (SELECT id FROM taken)) IS TRUE')})",
)

# The condition of ``ByName``. A paused class's jobs are left out here already, so that they do not
# count towards ``LOOK_PAST``.
_IS_CHOSEN = f"""
    AND id < lane.next_id + %(within)s::bigint AND (name = ANY (%(names)s)) = %(are_wanted)s
    AND NOT {name_is_paused("name")}
"""

CLAIM_FREELY = _claiming(f"""picked AS MATERIALIZED (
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
)""")

# As ``database.execute_all``. A worker's own sends a batch of outcomes along.
Execute = Callable[..., list[list[database.Row]]]


class ByName(NamedTuple):
    """A choice of only the jobs with these names, or only the others, among a lane's next ids."""

    names: Collection[str]
    are_wanted: bool
    within: int


ANY_NAME = ByName((), are_wanted=False, within=2**62)


def claim(
    portions: Sequence[Portion],
    worker_id: int | None,
    *,
    quarantined: bool,
    by_name: ByName = ANY_NAME,
    heeds_rates: bool = True,
    execute: Execute = database.execute_all,
) -> list[Claim]:
    """Claim up to each portion's size from its lane. Either all the lanes have gates, or none."""
    if not portions:
        return []
    names = {gate for lane, _ in portions for gate in lane.gates()}
    rows = execute(
        [gates.LOCK, CLAIM_AT_GATES] if names else [CLAIM_FREELY],
        durable(),
        portions=as_json(portions),
        gates=sql.as_json(names),
        worker_id=worker_id,
        quarantined=quarantined,
        heeds_rates=heeds_rates,
        names=sorted(map(encoding.escaped, by_name.names)) or "{}",
        are_wanted=by_name.are_wanted,
        within=by_name.within,
    )
    return list(starmap(Claim, rows[-1]))


def claim_regardless(job_id: int) -> Claim:
    """Claim one job for a test, whatever its limit or a pause says."""
    picked = "WITH picked AS (SELECT ctid FROM jobgroups_job WHERE id = %(id)s)"
    return Claim(*database.execute(picked + TAKE_PICKED, id=job_id, worker_id=None)[0])
