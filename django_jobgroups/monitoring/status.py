"""Where groups stand, read with one query however many there are."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import (
    BooleanField,
    Exists,
    ExpressionWrapper,
    F,
    Min,
    OuterRef,
    Q,
    Subquery,
    Sum,
    TextChoices,
)
from django.db.models.functions import Now
from django.db.models.lookups import IsNull
from django.utils.translation import gettext_lazy as _

from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry, Progress
from django_jobgroups.models.group_manager import JobGroupQuerySet

# Over a shorter time, a rate would say more about batching than about the jobs.
MIN_SECONDS_FOR_RATE = 1

# As subqueries for one row, which no plan can turn into a pass over all failed jobs.
_HAS_FAILURES = ExpressionWrapper(
    Q(
        IsNull(
            Subquery(
                JobRecord.objects.filter(state=JobRecord.State.FAILED, group=OuterRef("pk"))
                .order_by("-priority")
                .values("pk")[:1]
            ),
            False,
        )
    )
    | Exists(JobGroup.objects.filter(parent=OuterRef("pk"), fails_parent=True)),
    BooleanField(),
)


class Status(TextChoices):
    """A group's state, with the three ways in which an active one stands still told apart."""

    ACTIVE = "active", _("active")
    BLOCKED = "blocked", _("blocked")
    WAITING = "waiting", _("waiting")
    HELD_BY_FAILURES = "held", _("held by failures")
    CANCELLING = "cancelling", _("cancelling")
    COMPLETED = "completed", _("completed")
    CANCELLED = "cancelled", _("cancelled")


@dataclass(frozen=True)
class Snapshot:
    group: JobGroup
    progress: Progress
    first_success_at: datetime | None
    read_at: datetime
    has_failures: bool  # Such as its failure policy applies to.

    @property
    def status(self) -> Status:
        if self.group.state != JobGroup.State.ACTIVE:
            return Status(self.group.state)
        if self.group.blocked:
            return Status.BLOCKED
        if self.group.waiting or self.group.blocked_above:
            return Status.WAITING
        return Status.HELD_BY_FAILURES if self.is_held_by_failures else Status.ACTIVE

    @property
    def has_holding_failures(self) -> bool:
        return (
            self.group.state == JobGroup.State.ACTIVE
            and self.group.failure_policy == JobGroup.FailurePolicy.HOLD
            and self.has_failures
        )

    @property
    def is_held_by_failures(self) -> bool:
        """Whether failures are all that is left of the group's work."""
        is_drained = self.group.queueing_complete and not self.progress.pending
        return is_drained and self.has_holding_failures

    @property
    def rate(self) -> float | None:
        """Successes a second since the first, for a group that is under way or has completed."""
        if not self.first_success_at or self.status not in (Status.ACTIVE, Status.COMPLETED):
            return None
        elapsed = ((self.group.finished_at or self.read_at) - self.first_success_at).total_seconds()
        if elapsed < MIN_SECONDS_FOR_RATE or self.progress.succeeded < 2:
            return None
        return (self.progress.succeeded - 1) / elapsed

    @property
    def seconds_left(self) -> float | None:
        return self.progress.pending / self.rate if self.rate and self.progress.pending else None


def snapshots(groups: JobGroupQuerySet) -> list[Snapshot]:
    entries = LedgerEntry.objects.filter(group=OuterRef("pk")).values("group")
    first_success = Subquery(entries.annotate(at=Min("first_success_at")).values("at"))
    annotated: Any = groups.with_progress().annotate(
        first_success_at=first_success, read_at=Now(), has_failures=_HAS_FAILURES
    )
    return [
        Snapshot(group, group.progress(), group.first_success_at, group.read_at, group.has_failures)
        for group in annotated
    ]


def having_status(status: str) -> Q:
    """A filter for groups. Those that are blocked, waiting or held are active too."""
    active = Q(state=JobGroup.State.ACTIVE)
    if status == Status.BLOCKED:
        return active & Q(blocked=True)
    if status == Status.WAITING:
        return active & (Q(waiting=True) | Q(blocked_above=True))
    if status == Status.HELD_BY_FAILURES:
        totals = LedgerEntry.objects.values("group").annotate(
            failures=Sum("failed"), unfinished=Sum(F("added") - F("succeeded") - F("cancelled"))
        )
        only_failures = totals.filter(failures__gt=0, failures=F("unfinished")).values("group")
        return (
            active
            & Q(_HAS_FAILURES)
            & Q(
                failure_policy=JobGroup.FailurePolicy.HOLD,
                queueing_complete=True,
                pk__in=only_failures,
            )
        )
    return Q(state=status)


def having_failures() -> Q:
    totals = LedgerEntry.objects.values("group").annotate(failures=Sum("failed"))
    return Q(pk__in=totals.filter(failures__gt=0).values("group"))
