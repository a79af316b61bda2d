"""django-tasks-db with a lasting connection and no log line a task.

Its worker runs one task at a time and, when idle, polls at its default of once a second.
"""

from django.core.management import call_command
from django.db import transaction

from benchmarks.contenders import Contender
from benchmarks.tasks import no_op


class TasksDb(Contender):
    worker_command = ("django", "db_worker", "--no-startup-delay", "--verbosity=0")
    backlog = 1_000

    def install(self) -> None:
        call_command("migrate", "django_tasks_database", verbosity=0)

    def enqueue_each(self, numbers: range) -> None:
        for number in numbers:
            no_op.enqueue(number)

    def enqueue_many(self, numbers: range) -> None:
        # It has no bulk call; one transaction at least saves the commits.
        with transaction.atomic():
            self.enqueue_each(numbers)

    def unfinished(self) -> int:
        return self.count("django_tasks_database_dbtaskresult WHERE status <> 'SUCCESSFUL'")
