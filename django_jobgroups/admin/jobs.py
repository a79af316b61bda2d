"""The list of jobs."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups import compat
from django_jobgroups.admin import filters
from django_jobgroups.admin.base import SteadyList
from django_jobgroups.admin.display import breakable, relative, state_badge
from django_jobgroups.admin.job_page import JobPage
from django_jobgroups.db import listing
from django_jobgroups.job.masking import Masker
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.reports import job_search, job_states
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.reports.members import if_small
from django_jobgroups.utils import formatting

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
    model_admin: "JobRecordAdmin"

    def get_results(self, request: HttpRequest) -> None:
        """Find both the count and the page in one bounded pass over the table."""
        matching: Any = self.queryset
        # A posted action works on a queryset of its own, and shows no list.
        is_shown = request.method != "POST"
        ids = listing.newest(matching, MAX_LISTED + 1, _before(request)) if is_shown else []
        if len(ids) > MAX_LISTED:
            self.older_query = self._query_before(ids[MAX_LISTED - 1])
            self.listed = formatting.jobs(MAX_LISTED)
        self.search = vars(request).get("_jobgroups_search")
        if self.search and self.search.stopped_at:
            self.unsearched_query = self._query_before(self.search.stopped_at)
        self.states_in_list = self._states_among(ids, request.GET.get("state", ""))
        self.tabs = self._tabs(request.GET.get("state"))

        self.queryset = compat.PageableIds(ids[:MAX_LISTED])
        super().get_results(request)
        self.queryset = matching
        self.result_list = self._rows(request, JobRecord.objects.filter(pk__in=self.result_list))

    def _query_before(self, job_id: int) -> str:
        return self.get_query_string({"before": job_id}, [PAGE_VAR])

    def _states_among(self, ids: list[int], chosen: str) -> list[str]:
        """The stored states for which an action on all matches may have something to do."""
        if len(ids) > MAX_LISTED:
            return [chosen] if chosen else JobRecord.State.values
        listed = JobRecord.objects.filter(pk__in=ids).order_by()
        return list(listed.values_list("state", flat=True).distinct())

    def _tabs(self, chosen: str | None) -> list[tuple[str, str, bool]]:
        labels: dict[Any, Any] = {None: _("all"), **job_states.FILTERS}
        return [
            (self.get_query_string({"state": state}, [PAGE_VAR]), capfirst(label), state == chosen)
            for state, label in labels.items()
        ]

    def _rows(self, request: HttpRequest, page: Any) -> list[Any]:
        standings = filters.once(request, JobStates).of(page)
        rows = page.filter(pk__in=standings).defer("arguments", "metadata", "errors", "last_error")
        rows = rows.order_by("-pk").annotate(
            read_at=Now(),
            short_arguments=if_small("arguments", MAX_PREVIEW_BYTES),
            group_name=Subquery(JobGroup.objects.filter(pk=OuterRef("group")).values("name")),
        )
        may_view_groups = self.model_admin.may(request, "view", JobGroup)
        for row in rows:
            row.standing, row.back_to_list = standings[row.pk], self.preserved_filters
            row.links_to_group = may_view_groups
        return list(rows)


def _before(request: HttpRequest) -> int:
    return int(request.GET.get("before", 0))  # Its filter has checked it.


class JobRecordAdmin(JobPage):
    list_display = ("job", "status", "place", "due")
    list_display_links = None
    list_filter = FILTERS
    search_fields = ("name",)
    search_help_text = gettext_lazy("Id, name, exception type, or words in the arguments")
    ordering = ("-pk",)
    sortable_by = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return JobList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # ?arguments__contains= would give a masked secret away, a character at a time.
        return lookup in [kind.parameter_name for kind in FILTERS]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        found = job_search.find(queryset, search_term, _before(request))
        vars(request)["_jobgroups_search"] = found
        return found.jobs, False

    @admin.display(description=gettext_lazy("job"))
    def job(self, job: Any) -> str:
        preview = Masker(job.name).preview(job.short_arguments or "")
        return format_html(
            '<a href="{}">{}</a><div class="jg-preview">{}</div>',
            self.url("change", job.pk) + (f"?{job.back_to_list}" if job.back_to_list else ""),
            breakable(str(job)),
            Truncator(preview).chars(PREVIEW_LENGTH),
        )

    @admin.display(description=gettext_lazy("state"))
    def status(self, job: Any) -> str:
        error = breakable(job.error_type.rpartition(".")[2]) if job.error_type else ""
        return format_html('{}<div class="jg-preview">{}</div>', state_badge(job.standing), error)

    @admin.display(description=gettext_lazy("queue and group"))
    def place(self, job: Any) -> str:
        group = ""
        if job.group_id:
            group = formatting.label(JobGroup(pk=job.group_id, name=job.group_name))
        if group and job.links_to_group:
            link = self.url("change", job.group_id, model=JobGroup)
            group = format_html('<a href="{}">{}</a>', link, group)
        return format_html('{}<div class="jg-preview">{}</div>', job.queue, group)

    @admin.display(description=gettext_lazy("due"))
    def due(self, job: Any) -> str:
        return relative(job.run_after, job.read_at)
