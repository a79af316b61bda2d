"""The jobs that are scheduled, debounced or not to be repeated."""

import time

from django_jobgroups import Job, current_job
from tests.chaos import journal
from tests.chaos.models import Mark


class Tick(Job):
    entry: str

    class Meta:
        atomic = True

    def perform(self) -> None:
        time.sleep(0.1)
        Mark.objects.create(kind="tick", name=self.entry, number=current_job().id)


class Debounced(Job):
    key: str
    version: int

    class Meta:
        atomic = True

    def perform(self) -> None:
        Mark.objects.create(kind="version done", name=self.key, number=self.version)


class Once(Job):
    class Meta:
        at_most_once = keep_result = True

    def perform(self) -> None:
        journal.note("once", job_id=current_job().id)
        time.sleep(0.2)
