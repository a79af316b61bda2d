"""The jobs that last long enough to be cancelled, or to be hit by a fault half way."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from random import Random

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from django_jobgroups import Job, Snooze, current_job
from django_jobgroups.exceptions import Stopping
from tests.chaos import journal
from tests.chaos.jobs.members import Work
from tests.chaos.jobs.quick import note_start
from tests.chaos.models import Step

STEPS = 6
STUMBLES_AT = 2
SNOOZES_AT = 4
STEP_SECONDS = 0.15
DAWDLE_SECONDS = 1.5


@contextmanager
def noting_a_stop(place: str) -> Iterator[None]:
    try:
        yield
    except (Stopping, asyncio.CancelledError):
        journal.note("stopped", job_id=current_job().id, text=place)
        raise


class Dawdle(Work):
    """It is atomic, and waits in a query once it has written."""

    def fate(self, dice: Random) -> tuple[int, bool]:
        return 0, False

    def perform(self) -> None:
        with noting_a_stop("query"):
            super().perform()
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_sleep(%s)", [DAWDLE_SECONDS])


class Resume(Job):
    """It is not atomic, so only its checkpoints keep a step from being repeated."""

    class Meta:
        keep_result = True  # The audit's evidence of a success.

    def perform(self) -> None:
        note_start()
        first = self.first_step()
        with noting_a_stop("code"):
            for number in range(first, STEPS):
                time.sleep(STEP_SECONDS)
                self.take_step(number, first)

    def first_step(self) -> int:
        return int(current_job().checkpoint or 0)

    def take_step(self, number: int, first: int) -> None:
        job = current_job()
        job.raise_if_stopping()
        with transaction.atomic():
            Step.objects.create(
                group_id=job.group_id or 0, job_id=job.id, number=number, resumed_from=first
            )
            job.save_checkpoint(number + 1)
            if number == STUMBLES_AT and job.attempt == 1:
                raise ValueError("A passing error, which takes the checkpoint with it.")
        job.report_progress(number + 1, STEPS)
        if number + 1 == SNOOZES_AT:
            raise Snooze(timedelta(seconds=0.05))

    def retry_delay(self, attempt: int) -> timedelta:
        return timedelta(0)


class AsyncResume(Resume):
    async def perform(self) -> None:  # type: ignore[override]
        note_start()
        first = await sync_to_async(self.first_step)()
        with noting_a_stop("await"):
            for number in range(first, STEPS):
                await asyncio.sleep(STEP_SECONDS)
                await sync_to_async(self.take_step)(number, first)
