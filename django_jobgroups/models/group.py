"""A group of jobs. Its methods act on the database's state, never on the instance's."""

import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from asgiref.sync import sync_to_async
from django.db import models
from django.db.models.functions import Now
from django.dispatch import receiver
from django.utils.translation import gettext_lazy as _

from django_jobgroups import enqueueing, signals
from django_jobgroups.definition import registry
from django_jobgroups.enqueueing import EnqueueOptions
from django_jobgroups.models.base import Table, alters_data
from django_jobgroups.models.group_manager import JobGroupManager, JobGroupQuerySet
from django_jobgroups.models.job import JobRecord, JobRecordQuerySet, retry_members
from django_jobgroups.models.progress import COLUMN_BY_COUNT, Progress
from django_jobgroups.models.settling import group_ended, settle_on_commit
from django_jobgroups.store import database
from django_jobgroups.store.groups import changes
from django_jobgroups.store.jobs import results
from django_jobgroups.store.types import GroupState
from django_jobgroups.utils import validation
from django_jobgroups.utils.logs import logger

if TYPE_CHECKING:
    from django_jobgroups.job import Job


class JobGroup(Table):
    class State(models.TextChoices):
        ACTIVE = GroupState.ACTIVE.value, _("active")
        CANCELLING = GroupState.CANCELLING.value, _("cancelling")
        COMPLETED = GroupState.COMPLETED.value, _("completed")
        CANCELLED = GroupState.CANCELLED.value, _("cancelled")

    class FailurePolicy(models.TextChoices):
        HOLD = "hold", _("hold the group")
        CANCEL = "cancel", _("cancel the group")
        CONTINUE = "continue", _("complete with failures")

    name = models.TextField(_("name"), blank=True)
    key = models.TextField(_("key"), blank=True, db_index=True)
    state = models.TextField(_("state"), choices=State, default=State.ACTIVE.value)
    blocked = models.BooleanField(_("blocked"), default=False)
    waiting = models.BooleanField(_("waiting for earlier stages"), default=False)
    queueing_complete = models.BooleanField(_("queueing complete"), default=False)
    failure_policy = models.TextField(
        _("failure policy"), choices=FailurePolicy, default=FailurePolicy.HOLD.value
    )
    max_concurrency = models.IntegerField(_("maximum concurrency"), null=True, blank=True)
    cancel_reason = models.TextField(_("reason for cancelling"), blank=True)
    created_at = models.DateTimeField(_("created"), db_default=Now())
    finished_at = models.DateTimeField(_("ended"), null=True, blank=True)

    editable_fields = ("name", "key")

    objects: ClassVar["JobGroupManager[JobGroup]"] = JobGroupManager()

    class Meta(Table.Meta):
        db_table = "jobgroups_group"
        verbose_name = _("job group")
        verbose_name_plural = _("job groups")
        default_permissions = ("view", "delete")
        permissions = [
            ("block_jobgroup", "Can block job group"),
            ("unblock_jobgroup", "Can unblock job group"),
            ("cancel_jobgroup", "Can cancel job group"),
            ("retry_failed_jobgroup", "Can retry the failed jobs of job group"),
            ("discard_failed_jobgroup", "Can discard the failed jobs of job group"),
        ]
        constraints = [
            # This makes ending a key update. Without it, FOR KEY SHARE can return the row as it
            # was before the end, and let a member into an ended group.
            models.UniqueConstraint(name="jobgroups_group_end", fields=["id", "finished_at"])
        ]

    def __str__(self) -> str:
        return self.name or f"Group {self.pk}"

    def enqueue(self, job: "Job", /, **options: Unpack[EnqueueOptions]) -> JobRecord:
        return JobRecord.from_row(enqueueing.enqueue(job, self._id, **options))

    def enqueue_many(self, jobs: Iterable["Job"], /, **options: Unpack[EnqueueOptions]) -> int:
        return enqueueing.enqueue_into(self._id, jobs, options)

    async def aenqueue(self, job: "Job", /, **options: Unpack[EnqueueOptions]) -> JobRecord:
        return await sync_to_async(self.enqueue)(job, **options)

    async def aenqueue_many(
        self, jobs: Iterable["Job"], /, **options: Unpack[EnqueueOptions]
    ) -> int:
        return await sync_to_async(self.enqueue_many)(jobs, **options)

    @alters_data
    def mark_queueing_complete(self) -> bool:
        """Let the group complete. Like the next three, return whether anything changed."""
        return self._follow_up(changes.mark_queueing_complete(self._id))

    @alters_data
    def block(self) -> bool:
        """Start no more members. Running ones finish."""
        return self._follow_up(changes.set_blocked(self._id, True), signals.group_blocked)

    @alters_data
    def unblock(self) -> bool:
        return self._follow_up(changes.set_blocked(self._id, False), signals.group_unblocked)

    @alters_data
    def cancel(self, reason: str = "") -> bool:
        """Discard the waiting members. Running ones finish, and failed ones stay."""
        return self._follow_up(changes.cancel(self._id, validation.storable(str(reason))))

    @alters_data
    def retry_failed(self, *, among: JobRecordQuerySet | None = None) -> "JobGroup | None":
        """Retry the failed members. If the group has ended, return the new group they move to."""
        selection = (self.failures() if among is None else among).as_selection()
        with database.own_transaction():
            successor_id = retry_members(selection, self._id)
        self._refresh_after_change()
        return JobGroup.objects.filter(pk=successor_id).first() if successor_id else None

    @alters_data
    def discard_failed(self) -> int:
        """Delete the failed members, which then count as cancelled, and return their number."""
        count, _ = self.failures().delete()
        self._refresh_after_change()
        return count

    def delete(self, *args: Any, **kwargs: Any) -> tuple[int, dict[str, int]]:
        return JobGroup.objects.filter(pk=self._id).delete()

    def progress(self) -> Progress:
        loaded = hasattr(self, "total_jobs")
        source = self if loaded else JobGroup.objects.with_progress().get(pk=self._id)
        counts = {count: getattr(source, f"{count}_jobs") for count in COLUMN_BY_COUNT}
        return Progress(**counts, has_ended=source.finished_at is not None)

    def members(self) -> JobRecordQuerySet:
        """The members that wait, run or have failed."""
        # Naming the states lets the query use the index of members.
        return JobRecord.objects.filter(group=self._id, state__in=JobRecord.State.values)

    def failures(self) -> JobRecordQuerySet:
        failed = JobRecord.objects.filter(group=self._id, state=JobRecord.State.FAILED)
        return failed.order_by("pk")

    def results(self) -> Iterator[Any]:
        """What the ``keep_result`` members have returned, in the order they were enqueued."""
        for name, value in results.of_group(self._id):
            yield registry.load_result(name, value)

    def earlier_stages(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(links_to_later__later=self._id)

    def later_stages(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(links_to_earlier__earlier=self._id)

    def wait(self, timeout: float | timedelta | None = None) -> bool:
        """Wait until the group has ended, and return False if the time runs out first."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        pause = 0.005
        while True:
            try:
                self.refresh_from_db()
            except JobGroup.DoesNotExist:
                return True  # Only an ended group can be pruned or deleted.
            remaining = deadline - time.monotonic()
            if self.finished_at or remaining <= 0:
                return self.finished_at is not None
            time.sleep(min(pause, remaining))
            pause = min(pause * 1.2, 0.25)

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(*args, **kwargs)
        vars(self).pop("total_jobs", None)

    def _refresh_from_row(self, row: dict[str, Any]) -> None:
        super()._refresh_from_row(row)
        vars(self).pop("total_jobs", None)

    @property
    def _id(self) -> int:
        if self.pk is None:
            raise ValueError("This group is not saved: use JobGroup.objects.create().")
        return int(self.pk)

    def _follow_up(
        self, row: changes.Changed, signal: signals.LifecycleSignal | None = None
    ) -> bool:
        if row is None:
            self._refresh_after_change()
            return False
        self._refresh_from_row(row)
        if signal:
            database.on_commit(lambda: signal.notify(JobGroup, group=self))
        settle_on_commit([self._id])
        database.on_commit(self._refresh_after_change)
        return True


@receiver(group_ended)
def _announce_end(row: dict[str, Any], **kwargs: object) -> None:
    group = JobGroup.from_row(row)
    label = f"Group {group.pk} {group.name!r}" if group.name else f"Group {group.pk}"
    if group.state == JobGroup.State.COMPLETED:
        logger.info("%s completed.", label)
        signals.group_completed.notify(JobGroup, group=group)
    else:
        logger.info("%s was cancelled; reason: %r.", label, group.cancel_reason)
        signals.group_cancelled.notify(JobGroup, group=group)
