"""What time does to a waiting job: it is promoted when due, and deleted when it has expired.

A scheduled job costs a claim nothing, since it is outside the indexes of ready jobs.
"""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import compress

from django import db

from django_jobgroups.db import database
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.db.prepared import Prepared
from django_jobgroups.db.sql import NOW
from django_jobgroups.db.sweeps import IN_CHUNK, Sweep
from django_jobgroups.groups.deadlines import CANCEL_OVERDUE
from django_jobgroups.groups.ledger import entries_for
from django_jobgroups.history import recording
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job import endings
from django_jobgroups.job.eligibility import DUE_STATE, IS_DUE
from django_jobgroups.limits.pauses import UNPARK

EXPIRED_AT_ONCE = 2000

FAIL = f"""
    WITH failed AS (
        UPDATE jobgroups_job
        SET state = 'failed', failed_at = {NOW}, expires_at = NULL, unique_key = NULL,
            error_type = 'django.db.utils.DatabaseError', last_error = %(message)s
        WHERE id = %(id)s AND state NOT IN ('running', 'failed') RETURNING group_id, root_id
    )
    {entries_for("failed", failed="count(*)")}
"""


def fail_undeletable(why: str, job_id: int, error: db.Error) -> None:
    """Fail a waiting job that the database refuses to delete, so that it strands no group."""
    message = f"The job {why}, and its row could not be deleted: {str(error)[:2000]}"
    with database.after_the_fact(f"Could not fail job {job_id} either"):
        database.execute(FAIL, bounded(), id=job_id, message=message)


EXPIRE = Sweep(
    purpose="expire job",
    table="jobgroups_job",
    condition=f"expires_at <= {NOW} AND state <> 'running'",
    order="expires_at",
    size=EXPIRED_AT_ONCE,
    changes=f"""
        changed AS (DELETE FROM jobgroups_job WHERE {IN_CHUNK} RETURNING *),
        counted AS ({entries_for("changed", cancelled="count(*)")}),
        {endings.of_deleted("changed", "'expired'")},
        {recording.of_unstarted("changed", AttemptOutcome.EXPIRED)}
    """,
    on_refusal=partial(fail_undeletable, "has expired"),
)


PROMOTE = Sweep(
    purpose="promote job",
    table="jobgroups_job",
    condition=IS_DUE,
    order="run_after",
    size=2000,
    changes=f"""
        changed AS (
            UPDATE jobgroups_job AS job SET state = {DUE_STATE} WHERE {IN_CHUNK}
            RETURNING group_id, root_id
        ),
        counted AS ({entries_for("changed")})
    """,
)

# What the passing of time does to waiting jobs and their groups.
SWEEPS = (CANCEL_OVERDUE, EXPIRE, UNPARK, PROMOTE)

# Parts of the one query with which an idle worker looks ahead.
SWEEPS_WITH_ROWS = f"ARRAY [{', '.join(sweep.has_rows() for sweep in SWEEPS)}]"
SECONDS_TO_NEXT_JOB = f"""(
    SELECT date_part('epoch', run_after) - date_part('epoch', {NOW}) FROM jobgroups_job
    WHERE state = 'scheduled' AND run_after > {NOW} ORDER BY run_after LIMIT 1
)"""


def catch_up() -> None:
    """Promote and expire at once what a worker would have by now, for a test."""
    while True:
        [(have_rows,)] = database.execute(Prepared(f"SELECT {SWEEPS_WITH_ROWS}"), bounded())
        if not sum(sweep.apply(**recording.keeping()) for sweep in compress(SWEEPS, have_rows)):
            return


def promote_next(within: timedelta) -> bool:
    """Make the next scheduled job due, for a test. False if there is none."""
    early = replace(PROMOTE, condition=f"{IS_DUE} + %(within)s", size=1)
    return bool(early.apply(within=within))
