"""The job queues that are compared. Each one's jobs call `tally.no_op` with their number."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import psycopg

CLASSES = {
    "jobgroups": "jobgroups:JobGroups",
    "pgqueuer": "pgqueuer:Pgqueuer",
    "pgqueuer coroutines": "pgqueuer:PgqueuerCoroutines",
    "pgqueuer with the ORM": "pgqueuer:PgqueuerWriting",
    "awa": "awa:Awa",
    "procrastinate": "procrastinate:Procrastinate",
    "django-tasks-db": "tasks_db:TasksDb",
    "dbos": "dbos:Dbos",
    "dbos partitions": "dbos:DbosPartitions",
    "celery": "celery:CeleryOnRedis",
}


@dataclass
class Contender(ABC):
    database: psycopg.Connection[Any]
    cleanup: ExitStack

    # What follows `python -m`.
    worker_command: ClassVar[Sequence[str]]
    # Enough no-op jobs for a few seconds of its worker's time.
    backlog: ClassVar[int]

    @abstractmethod
    def install(self) -> None:
        """Create its tables and connect its producer."""

    @abstractmethod
    def enqueue_each(self, numbers: range) -> None:
        """Enqueue with one call and one commit a job."""

    @abstractmethod
    def enqueue_many(self, numbers: range) -> None:
        """Enqueue in the fastest way it offers."""

    def enqueue_tasks(self, numbers: range) -> None:
        """Enqueue one by one through django.tasks, if it is a backend for that."""
        self.enqueue_each(numbers)

    def enqueue_with_callback(self, numbers: range, callback: int) -> None:
        """Enqueue jobs, and one more that runs once they have all finished."""
        raise NotImplementedError(f"{type(self).__name__} has no groups of jobs.")

    @abstractmethod
    def unfinished(self) -> int:
        """How many of its jobs have no committed success yet."""

    def finished(self) -> bool:
        return self.unfinished() == 0

    def workers_are_up(self, count: int) -> bool:
        # The warm-up job that follows proves it for one worker.
        return count == 1

    def prepare_to_drain(self) -> None:
        # A peer should not lose to a bad plan that autovacuum would soon have cured.
        filled = "SELECT relname FROM pg_stat_user_tables WHERE pg_relation_size(relid) > 0"
        for (table,) in self.database.execute(filled):
            self.database.execute(f"ANALYZE {table}")

    def count(self, rows: str) -> int:
        [(count,)] = self.database.execute(f"SELECT count(*) FROM {rows}")
        return int(count)


def load(name: str) -> type[Contender]:
    """Import one contender only, so that the others take none of a trial's memory."""
    contender: type[Contender] = resolve_name(f"{__name__}.{CLASSES[name]}")
    return contender
