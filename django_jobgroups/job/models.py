"""A job's row, from enqueueing until it succeeds or is deleted."""

from typing import Any, ClassVar

from django.db import models
from django.db.models import F, ProtectedError, Q
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _

from django_jobgroups.db import database, encoding
from django_jobgroups.db.models import (
    MomentField,
    PinnedQuerySet,
    Table,
    alters_data,
    loose_group_key,
)
from django_jobgroups.db.sql import Query
from django_jobgroups.groups import retrying
from django_jobgroups.groups.settler import settle_on_commit
from django_jobgroups.history.models import JobAttempt
from django_jobgroups.job import actions, tokens
from django_jobgroups.job.eligibility import FURTHER_KEYS, GATES_HASH, JobState
from django_jobgroups.job.rows import enqueuing_job
from django_jobgroups.job.tables import JobProgress, ProgressReport, Result, StoredJob
from django_jobgroups.limits.models import LimitColumns
from django_jobgroups.utils import validation


class JobRecordQuerySet(PinnedQuerySet["JobRecord"]):
    @alters_data
    def retry(self) -> None:
        """Give the failed jobs their attempts again. Those of ended groups move to new groups."""
        retry_among(self.as_id_query())

    @alters_data
    def run_now(self) -> int:
        """Make the scheduled jobs due, and return their number."""
        return actions.run_now(self.as_id_query())

    @alters_data
    def cancel(self) -> int:
        """Discard the waiting jobs and stop the running ones but the caller. Return how many."""
        caller = enqueuing_job.get()
        return (self.exclude(pk=caller.id) if caller else self)._cancel()

    def delete(self) -> tuple[int, dict[str, int]]:
        """Delete the jobs, which their groups count as cancelled. Refused if one is running."""
        with database.own_transaction():
            self._refuse_running()
            settle_on_commit(self._group_ids())
            count = actions.delete(self.as_id_query())
            self._refuse_running()  # One may have been claimed meanwhile.
        return count, {self.model._meta.label: count}

    cancel.queryset_only = delete.queryset_only = True  # type: ignore[attr-defined]

    def _cancel(self) -> int:
        with database.own_transaction():
            settle_on_commit(self._group_ids())
            return actions.cancel(self.as_id_query())

    def _group_ids(self) -> set[int]:
        return set(self.exclude(group=None).order_by().values_list("group", flat=True).distinct())

    def _refuse_running(self) -> None:
        if running := self.filter(state=JobRecord.State.RUNNING).only("name").first():
            raise ProtectedError(f"Job {running.pk} is running and cannot be deleted.", {running})


def retry_among(selection: Query, top_id: int | None = None) -> int | None:
    """Return the id of the successor of the group ``top_id``, if the jobs move to one."""
    with database.own_transaction():
        retried = retrying.retry(selection, top_id)
        settle_on_commit(retried.group_ids)
    return retried.successors.get(top_id or 0)


JobRecordManager = models.Manager.from_queryset(JobRecordQuerySet)


