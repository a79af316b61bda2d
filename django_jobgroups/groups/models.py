"""A group of jobs. Its methods act on the database's state, never on the instance's."""

import logging
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from asgiref.sync import sync_to_async
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from django_jobgroups import signals
from django_jobgroups.carriers import carrying
from django_jobgroups.db import database, encoding
from django_jobgroups.db.models import Table, alters_data, loose_group_key
from django_jobgroups.db.transactions import TransactionLost
from django_jobgroups.groups import changes
from django_jobgroups.groups.conditions import GroupState
from django_jobgroups.groups.queryset import JobGroupManager, JobGroupQuerySet
from django_jobgroups.groups.settler import settle_on_commit
from django_jobgroups.groups.tables import Progress
from django_jobgroups.history.models import JobAttempt
from django_jobgroups.job import enqueueing, origin, results, tokens
from django_jobgroups.job.enqueueing import EnqueueOptions
from django_jobgroups.job.models import JobRecord, JobRecordQuerySet, retry_among
from django_jobgroups.job.rows import enqueuing_job
from django_jobgroups.utils.logs import logger

if TYPE_CHECKING:
    from django_jobgroups.job.base import Job


class JobGroup(Table):
    State = GroupState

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
    cancel_at = models.DateTimeField(_("deadline"), null=True, blank=True)

    parent = loose_group_key(null=True, blank=True)
    path = models.TextField(db_default="", blank=True, db_collation="C")
    # These two are settling's notes: a copy of the ancestors' blocks, and a sum of the failures.
    blocked_above = models.BooleanField(db_default=False)
    fails_parent = models.BooleanField(db_default=False)
    interrupts = models.BooleanField(db_default=False)  # Its cancel stops the running members.
    # While it waits, the jobs inside it hold no ordered key, since that would be a deadlock.
    yields_order = models.BooleanField(db_default=False)
    predecessor = loose_group_key(null=True, blank=True)  # Whose failed jobs it took over.
    # What carriers noted where it was created, such as the tenant.
    metadata = models.TextField(db_default="", editable=False)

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
        indexes = [
            models.Index(name="jobgroups_group_path", fields=["path"], condition=~Q(path="")),
            models.Index(
                *("parent", "state", "blocked_above", F("id") + 0),
                name="jobgroups_group_children",
                condition=Q(parent__isnull=False),
            ),
            models.Index(
                "parent",
                F("id") + 0,
                name="jobgroups_group_failing",
                condition=Q(fails_parent=True),
            ),
            models.Index(
                name="jobgroups_group_successors",
                fields=["predecessor"],
                condition=Q(predecessor__isnull=False),
            ),
            models.Index(
                name="jobgroups_group_deadline",
                fields=["cancel_at"],
                condition=Q(state="active", cancel_at__isnull=False),
            ),
            models.Index(
                name="jobgroups_group_yielding",
                fields=["waiting"],
                condition=Q(yields_order=True, waiting=True),
            ),
        ]
        constraints = [
            # This makes ending a key update. Without it, FOR KEY SHARE can return the row as it
            # was before the end, and let a member into an ended group.
            models.UniqueConstraint(name="jobgroups_group_end", fields=["id", "finished_at"])
        ]

    def __str__(self) -> str:
        return self.name or f"Group {self.pk}"

    @property
    def token(self) -> str:
        """Text that cannot be guessed, for ``status()``."""
        return tokens.token_for(tokens.GROUP, self._id, self.created_at)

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
        """Let the group complete. Return whether anything changed."""
        return self._follow_up(changes.mark_queueing_complete(self._id))

    @alters_data
    def block(self) -> bool:
        """Start no more members; running ones finish. Return whether anything changed."""
        return self._follow_up(changes.set_blocked(self._id, True), signals.group_blocked)

    @alters_data
    def unblock(self) -> bool:
        return self._follow_up(changes.set_blocked(self._id, False), signals.group_unblocked)

    @alters_data
    def cancel(self, reason: str = "", *, interrupt: bool = False) -> bool:
        """Discard the waiting members. Running ones finish or are interrupted; failed ones stay."""
        reason = encoding.escaped(str(reason))
        return self._follow_up(changes.cancel(self._id, reason, bool(interrupt)))

    @alters_data
    def retry_failed(self, *, among: JobRecordQuerySet | None = None) -> "JobGroup | None":
        """Retry the failed members. If the group has ended, return the new group they move to."""
        failures = self.failures()
        selection = (failures if among is None else failures.filter(pk__in=among)).as_id_query()
        successor_id = retry_among(selection, self._id)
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
        """The counts of the group's members, and of its descendants' members."""
        source: Any = self
        if not hasattr(source, "job_totals"):
            source = self._as_queryset().with_progress().get()
        counts = dict(
            zip(("total", "succeeded", "failed", "cancelled"), source.job_totals, strict=True)
        )
        return Progress(**counts, has_ended=source.finished_at is not None)

    def members(self) -> JobRecordQuerySet:
        """The members that wait, run or have failed."""
        # Naming the states lets the query use the index of members.
        return JobRecord.objects.filter(group=self._id, state__in=JobRecord.State.values)

    def failures(self) -> JobRecordQuerySet:
        """The failed members, and those of its descendants."""
        tree = self._as_queryset().with_descendants()
        return JobRecord.objects.filter(group__in=tree, state=JobRecord.State.FAILED).order_by("pk")

    def results(self, *, with_jobs: bool = False) -> Iterator[Any]:
        """What the ``keep_result`` members have returned, in the order they were enqueued."""
        for name, stored, arguments, metadata in results.of_group(self._id, bool(with_jobs)):
            value = origin.load_result(name, stored, metadata)
            yield (origin.load_job(name, arguments, metadata), value) if with_jobs else value

    def history(self) -> models.QuerySet[JobAttempt]:
        """The ended attempts of its members and its descendants' members, oldest first."""
        tree = self._as_queryset().with_descendants()
        return JobAttempt.objects.filter(group_id__in=tree).order_by("finished_at", "pk")

    def children(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(parent=self._id).order_by("pk")

    def earlier_stages(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(links_to_later__later=self._id)

    def later_stages(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(links_to_earlier__earlier=self._id)

    def wait(self, timeout: float | timedelta | None = None) -> bool:
        """Wait until the group has ended, and return False if the time runs out first."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        deadline = float("inf") if seconds is None else time.monotonic() + seconds
        if deadline == float("inf") and enqueuing_job.get():
            raise RuntimeError(
                "Inside a job, wait() needs a timeout: the group's members may need this very "
                "thread. Better give the group an on_completion_job, and let this job end."
            )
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
        vars(self).pop("job_totals", None)

    def _refresh_from_row(self, row: dict[str, Any]) -> None:
        super()._refresh_from_row(row)
        vars(self).pop("job_totals", None)

    @property
    def _id(self) -> int:
        if self.pk is None:
            raise ValueError("This group is not saved: use JobGroup.objects.create().")
        return int(self.pk)

    def _as_queryset(self) -> JobGroupQuerySet:
        return JobGroup.objects.filter(pk=self._id)

    def _note_opened(self, is_filled: bool) -> None:
        self.queueing_complete = True
        self._loaded = {**self._loaded, "queueing_complete": True}
        # Otherwise there is nothing to do before a member has finished.
        if not is_filled or self.waiting:
            settle_on_commit([self._id])
            database.on_commit(self._refresh_after_change)

    def _follow_up(
        self, row: changes.Changed, signal: signals.LifecycleSignal | None = None
    ) -> bool:
        if row is None:
            self._refresh_after_change()
            return False
        self._refresh_from_row(row)
        if signal:
            database.on_commit(partial(self._send, signal))
        settle_on_commit([self._id])
        database.on_commit(self._refresh_after_change)
        return True

    def _announce_end(self) -> None:
        label = f"Group {self.pk} {self.name!r}" if self.name else f"Group {self.pk}"
        level = logging.DEBUG if self.parent_id else logging.INFO
        if self.state == GroupState.COMPLETED:
            logger.log(level, "%s completed.", label)
            self._send(signals.group_completed)
        else:
            logger.log(level, "%s was cancelled; reason: %r.", label, self.cancel_reason)
            self._send(signals.group_cancelled)

    def _send(self, signal: signals.LifecycleSignal) -> None:
        if signal.receivers:
            try:
                with carrying.entered(self.metadata):
                    signal.notify(JobGroup, group=self)
            except TransactionLost:
                raise
            except Exception:
                logger.exception("A signal of group %d could not be sent.", self.pk)
