"""Long jobs' progress and checkpoints.

They have tables of their own. A write to the job's row would conflict with an atomic job's commit,
or keep the row locked until then.
"""

from collections.abc import Sequence

from django_jobgroups.db import database, encoding, sessions
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.refusals import refused_among
from django_jobgroups.db.sql import array, as_json
from django_jobgroups.db.sweeps import Sweep
from django_jobgroups.job.rows import Claim

MAX_MESSAGE_LENGTH = 500

# The token rises once more as the attempt ends, and its last report may come after that.
WRITE_PROGRESS = """
    INSERT INTO jobgroups_progress (job_id, done, total, message)
    SELECT job_id, done, total, message FROM json_to_recordset(%(reports)s) AS report (
        job_id bigint, token integer, done bigint, total bigint, message text
    )
    WHERE (SELECT claim FROM jobgroups_job WHERE id = job_id) <= token + 1
    ON CONFLICT (job_id) DO UPDATE
    SET (done, total, message) = (excluded.done, excluded.total, excluded.message)
"""

# The lock keeps the job from being taken away until the checkpoint is committed.
SAVE_CHECKPOINT = """
    INSERT INTO jobgroups_checkpoint (job_id, value)
    SELECT id, %(value)s FROM jobgroups_job WHERE id = %(id)s AND claim = %(token)s FOR KEY SHARE
    ON CONFLICT (job_id) DO UPDATE SET value = excluded.value
    RETURNING job_id
"""

CHECKPOINTS = (
    "SELECT job_id, value FROM jobgroups_checkpoint WHERE job_id = ANY (%(ids)s::bigint[])"
)

# A value that always changes, such as a time, must not keep a job crashing for ever.
MAX_CRASHES_WITH_PROGRESS = 100

NOTE_CRASH = f"""
    UPDATE jobgroups_checkpoint SET value_at_crash = value, crashes = crashes + 1
    WHERE job_id = ANY (ARRAY (
        SELECT job_id FROM jobgroups_checkpoint
        WHERE job_id = ANY (%(ids)s::bigint[]) AND value IS DISTINCT FROM value_at_crash
          AND crashes < {MAX_CRASHES_WITH_PROGRESS}
        FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING job_id
"""

DROP_PROGRESS, DROP_CHECKPOINTS = (
    Sweep(
        purpose=f"delete the {kind} of job",
        table=f"jobgroups_{kind}",
        condition="(SELECT id FROM jobgroups_job WHERE id = job_id) IS NULL",
        order="job_id",
        key="job_id",
    )
    for kind in ("progress", "checkpoint")
)


def write_progress(claims: Sequence[Claim]) -> None:
    reports = {
        claim.id: {
            "job_id": claim.id,
            "token": claim.token,
            "done": progress[0],
            "total": progress[1],
            "message": encoding.escaped(progress[2][:MAX_MESSAGE_LENGTH]),
        }
        for claim in claims
        if (progress := claim.notes.progress)
    }
    database.execute(WRITE_PROGRESS, bounded(), reports=as_json([*reports.values()]))


def save_checkpoints(claims: Sequence[Claim]) -> dict[int, bool]:
    """Save each claim's checkpoint. The answer is False for a claim that is lost."""
    return {
        c.id: bool(database.execute(SAVE_CHECKPOINT, bounded(), **_values_of(c))) for c in claims
    }


def save_checkpoint_in_transaction(claim: Claim, role_and_path: sessions.RoleAndSearchPath) -> bool:
    return bool(
        database.execute(SAVE_CHECKPOINT, sessions.borrowing(role_and_path), **_values_of(claim))
    )


def checkpoints(claims: Sequence[Claim]) -> dict[int, str | None]:
    ids = array(claim.id for claim in claims)
    found: dict[int, str] = dict(database.execute(CHECKPOINTS, bounded(), ids=ids))
    return {claim.id: found.get(claim.id) for claim in claims}


def note_crash(claims: Sequence[Claim]) -> set[int]:
    """Return the ids of the jobs whose checkpoints have changed since their last crash."""
    further_on: set[int] = set()

    def note(ids: Sequence[int]) -> None:
        further_on.update(pk for (pk,) in database.execute(NOTE_CRASH, bounded(), ids=array(ids)))

    if claims:
        refused_among([claim.id for claim in claims], note)
    return further_on


def checkpoint_in_transaction(
    claim: Claim, role_and_path: sessions.RoleAndSearchPath
) -> str | None:
    rows = database.execute(CHECKPOINTS, sessions.borrowing(role_and_path), ids=array([claim.id]))
    return rows[0][1] if rows else None


def _values_of(claim: Claim) -> dict[str, object]:
    return {
        "id": claim.id,
        "token": claim.token,
        "value": encoding.escaped_json(claim.notes.checkpoint or ""),
    }