class JobRecord(StoredJob, LimitColumns):
    State = JobState

    state = models.TextField(choices=State, db_collation="C")
    ended_group = loose_group_key(null=True, blank=True)
    # The top of its group's tree. Jobs that are enqueued into a root itself leave it empty.
    root = loose_group_key(null=True, blank=True)
    outlasts_cancel = models.BooleanField(db_default=False)  # True of a cancellation job.
    is_cancelled = models.BooleanField(db_default=False)  # Its worker has yet to stop it.
    expires_at = MomentField(null=True, blank=True)  # Cleared once it has started.
    metadata = models.TextField(blank=True)
    # Cleared when an attempt ends: a job that has started no longer stands in for new ones.
    unique_key = models.TextField(null=True, blank=True)  # noqa: DJ001
    claim = models.IntegerField(db_default=0)
    failed_at = models.DateTimeField(null=True, blank=True)
    error_type = models.TextField(db_default="", blank=True)
    last_error = models.TextField(db_default="", blank=True)
    crashes = models.SmallIntegerField(db_default=0)
    # Lost connections and conflicts in a row, which use no attempt.
    free_retries = models.SmallIntegerField(db_default=0)
    quarantined = models.BooleanField(db_default=False)
    # Out of the claims' way while its class is paused.
    parked = models.BooleanField(db_default=False)
    group_has_limit = models.BooleanField(db_default=False)  # It has a max_concurrency.
    interruption = models.TextField(db_default="", blank=True)
    unknown_since = models.DateTimeField(null=True, blank=True)

    editable_fields = ("queue", "priority")

    objects: ClassVar["JobRecordManager[JobRecord]"] = JobRecordManager()

    class Meta(Table.Meta):
        db_table = "jobgroups_job"
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        default_permissions = ("view", "delete")
        permissions = [
            ("retry_jobrecord", "Can retry failed job"),
            ("run_now_jobrecord", "Can run scheduled job now"),
            ("cancel_jobrecord", "Can cancel job"),
        ]
        indexes = [
            models.Index(
                *("quarantined", "queue", "priority", Coalesce("root", "group", 0)),
                *(RawSQL(GATES_HASH, ()), "id"),
                name="jobgroups_job_lanes_by_tree",
                condition=Q(state="ready", parked=False, limit_key__isnull=True),
            ),
            models.Index(
                *("quarantined", "queue", "priority", "limit_key", RawSQL(GATES_HASH, ()), "id"),
                name="jobgroups_job_lanes_by_key",
                condition=Q(state="ready", parked=False, limit_key__isnull=False),
            ),
            models.Index(
                *("limit_key", F("id") + 0),
                name="jobgroups_job_key_order",
                condition=Q(limit_key__isnull=False),
            ),
            models.Index(
                name="jobgroups_job_key_running",
                fields=["limit_key", "worker_id"],
                condition=Q(state="running", limit_key__isnull=False),
            ),
            *(
                models.Index(
                    RawSQL(key, ()),
                    name=f"jobgroups_job_key_{number}_running",
                    condition=Q(state="running", further_limits__isnull=False),
                )
                for number, key in enumerate(FURTHER_KEYS, 2)
            ),
            models.Index(
                name="jobgroups_job_parked", fields=["name", "id"], condition=Q(parked=True)
            ),
            # With a plain id in it, stale statistics could send lookups by id through this index.
            models.Index(
                "state", "group", F("priority").desc(), F("id") + 0, name="jobgroups_job_members"
            ),
            models.Index(
                name="jobgroups_job_scheduled", fields=["run_after"], condition=Q(state="scheduled")
            ),
            models.Index(
                name="jobgroups_job_expiry",
                fields=["expires_at"],
                condition=Q(expires_at__isnull=False),
            ),
            models.Index(
                name="jobgroups_job_key",
                fields=["unique_key"],
                condition=Q(unique_key__isnull=False),
            ),
            models.Index(
                name="jobgroups_job_callback",
                fields=["ended_group"],
                condition=Q(ended_group__isnull=False),
            ),
        ]
        constraints = [
            # Only among jobs that were never claimed, so that handing one back cannot conflict.
            models.UniqueConstraint(
                name="jobgroups_job_unique",
                fields=["unique_key", "name"],
                condition=Q(unique_key__isnull=False, claim=0),
            )
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"

    def save(self, **options: Any) -> None:
        validation.check_queue("queue", self.queue)
        encoding.check("queue", self.queue)
        validation.check_priority("priority", self.priority)
        super().save(**options)

    @alters_data
    def retry(self) -> None:
        """If the job has failed, give it all its attempts again."""
        self._as_queryset().retry()
        self._refresh_after_change()

    @alters_data
    def run_now(self) -> None:
        """If the job is scheduled for later, make it due."""
        self._as_queryset().run_now()
        self._refresh_after_change()

    @alters_data
    def cancel(self) -> bool:
        """Discard the job if it waits, or stop it if it runs. Return whether it did either."""
        has_changed = bool(self._as_queryset()._cancel())
        if (caller := enqueuing_job.get()) and caller.id == self.pk:
            caller.notes.is_cancelled = True  # Its worker cannot see into its transaction.
        self._refresh_after_change()
        return has_changed

    @property
    def token(self) -> str:
        """Text that cannot be guessed, for ``status()``."""
        return tokens.token_for(tokens.JOB, self.pk, self.enqueued_at)

    @property
    def progress(self) -> JobProgress | None:
        """What the job has last reported, read anew each time. None once the job is gone."""
        reports = ProgressReport.objects.filter(pk__in=self._as_queryset().values("pk"))
        found = reports.values_list("done", "total", "message")
        return next((JobProgress(*report) for report in found), None)

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        return self._as_queryset().delete()

    def history(self) -> models.QuerySet[JobAttempt]:
        """Its attempts that have ended, oldest first. They outlast the job."""
        return JobAttempt.objects.filter(job_id=self.pk).order_by("pk")

    def result(self) -> Any:
        """The return value of a ``keep_result`` job; ``LookupError`` until it has succeeded."""
        if kept := Result.objects.filter(pk=self.pk).first():
            return kept.load()
        raise LookupError(f"Job {self.pk} has no kept result.")

    def _as_queryset(self) -> JobRecordQuerySet:
        return JobRecord.objects.filter(pk=self.pk)
