"""The small tables behind jobs and groups."""

from typing import Any

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_jobgroups import origin
from django_jobgroups.models.base import (
    LimitColumns,
    MomentField,
    StoredJob,
    Table,
    loose_group_key,
)
from django_jobgroups.store.types import LinkState


class LedgerEntry(Table):
    """A change to a group. Its progress is the sum of its entries."""

    group = loose_group_key()
    root = loose_group_key(null=True)  # Only while the counts have yet to be passed up.
    settled = models.BooleanField(db_default=False)
    added = models.BigIntegerField(db_default=0)
    succeeded = models.BigIntegerField(db_default=0)
    failed = models.BigIntegerField(db_default=0)
    cancelled = models.BigIntegerField(db_default=0)
    first_success_at = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_ledger"
        indexes = [
            models.Index(name="jobgroups_ledger_group", fields=["group"]),
            models.Index(
                name="jobgroups_ledger_unsettled", fields=["group"], condition=Q(settled=False)
            ),
            models.Index(
                name="jobgroups_ledger_root", fields=["root"], condition=Q(root__isnull=False)
            ),
        ]


class Stage(Table):
    """``later`` was created with ``after=[earlier]``."""

    earlier = models.ForeignKey("JobGroup", models.CASCADE, related_name="links_to_later")
    later = models.ForeignKey("JobGroup", models.CASCADE, related_name="links_to_earlier")
    state = models.TextField(db_default=LinkState.UNCHECKED.value, db_collation="C")

    class Meta(Table.Meta):
        db_table = "jobgroups_stage"
        indexes = [models.Index(name="jobgroups_stage_state", fields=["later", "state", "earlier"])]


class Callback(Table, LimitColumns):
    """A serialised job, to be enqueued if its group ends in the state ``event``."""

    group = models.ForeignKey("JobGroup", models.CASCADE, related_name="callbacks")
    event = models.TextField()
    name = models.TextField()
    queue = models.TextField()
    priority = models.SmallIntegerField()
    arguments = models.TextField()
    metadata = models.TextField()
    run_at = MomentField(null=True)
    delay = models.FloatField()
    expires_after = models.FloatField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_callback"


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


class Worker(Table):
    """One worker process. Its supervisor renews the row; once it is gone, its jobs are orphans."""

    host = models.TextField()
    pid = models.IntegerField(help_text="The supervisor's process id.")
    queues = models.JSONField(help_text="Empty for all queues.")
    threads = models.IntegerField()
    started_at = models.DateTimeField(db_default=Now())
    heartbeat_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField()

    class Meta(Table.Meta):
        db_table = "jobgroups_worker"
        verbose_name = _("worker")
        verbose_name_plural = _("queues and workers")  # The admin's overview goes by this name.


class Bucket(Table):
    """The starts that a rate-limited queue has saved up."""

    queue = models.TextField(primary_key=True)
    tokens = models.FloatField()
    filled_at = models.DateTimeField()

    class Meta(Table.Meta):
        db_table = "jobgroups_bucket"
