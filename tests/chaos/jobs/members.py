"""The jobs that the groups are made of."""

import logging
import os
import time
from dataclasses import replace
from datetime import timedelta
from random import Random

import psutil
from django.db import connection

from django_jobgroups import Job, PermanentError, current_job
from django_jobgroups.models import JobGroup
from tests.chaos import tenants
from tests.chaos.jobs import session_state
from tests.chaos.jobs.quick import note_start
from tests.chaos.models import NO_GROUP, Effect, Ending, Run

logger = logging.getLogger(__name__)

WRITE_EFFECT = """
    INSERT INTO chaos_effect (
        group_id, tenant, path, queue, job_id, enqueued, attempt, expected_attempt, at, crashes,
        claimed_at
    )
    SELECT %s, %s, %s, %s, own.id, %s, %s, %s, clock_timestamp(), crashes, started_at
    FROM (SELECT %s AS id) AS own LEFT JOIN jobgroups_job USING (id)
"""


class Doomed(Exception):
    pass


class Work(Job):
    """Its path, which begins with the seed, decides whether it fans out, stumbles or fails."""

    path: str
    lane: str

    class Meta:
        atomic = True
        max_attempts = 4

    def on_before(self) -> None:
        note_start()
        # Be here when the worker is presumed dead. With no transaction for the reaper to end,
        # nothing but its token stops the job.
        if psutil.Process(os.getppid()).status() == psutil.STATUS_STOPPED:
            time.sleep(0.5)

    def perform(self) -> None:
        job, dice = current_job(), Random(self.path)
        children, is_doomed = self.fate(dice)
        errors = dice.randint(1, 2) if dice.random() < 0.02 else 0

        self.announce()
        # The writes come before the errors, so that each error has something to roll back.
        if children:
            offspring = (replace(self, path=f"{self.path}.{n}") for n in range(children))
            JobGroup(pk=job.group_id).enqueue_many(offspring, queue=self.lane)
        expected_attempt = None if is_doomed else errors + 1
        with connection.cursor() as cursor:
            row = (self.path, self.lane, children, job.attempt, expected_attempt, job.id)
            cursor.execute(WRITE_EFFECT, (job.group_id, tenants.current(), *row))

        if is_doomed and not Run.objects.filter(job_id=job.id, has_failed=True).exists():
            raise dice.choice([Doomed, PermanentError])
        if job.attempt <= errors:
            raise ValueError("A passing error.")
        # Last, so that the worker's own statement is the next to run under the tenant's role.
        if dice.random() < 0.1:
            session_state.leave(is_local=dice.random() < 0.3)

    def on_after(self) -> None:
        tenants.switch_to("left behind")

    def fate(self, dice: Random) -> tuple[int, bool]:
        """The number of its offspring, and whether it fails until the operator retries it."""
        fans_out = self.path.count(".") < 2 and dice.random() < 0.08
        return dice.randint(2, 6) if fans_out else 0, dice.random() < 0.005

    def announce(self) -> None:
        logger.info("Working on <%s>.", self.path)
        session_state.look_for_leftovers()

    def retry_delay(self, attempt: int) -> timedelta:
        return timedelta(milliseconds=50 * (attempt - 1))


class SlowWork(Work):
    """Takes long enough for members to overlap."""

    def on_before(self) -> None:
        super().on_before()
        time.sleep(0.01)


class End(Job):
    state: str

    class Meta:
        atomic = True

    def perform(self) -> None:
        group_id = current_job().group_id or NO_GROUP
        tree = JobGroup.objects.filter(pk=group_id).with_descendants().values_list("pk", flat=True)
        effects_seen = Effect.objects.filter(group_id__in=list(tree)).count()
        Ending.objects.create(group_id=group_id, state=self.state, effects_seen=effects_seen)
