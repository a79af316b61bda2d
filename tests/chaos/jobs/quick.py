"""Jobs that are claimed and finished in batches. Their evidence is a note and a kept result."""

from django_jobgroups import Job, current_job
from tests.chaos import journal, pulse
from tests.chaos.models import Deed


def note_start() -> None:
    journal.note("start", job_id=current_job().id, group_id=current_job().group_id)
    pulse.note_standstill()


class Quick(Job):
    number: int

    class Meta:
        keep_result = True

    def perform(self) -> int:
        note_start()
        return self.number


class AsyncQuick(Quick):
    async def perform(self) -> int:  # type: ignore[override]
        return super().perform()


class QuickWithInstance(Quick):
    deed: Deed

    def perform(self) -> int:
        # Not a start, whose bound does not cover the query that loads an argument.
        journal.note("ran", job_id=current_job().id)
        return self.number if self.deed.group_id == current_job().group_id else -1
