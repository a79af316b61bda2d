"""The stages that a group is linked to, in the order in which they run."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django_jobgroups.models import JobGroup, Stage
from django_jobgroups.monitoring.status import Snapshot, snapshots
from django_jobgroups.store.reports import inspection

MAX_STAGES = 40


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
