"""Jobs that have not started in time. Claims pass over them until they are cleared."""

from functools import partial

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import HAS_EXPIRED
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.history import recording
from django_jobgroups.store.jobs import undeletable
from django_jobgroups.store.jobs.lanes import GIVEN_LANES, as_json, jobs_in
from django_jobgroups.store.local_settings import bounded
from django_jobgroups.store.sweeps import IN_CHUNK, Sweep
from django_jobgroups.store.types import AttemptOutcome, Lane, LaneKind

CHUNK = 2000
LOOK_PAST = 200_000

EXPIRE = Sweep(
    purpose="expire job",
    table="jobgroups_job",
    condition=f"expires_at <= {NOW} AND state <> 'running'",
    order="expires_at",
    size=CHUNK,
    changes=f"""
        changed AS (DELETE FROM jobgroups_job WHERE {IN_CHUNK} RETURNING *),
        counted AS ({entries_for("changed", cancelled="count(*)")}),
        {recording.of_unstarted("changed", AttemptOutcome.EXPIRED)}
    """,
    on_refusal=partial(undeletable.fail, "has expired"),
)

FIRST_LIVE = f"""
    SELECT id, name, has_expired FROM {GIVEN_LANES}, LATERAL (
        SELECT *, lead(false, 1, true) OVER () AS is_last FROM (
            SELECT id, name, {HAS_EXPIRED} AS has_expired {{jobs}} LIMIT {LOOK_PAST}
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
