"""Switching schedule entries on and off, and running them now."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_jobgroups.admin.base import (
    BaseAdmin,
    ShownAtField,
    SkinnedActionForm,
    is_on_all_matching,
)
from django_jobgroups.admin.schedule_display import ScheduleDisplay
from django_jobgroups.schedule import operating
from django_jobgroups.utils import formatting

MAX_RUN_AT_ONCE = 1000


class ScheduleActionForm(SkinnedActionForm):
    shown_at = ShownAtField()


class ScheduleActions(BaseAdmin):
    actions = ("switch_on", "switch_off", "run_now")
    action_form = ScheduleActionForm

    def has_run_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "run")

    @admin.action(permissions=["change"], description=gettext_lazy("Switch on selected schedules"))
    def switch_on(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        chosen = queryset.filter(enabled=False)
        if not is_on_all_matching(request):
            shown = [
                each.pk for each in chosen if self._is_as_shown(request, ScheduleDisplay(each))
            ]
            chosen = chosen.filter(pk__in=shown)
        switch = partial(self._switch, request, True, _("Switched on."))
        return self.confirm_if_all(request, "switch_on", chosen, switch)

    @admin.action(permissions=["change"], description=gettext_lazy("Switch off selected schedules"))
    def switch_off(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        switch = partial(self._switch, request, False, _("Switched off."))
        return self.confirm_if_all(request, "switch_off", queryset.filter(enabled=True), switch)

    @admin.action(permissions=["run"], description=gettext_lazy("Run selected schedules now"))
    def run_now(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        if queryset.count() > MAX_RUN_AT_ONCE:
            self.message_user(request, _("Choose 1,000 schedules at most."), messages.ERROR)
            return None

        def run(chosen: Any) -> None:
            self.run_entries(request, map(ScheduleDisplay, chosen))

        return self.confirm_if_all(request, "run_now", queryset, run)

    def _switch(self, request: HttpRequest, enabled: bool, message: str, chosen: Any) -> None:
        sample = self.history_sample(chosen)
        try:
            changed = chosen.update(enabled=enabled)
        except ValidationError as error:  # One of them is another tenant's.
            self.message_user(request, error.messages[0], messages.ERROR)
            return
        if not changed:
            self.message_user(request, _("No schedule was changed."), messages.WARNING)
            return
        count = formatting.number(changed)
        self.write_bulk_history(request, sample, _("%s schedules") % count, message, CHANGE)
        self.message_user(request, f"{message} {_('Schedules changed: %s.') % count}")

    def run_entries(self, request: HttpRequest, chosen: Iterable[ScheduleDisplay]) -> None:
        try:
            page_loaded_at = ShownAtField().clean(request.POST.get("shown_at"))
        except ValidationError:
            raise BadRequest("shown_at is not a time.") from None
        count = 0
        for each in chosen:
            row: Any = each.row
            if not self._is_as_shown(request, each):
                continue
            try:
                job_id = operating.run_now(each.in_settings or row.entry(), page_loaded_at)
            except Exception as error:  # Enqueueing runs the project's code.
                words = {"name": row.name, "error": each.masked(error)}
                message = _("“%(name)s” cannot run: %(error)s") % words
                self.message_user(request, message, messages.ERROR)
                continue
            if job_id is None:
                message = _("“%s” was run a moment ago, and so was not run again.") % row.name
                self.message_user(request, message, messages.WARNING)
            else:
                count += 1
                pk = None if each.in_settings else row.pk
                self.write_history(
                    request, [(pk, row.name, _("Ran it, as job %d.") % job_id)], CHANGE
                )
        if count:
            self.message_user(request, _("Enqueued %s.") % formatting.jobs(count), messages.SUCCESS)

    def _is_as_shown(self, request: HttpRequest, entry: ScheduleDisplay) -> bool:
        row: Any = entry.row
        if request.POST.get(f"job_of_{row.pk}", entry.job_as_shown) == entry.job_as_shown:
            return True
        self.refuse_unseen(request, row.name)
        return False

    def refuse_unseen(self, request: HttpRequest, name: str) -> None:
        message = _("“%s” was not started: its job or arguments changed after your page loaded.")
        self.message_user(request, message % name, messages.WARNING)

    def act_on_setting(self, request: HttpRequest, shown: ScheduleDisplay, order: str) -> None:
        entry: Any = shown.in_settings
        if order == "run" and self.has_run_permission(request):
            self.run_entries(request, [shown])
        elif order in ("on", "off") and self.has_change_permission(request):
            message = (
                _("Switched on “%s”.") if order == "on" else _("Switched off “%s”.")
            ) % entry.name
            if operating.switch(entry, order == "on"):
                self.write_history(request, [(None, entry.name, message)], CHANGE)
            self.message_user(request, message, messages.SUCCESS)
        else:
            raise PermissionDenied
