"""Storing pauses and overrides, and parking the jobs of a paused class.

Such jobs are spread over the lanes, where each claim would have to pass over all of them. A parked
job is out of the claims' indexes but still ``ready``, so nothing changes for its group.
"""

from collections.abc import Sequence
from datetime import timedelta

from django_jobgroups.claiming.lanes import GIVEN_LANES, Lane, LaneKind, as_json, jobs_in
from django_jobgroups.claiming.wakeups import Topic, wake
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import IN_CHUNK, Sweep
from django_jobgroups.job.eligibility import IS_IN_FORCE, name_is_paused
from django_jobgroups.job.rows import enqueuing_job
from django_jobgroups.limits.limit import Scope

PARKED_AT_ONCE = 5000

PAUSE = f"""
    INSERT INTO jobgroups_pause (scope, target, until, reason, set_by)
    SELECT %(scope)s, unnest(%(targets)s::text[]), {NOW} + %(duration)s::interval,
           %(reason)s, %(by)s
    ON CONFLICT (scope, target) WHERE NOT scope = '{Scope.SNOOZE}' DO UPDATE
    SET (until, reason, set_by, set_at) = (excluded.until, excluded.reason, excluded.set_by, {NOW})
"""

RESUME = f"""
    DELETE FROM jobgroups_pause
    WHERE scope = ANY (%(scopes)s::text[]) AND target = ANY (%(targets)s::text[])
    RETURNING {IS_IN_FORCE}
"""

OVERRIDE = f"""
    INSERT INTO jobgroups_override (scope, target, concurrency, rate, reason, set_by)
    VALUES (%(scope)s, %(target)s, %(concurrency)s, %(rate)s, %(reason)s, %(by)s)
    ON CONFLICT (scope, target) DO UPDATE SET (concurrency, rate, reason, set_by, set_at) = (
        excluded.concurrency, excluded.rate, excluded.reason, excluded.set_by, {NOW}
    )
"""

CLEAR_OVERRIDE = """
    DELETE FROM jobgroups_override WHERE scope = %(scope)s AND target = %(target)s RETURNING id
"""


DROP_ENDED_PAUSES = Sweep(
    purpose="delete pause", table="jobgroups_pause", condition=f"until <= {NOW}", order="until"
)


def pause(
    scope: Scope, targets: Sequence[str], duration: timedelta | None, reason: str, by: str
) -> None:
    values = {"duration": duration, "reason": reason, "by": by}
    database.execute(PAUSE, scope=str(scope), targets=targets, **values)
    _announce()


def resume(scope: Scope, targets: Sequence[str]) -> bool:
    scopes = [scope, Scope.SNOOZE] if scope == Scope.KEY else [scope]
    rows = database.execute(RESUME, scopes=list(map(str, scopes)), targets=targets)
    _announce()
    return any(was_in_force for (was_in_force,) in rows)


def override(
    scope: Scope, target: str, concurrency: int | None, rate: str | None, reason: str, by: str
) -> None:
    values = {"concurrency": concurrency, "rate": rate, "reason": reason, "by": by}
    database.execute(OVERRIDE, scope=str(scope), target=target, **values)
    _announce()


def clear_override(scope: Scope, target: str) -> bool:
    rows = database.execute(CLEAR_OVERRIDE, scope=str(scope), target=target)
    _announce()
    return bool(rows)


def end_snoozes() -> None:
    """End the pauses that snoozes have made, for a test that skips the waits."""
    database.execute(f"DELETE FROM jobgroups_pause WHERE scope = '{Scope.SNOOZE}'")


def _announce() -> None:
    if caller := enqueuing_job.get():
        caller.notes.has_changed_controls = True
    wake(Topic.CLAIM)
    wake(Topic.MAINTENANCE)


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
    size=PARKED_AT_ONCE,
    changes=f"changed AS (UPDATE jobgroups_job SET parked = false WHERE {IN_CHUNK} RETURNING 1)",
)


def park(lanes: Sequence[Lane], *, quarantined: bool) -> int:
    """Park the paused ones among the lanes' next jobs, and return their number."""
    given = as_json([(lane, max(1, PARKED_AT_ONCE // len(lanes))) for lane in lanes])
    return int(database.execute(PARK, bounded(), portions=given, quarantined=quarantined)[0][0])


def note_masked(key: str, shown_as: str) -> None:
    """Remember how a key is shown, for when no job is left to tell what of it is a secret."""
    for table in ("jobgroups_pause", "jobgroups_override"):
        sql = f"UPDATE {table} SET shown_as = %(shown)s WHERE scope = 'key' AND target = %(key)s"
        database.execute(sql, key=key, shown=shown_as)
