"""Moving scheduled jobs, which cost a claim nothing, into the ready index when they are due."""

from datetime import timedelta
from typing import NamedTuple

from django_jobgroups.store import database, schedules
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import DUE_STATE
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.history import recording
from django_jobgroups.store.jobs.expiring import EXPIRE
from django_jobgroups.store.jobs.parking import UNPARK
from django_jobgroups.store.local_settings import bounded
from django_jobgroups.store.wakeups import Topic, wake

CHUNK = 2000

PROMOTE = f"""
    WITH promoted AS (
        UPDATE jobgroups_job AS job SET state = {DUE_STATE}
        WHERE ctid = ANY (ARRAY (
            SELECT ctid FROM jobgroups_job
            WHERE state = 'scheduled' AND run_after <= {NOW} + %(ahead)s
            ORDER BY run_after LIMIT %(size)s FOR UPDATE SKIP LOCKED
        ))
        RETURNING group_id, root_id
    ),
    counted AS ({entries_for("promoted")})
    SELECT count(*), (
        SELECT extract(epoch FROM run_after - {NOW})::float FROM jobgroups_job
        WHERE state = 'scheduled' AND run_after > {NOW} ORDER BY run_after LIMIT 1
    )
    FROM promoted
"""


class Promotion(NamedTuple):
    moved: int
    # In seconds.
    to_next_job: float | None
    to_next_stored_schedule: float | None


def promote(ahead: timedelta = timedelta(0), size: int = CHUNK) -> Promotion:
    """Clear a chunk of expired jobs, and promote one of due and of no longer paused ones."""
    [(expired,)], [(unparked,)], [(count, next_due)], [(next_slot,)] = database.execute_all(
        [EXPIRE, UNPARK, PROMOTE, schedules.NEXT_DUE],
        bounded(),
        ahead=ahead,
        size=size,
        **recording.keeping(),
    )
    if moved := expired + unparked + count:
        wake(Topic.CLAIM)
    return Promotion(moved, next_due, next_slot)
