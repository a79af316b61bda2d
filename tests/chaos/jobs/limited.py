"""The jobs that carry keys."""

import time
from datetime import timedelta
from random import Random

from django.db import connection

from django_jobgroups import Limit, PermanentError, Snooze, current_job
from tests.chaos import tenants
from tests.chaos.jobs.members import WRITE_EFFECT, Work
from tests.chaos.models import NO_GROUP, Run


def limit_of(kind: str, number: int) -> Limit:
    key = f"{kind}:{number}"
    return {
        "turns": Limit(key),
        "tenant": Limit(key, concurrency=2),
        "quota": Limit(key, rate="10/s"),
        "ordered": Limit(key, ordered=True),
        # With one slot, the next claim cannot have missed the commit of a snooze.
        "snoozing": Limit(key, concurrency=1),
    }[kind]


SHARED_PLACES = Limit("shared:places", concurrency=3, shared=True)
SHARED_QUOTA = Limit("shared:quota", rate="40/2s", shared=True)
FURTHER_LIMITS = [[], [], [], [SHARED_PLACES], [SHARED_QUOTA], [SHARED_QUOTA, SHARED_PLACES]]


class Call(Work):
    """It runs in or outside a group. It has no offspring, who could wait behind a later stage."""

    snoozes: bool = False

    def on_before(self) -> None:
        super().on_before()
        time.sleep(0.02)  # Long enough for a key's jobs to overlap.

    def perform(self) -> None:
        job, dice = current_job(), Random(self.path)
        errors = int(dice.random() < 0.1)
        # A failed member of an ended group would hold an ordered key for good.
        fails_once = dice.random() < 0.05 and job.group_id is None
        runs = Run.objects.filter(job_id=job.id)

        self.announce()
        with connection.cursor() as cursor:
            row = (self.path, self.lane, 0, job.attempt, errors + 1, job.id)
            cursor.execute(WRITE_EFFECT, (job.group_id or NO_GROUP, tenants.current(), *row))

        if self.snoozes and not runs.exclude(snoozed_until=None).exists():
            raise Snooze(timedelta(seconds=0.3), whole_key=True)
        if fails_once and not runs.filter(has_failed=True).exists():
            raise PermanentError
        if job.attempt <= errors:
            raise ValueError("A passing error.")


class LoneCall(Call):
    """Only a fault pauses this class."""
