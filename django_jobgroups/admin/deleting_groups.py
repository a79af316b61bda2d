"""The question before groups are deleted, with the project's rows that would go along."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import NestedObjects
from django.db.models import DO_NOTHING, ProtectedError, Q
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobgroups.admin.consequences import Question, failures_in, ids_of, names_of
from django_jobgroups.admin.evidence import Extent
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.groups.referrers import Referrers, tables_out_of_sight
from django_jobgroups.models import JobGroup, Result
from django_jobgroups.utils import formatting

RELATED_ROWS_LISTED = 200


def of_deleting_groups(groups: JobGroupQuerySet, request: HttpRequest, site: AdminSite) -> Question:
    ids = ids_of(groups)
    title = _("Delete %s?") % names_of(ids)
    try:
        groups.refuse_if_needed()
    except ProtectedError as error:
        return Question(title=title, refusals=[error.args[0]])

    failed, groups = failures_in(groups).count(), groups.with_descendants()
    results = Result.objects.filter(group__in=groups).count()
    consequences = [_("%s will be discarded.") % formatting.failed_jobs(failed)]
    if inside := groups.exclude(pk__in=ids).count():
        consequences.append(_("%s inside will be deleted too.") % formatting.groups(inside))
    if results:
        template = ngettext(
            "%s kept result will be deleted.", "%s kept results will be deleted.", results
        )
        consequences.append(template % formatting.number(results))
    dependants: Any = _Dependants(using=groups.db, origin=groups)
    dependants.collect(groups.filter(_referred_to_by_other_apps()))
    related = []
    for model, objects in dependants.model_objs.items():
        if model._meta.app_label != JobGroup._meta.app_label:
            words = {
                "name": model._meta.verbose_name_plural,
                "count": formatting.number(len(objects)),
            }
            consequences.append(_("Related %(name)s will be deleted too: %(count)s.") % words)
            related += [f"{model._meta.label} {obj.pk}" for obj in objects]
    return Question(
        title=title,
        consequences=consequences,
        refusals=list(_refusals(dependants, request, site)),
        extent=Extent(
            chosen_ids=ids,
            ending_groups=ids,
            related_rows=_digests(related),
            counts={"failed": failed, "results": results},
        ),
    )


def _digests(rows: list[str]) -> set[int]:
    """A number for each row or, to keep the form small, one for all."""
    if len(rows) > RELATED_ROWS_LISTED:
        rows = [repr(sorted(rows))]
    return {int.from_bytes(sha256(row.encode()).digest()[:7]) for row in rows}


class _Dependants(NestedObjects):
    def related_objects(self, related_model: Any, *args: Any, **kwargs: Any) -> Any:
        rows = super().related_objects(related_model, *args, **kwargs)
        return rows.none() if tables_out_of_sight([related_model]) else rows


def _referred_to_by_other_apps() -> Q:
    referred = Q(pk__in=[])
    for key in Referrers(JobGroup).keys_in_sight():
        if key.remote_field.on_delete is not DO_NOTHING:
            referred |= Q(pk__in=key.model._base_manager.values(key.name))
    return referred


def _refusals(dependants: Any, request: HttpRequest, site: AdminSite) -> Iterator[str]:
    if dependants.protected:
        names = sorted(f"{obj._meta.verbose_name} “{obj}”" for obj in dependants.protected)
        yield _("Protected by %s.") % formatting.some_of(names)
    for model, objects in dependants.model_objs.items():
        if model is not JobGroup and site.is_registered(model):
            may_delete = site.get_model_admin(model).has_delete_permission
            if not all(may_delete(request, obj) for obj in objects):
                name = model._meta.verbose_name_plural
                yield _("You have no permission to delete the related %s.") % name
