"""Storing reservations, and seeing how long ago a gate last let a job start."""

from collections.abc import Collection, Mapping

from django_jobgroups.claiming.lanes import Gate
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.sql import NOW, array, as_json
from django_jobgroups.limits import gates, rates
from django_jobgroups.limits.limit import Scope

# So long does a reservation outlast a worker that has stopped renewing it.
LEASE_SECONDS = 3

_LATEST = "max(started_at)"
_WITH_KEY = ", ".join(gates.running_with("target", _LATEST))
SINCE_LAST_START = f"""
    SELECT gate, date_part('epoch', {NOW} - greatest(
        (SELECT spent_at FROM jobgroups_key_bucket WHERE key = {rates.BUCKET_KEY}),
        CASE scope WHEN '{Scope.KEY}' THEN greatest({_WITH_KEY})
                   WHEN '{Scope.GROUP}' THEN {gates.running_in("target::bigint", _LATEST)} END
    ))
    FROM (
        SELECT gate, split_part(gate, ':', 1), substr(gate, strpos(gate, ':') + 1)
        FROM json_array_elements_text(%(gates)s) AS gate OFFSET 0
    ) AS given (gate, scope, target)
"""

RELEASE = f"""
    DELETE FROM jobgroups_reservation WHERE gate = ANY (ARRAY (
        SELECT gate FROM jobgroups_reservation
        WHERE gate > '' AND (until <= {NOW} OR job_id = ANY (%(job_ids)s::bigint[]))
          AND (%(wanted)s::jsonb -> gate)::bigint IS DISTINCT FROM job_id
        FOR UPDATE SKIP LOCKED
    ))
"""

_RANK = """(
    SELECT ARRAY [priority, -id] FROM jobgroups_job
    WHERE id = {}.job_id AND (state = 'ready') IS TRUE
)"""

# Of two jobs that each have what the other needs, the more urgent or else the older gets all.
RESERVE = f"""
    INSERT INTO jobgroups_reservation AS stored (gate, job_id, until)
    SELECT key, value::bigint, {NOW} + interval '{LEASE_SECONDS} s'
    FROM jsonb_each(%(wanted)s::jsonb) ORDER BY key
    ON CONFLICT (gate) DO UPDATE SET (job_id, until) = (excluded.job_id, excluded.until)
    WHERE stored.until <= {NOW}
       OR ({_RANK.format("stored")} > {_RANK.format("excluded")}) IS NOT TRUE
"""


def seconds_since_last_start(some_gates: Collection[Gate]) -> dict[Gate, float | None]:
    """None where no job runs, and no token is missing."""
    return dict(database.execute(SINCE_LAST_START, bounded(), gates=as_json(list(some_gates))))


def store(wanted: Mapping[Gate, int], earlier_job_ids: Collection[int]) -> None:
    """Reserve each gate for its job, and release whatever else the earlier jobs had."""
    database.execute(RELEASE, bounded(), wanted=as_json(wanted), job_ids=array(earlier_job_ids))
    if wanted:
        database.execute(RESERVE, bounded(), wanted=as_json(wanted))
