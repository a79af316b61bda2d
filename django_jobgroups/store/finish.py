"""The ways out of the running state. Each is refused unless the claim still holds."""

from collections.abc import Sequence
from datetime import timedelta

import msgspec

from django_jobgroups.store import database
from django_jobgroups.store.claim import Claim, Interruption
from django_jobgroups.store.fragments import DUE_STATE, NOW, record
from django_jobgroups.store.running import HELD_CLAIM

ERRORS_KEPT = 20


class Success(msgspec.Struct, frozen=True):
    result: str | None = None


class Error(msgspec.Struct, frozen=True):
    type: str
    traceback: str


class Setback(msgspec.Struct, frozen=True, kw_only=True):
    """The job waits for ``delay`` and runs again or, with no delay, has failed for good."""

    delay: timedelta | None
    error: Error | None = None
    uses_attempt: bool = False
    unstarted: bool = False
    crashes: int = 0
    lost_connections: int = 0
    quarantined: bool = False
    interruption: str = Interruption.NONE


# IS TRUE makes the pairs a hashed filter. As a join, stale statistics could ruin the plan.
HELD_CLAIMS = """
    id = ANY (%(ids)s::bigint[])
    AND ((id, claim) IN (SELECT * FROM unnest(%(ids)s::bigint[], %(tokens)s::integer[]))) IS TRUE
"""

# The token rises on the way out too, so a matching token always means "running".
LEAVE = "claim = claim + 1, worker_id = NULL"

KEEP_KEY = "unique_key = CASE WHEN %(unstarted)s THEN unique_key END"

KEPT_COLUMNS = """
    id, group_id, name, queue, priority, arguments, run_after, enqueued_at, started_at, attempts,
    errors, worker_id
"""

SUCCEED = f"""
    WITH done AS (DELETE FROM jobgroups_job WHERE {HELD_CLAIMS} RETURNING {{columns}}),
    counted AS ({record("done", succeeded="count(*)", first_success_at=NOW)}) {{keep}}
    SELECT count(*) FROM done
"""

# Each atomic job runs this, so it is kept quick to plan.
SUCCEED_ALONE = f"""
    WITH done AS (DELETE FROM jobgroups_job WHERE {HELD_CLAIM} RETURNING group_id),
    counted AS (
        INSERT INTO jobgroups_ledger (group_id, succeeded, first_success_at)
        SELECT group_id, 1, {NOW} FROM done WHERE group_id IS NOT NULL
    )
    SELECT FROM done
"""

KEEP_RESULTS = f"""
    , kept AS (
        INSERT INTO jobgroups_result ({KEPT_COLUMNS}, value)
        SELECT {KEPT_COLUMNS}, %(results)s::jsonb ->> id::text
        FROM done WHERE %(results)s::jsonb ? id::text
    )
"""

HAND_BACK = f"""
    WITH returned AS (
        UPDATE jobgroups_job AS job SET {LEAVE}, state = {DUE_STATE}, {KEEP_KEY}
        WHERE {HELD_CLAIMS} RETURNING group_id
    )
    {record("returned")}
"""

SET_BACK = f"""
    WITH changed AS (
        UPDATE jobgroups_job AS job
        SET {LEAVE}, {KEEP_KEY},
            unknown_since = CASE WHEN %(unstarted)s THEN unknown_since END,
            state = CASE WHEN %(delay)s::float IS NULL THEN 'failed'
                         WHEN %(delay)s > 0 THEN 'scheduled' ELSE {DUE_STATE} END,
            run_after = coalesce({NOW} + %(delay)s * interval '1 second', run_after),
            failed_at = CASE WHEN %(delay)s::float IS NULL THEN {NOW} END,
            crashes = %(crashes)s, quarantined = %(quarantined)s, interruption = %(interruption)s,
            lost_connections = %(lost_connections)s,
            error_type = coalesce(%(error_type)s, error_type),
            last_error = coalesce(%(traceback)s, last_error),
            attempts = attempts + %(uses_attempt)s::integer,
            errors = CASE WHEN NOT %(uses_attempt)s THEN errors ELSE jsonb_path_query_array(
                coalesce(errors, '[]') || jsonb_build_object(
                    'type', %(error_type)s::text, 'traceback', %(traceback)s::text,
                    'worker_id', worker_id, 'started_at', started_at
                ),
                '$[last - {ERRORS_KEPT - 1} to last]'
            ) END
        WHERE {HELD_CLAIM} RETURNING group_id, state
    )
    {record("changed", failed="count(*) FILTER (WHERE state = 'failed')")}
"""


def succeed(claims: Sequence[Claim], results: dict[int, str]) -> int:
    """Delete the jobs, keeping the results given by job id. Return how many claims still held."""
    if len(claims) == 1 and not results:
        return len(database.execute(SUCCEED_ALONE, id=claims[0].id, token=claims[0].token))
    sql = SUCCEED.format(
        columns=KEPT_COLUMNS if results else "group_id", keep=KEEP_RESULTS if results else ""
    )
    as_json = msgspec.json.encode(results).decode()
    [(count,)] = database.execute(sql, **_pairs(claims), results=as_json)
    return int(count)


def hand_back(claims: Sequence[Claim], *, unstarted: bool = False) -> None:
    """Return jobs as they were before the claim."""
    database.execute(HAND_BACK, **_pairs(claims), unstarted=unstarted)


def set_back(claim: Claim, setback: Setback) -> None:
    database.execute(
        SET_BACK,
        id=claim.id,
        token=claim.token,
        delay=None if setback.delay is None else max(0, setback.delay.total_seconds()),
        error_type=setback.error and setback.error.type,
        traceback=setback.error and setback.error.traceback,
        uses_attempt=setback.uses_attempt,
        unstarted=setback.unstarted,
        crashes=setback.crashes,
        lost_connections=setback.lost_connections,
        quarantined=setback.quarantined,
        interruption=str(setback.interruption),
    )


def _pairs(claims: Sequence[Claim]) -> dict[str, str]:
    return {
        "ids": database.array([claim.id for claim in claims]),
        "tokens": database.array([claim.token for claim in claims]),
    }
