"""What an attempt asks and notes about its own job while it holds the claim."""

from datetime import timedelta

from django_jobgroups.store import database
from django_jobgroups.store.claim import Claim, Interruption
from django_jobgroups.store.database import Row
from django_jobgroups.store.fragments import NOW, OPEN

HELD_CLAIM = "id = %(id)s AND claim = %(token)s"


def may_start(claim: Claim) -> bool:
    """Whether the claim still holds and the job's group is still open."""
    return bool(
        _fenced(
            claim,
            f"""SELECT FROM jobgroups_job AS job WHERE {HELD_CLAIM} AND (
                group_id IS NULL OR (SELECT {OPEN} FROM jobgroups_group WHERE id = job.group_id)
            )""",
        )
    )


def fetch_details(claim: Claim) -> Row | None:
    """The arguments, metadata and last error; None if the claim is lost."""
    sql = f"SELECT arguments, metadata, last_error FROM jobgroups_job WHERE {HELD_CLAIM}"
    return next(iter(_fenced(claim, sql)), None)


def mark_started(claim: Claim) -> bool:
    sql = f"UPDATE jobgroups_job SET interruption = '{Interruption.STARTED}' WHERE {HELD_CLAIM}"
    return bool(_fenced(claim, f"{sql} RETURNING id", database.DURABLE))


def mark_unknown(claim: Claim) -> timedelta:
    """Note that this worker does not know the job's name, and say how long that has gone on."""
    rows = _fenced(
        claim,
        f"""UPDATE jobgroups_job SET unknown_since = coalesce(unknown_since, {NOW})
            WHERE {HELD_CLAIM} RETURNING {NOW} - unknown_since""",
    )
    return rows[0][0] if rows else timedelta(0)


def current_token(claim: Claim) -> int | None:
    """The token in the job's row; None if the row is gone."""
    # The lock waits for a commit whose answer was lost.
    rows = _fenced(claim, "SELECT claim FROM jobgroups_job WHERE id = %(id)s FOR KEY SHARE")
    return rows[0][0] if rows else None


def _fenced(claim: Claim, sql: str, prelude: str = database.PLANNED) -> list[Row]:
    return database.execute(sql, prelude, id=claim.id, token=claim.token)
