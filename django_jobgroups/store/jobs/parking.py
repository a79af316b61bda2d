"""Keeping the jobs of a paused class out of the indexes that claims read.

Such jobs are spread over the lanes, where each claim would have to pass over all of them. A parked
job is still ``ready``, so nothing changes for its group.
"""

from collections.abc import Sequence

from django_jobgroups.store import database
from django_jobgroups.store.eligibility import name_is_paused
from django_jobgroups.store.jobs.lanes import GIVEN_LANES, as_json, jobs_in
from django_jobgroups.store.local_settings import bounded
from django_jobgroups.store.sweeps import IN_CHUNK, Sweep
from django_jobgroups.store.types import Lane, LaneKind

CHUNK = 5000

PARK = f"""
    WITH moved AS (
        UPDATE jobgroups_job SET parked = true WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM jobgroups_job WHERE ctid = ANY (ARRAY (
                SELECT job.ctid FROM {GIVEN_LANES}, LATERAL (
                    (SELECT ctid, name {jobs_in(LaneKind.GROUP, "AND lane.key IS NULL")}
                     LIMIT lane.size)
                    UNION ALL (SELECT ctid, name {jobs_in(LaneKind.KEY)} LIMIT lane.size)
                ) AS job WHERE {name_is_paused("job.name")}
            )) FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING 1
    )
    SELECT count(*) FROM moved
"""

# Skips through the index of parked jobs from one name to the next.
RESUMED_NAMES = f"""ARRAY (
    WITH RECURSIVE class (name) AS (
        (SELECT name FROM jobgroups_job WHERE parked ORDER BY name LIMIT 1)
        UNION ALL
        SELECT (SELECT name FROM jobgroups_job WHERE parked AND name > class.name
                ORDER BY name LIMIT 1)
        FROM class WHERE name IS NOT NULL
    )
    SELECT name FROM class WHERE name IS NOT NULL AND NOT {name_is_paused("class.name")}
)"""

UNPARK = Sweep(
    purpose="resume job",
    table="jobgroups_job",
    condition=f"parked AND name = ANY ({RESUMED_NAMES})",
    order="name, id",
    size=CHUNK,
    changes=f"changed AS (UPDATE jobgroups_job SET parked = false WHERE {IN_CHUNK} RETURNING 1)",
)


def park(lanes: Sequence[Lane], *, quarantined: bool) -> int:
    """Park the paused ones among the lanes' next jobs, and return their number."""
    given = as_json([(lane, max(1, CHUNK // len(lanes))) for lane in lanes])
    return int(database.execute(PARK, bounded(), portions=given, quarantined=quarantined)[0][0])
