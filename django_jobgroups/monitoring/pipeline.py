"""The stages that a group is linked to, in the order in which they run."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import F, Sum

from django_jobgroups.models import JobGroup, JobRecord, LedgerEntry, Stage
from django_jobgroups.models.group_manager import JobGroupQuerySet
from django_jobgroups.monitoring.status import Standing, standings
from django_jobgroups.store import inspection

MAX_STAGES = 40


@dataclass(frozen=True)
class Step:
    standing: Standing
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

    jobs: int
    later_stages: int
    jobs_of_later_stages: int


def pipeline_of(group: JobGroup) -> Pipeline:
    nearest = inspection.linked_groups([group.pk], "both", MAX_STAGES + 1)
    shown = JobGroup.objects.filter(pk__in=nearest[:MAX_STAGES]).order_by("pk")
    stages = {standing.group.pk: standing for standing in standings(shown)}
    earlier_ids = defaultdict(list)
    for link in Stage.objects.filter(earlier__in=stages, later__in=stages).order_by("earlier"):
        earlier_ids[link.later_id].append(link.earlier_id)

    depths: dict[int, int] = {}
    columns = defaultdict(list)
    for pk, standing in stages.items():  # A stage is created after those it waits for.
        depths[pk] = max((depths[earlier] + 1 for earlier in earlier_ids[pk]), default=0)
        after = [stages[earlier].group for earlier in earlier_ids[pk]]
        columns[depths[pk]].append(Step(standing, after))
    return Pipeline(list(columns.values()), len(nearest) > MAX_STAGES)


def loss_by_cancelling(groups: JobGroupQuerySet) -> Loss:
    chosen = groups.filter(state=JobGroup.State.ACTIVE).order_by()
    ids = set(chosen.values_list("pk", flat=True))
    later_ids = set(inspection.linked_groups(ids, "later")) - ids
    later = JobGroup.objects.filter(pk__in=later_ids, state=JobGroup.State.ACTIVE)
    return Loss(_waiting_members(chosen), later.count(), _waiting_members(later))


def _waiting_members(groups: JobGroupQuerySet) -> int:
    pending = F("added") - F("succeeded") - F("failed") - F("cancelled")
    totals = LedgerEntry.objects.filter(group__in=groups).aggregate(pending=Sum(pending, default=0))
    running = JobRecord.objects.filter(state=JobRecord.State.RUNNING, group__in=groups)
    return max(0, int(totals["pending"]) - running.count())
