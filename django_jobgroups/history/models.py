"""What has happened to jobs: their attempts, and the figures that are summed from those."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db.models import MomentField, Table
from django_jobgroups.history.outcomes import AttemptOutcome


class JobAttempt(Table):
    """An attempt that has ended, or a job that was cancelled or expired before one began."""

    Outcome = AttemptOutcome

    job_id = models.BigIntegerField()
    group_id = models.BigIntegerField(null=True, blank=True)
    enqueued_at = models.DateTimeField()
    due_at = MomentField()
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField()
    attempt = models.IntegerField()
    name = models.TextField()
    queue = models.TextField()
    outcome = models.TextField(choices=Outcome)
    worker = models.TextField(blank=True, help_text="The host and the process id.")
    error_type = models.TextField(blank=True)
    traceback = models.TextField(blank=True)
    arguments = models.TextField(null=True, blank=True)  # noqa: DJ001

    class Meta(Table.Meta):
        db_table = "jobgroups_attempt"
        verbose_name = _("attempt")
        verbose_name_plural = _("history")  # The admin's page goes by this name.
        default_permissions = ("view",)
        indexes = [
            models.Index(name="jobgroups_attempt_job", fields=["job_id"]),
            models.Index(name="jobgroups_attempt_time", fields=["finished_at"]),
            models.Index(
                name="jobgroups_attempt_group",
                fields=["group_id"],
                condition=Q(group_id__isnull=False),
            ),
            models.Index(
                name="jobgroups_attempt_trouble",
                fields=["id"],
                condition=~Q(outcome="succeeded"),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.job_id}, attempt {self.attempt}"


class Tally(Table):
    """Some attempts that are alike, until they are added to the metrics."""

    finished_at = models.DateTimeField()
    name = models.TextField()
    queue = models.TextField()
    outcome = models.TextField()
    attempts = models.IntegerField()
    # The sums of their times in seconds, and the buckets that these fall in.
    run = models.FloatField(null=True)
    wait = models.FloatField(null=True)
    run_bucket = models.SmallIntegerField(null=True)
    wait_bucket = models.SmallIntegerField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_tally"


class Metric(Table):
    """The figures of one job name and queue, for ``span`` seconds from ``start``."""

    span = models.IntegerField()
    start = models.DateTimeField()
    name = models.TextField()
    queue = models.TextField()
    figures = models.JSONField()

    class Meta(Table.Meta):
        db_table = "jobgroups_metric"
        constraints = [
            models.UniqueConstraint(
                name="jobgroups_metric_unique", fields=["span", "start", "name", "queue"]
            )
        ]
