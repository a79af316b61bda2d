"""The lists' filters. None of them reads a whole table to find its choices."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.display import breakable
from django_jobgroups.db import encoding
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import job_states, limits, queue_counts, relatives
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.reports.status import Status, having_failures, having_status
from django_jobgroups.utils import formatting
from django_jobgroups.utils.formatting import is_id

T = TypeVar("T")
Choices = Iterable[tuple[str, Any]]

MAX_CHOICES = 50
GROUP_CHOICES = 8
NO_GROUP = "none"
ANY_LEVEL = "any"
NOT_ENDED = "live"
WITH_FAILURES = "failures"


def once(request: HttpRequest, look_up: Callable[[], T]) -> T:
    """Look something up once for each request, whose filters and list may all need it."""
    known = vars(request).setdefault("_jobgroups_looked_up", {})
    if look_up not in known:
        known[look_up] = look_up()
    return cast("T", known[look_up])


class StatusFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        choices = [
            (NOT_ENDED, _("not ended")),
            *Status.choices,
            (WITH_FAILURES, _("with failed jobs")),
        ]
        return [(value, capfirst(label)) for value, label in choices]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        if value is None:
            return queryset
        if value == NOT_ENDED:
            return queryset.filter(finished_at=None)
        if value == WITH_FAILURES:
            return queryset.filter(having_failures())
        if value not in Status.values:
            raise IncorrectLookupParameters
        return queryset.filter(having_status(value))


class LevelFilter(admin.SimpleListFilter):
    """Lists only roots, unless groups are asked for by a search or by their ids."""

    title = _("level")
    parameter_name = "level"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [(ANY_LEVEL, _("Nested groups too"))]

    def choices(self, changelist: Any) -> Iterator[Any]:
        default, *others = super().choices(changelist)
        yield from ({**default, "display": _("Roots")}, *others)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        is_specific = request.GET.get("q") or any(
            p.startswith(("id", "parent")) for p in request.GET
        )
        return (
            queryset if self.value() == ANY_LEVEL or is_specific else queryset.filter(parent=None)
        )


class ColumnFilter(admin.SimpleListFilter):
    """Filters on the text column ``parameter_name``, also for a value that it does not offer."""

    parameter_name: str

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return ()

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        values = set(sorted(set(self.offered(request)))[:MAX_CHOICES])
        # Django ignores a filter that has no choices, and an action would then hit every job.
        if (chosen := self.value()) is not None:
            values.add(chosen)
        return [(value, breakable(value)) for value in sorted(values)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        if value is None:
            return queryset
        return queryset.filter(**{self.parameter_name: encoding.escaped(value)})


class StateFilter(ColumnFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [(value, capfirst(label)) for value, label in job_states.FILTERS.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (state := self.value()) is None:
            return queryset
        return queryset.filter(once(request, JobStates).having(encoding.escaped(state)))


class QueueFilter(ColumnFilter):
    title = _("queue")
    parameter_name = "queue"

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return (queue for queue, _name in once(request, queue_counts.queues_and_names))


class NameFilter(ColumnFilter):
    title = _("name")
    parameter_name = "name"

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return (name for _queue, name in once(request, queue_counts.queues_and_names))


class ErrorFilter(ColumnFilter):
    title = _("exception type")
    parameter_name = "error_type"

    def offered(self, request: HttpRequest) -> Iterable[str]:
        return queue_counts.error_types()


class AgeFilter(ColumnFilter):
    """Filters by id. It appears only after the link to the jobs that a list has left out."""

    title = _("id below")
    parameter_name = "before"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if (value := self.value()) is not None and not is_id(value):
            raise IncorrectLookupParameters
        return queryset if value is None else queryset.filter(pk__lt=value)


class KeyFilter(ColumnFilter):
    """Filters by a limit's key. It appears only after a link from that key."""

    title = _("key")
    parameter_name = "limit_key"

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        key = self.value()
        return (
            queryset if key is None else queryset.filter(limits.having_key(encoding.escaped(key)))
        )


class GroupFilter(admin.SimpleListFilter):
    """Filters by a group, with its descendants. It offers the newest live roots."""

    title = _("group")
    parameter_name = "group"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        offered = JobGroup.objects.filter(finished_at=None, parent=None).order_by("-pk")[
            :GROUP_CHOICES
        ]
        chosen = self.value() or ""
        groups = {*offered, *JobGroup.objects.filter(pk__in=[chosen] if is_id(chosen) else [])}
        newest_first = sorted(groups, key=lambda group: -group.pk)
        return [
            (NO_GROUP, _("No group")),
            *((str(g.pk), formatting.label(g)) for g in newest_first),
        ]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        if value is None:
            return queryset
        if value != NO_GROUP and not is_id(value):
            raise IncorrectLookupParameters
        if value == NO_GROUP:
            # Naming the states lets the query use the index of members.
            return queryset.filter(group=None, state__in=JobRecord.State.values)
        group = JobGroup.objects.filter(pk=value).first()
        return relatives.jobs_inside(group, queryset) if group else queryset.none()
