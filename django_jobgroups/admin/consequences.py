"""The questions that come before anything is discarded. They count jobs and never load them."""

from collections.abc import Iterator
from typing import Any, TypedDict

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import NestedObjects
from django.db.models import DO_NOTHING, Count, ManyToOneRel, ProtectedError, Q
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.models import JobGroup, JobRecord, Result
from django_jobgroups.models.group_manager import JobGroupQuerySet
from django_jobgroups.models.job import JobRecordQuerySet
from django_jobgroups.monitoring import wording
from django_jobgroups.monitoring.pipeline import loss_by_cancelling


class Question(TypedDict, total=False):
    title: str
    consequences: list[str]
    refusals: list[str]
    asks_for_reason: bool


def of_cancelling(groups: JobGroupQuerySet) -> Question:
    loss = loss_by_cancelling(groups)
    template = ngettext(
        "%s waiting job will be discarded.", "%s waiting jobs will be discarded.", loss.jobs
    )
    consequences = [template % wording.number(loss.jobs)]
    if loss.later_stages:
        template = ngettext(
            "%(stages)s later stage will be cancelled too, which discards %(jobs)s more.",
            "%(stages)s later stages will be cancelled too, which discards %(jobs)s more.",
            loss.later_stages,
        )
        jobs = wording.jobs(loss.jobs_of_later_stages)
        consequences.append(template % {"stages": wording.number(loss.later_stages), "jobs": jobs})
    consequences.append(_("Running jobs finish, and failed ones stay."))
    title = _("Cancel %s?") % _names(groups)
    return Question(title=title, consequences=consequences, asks_for_reason=True)


def of_discarding(groups: JobGroupQuerySet, error_type: str | None) -> Question:
    failures = _failures(groups)
    if error_type is not None:
        failures = failures.filter(error_type=error_type)
    consequences = [_("%s will be discarded.") % wording.failed_jobs(failures.count())]
    if error_type:
        consequences.append(_("Only those that raised %s are affected.") % error_type)
    consequences.append(_("A group that nothing else holds then completes without them."))
    title = _("Discard the failed jobs of %s?") % _names(groups)
    return Question(title=title, consequences=consequences)


def of_deleting_groups(groups: JobGroupQuerySet, request: HttpRequest, site: AdminSite) -> Question:
    title = _("Delete %s?") % _names(groups)
    try:
        groups.refuse_if_needed()
    except ProtectedError as error:
        return Question(title=title, refusals=[error.args[0]])

    results = Result.objects.filter(group__in=groups).count()
    consequences = [_("%s will be discarded.") % wording.failed_jobs(_failures(groups).count())]
    if results:
        template = ngettext(
            "%s kept result will be deleted.", "%s kept results will be deleted.", results
        )
        consequences.append(template % wording.number(results))
    dependants: Any = NestedObjects(using=groups.db, origin=groups)
    dependants.collect(groups.filter(_referred_to_by_other_apps()))
    for model, objects in dependants.model_objs.items():
        if model._meta.app_label != JobGroup._meta.app_label:
            words = {"name": model._meta.verbose_name_plural, "count": wording.number(len(objects))}
            consequences.append(_("Related %(name)s will be deleted too: %(count)s.") % words)
    refusals = list(_refusals(dependants, request, site))
    return Question(title=title, consequences=consequences, refusals=refusals)


def of_deleting_jobs(jobs: JobRecordQuerySet) -> Question:
    counts = dict(jobs.order_by().values_list("state").annotate(jobs=Count("*")))
    running = counts.pop(JobRecord.State.RUNNING, 0)
    title = _("Delete %s?") % wording.jobs(sum(counts.values()))
    spared = ngettext(
        "%s job is running and cannot be deleted.",
        "%s jobs are running and cannot be deleted.",
        running,
    ) % wording.number(running)
    if not counts:
        return Question(title=title, refusals=[spared if running else _("No such job is left.")])
    by_state = ", ".join(
        f"{wording.number(counts[state])} {state.label}"
        for state in JobRecord.State
        if state in counts
    )
    consequences = [
        _("These will be discarded: %s.") % by_state,
        _("Their groups count them as cancelled, and can complete without them."),
    ]
    return Question(title=title, consequences=[*consequences, spared] if running else consequences)


def _names(groups: JobGroupQuerySet) -> str:
    first = [f"“{group}”" for group in groups.order_by("pk")[: wording.NAMES_SHOWN]]
    return wording.some_of(first, groups.count()) or wording.groups(0)


def _failures(groups: JobGroupQuerySet) -> JobRecordQuerySet:
    return JobRecord.objects.filter(state=JobRecord.State.FAILED, group__in=groups)


def _referred_to_by_other_apps() -> Q:
    referred = Q(pk__in=[])
    for relation in JobGroup._meta.get_fields(include_hidden=True):
        if isinstance(relation, ManyToOneRel) and relation.on_delete is not DO_NOTHING:
            model = relation.field.model
            if model._meta.app_label != JobGroup._meta.app_label:
                referred |= Q(pk__in=model._base_manager.values(relation.field.name))
    return referred


def _refusals(dependants: Any, request: HttpRequest, site: AdminSite) -> Iterator[str]:
    if dependants.protected:
        names = sorted(f"{obj._meta.verbose_name} “{obj}”" for obj in dependants.protected)
        yield _("Protected by %s.") % wording.some_of(names)
    for model, objects in dependants.model_objs.items():
        if model is not JobGroup and site.is_registered(model):
            may_delete = site.get_model_admin(model).has_delete_permission
            if not all(may_delete(request, obj) for obj in objects):
                name = model._meta.verbose_name_plural
                yield _("You have no permission to delete the related %s.") % name
