"""Moving scheduled jobs, which cost a claim nothing, into the ready index when they are due."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import compress
from typing import NamedTuple

from django_jobgroups.store import database, schedules
from django_jobgroups.store.database import NOW
from django_jobgroups.store.eligibility import DUE_STATE, IS_DUE
from django_jobgroups.store.groups.ledger import entries_for
from django_jobgroups.store.history import recording
from django_jobgroups.store.jobs.expiring import EXPIRE
from django_jobgroups.store.jobs.parking import UNPARK
from django_jobgroups.store.local_settings import bounded
from django_jobgroups.store.prepared import Prepared
from django_jobgroups.store.sweeps import IN_CHUNK, Sweep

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

# What the passing of time does to waiting jobs.
SWEEPS = (EXPIRE, UNPARK, PROMOTE)

# One cheap query, so that an idle worker makes no other for all of these.
LOOK = Prepared(f"""
    SELECT ARRAY [{", ".join(sweep.has_rows() for sweep in SWEEPS)}], (
        SELECT date_part('epoch', run_after) - date_part('epoch', {NOW}) FROM jobgroups_job
        WHERE state = 'scheduled' AND run_after > {NOW} ORDER BY run_after LIMIT 1
    ), ({schedules.NEXT_DUE})
""")


class Outlook(NamedTuple):
    sweeps: Sequence[Sweep] = ()  # Those that have rows to change.
    # In seconds.
    to_next_job: float | None = None
    to_next_stored_schedule: float | None = None


def look() -> Outlook:
    [(have_rows, *seconds)] = database.execute(LOOK, bounded())
    return Outlook(list(compress(SWEEPS, have_rows)), *seconds)


def catch_up() -> None:
    """For tests: do at once what a worker would do by now."""
    while sum(sweep.apply(**recording.keeping()) for sweep in look().sweeps):
        pass


def promote_next(within: timedelta) -> bool:
    """For tests, which skip the wait for the next scheduled job. False if there is none."""
    early = replace(PROMOTE, condition=f"{IS_DUE} + %(within)s", size=1)
    return bool(early.apply(within=within))
