"""What attempts ask and note about their own jobs. A worker asks for many at once.

Each query returns its answers by job id, and waits for no lock. A claim that is missing from the
answers has to be asked about again.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import LocalSettings, bounded, durable
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW, array
from django_jobgroups.groups.conditions import any_ancestor
from django_jobgroups.job.eligibility import may_start
from django_jobgroups.job.rows import CLAIMED, Claim, Interruption, pairs

T = TypeVar("T")
ClaimQuery = Callable[[Sequence[Claim]], Mapping[int, T]]

STILL_CLAIMED = f"SELECT id FROM jobgroups_job WHERE {CLAIMED}"

STARTABLE = Prepared(f"""
    SELECT id FROM jobgroups_job AS job
    WHERE {CLAIMED} AND NOT is_cancelled AND {may_start("job")}
""")

MARK_STARTED = Prepared(f"""
    UPDATE jobgroups_job SET interruption = '{Interruption.STARTED}'
    WHERE id = ANY (ARRAY ({STARTABLE} FOR NO KEY UPDATE SKIP LOCKED))
    RETURNING id
""")

DETAILS = f"""
    SELECT id, arguments, metadata, last_error, {NOW} - coalesce(unknown_since, {NOW})
    FROM jobgroups_job WHERE {CLAIMED}
"""

GROUPS = "SELECT * FROM jobgroups_group WHERE id = ANY (%(ids)s::bigint[])"


def _cancelled(when: str) -> str:
    """SQL for the jobs that are cancelled, or are inside a group that meets the condition."""
    return f"""
        SELECT id FROM jobgroups_job AS job WHERE id = ANY (%(ids)s::bigint[]) AND (
            is_cancelled OR (NOT outlasts_cancel AND (
                SELECT own.{when} OR {any_ancestor("own", f"ancestor.{when}")}
                FROM jobgroups_group AS own WHERE own.id = job.group_id
            ))
        ) IS TRUE
    """


CANCELLED = Prepared(_cancelled("state <> 'active'"))
INTERRUPTED = Prepared(_cancelled("interrupts"))


class Details(NamedTuple):
    arguments: str
    metadata: str
    last_error: str
    unknown_for: timedelta


def is_still_claimed(claims: Sequence[Claim]) -> dict[int, bool]:
    return _is_among(STILL_CLAIMED, claims)


def may_still_start(claims: Sequence[Claim]) -> dict[int, bool]:
    return _is_among(STARTABLE, claims)


def mark_started(claims: Sequence[Claim]) -> dict[int, bool]:
    """Note that the jobs start, so that no crash repeats them. False for one that may not."""
    return _is_among(MARK_STARTED, claims, durable())


def details(claims: Sequence[Claim]) -> dict[int, Details | None]:
    """What a claim leaves out. None if the claim is lost."""
    found = {
        row[0]: Details(*row[1:]) for row in database.execute(DETAILS, bounded(), **pairs(claims))
    }
    return {claim.id: found.get(claim.id) for claim in claims}


def is_cancelled(claims: Sequence[Claim]) -> dict[int, bool]:
    """Whether the job is to stop when it asks."""
    return _is_among(CANCELLED, claims)


def is_to_be_interrupted(claims: Sequence[Claim]) -> dict[int, bool]:
    return _is_among(INTERRUPTED, claims)


def group_row(claims: Sequence[Claim]) -> dict[int, dict[str, Any] | None]:
    """Each job's group or, for a callback job, the group that ended."""
    group_ids = {claim.id: claim.ended_group_id or claim.group_id or 0 for claim in claims}
    rows = database.execute_named(GROUPS, bounded(), ids=array(set(group_ids.values())))
    by_id = {row["id"]: row for row in rows}
    return {job_id: by_id.get(group_id) for job_id, group_id in group_ids.items()}


def _is_among(
    sql: str, claims: Sequence[Claim], settings: LocalSettings | None = None
) -> dict[int, bool]:
    found = {job_id for (job_id,) in database.execute(sql, settings or bounded(), **pairs(claims))}
    return {claim.id: claim.id in found for claim in claims}
