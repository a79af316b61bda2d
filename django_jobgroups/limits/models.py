"""A job's limit, pauses, overrides, and what has been spent of each rate."""

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db.models import (
    Table,
)
from django_jobgroups.limits.limit import Scope


class LimitColumns(models.Model):
    """A job's first ``Limit``, and any others as JSON. All are NULL without one."""

    limit_key = models.TextField(null=True, blank=True, db_collation="C")  # noqa: DJ001
    limit_concurrency = models.IntegerField(null=True, blank=True)
    limit_rate = models.TextField(null=True, blank=True)  # noqa: DJ001
    limit_ordered = models.BooleanField(null=True, blank=True)
    further_limits = models.TextField(null=True, blank=True)  # noqa: DJ001

    class Meta:
        abstract = True


class Control(Table):
    scope = models.TextField(db_collation="C")
    target = models.TextField(db_collation="C", help_text="A queue, a key or a job's name.")
    shown_as = models.TextField(null=True)  # noqa: DJ001  (a key without its secret)
    reason = models.TextField(db_default="")
    set_by = models.TextField(db_default="")
    set_at = models.DateTimeField(db_default=Now())

    class Meta(Table.Meta):
        abstract = True


class Pause(Control):
    until = models.DateTimeField(null=True)

    class Meta(Table.Meta):
        db_table = "jobgroups_pause"
        verbose_name = _("control")
        verbose_name_plural = _("pauses and limits")  # The admin's page goes by this name.
        permissions = [
            ("pause_jobs", "Can pause and resume jobs"),
            ("limit_jobs", "Can override limits"),
        ]
        indexes = [
            models.Index(name="jobgroups_pause_target", fields=["scope", "target"]),
            models.Index(name="jobgroups_pause_expiry", fields=["until"]),
        ]
        constraints = [
            # Each snooze adds a row, so that no worker waits for another transaction's.
            models.UniqueConstraint(
                name="jobgroups_pause_unique",
                fields=["scope", "target"],
                condition=~Q(scope=Scope.SNOOZE.value),
            )
        ]


class Override(Control):
    concurrency = models.IntegerField(null=True)
    rate = models.TextField(null=True)  # noqa: DJ001

    class Meta(Table.Meta):
        db_table = "jobgroups_override"
        constraints = [
            models.UniqueConstraint(name="jobgroups_override_unique", fields=["scope", "target"])
        ]


class KeyBucket(Table):
    """The starts that the rate of a key or a queue has yet to make up for."""

    key = models.TextField(primary_key=True)
    spent = models.FloatField()
    spent_at = models.DateTimeField()
    until = models.DateTimeField()

    class Meta(Table.Meta):
        db_table = "jobgroups_key_bucket"
        indexes = [models.Index(name="jobgroups_key_bucket_expiry", fields=["until"])]


class Reservation(Table):
    """One place at a gate that is kept for a job, which needs other busy gates too."""

    gate = models.TextField(primary_key=True)
    job_id = models.BigIntegerField()
    until = models.DateTimeField()

    class Meta(Table.Meta):
        db_table = "jobgroups_reservation"
