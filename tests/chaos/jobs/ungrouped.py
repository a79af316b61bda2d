"""Jobs that are sent to one worker's own queue, by a fault or as a probe."""

import logging
import time
from datetime import timedelta
from pathlib import Path
from typing import Literal

from django import db

from django_jobgroups import Job, JobTimeout, current_job
from django_jobgroups.worker.subprocesses import kill_tree
from tests.chaos import journal
from tests.chaos.jobs import programs, session_state

logger = logging.getLogger(__name__)

# Longer than any fault waits for a job.
FOR_EVER_SECONDS = 60

# Other faults may cut an overrun short, but not this many in a row.
MOST_OVERRUNS = 4

Place = Literal["code", "query", "sleep"]


class Probe(Job):
    def perform(self) -> None:
        """That its row goes is the answer."""


class Keyed(Job):
    """For ``unique_key``. Unlike the members, it sets session state outside a transaction."""

    def perform(self) -> None:
        session_state.look_for_leftovers()
        session_state.leave(is_local=False)


class Linger(Job):
    """At its first start, it runs a program until it is released or cut short."""

    @staticmethod
    def release_file(job_id: int) -> Path:
        return journal.path_of(f"release-{job_id}")

    def perform(self) -> None:
        job_id = current_job().id
        programs.look_for_survivors()
        if programs.starters(job_id):
            return
        program = programs.start()
        while program.poll() is None and not self.release_file(job_id).exists():
            time.sleep(0.02)
        if program.returncode is None:
            kill_tree(program.pid)
            program.wait()


class Overrun(Job):
    """Its first attempt starts a program and then outlasts the timeout."""

    place: Place

    class Meta:
        timeout = timedelta(seconds=1)

    def perform(self) -> None:
        job = current_job()
        programs.look_for_survivors()
        if job.attempt > 1:
            journal.note("next attempt", job_id=job.id)
        elif len(programs.starters(job.id)) < MOST_OVERRUNS:
            journal.note("overrun", job_id=job.id, text=self.place)
            program = programs.start()
            try:
                self._overrun()
            except db.Error:
                kill_tree(program.pid)  # After an error of its own, a job has to clear up.
                raise

    def on_error(self, error: BaseException) -> None:
        if isinstance(error, JobTimeout):
            journal.note("timeout", job_id=current_job().id, text=self.place)

    def retry_delay(self, attempt: int) -> timedelta:
        return timedelta(0)

    def _overrun(self) -> None:
        match self.place:
            case "code":
                # The interruption will most likely land inside logging, with its lock held.
                deadline = time.monotonic() + FOR_EVER_SECONDS
                while time.monotonic() < deadline:
                    logger.info("Another row.")
            case "query":
                with db.connection.cursor() as cursor:
                    cursor.execute("SELECT pg_sleep(%s)", [FOR_EVER_SECONDS])
            case "sleep":
                time.sleep(FOR_EVER_SECONDS)
