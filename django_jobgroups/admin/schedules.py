"""Editing the schedule entries in the database, and switching or running any entry."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin.base import BaseAdmin, SkinnedActionForm, SteadyList
from django_jobgroups.admin.display import badge, breakable
from django_jobgroups.db import encoding
from django_jobgroups.db.transactions import SavepointGuard
from django_jobgroups.exceptions import PermanentError
from django_jobgroups.job.masking import Masker
from django_jobgroups.models import Schedule
from django_jobgroups.schedule import operating
from django_jobgroups.schedule.entries import Entry
from django_jobgroups.schedule.models import EDITABLE, Firing
from django_jobgroups.utils import formatting

RUNS_SHOWN = 5
MAX_RUN_AT_ONCE = 1000


class StateFilter(admin.SimpleListFilter):
    title = gettext_lazy("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("on", _("On")), ("off", _("Off")), ("broken", _("Broken at its last run"))]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        conditions = {"on": Q(enabled=True), "off": Q(enabled=False), "broken": ~Q(error="")}
        return queryset.filter(conditions.get(self.value() or "", Q()))


class ScheduleAdmin(BaseAdmin):
    list_display = ("name", "job_name", "when", "status", "next_run")
    list_filter = (StateFilter,)
    list_per_page = 50
    search_fields = ("name", "job")
    ordering = ("name",)
    actions = ("switch_on", "switch_off", "run_now")
    action_form = SkinnedActionForm
    readonly_fields = ("status", "next_runs", "masked_arguments", "masked_metadata")

    class Media:
        css = {"all": ["django_jobgroups/admin.css"]}

    def has_run_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "run")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return SteadyList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # ?arguments__contains= would give a masked secret away, a character at a time.
        return lookup == StateFilter.parameter_name

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        return super().get_search_results(request, queryset, encoding.escaped(search_term))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj is None:
            return EDITABLE
        may_edit = self.has_change_permission(request, obj)
        shown = [
            name if may_edit or name != "arguments" else "masked_arguments" for name in EDITABLE
        ]
        if obj.metadata:
            shown.append("masked_metadata")
        return ["status", "next_runs", *shown]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        entries = {entry.name: (entry, row) for entry, row in operating.in_settings()}
        if request.method == "POST" and (name := unquote(request.POST.get("entry", ""))) in entries:
            self._act_on_setting(request, entries[name][0], request.POST.get("order", ""))
            return HttpResponseRedirect(request.get_full_path())
        context = {
            "in_settings": [
                (entry, row.enabled, describe_times(entry), _status(row), _runs(entry, row, 1))
                for entry, row in entries.values()
            ],
            "may_switch": self.has_change_permission(request),
            "may_run": self.has_run_permission(request),
        }
        return super().changelist_view(request, {**context, **(extra_context or {})})

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        context = {"may_run": self.has_run_permission(request), **(extra_context or {})}
        return super().change_view(request, object_id, form_url, context)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        obj.refresh_from_db()
        if obj.enabled:
            runs = operating.next_runs(obj.entry(), obj, 3)
            self.message_user(
                request, _("It runs next at %s.") % ", ".join(map(formatting.moment, runs))
            )

    @admin.display(description=gettext_lazy("job"), ordering="job")
    def job_name(self, schedule: Schedule) -> str:
        return breakable(schedule.job)

    @admin.display(description=gettext_lazy("when"))
    def when(self, schedule: Schedule) -> str:
        entry = _entry_of(schedule)
        return describe_times(entry) if entry else schedule.cron

    @admin.display(description=gettext_lazy("state"))
    def status(self, schedule: Schedule) -> str:
        try:
            with SavepointGuard():
                schedule.entry().check()
        except Exception as error:  # Loading its arguments runs the project's code.
            masker = Masker(schedule.job, _json_of(schedule))
            return _status(schedule, masker.error(str(error)))
        return _status(schedule)

    @admin.display(description=gettext_lazy("next run"))
    def next_run(self, schedule: Schedule) -> str:
        return _runs(_entry_of(schedule), schedule, 1)

    @admin.display(description=gettext_lazy("next runs"))
    def next_runs(self, schedule: Schedule) -> str:
        return _runs(_entry_of(schedule), schedule, RUNS_SHOWN)

    @admin.display(description=gettext_lazy("arguments"))
    def masked_arguments(self, schedule: Schedule) -> str:
        return _masked(schedule, _json_of(schedule))

    @admin.display(description=gettext_lazy("metadata"))
    def masked_metadata(self, schedule: Schedule) -> str:
        return _masked(schedule, schedule.metadata)

    @admin.action(permissions=["change"], description=gettext_lazy("Switch on selected schedules"))
    def switch_on(self, request: HttpRequest, queryset: Any) -> None:
        self._switch(request, queryset.filter(enabled=False), True, _("Switched on."))

    @admin.action(permissions=["change"], description=gettext_lazy("Switch off selected schedules"))
    def switch_off(self, request: HttpRequest, queryset: Any) -> None:
        self._switch(request, queryset.filter(enabled=True), False, _("Switched off."))

    @admin.action(permissions=["run"], description=gettext_lazy("Run selected schedules now"))
    def run_now(self, request: HttpRequest, queryset: Any) -> None:
        if len(chosen := list(queryset[: MAX_RUN_AT_ONCE + 1])) > MAX_RUN_AT_ONCE:
            self.message_user(request, _("Choose 1,000 schedules at most."), messages.ERROR)
            return
        self._run(request, ((each.pk, each.name, each.entry) for each in chosen))

    def _switch(self, request: HttpRequest, chosen: Any, enabled: bool, message: str) -> None:
        sample = self.history_sample(chosen)
        try:
            count = formatting.number(chosen.update(enabled=enabled))
        except ValidationError as error:  # One of them is another tenant's.
            self.message_user(request, error.messages[0], messages.ERROR)
            return
        self.write_bulk_history(request, sample, _("%s schedules") % count, message, CHANGE)
        self.message_user(request, f"{message} {_('Schedules changed: %s.') % count}")

    def _run(self, request: HttpRequest, entries: Iterable[tuple[int | None, str, Any]]) -> None:
        count = 0
        for pk, name, entry in entries:
            try:
                job_id = operating.run_now(entry())
            except (TypeError, ValueError, PermanentError) as error:
                words = {"name": name, "error": Masker("").error(str(error))}
                self.message_user(
                    request, _("“%(name)s” cannot run: %(error)s") % words, messages.ERROR
                )
            else:
                count += 1
                self.write_history(request, [(pk, name, _("Ran it, as job %d.") % job_id)], CHANGE)
        if count:
            self.message_user(request, _("Enqueued %s.") % formatting.jobs(count), messages.SUCCESS)

    def _act_on_setting(self, request: HttpRequest, entry: Entry, order: str) -> None:
        if order == "run" and self.has_run_permission(request):
            self._run(request, [(None, entry.name, lambda: entry)])
        elif order in ("on", "off") and self.has_change_permission(request):
            message = (
                _("Switched on “%s”.") if order == "on" else _("Switched off “%s”.")
            ) % entry.name
            if operating.switch(entry, order == "on"):
                self.write_history(request, [(None, entry.name, message)], CHANGE)
            self.message_user(request, message, messages.SUCCESS)
        else:
            raise PermissionDenied


def describe_times(entry: Entry) -> str:
    return _("every %s") % entry.every if entry.every else f"{entry.expression} ({entry.zone.key})"


def _entry_of(schedule: Schedule) -> Entry | None:
    try:
        return schedule.entry()
    except (TypeError, ValueError):
        return None


def _json_of(schedule: Schedule) -> str:
    return json.dumps(schedule.arguments)


def _masked(schedule: Schedule, document: str) -> str:
    fields = Masker(schedule.job).fields(document, indent=None)
    return ", ".join(f"{name}={value}" for name, value in fields.items())


def _status(state: Firing, problem: str = "") -> str:
    problem = problem or state.error
    kind, label = ("failed", _("broken")) if problem else ("active", _("on"))
    shown = badge(kind, label) if state.enabled else badge("cancelled", _("off"))
    return format_html('{}<div class="jg-preview">{}</div>', shown, problem)


def _runs(entry: Entry | None, state: Firing, count: int) -> str:
    is_live = state.enabled and not state.error
    runs = operating.next_runs(entry, state, count) if entry and is_live else []
    return format_html_join("", "<div>{}</div>", ((formatting.moment(run),) for run in runs))
