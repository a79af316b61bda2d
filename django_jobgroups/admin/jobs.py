"""The list of jobs and a job's page."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.db.models import OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups import compat
from django_jobgroups.admin import filters
from django_jobgroups.admin.base import SteadyList
from django_jobgroups.admin.display import badge, breakable, job_bar, relative
from django_jobgroups.admin.history import timeline_of
from django_jobgroups.admin.job_actions import JobActions
from django_jobgroups.db import encoding, listing
from django_jobgroups.groups import searching
from django_jobgroups.job import registry
from django_jobgroups.job.masking import Masker
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import limits, relatives
from django_jobgroups.reports.members import if_small, progress_of
from django_jobgroups.utils import formatting
from django_jobgroups.utils.formatting import is_id

MAX_LISTED = 5000
MAX_PREVIEW_BYTES = 1000
PREVIEW_LENGTH = 70
FILTERS = (
    filters.StateFilter,
    filters.QueueFilter,
    filters.NameFilter,
    filters.GroupFilter,
    filters.ErrorFilter,
    filters.KeyFilter,
    filters.AgeFilter,
)


class JobList(SteadyList):
    def get_results(self, request: HttpRequest) -> None:
        """Find both the count and the page in one bounded pass over the table."""
        matching: Any = self.queryset
        # A posted action works on a queryset of its own, and shows no list.
        is_shown = request.method != "POST"
        before = int(request.GET.get("before", 0))  # Its filter has checked it.
        ids = listing.newest(matching, MAX_LISTED + 1, before) if is_shown else []
        if len(ids) > MAX_LISTED:
            self.older_query = self.get_query_string({"before": ids[MAX_LISTED - 1]}, [PAGE_VAR])
            self.listed = formatting.jobs(MAX_LISTED)

        self.queryset = compat.PageableIds(ids[:MAX_LISTED])
        super().get_results(request)
        self.queryset = matching
        self.result_list = (
            JobRecord.objects.filter(pk__in=self.result_list)
            .order_by("-pk")
            .defer("arguments", "metadata", "errors", "last_error")
            .annotate(
                read_at=Now(),
                short_arguments=if_small("arguments", MAX_PREVIEW_BYTES),
                group_name=Subquery(JobGroup.objects.filter(pk=OuterRef("group")).values("name")),
                back_to_list=Value(self.preserved_filters),
            )
        )


class JobRecordAdmin(JobActions):
    list_display = ("job", "status", "queue", "group_link", "error", "due")
    list_display_links = None
    list_filter = FILTERS
    search_fields = ("name",)
    search_help_text = gettext_lazy("Name, id or exception type")
    ordering = ("-pk",)
    sortable_by = ()
    detail_template = "jobrecord/detail.html"

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return JobList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # ?arguments__contains= would give a masked secret away, a character at a time.
        return lookup in [kind.parameter_name for kind in FILTERS]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        """Match the known names here, which is far cheaper than matching every row."""
        if not (term := encoding.escaped(searching.cleaned(search_term))):
            return queryset, False
        if group := searching.labelled_group(term):
            return relatives.jobs_inside(group, queryset), False
        if job_id := searching.id_in(term):
            return queryset.filter(pk=job_id), False
        if kinds := [
            kind for kind in filters.error_types(request) if f".{kind}".endswith(f".{term}")
        ]:
            return queryset.filter(error_type__in=kinds), False
        known = {*registry.definitions, *(name for _q, name in filters.queues_and_names(request))}
        names = {term, *(name for name in known if term.casefold() in name.casefold())}
        return queryset.filter(name__in=sorted(map(encoding.escaped, names))), False

    def missing_message(self) -> str:
        return _("That job is gone: it has succeeded, or was discarded.")

    def change_view(
        self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        """Show the job's history in its place if it is gone, or if the user may see only that."""
        if is_id(object_id) and self.job_permissions(request)["may_view_history"]:
            is_gone = self.get_object(request, object_id) is None
            if (is_gone or not self.has_view_permission(request)) and (
                page := self._past(request, int(object_id), is_gone)
            ):
                return page
        return super().change_view(request, object_id, *args, **kwargs)

    def _past(self, request: HttpRequest, job_id: int, is_gone: bool) -> HttpResponse | None:
        context = timeline_of(job_id)
        if not context["timeline"] or request.method == "POST":
            return None
        last = context["timeline"][-1]
        groups = JobGroup.objects.filter(pk=last.attempt.group_id or 0)
        group = groups.first() if self.may(request, "view", JobGroup) else None
        return self.render(
            request,
            "jobrecord/past.html",
            title=(title := f"{last.attempt.name} #{job_id}"),
            original=title,
            has_view_permission=self.has_view_permission(request),
            last=last,
            arguments=list((last.shown.arguments or {}).items()),
            is_gone=is_gone,
            group=group and formatting.label(group),
            **context,
        )

    def page_after_action(self, request: HttpRequest, obj: Any) -> str:
        return self.url("changelist")  # The job may succeed before its page has loaded.

    @admin.display(description=gettext_lazy("job"))
    def job(self, job: Any) -> str:
        fields = Masker(job.name).fields(job.short_arguments or "", indent=None)
        preview = ", ".join(f"{name}={value}" for name, value in fields.items())
        return format_html(
            '<a href="{}">{}</a><div class="jg-preview">{}</div>',
            self.url("change", job.pk) + (f"?{job.back_to_list}" if job.back_to_list else ""),
            breakable(str(job)),
            Truncator(preview).chars(PREVIEW_LENGTH),
        )

    @admin.display(description=gettext_lazy("state"))
    def status(self, job: JobRecord) -> str:
        if job.is_cancelled:
            return badge("cancelling", _("cancelling"))
        return badge(job.state, job.get_state_display())

    @admin.display(description=gettext_lazy("group"))
    def group_link(self, job: Any) -> str:
        if job.group_id is None:
            return ""
        link = self.url("change", job.group_id, model=JobGroup)
        group = JobGroup(pk=job.group_id, name=job.group_name)
        return format_html('<a href="{}">{}</a>', link, formatting.label(group))

    @admin.display(description=gettext_lazy("last error"))
    def error(self, job: JobRecord) -> str:
        return job.error_type.rpartition(".")[2]

    @admin.display(description=gettext_lazy("due"))
    def due(self, job: Any) -> str:
        return relative(job.run_after, job.read_at)

    def detail_context(self, request: HttpRequest, obj: JobRecord) -> dict[str, Any]:
        masker = Masker(obj.name)
        arguments, metadata = masker.fields(obj.arguments), masker.fields(obj.metadata)
        earlier = [e for e in obj.errors or () if e["traceback"] != obj.last_error]
        groups = JobGroup.objects.in_bulk({obj.group_id, obj.ended_group_id} - {None})
        labels = {pk: formatting.label(group) for pk, group in groups.items()}
        obstacles = "; ".join(limits.obstacles_of(obj))
        is_held_back = obstacles and obj.state == JobRecord.State.READY
        buttons = [
            ("retry", _("Retry"), obj.state == JobRecord.State.FAILED),
            ("run_now", _("Run now"), obj.state == JobRecord.State.SCHEDULED),
            ("cancel", _("Cancel"), obj.state == JobRecord.State.RUNNING and not obj.is_cancelled),
            ("delete_selected", _("Delete"), obj.state != JobRecord.State.RUNNING),
        ]
        timeline = timeline_of(obj.pk) if self.job_permissions(request)["may_view_history"] else {}
        return {
            **timeline,
            "job": obj,
            "badge": badge("held", _("held back")) if is_held_back else self.status(obj),
            "bar": job_bar(report) if (report := progress_of([obj.pk]).get(obj.pk)) else "",
            "obstacles": obstacles,
            "limits": [
                (limit.key, limits.describe_numbers(limit.concurrency, limit.rate, limit.ordered))
                for limit in limits.limits_of(obj)
            ],
            "group": labels.get(obj.group_id),
            "ended_group": labels.get(obj.ended_group_id),
            "arguments": list(arguments.items()),
            "metadata": list(metadata.items()),
            "traceback": masker.error(obj.last_error),
            "earlier_errors": [(e["type"], masker.error(e["traceback"])) for e in earlier[::-1]],
            "buttons": self.applicable(request, buttons),
        }
