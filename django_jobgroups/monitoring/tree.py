"""A group's place in its tree, and the descendant that keeps it from ending."""

from django.db.models import Count, Q, QuerySet

from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.models.group_manager import JobGroupQuerySet
from django_jobgroups.store.types import LIVE_STATES


def ancestors_of(group: JobGroup) -> list[JobGroup]:
    """From the root down."""
    ids = group.path.split("/")[:-1]
    return list(JobGroup.objects.filter(pk__in=ids).order_by("pk")) if ids else []


def children_by_state(group: JobGroup) -> dict[str, int]:
    counts = dict(group.children().order_by().values_list("state").annotate(groups=Count("*")))
    return {state: counts[state] for state in JobGroup.State.values if state in counts}


def live_children(group: JobGroup) -> JobGroupQuerySet:
    return JobGroup.objects.filter(parent=group.pk, state__in=LIVE_STATES)


def most_awaited_child(group: JobGroup) -> JobGroup | None:
    """One that needs an operator, or else one that has started."""
    live = live_children(group)
    for condition in (Q(fails_parent=True), Q(blocked=True), Q(waiting=False), Q()):
        for child in live.filter(condition)[:1]:
            return child
    return None


def jobs_inside(group: JobGroup, jobs: QuerySet[JobRecord]) -> QuerySet[JobRecord]:
    """Those of the jobs that are its members, or its descendants'."""
    if not group.children().order_by().exists():
        # Naming the states lets the query use the index of members.
        return jobs.filter(group=group.pk, state__in=JobRecord.State.values)
    if not group.path:
        return jobs.filter(Q(group=group.pk) | Q(root=group.pk))
    return jobs.filter(group__in=JobGroup.objects.filter(pk=group.pk).with_descendants())
