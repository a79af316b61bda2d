"""A group's relatives: its ancestors and children, and the stages before and after it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Count, Q, QuerySet
from django.db.models.functions import Length

from django_jobgroups.groups.conditions import LIVE_STATES, ids_in
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.models import JobGroup, JobRecord, Stage
from django_jobgroups.reports import inspection
from django_jobgroups.reports.status import Snapshot, having_status, snapshots

MAX_STAGES = 40
CHILDREN_LOOKED_AT = 200


def ancestors_of(group: JobGroup) -> list[JobGroup]:
    """The group's ancestors, from the root down."""
    ids = ids_in(group.path)
    return list(JobGroup.objects.filter(pk__in=ids).order_by("pk")) if ids else []


def children_by_state(group: JobGroup) -> dict[str, int]:
    counts = dict(group.children().order_by().values_list("state").annotate(groups=Count("*")))
    return {state: counts[state] for state in JobGroup.State.values if state in counts}


def live_children(group: JobGroup) -> JobGroupQuerySet:
    return JobGroup.objects.filter(parent=group.pk, state__in=LIVE_STATES)


def descendants_of(group_ids: Collection[int]) -> JobGroupQuerySet:
    return JobGroup.objects.filter(pk__in=group_ids).with_descendants().exclude(pk__in=group_ids)


def most_awaited_descendant(snapshot: Snapshot) -> JobGroup | None:
    """A descendant that needs an operator, or else a child that has started."""
    group, live = snapshot.group, live_children(snapshot.group)
    if not live.order_by().exists():
        return None
    candidates = [live.filter(blocked=True), live.filter(waiting=False), live]
    if snapshot.is_held_by_failures:  # Perhaps by another's, through an ordered key.
        first_ids = live.filter(waiting=False).values("pk")[:CHILDREN_LOOKED_AT]
        started = JobGroup.objects.filter(pk__in=first_ids)
        candidates.insert(0, JobGroup.objects.filter(having_status("held", started)))
    if snapshot.progress.failed:
        holding = descendants_of([group.pk]).filter(
            fails_parent=True, state=JobGroup.State.ACTIVE, failure_policy="hold"
        )
        candidates.insert(0, holding.order_by(Length("path").desc(), "pk"))
    return next((found for groups in candidates for found in groups[:1]), None)


def jobs_inside(group: JobGroup, jobs: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """The jobs, narrowed to the members of the group and of its descendants."""
    if not group.children().order_by().exists():
        # Naming the states lets the query use the index of members.
        return jobs.filter(group=group.pk, state__in=JobRecord.State.values)
    if not group.path:
        return jobs.filter(Q(group=group.pk) | Q(root=group.pk))
    return jobs.filter(group__in=JobGroup.objects.filter(pk=group.pk).with_descendants())


@dataclass(frozen=True)
class Step:
    snapshot: Snapshot
    after: list[JobGroup]


@dataclass(frozen=True)
class Pipeline:
    # A stage's column follows the columns of all that it waits for.
    columns: list[list[Step]]
    is_cut_short: bool

    @property
    def steps(self) -> list[Step]:
        return [step for column in self.columns for step in column]


@dataclass(frozen=True)
class Loss:
    """What cancelling some groups would discard."""

    chosen: inspection.Backlog
    later: inspection.Backlog


def pipeline_of(group: JobGroup) -> Pipeline:
    nearest = inspection.linked_groups([group.pk], "both", MAX_STAGES + 1)
    shown = JobGroup.objects.filter(pk__in=nearest[:MAX_STAGES]).order_by("pk")
    stages = {snapshot.group.pk: snapshot for snapshot in snapshots(shown)}
    earlier_ids = defaultdict(list)
    for link in Stage.objects.filter(earlier__in=stages, later__in=stages).order_by("earlier"):
        earlier_ids[link.later_id].append(link.earlier_id)

    depths: dict[int, int] = {}
    columns = defaultdict(list)
    for pk, snapshot in stages.items():  # A stage is created after those it waits for.
        depths[pk] = max((depths[earlier] + 1 for earlier in earlier_ids[pk]), default=0)
        after = [stages[earlier].group for earlier in earlier_ids[pk]]
        columns[depths[pk]].append(Step(snapshot, after))
    return Pipeline(list(columns.values()), len(nearest) > MAX_STAGES)


def loss_by_cancelling(group_ids: Collection[int]) -> Loss:
    chosen = inspection.backlog(group_ids)
    ending: set[int] = set()
    newest = set(chosen.group_ids)
    while newest:
        linked = set(inspection.linked_groups(newest, "later")) - ending
        ending |= linked
        newest = inspection.stages_after_descendants(linked) - ending
    return Loss(chosen, inspection.backlog(ending.difference(group_ids), but_for=group_ids))
