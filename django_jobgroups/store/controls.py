"""Writing pauses and overrides, and dropping what has run out."""

from collections.abc import Sequence
from datetime import timedelta

from django_jobgroups.store import database
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import IS_IN_FORCE
from django_jobgroups.store.sweeps import Sweep
from django_jobgroups.store.types import Scope
from django_jobgroups.store.wakeups import Topic, wake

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
DROP_FULL_BUCKETS = Sweep(
    purpose="delete the bucket of the key",
    table="jobgroups_key_bucket",
    condition=f"until <= {NOW}",
    order="until",
    key="key",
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
    """For tests, which skip the waits."""
    database.execute(f"DELETE FROM jobgroups_pause WHERE scope = '{Scope.SNOOZE}'")


def _announce() -> None:
    wake(Topic.CLAIM)
    wake(Topic.MAINTENANCE)
