"""The small tables beside a job's row: its result, ending, progress, checkpoint and receipt."""

from dataclasses import dataclass
from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from django_jobgroups.db.models import (
    MomentField,
    Table,
    loose_group_key,
)
from django_jobgroups.job import origin


class StoredJob(Table):
    """The columns that a job's kept result takes over from it."""

    name = models.TextField()
    # Bytewise order makes the claim's index cheaper to search.
    queue = models.TextField(db_collation="C")
    priority = models.SmallIntegerField()
    group = loose_group_key(null=True, blank=True)
    # JSON as text, because jsonb reorders keys and refuses NUL.
    arguments = models.TextField()
    run_after = MomentField()
    enqueued_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True, blank=True)
    attempts = models.IntegerField(db_default=0, help_text="Attempts that ended in an error.")
    # The latest attempts that raised: type, traceback, message, worker_id and started_at of each.
    errors = models.JSONField(null=True, blank=True)
    worker_id = models.BigIntegerField(null=True, blank=True)

    class Meta(Table.Meta):
        abstract = True


class Result(StoredJob):
    """A ``keep_result`` job that has succeeded."""

    id = models.BigIntegerField(primary_key=True)
    value = models.TextField()
    metadata = models.TextField(db_default="")
    finished_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        db_table = "jobgroups_result"
        indexes = [
            models.Index(
                name="jobgroups_result_group",
                fields=["group", "id"],
                condition=Q(group__isnull=False),
            ),
            models.Index(
                name="jobgroups_result_expiry",
                fields=["finished_at"],
                condition=Q(group__isnull=True),
            ),
        ]

    def load(self) -> Any:
        return origin.load_result(self.name, self.value, self.metadata)


class Ending(Table):
    """How a job has ended whose row went without a success. It is kept for ``KEEP_FINISHED``."""

    job_id = models.BigIntegerField(primary_key=True)
    enqueued_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_default=Now())
    state = models.TextField()  # Failed, cancelled or expired.
    task_token = models.TextField(null=True)  # noqa: DJ001
    message = models.TextField(null=True)  # noqa: DJ001
    job = models.JSONField(null=True)  # Its row, if it is a task that ``discard_on`` has ended.

    class Meta(Table.Meta):
        db_table = "jobgroups_ending"
        indexes = [models.Index(name="jobgroups_ending_expiry", fields=["ended_at"])]


class ProgressReport(Table):
    job_id = models.BigIntegerField(primary_key=True)
    done = models.BigIntegerField()
    total = models.BigIntegerField(null=True)
    message = models.TextField()

    class Meta(Table.Meta):
        db_table = "jobgroups_progress"


class Checkpoint(Table):
    job_id = models.BigIntegerField(primary_key=True)
    value = models.TextField()
    # How far the job had got at its last crash, and how many crashes have found it further on.
    value_at_crash = models.TextField(null=True)  # noqa: DJ001
    crashes = models.IntegerField(db_default=0)

    class Meta(Table.Meta):
        db_table = "jobgroups_checkpoint"


class Receipt(Table):
    """An atomic job has committed under this claim or, if the receipt is void, never will."""

    pk = models.CompositePrimaryKey("job_id", "claim")
    job_id = models.BigIntegerField()
    claim = models.IntegerField()
    result = models.TextField(null=True)  # noqa: DJ001
    voided_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_receipt"


@dataclass(frozen=True)
class JobProgress:
    done: int
    total: int | None
    message: str
