"""The questions that come before an action. They count jobs and never load them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Count, Max, Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.admin.evidence import Extent
from django_jobgroups.db import encoding
from django_jobgroups.groups.conditions import ids_in
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.job.models import JobRecordQuerySet
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports.orders import named
from django_jobgroups.reports.relatives import descendants_of, loss_by_cancelling
from django_jobgroups.utils import formatting

CANCELLED_STATES = (JobGroup.State.CANCELLING, JobGroup.State.CANCELLED)


@dataclass(frozen=True, kw_only=True)
class Question:
    title: str
    consequences: Sequence[str] = ()
    refusals: Sequence[str] = ()
    # Why there is nothing to confirm, though nothing forbids the action.
    futility: str = ""
    extent: Extent = field(default_factory=Extent)
    # The jobs that the action reaches by a filter. Each must still be as it was shown.
    affected_jobs: JobRecordQuerySet = field(default_factory=JobRecord.objects.none)
    # The label of a box that lets the action go ahead when things never stop changing.
    waiver: str = ""
    is_changing: bool = False  # Then the first question has the box too.
    asks_for_reason: bool = False
    offers_interrupt: bool = False


def of_cancelling(groups: JobGroupQuerySet) -> Question:
    ids = ids_of(groups)
    loss = loss_by_cancelling(ids)
    chosen, later = loss.chosen, loss.later
    template = ngettext(
        "%s waiting job will be discarded.", "%s waiting jobs will be discarded.", chosen.waiting
    )
    consequences = [template % formatting.number(chosen.waiting)]
    if stages := len(later.group_ids):
        template = ngettext(
            "%(stages)s later stage will be cancelled too, which discards %(jobs)s more.",
            "%(stages)s later stages will be cancelled too, which discards %(jobs)s more.",
            stages,
        )
        jobs = formatting.jobs(later.waiting)
        consequences.append(template % {"stages": formatting.number(stages), "jobs": jobs})
    ending = {*chosen.group_ids, *later.group_ids}
    inside = descendants_of(ending).aggregate(
        live=Count("pk", filter=Q(finished_at=None)), newest=Max("pk", default=0)
    )
    if inside["live"]:
        template = _("%s inside will be cancelled too. Their jobs are counted here.")
        consequences.append(template % formatting.groups(inside["live"]))
    if running := chosen.running + later.running:
        template = ngettext("%s job is running.", "%s jobs are running.", running)
        consequences.append(template % formatting.number(running))
    if around := _completing_without(ending):
        template = _("%s will not be cancelled, and can then complete without this work.")
        consequences.append(template % names_of(around))
    consequences += [
        _(
            "A running job may finish, but is not retried. It is discarded if it calls "
            "raise_if_stopping(), or if you interrupt it."
        ),
        _("Failed jobs stay."),
    ]
    return Question(
        title=_("Cancel %s?") % names_of(ids),
        consequences=consequences,
        extent=Extent(
            chosen_ids=ids,
            ending_groups=ending,
            counts={
                "added": chosen.ever_added + later.ever_added,
                "added or retried": chosen.pending_or_succeeded + later.pending_or_succeeded,
                "newest group inside": inside["newest"],
            },
        ),
        waiver=_("Also discard any jobs and later stages, and groups inside, added meanwhile"),
        is_changing=running > 0,
        asks_for_reason=True,
        offers_interrupt=True,
    )


def of_interrupting(groups: JobGroupQuerySet) -> Question:
    ids = ids_of(groups)
    inside = JobRecord.objects.filter(group__in=groups.with_descendants())
    running = inside.filter(state=JobRecord.State.RUNNING).count()
    return Question(
        title=_("Interrupt the running jobs of %s?") % names_of(ids),
        consequences=[
            _("Running, to be asked to stop and not retried: %s.") % formatting.jobs(running)
        ],
        extent=Extent(chosen_ids=ids),
    )


def of_reviving(groups: JobGroupQuerySet, error_type: str | None) -> Question:
    """Retrying the failed jobs of groups, if any of that work has been cancelled."""
    ids, failures = ids_of(groups), failures_in(groups, error_type)
    count = failures.count()
    return Question(
        title=_("Retry the failed jobs of %s?") % names_of(ids),
        consequences=[
            _("%s will run again.") % formatting.failed_jobs(count),
            *revivals_in(failures),
        ],
        extent=Extent(chosen_ids=ids, counts={"failed": count}),
        waiver=_("If more jobs fail meanwhile, retry those too"),
    )


def would_revive(groups: JobGroupQuerySet, error_type: str | None) -> bool:
    return bool(revivals_in(failures_in(groups, error_type)))


def revivals_in(jobs: JobRecordQuerySet) -> list[str]:
    """What there is to say before these jobs are retried, if their groups have been cancelled."""
    own = JobGroup.objects.filter(pk__in=jobs.filter(state=JobRecord.State.FAILED).values("group"))
    if not (cancelled := ids_of(_with_ancestors(own).filter(state__in=CANCELLED_STATES))):
        return []
    template = _(
        "Cancelled before: %s. The jobs run in a new group, which has no completion job. The jobs "
        "and stages that the cancel discarded do not come back."
    )
    return [template % names_of(cancelled)]


def of_discarding(groups: JobGroupQuerySet, error_type: str | None) -> Question:
    ids, failures = ids_of(groups), failures_in(groups, error_type)
    count = failures.count()
    consequences = [_("%s will be discarded.") % formatting.failed_jobs(count)]
    if error_type:
        consequences.append(_("Only those that raised %s are affected.") % error_type)
    consequences.append(_("A group that nothing else holds then completes without them."))
    return Question(
        title=_("Discard the failed jobs of %s?") % names_of(ids),
        consequences=consequences,
        extent=Extent(chosen_ids=ids, counts={"failed": count}),
        affected_jobs=failures,
        waiver=_("If more jobs fail meanwhile, keep those and discard the rest"),
    )


def of_deleting_jobs(jobs: JobRecordQuerySet) -> Question:
    facts = {"grouped": Count("group"), "ordered": Count("pk", filter=Q(limit_ordered=True))}
    rows: Any = jobs.order_by().values("state").annotate(jobs=Count("*"), **facts)
    counts = {row["state"]: row["jobs"] for row in rows}
    running = counts.pop(JobRecord.State.RUNNING, 0)
    title = _("Delete %s?") % named(
        jobs.exclude(state=JobRecord.State.RUNNING), sum(counts.values())
    )
    spared = ngettext(
        "%s job is running and cannot be deleted.",
        "%s jobs are running and cannot be deleted.",
        running,
    ) % formatting.number(running)
    if not counts:
        return Question(title=title, futility=spared if running else _("No such job is left."))
    failed = counts.get(JobRecord.State.FAILED, 0)
    kinds = [(sum(counts.values()) - failed, _("%s waiting")), (failed, _("%s failed"))]
    by_state = ", ".join(text % formatting.number(count) for count, text in kinds if count)
    consequences = [_("These will be discarded: %s.") % by_state]
    if any(row["grouped"] for row in rows):
        consequences.append(
            _("Their groups count them as cancelled, and can complete without them.")
        )
    if any(row["ordered"] for row in rows):
        consequences.append(_("Jobs that wait behind them in an ordered key can then start."))
    return Question(
        title=title,
        consequences=[*consequences, spared] if running else consequences,
        extent=Extent(counts=counts),
        affected_jobs=jobs.exclude(state=JobRecord.State.RUNNING),
        waiver=_("If more jobs change meanwhile, keep those and delete the rest"),
    )


def of_cancelling_jobs(jobs: JobRecordQuerySet) -> Question:
    counts = dict(jobs.order_by().values_list("state").annotate(jobs=Count("*")))
    unfinished = jobs.exclude(state=JobRecord.State.FAILED)
    running, failed = counts.pop(JobRecord.State.RUNNING, 0), counts.pop(JobRecord.State.FAILED, 0)
    waiting = sum(counts.values())
    title = _("Cancel %s?") % named(unfinished, running + waiting)
    if not running + waiting:
        return Question(title=title, futility=_("None of those jobs is waiting or running."))
    sentences = [
        (running, _("Running, to be asked to stop and not retried: %s.")),
        (waiting, _("Waiting, to be discarded: %s.")),
        (failed, _("Failed, and left as they are: %s.")),
    ]
    return Question(
        title=title,
        consequences=[text % formatting.jobs(count) for count, text in sentences if count],
        extent=Extent(counts={"jobs": running + waiting}),
        affected_jobs=jobs.filter(state=JobRecord.State.RUNNING),
        waiver=_("If more jobs start meanwhile, let those run and cancel the rest"),
    )


def of_running_jobs(title: str, jobs: JobRecordQuerySet, *, are_all_matching: bool) -> Question:
    """For a retry or a "Run now". The title has a place for the count."""
    if not (count := jobs.count()):
        return Question(title=title % formatting.jobs(0), futility=_("No such job matches."))
    return Question(
        title=title % named(jobs, count),
        consequences=[_reach_of_all(formatting.jobs(count))] * are_all_matching + revivals_in(jobs),
        extent=Extent(counts={"jobs": count}),
        affected_jobs=jobs,
        waiver=_("If more jobs change meanwhile, leave those out"),
    )


def of_all_matching(action: str, chosen: QuerySet[Any]) -> Question:
    ids = set(chosen.order_by().values_list("pk", flat=True))
    opts = chosen.model._meta
    name = opts.verbose_name if len(ids) == 1 else opts.verbose_name_plural
    return Question(
        title=_("%(action)s: all %(count)s?") % {"action": action, "count": len(ids)},
        consequences=[_reach_of_all(f"{formatting.number(len(ids))} {name}")],
        extent=Extent(chosen_ids=ids),
    )


def _reach_of_all(count: str) -> str:
    return _("This reaches all that match, on every page and whatever is ticked: %s.") % count


def ids_of(groups: JobGroupQuerySet) -> set[int]:
    return set(groups.order_by().values_list("pk", flat=True))


def _with_ancestors(groups: JobGroupQuerySet) -> JobGroupQuerySet:
    paths = groups.order_by().values_list("path", flat=True).distinct()
    above = {pk for path in paths for pk in ids_in(path)}
    return JobGroup.objects.filter(pk__in={*ids_of(groups), *above})


def _completing_without(ending: set[int]) -> set[int]:
    """The parents that go on when these groups are cancelled."""
    children = JobGroup.objects.filter(pk__in=ending, parent__state=JobGroup.State.ACTIVE)
    paths = children.order_by().values_list("parent", "path").distinct()
    return {pk for pk, path in paths if ending.isdisjoint(ids_in(path))}


def names_of(ids: set[int]) -> str:
    first = JobGroup.objects.filter(pk__in=sorted(ids)[: formatting.NAMES_SHOWN]).order_by("pk")
    return formatting.some_of(
        [f"“{formatting.label(group)}”" for group in first], len(ids)
    ) or formatting.groups(0)


def failures_in(groups: JobGroupQuerySet, error_type: str | None = None) -> JobRecordQuerySet:
    kind = {} if error_type is None else {"error_type": encoding.escaped(error_type)}
    return JobRecord.objects.filter(
        state=JobRecord.State.FAILED, group__in=groups.with_descendants(), **kind
    )
