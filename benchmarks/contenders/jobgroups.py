"""This project: `jobworker` with default flags and settings, and backlogs in a group."""

from django.core.management import call_command

from benchmarks.contenders import Contender
from benchmarks.jobs import NoOp, Sleep, started_workers
from benchmarks.tasks import no_op
from django_jobgroups.models import JobGroup, JobRecord

AS_TASK_BACKEND = {"TASKS": {"default": {"BACKEND": "django_jobgroups.backend.JobGroupsBackend"}}}


class JobGroups(Contender):
    worker_command = ("django", "jobworker")
    backlog = 100_000

    def install(self) -> None:
        call_command("migrate", run_syncdb=True, verbosity=0)
        self.awaited_group: JobGroup | None = None

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            NoOp(number=number).enqueue()
        self.awaited_group = None

    def enqueue_tasks(self, numbers: range) -> None:
        for number in numbers:
            no_op.enqueue(number)

    def enqueue_many(self, numbers: range) -> None:
        with JobGroup.objects.open() as group:
            group.enqueue_many(NoOp(number=number) for number in numbers)
        self.awaited_group = group

    def enqueue_with_callback(self, numbers: range, callback: int) -> None:
        with JobGroup.objects.open(on_completion_job=NoOp(number=callback)) as group:
            group.enqueue_many(NoOp(number=number) for number in numbers)
        self.awaited_group = None

    def unfinished(self) -> int:
        return JobRecord.objects.count()

    def finished(self) -> bool:
        # A group's state is cheap to read, and true even while other jobs stay behind.
        if self.awaited_group:
            return has_state(self.awaited_group, "completed")
        return super().finished()

    def workers_are_up(self, count: int) -> bool:
        return started_workers() >= count

    def prepare_to_drain(self) -> None:
        """Leave the statistics stale, as they are after any large enqueue."""


def has_state(group: JobGroup, state: str) -> bool:
    group.refresh_from_db()
    return group.state == state


def sleeping_group(numbers: range, seconds: float) -> JobGroup:
    with JobGroup.objects.open() as group:
        group.enqueue_many(Sleep(number=number, seconds=seconds) for number in numbers)
    return group
