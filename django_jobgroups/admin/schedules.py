"""The list of schedule entries, and the page of one in the database."""

import json
from collections.abc import Iterable
from copy import copy
from typing import Any
from urllib.parse import unquote

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin.base import (
    SteadyList,
    shown_at,
)
from django_jobgroups.admin.display import breakable
from django_jobgroups.admin.schedule_actions import ScheduleActions
from django_jobgroups.admin.schedule_display import ScheduleDisplay, outcomes_of
from django_jobgroups.admin.schedule_form import ScheduleForm, offered_jobs, offered_zones
from django_jobgroups.carriers import carrying
from django_jobgroups.carriers.carrier import tenant_carrier
from django_jobgroups.db import encoding
from django_jobgroups.job import registry
from django_jobgroups.job.masking import Masker
from django_jobgroups.models import JobRecord, Schedule
from django_jobgroups.schedule import operating
from django_jobgroups.schedule.models import EDITABLE
from django_jobgroups.utils import formatting

RUNS_SHOWN = 5
CHECKED_BY_THE_FILTER = 500


class StateFilter(admin.SimpleListFilter):
    title = gettext_lazy("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("on", _("Switched on")), ("off", _("Switched off")), ("broken", _("Broken"))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() != "broken":
            conditions = {"on": Q(enabled=True), "off": Q(enabled=False)}
            return queryset.filter(conditions.get(self.value() or "", Q()))
        names = queryset.order_by().values_list("job", flat=True).distinct()
        known_to_be = ~Q(error="") | Q(job__in=[name for name in names if not registry.find(name)])
        others = list(queryset.exclude(known_to_be).order_by("due_at")[:CHECKED_BY_THE_FILTER])
        if len(others) == CHECKED_BY_THE_FILTER:
            note = _("Only the arguments of the %d schedules that fire next were checked.")
            messages.warning(request, note % CHECKED_BY_THE_FILTER)
        found = [each.pk for each in others if ScheduleDisplay(each).problem]
        return queryset.filter(known_to_be | Q(pk__in=found))


class ScheduleList(SteadyList):
    model_admin: "ScheduleAdmin"

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.model_admin.prepare(request, self.result_list)


class ScheduleAdmin(ScheduleActions):
    form = ScheduleForm
    list_display = ("name", "job_name", "when", "status", "next_run", "last_run")
    list_filter = (StateFilter,)
    list_per_page = 50
    show_add_link = True  # For django-unfold.
    search_fields = ("name", "job")
    show_facets = admin.ShowFacets.NEVER
    ordering = ("name",)
    readonly_fields = ("status", "next_runs", "last_run", "masked_arguments", "masked_metadata")

    class Media:
        css = {"all": ["django_jobgroups/admin.css"]}

    def get_list_display(self, request: HttpRequest) -> Any:
        return (*self.list_display, "tenant") if tenant_carrier() else self.list_display

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        if obj and carrying.current_tenant() not in (None, carrying.tenant_in_stored(obj.metadata)):
            return False
        return super().has_delete_permission(request, obj)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return ScheduleList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # ?arguments__contains= would give a masked secret away, a character at a time.
        return lookup == StateFilter.parameter_name

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return super().get_search_results(request, queryset, encoding.escaped(search_term))

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if schedule := super().get_object(request, object_id, from_field):
            self.prepare(request, [schedule])
        return schedule

    def prepare(self, request: HttpRequest, rows: Iterable[Any]) -> None:
        """Give each row what is shown of it as it is stored, whatever a form does to it later."""
        outcomes = outcomes_of([row.last_job_id for row in rows if row.last_job_id])
        may_view = self.may(request, "view", JobRecord) and self.admin_site.is_registered(JobRecord)
        for row in rows:
            row.display, row.last_run_html = ScheduleDisplay(copy(row)), ""
            if job_id := row.last_job_id:
                label = _("Job #%d") % job_id
                if may_view and job_id in outcomes:
                    link = self.url("change", job_id, model=JobRecord)
                    label = format_html('<a href="{}">{}</a>', link, label)
                row.last_run_html = format_html(
                    "{} {}", label, outcomes.get(job_id, _("has ended"))
                )

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None:
            return EDITABLE
        may_edit = self.has_change_permission(request, obj)
        shown = [
            name if may_edit or name != "arguments" else "masked_arguments" for name in EDITABLE
        ]
        if obj.metadata:
            shown.append("masked_metadata")
        return ["status", "next_runs", "last_run", *shown]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_view_or_change_permission(request):
            raise PermissionDenied
        entries = {e.name: ScheduleDisplay(row, e) for e, row in operating.in_settings()}
        if request.method == "POST" and (name := unquote(request.POST.get("entry", ""))) in entries:
            self.act_on_setting(request, entries[name], request.POST.get("order", ""))
            return HttpResponseRedirect(request.get_full_path())
        self.prepare(request, [each.row for each in entries.values()])
        context = {
            "in_settings": entries.values(),
            "shown_at": shown_at(),
            "may_switch": self.has_change_permission(request),
            "may_run": self.has_run_permission(request),
        }
        return super().changelist_view(request, {**context, **(extra_context or {})})

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if "_run" in request.POST and not self.has_run_permission(request):
            raise PermissionDenied
        if "_run" in request.POST and not self.has_change_permission(request):
            found = self.get_object(request, object_id)
            self.run_entries(request, [found.display] if found else [])
            return HttpResponseRedirect(request.get_full_path())
        return super().change_view(request, object_id, form_url, extra_context)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        context |= {"may_run": self.has_run_permission(request), "shown_at": shown_at()}
        context |= {"offered_jobs": offered_jobs(), "offered_zones": offered_zones()}
        return super().render_change_form(request, context, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save(**({"update_fields": form.edited} if change else {}))
        obj.refresh_from_db()
        obj.has_unseen_job = form.has_unseen_job
        if obj.enabled:
            runs = operating.next_runs(entry := obj.entry(), obj, 3)
            times = ", ".join(formatting.moment(run, entry.zone) for run in runs)
            self.message_user(request, _("It runs next at %s.") % times)

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        vars(form)["changed_data"] = form.edited
        return super().construct_change_message(request, form, formsets, add)

    def response_change(self, request: HttpRequest, obj: Any) -> HttpResponse:
        if "_run" not in request.POST:
            return super().response_change(request, obj)
        if obj.has_unseen_job:
            self.refuse_unseen(request, obj.name)
        else:
            self.run_entries(request, [ScheduleDisplay(obj)])
        return HttpResponseRedirect(request.get_full_path())

    @admin.display(description=gettext_lazy("tenant"))
    def tenant(self, schedule: Any) -> str:
        return carrying.tenant_in_stored(schedule.metadata) or _("no tenant")

    @admin.display(description=gettext_lazy("job"), ordering="job")
    def job_name(self, schedule: Any) -> str:
        field = f"job_of_{schedule.pk}", schedule.display.job_as_shown
        return format_html(
            '{}<input type="hidden" name="{}" value="{}">', breakable(schedule.job), *field
        )

    @admin.display(description=gettext_lazy("when"))
    def when(self, schedule: Any) -> str:
        return str(schedule.display.when)

    @admin.display(description=gettext_lazy("state"))
    def status(self, schedule: Any) -> Any:
        return schedule.display.status

    @admin.display(description=gettext_lazy("next run"))
    def next_run(self, schedule: Any) -> Any:
        return schedule.display.next_runs()

    @admin.display(description=gettext_lazy("next runs"))
    def next_runs(self, schedule: Any) -> Any:
        return schedule.display.next_runs(RUNS_SHOWN)

    @admin.display(description=gettext_lazy("last run"))
    def last_run(self, schedule: Any) -> Any:
        return schedule.last_run_html

    @admin.display(description=gettext_lazy("arguments"))
    def masked_arguments(self, schedule: Schedule) -> str:
        return Masker(schedule.job).preview(json.dumps(schedule.arguments))

    @admin.display(description=gettext_lazy("metadata"))
    def masked_metadata(self, schedule: Schedule) -> str:
        return Masker(schedule.job).preview(schedule.metadata)
