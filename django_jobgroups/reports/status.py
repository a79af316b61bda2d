"""Where groups stand, read with a few queries however many there are."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import (
    BooleanField,
    Exists,
    ExpressionWrapper,
    OuterRef,
    Q,
    Subquery,
    Sum,
    TextChoices,
)
from django.db.models.functions import Now
from django.db.models.lookups import IsNull
from django.utils.translation import gettext_lazy as _

from django_jobgroups.carriers import carrying
from django_jobgroups.db import database
from django_jobgroups.db.local_settings import INDEXES_ONLY
from django_jobgroups.db.models import OnRow
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry, Progress, Stage
from django_jobgroups.reports import inspection, states

# Over a shorter time, a rate would say more about batching than about the jobs.
MIN_SECONDS_FOR_RATE = 1
# The present rate reaches back at least this far.
RECENT_SUCCESSES, RECENT_SECONDS = 10, 3
STAGES_LOOKED_AT = 2000

# As subqueries for one row, which no plan can turn into a pass over all failed jobs.
_HAS_FAILING_CHILD = Exists(JobGroup.objects.filter(parent=OuterRef("pk"), fails_parent=True))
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
    | _HAS_FAILING_CHILD,
    BooleanField(),
)

# The planner takes this for so costly that it would spend seconds on compiling it.
_IS_HELD = OnRow(states.IS_HELD_BY_FAILURES, "top", states.GROUP_COLUMNS, BooleanField())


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
    successes: list[tuple[datetime, int]]  # In slices, by their first one's time, newest first.
    read_at: datetime
    has_failures: bool  # Such as its failure policy applies to.
    is_held_by_failures: bool
    doomed_by: JobGroup | None  # An earlier stage that is being cancelled.
    has_failing_child: bool = False

    @property
    def status(self) -> Status:
        if self.group.state != JobGroup.State.ACTIVE:
            return Status(self.group.state)
        if self.doomed_by:
            return Status.CANCELLING
        if self.group.blocked:
            return Status.BLOCKED
        if self.group.waiting or self.group.blocked_above:
            return Status.WAITING
        return Status.HELD_BY_FAILURES if self.is_held_by_failures else Status.ACTIVE

    @property
    def tenant(self) -> str:
        return carrying.tenant_in_stored(self.group.metadata) or ""

    @property
    def has_holding_failures(self) -> bool:
        return (
            self.group.state == JobGroup.State.ACTIVE
            and self.group.failure_policy == JobGroup.FailurePolicy.HOLD
            and self.has_failures
        )

    @property
    def rate(self) -> float | None:
        """Successes a second: lately while the group is under way, and overall once it is done."""
        if self.status not in (Status.ACTIVE, Status.COMPLETED):
            return None
        count, elapsed = 0, 0.0
        for first_at, successes in self.successes:
            count += successes
            elapsed = ((self.group.finished_at or self.read_at) - first_at).total_seconds()
            is_enough = count >= RECENT_SUCCESSES and elapsed >= RECENT_SECONDS
            if is_enough and not self.group.finished_at:
                break
        return (count - 1) / elapsed if count > 1 and elapsed >= MIN_SECONDS_FOR_RATE else None

    @property
    def seconds_left(self) -> float | None:
        # The stages after a failing child would be counted, and will not start.
        will_end = self.progress.pending and not self.has_failing_child
        return self.progress.pending / self.rate if self.rate and will_end else None


def glance_at(group_id: int) -> tuple[Snapshot, bool] | None:
    """In one query, a snapshot with no rate and no look at earlier stages, and if a job runs."""
    is_running = OnRow(states.HAS_RUNNING_JOBS, "top", states.GROUP_COLUMNS, BooleanField())
    for g in _annotated(JobGroup.objects.filter(pk=group_id).annotate(is_running=is_running)):
        snapshot = Snapshot(g, g.progress(), [], g.read_at, g.has_failures, g.is_held, None)
        return snapshot, g.is_running
    return None


def _annotated(groups: Any) -> list[Any]:
    facts = {"read_at": Now(), "has_failures": _HAS_FAILURES, "is_held": _IS_HELD}
    with database.orm_queries_under(INDEXES_ONLY):
        return list(groups.with_progress().annotate(**facts))


def snapshots(groups: JobGroupQuerySet) -> list[Snapshot]:
    found = _annotated(groups.annotate(has_failing_child=_HAS_FAILING_CHILD))
    entries = LedgerEntry.objects.filter(group__in=[group.pk for group in found], succeeded__gt=0)
    successes = defaultdict[int, list[Any]](list)
    for group_id, *entry in entries.order_by("-first_success_at").values_list(
        "group", "first_success_at", "succeeded"
    ):
        successes[group_id].append(tuple(entry))
    doomed = _doomed([g.pk for g in found if g.waiting and g.state == JobGroup.State.ACTIVE])
    return [
        Snapshot(
            g,
            g.progress(),
            successes[g.pk],
            g.read_at,
            g.has_failures,
            g.is_held,
            doomed.get(g.pk),
            g.has_failing_child,
        )
        for g in found
    ]


def _doomed(waiting_ids: list[int]) -> dict[int, JobGroup]:
    """The groups that come after a stage which is being cancelled, each with that stage."""
    if not waiting_ids:
        return {}
    earlier = inspection.linked_groups(waiting_ids, "earlier", STAGES_LOOKED_AT)
    cancelling = JobGroup.objects.filter(pk__in=earlier, state=JobGroup.State.CANCELLING)
    return {
        later_id: stage
        for stage in cancelling[:10]
        for later_id in inspection.linked_groups([stage.pk], "later", STAGES_LOOKED_AT)
        if later_id in waiting_ids
    }


def having_status(status: str, among: JobGroupQuerySet | None = None) -> Q:
    """A filter for the groups that are shown with this status. ``among`` narrows the search."""
    is_open = Q(state=JobGroup.State.ACTIVE, blocked=False)
    is_waiting = Q(waiting=True) | Q(blocked_above=True)
    match status:
        case Status.BLOCKED:
            return Q(state=JobGroup.State.ACTIVE, blocked=True) & ~_being_doomed()
        case Status.WAITING:
            return is_open & is_waiting & ~_being_doomed()
        case Status.CANCELLING:
            return Q(state=JobGroup.State.CANCELLING) | _being_doomed()
        case Status.ACTIVE | Status.HELD_BY_FAILURES:
            groups = JobGroup.objects.all() if among is None else among
            held = groups.filter(is_open, ~is_waiting, _IS_HELD).order_by()
            with database.orm_queries_under(INDEXES_ONLY):
                is_held = Q(pk__in=list(held.values_list("pk", flat=True)))
            return is_open & ~is_waiting & (~is_held if status == Status.ACTIVE else is_held)
    return Q(state=status)


def _being_doomed() -> Q:
    """A filter for the groups that come after a stage which is being cancelled."""
    links = Stage.objects.filter(earlier__state=JobGroup.State.CANCELLING)
    later = inspection.linked_groups(set(links.values_list("later", flat=True)), "later")
    return Q(pk__in=later, state=JobGroup.State.ACTIVE, waiting=True)


def having_failures() -> Q:
    totals = LedgerEntry.objects.values("group").annotate(failures=Sum("failed"))
    return Q(pk__in=totals.filter(failures__gt=0).values("group"))
