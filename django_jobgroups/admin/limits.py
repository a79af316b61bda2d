"""The page of pauses, overridden limits and the busiest keys, with its forms."""

from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import unquote

from django import forms
from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.base import PageAdmin
from django_jobgroups.admin.display import badge
from django_jobgroups.controls import MAX_REASON_LENGTH
from django_jobgroups.db import encoding
from django_jobgroups.limits.limit import Scope
from django_jobgroups.limits.reports import KeyLoad
from django_jobgroups.models import JobRecord, Override
from django_jobgroups.reports import limits, orders
from django_jobgroups.reports.orders import ActionResult
from django_jobgroups.utils import formatting

ROWS_SHOWN = 200
CHANGES_SHOWN = 20

KEY_OR_QUEUE = [(Scope.KEY.value, _("Key")), (Scope.QUEUE.value, _("Queue"))]
ANY_SCOPE = [*KEY_OR_QUEUE, (Scope.JOB.value, _("Job class or task"))]


class ControlForm(forms.Form):
    permission: ClassVar[str] = "django_jobgroups.pause_jobs"

    scope = forms.ChoiceField(label=_("Kind"), choices=ANY_SCOPE)
    target = forms.CharField(label=_("Name"))
    reason = forms.CharField(label=_("Reason"), max_length=MAX_REASON_LENGTH, required=False)

    # From a row's button, since a browser changes the line breaks in what it sends.
    is_quoted = forms.BooleanField(required=False, widget=forms.HiddenInput)

    def apply(self, by: str) -> ActionResult:
        raise NotImplementedError

    def values(self, *names: str) -> list[Any]:
        data = self.cleaned_data
        target = unquote(data["target"]) if data["is_quoted"] else data["target"]
        return [data["scope"], target, *(data[name] for name in names)]


class PauseForm(ControlForm):
    minutes = forms.IntegerField(
        label=_("Minutes"),
        min_value=1,
        max_value=10**7,
        required=False,
        widget=forms.NumberInput({"placeholder": _("no end")}),
    )
    field_order = ("scope", "target", "minutes")

    def apply(self, by: str) -> ActionResult:
        scope, target, minutes, reason = self.values("minutes", "reason")
        duration = timedelta(minutes=minutes) if minutes else None
        return orders.pause(scope, target, duration, reason, by)


class ResumeForm(ControlForm):
    def apply(self, by: str) -> ActionResult:
        return orders.resume(*self.values())


class ClearLimitForm(ControlForm):
    permission = "django_jobgroups.limit_jobs"

    scope = forms.ChoiceField(label=_("Kind"), choices=KEY_OR_QUEUE)

    def apply(self, by: str) -> ActionResult:
        return orders.clear_limit(*self.values())


class LimitForm(ClearLimitForm):
    concurrency = forms.IntegerField(label=_("Concurrency"), min_value=1, required=False)
    rate = forms.CharField(
        label=_("Rate"),
        required=False,
        empty_value=None,
        widget=forms.TextInput({"placeholder": "10/s"}),
    )
    field_order = ("scope", "target", "concurrency", "rate")

    def apply(self, by: str) -> ActionResult:
        scope, target, concurrency, rate, reason = self.values("concurrency", "rate", "reason")
        return orders.set_limit(scope, target, concurrency, rate, reason, by)


FORMS: dict[str, type[ControlForm]] = {
    "pause": PauseForm,
    "resume": ResumeForm,
    "set_limit": LimitForm,
    "clear_limit": ClearLimitForm,
}


class ControlsAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request) or bool(self._allowed(request))

    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        key = encoding.escaped(request.GET.get("key", ""))
        allowed = self._allowed(request)
        forms = {
            name: FORMS[name](auto_id=f"{name}_%s", initial={"target": key}) for name in allowed
        }
        if request.method == "POST":
            action = request.POST.get("action", "")
            if action not in allowed:
                raise PermissionDenied
            form = forms[action] = FORMS[action](request.POST, auto_id=f"{action}_%s")
            if self._apply(request, form):
                return HttpResponseRedirect(request.get_full_path())
            for field, errors in form.errors.items():
                label = f"{form.fields[field].label}: " if field in form.fields else ""
                self.message_user(request, label + " ".join(map(str, errors)), messages.ERROR)

        pauses, overrides = limits.pauses(), Override.objects.order_by("-set_at")
        if key:
            pauses, overrides = pauses.filter(target=key), overrides.filter(target=key)
        snoozes = pauses.filter(scope=Scope.SNOOZE).order_by("target", "-until").distinct("target")
        paused = [*pauses.exclude(scope=Scope.SNOOZE)[:ROWS_SHOWN], *snoozes[:ROWS_SHOWN]]
        overridden = list(overrides[:ROWS_SHOWN])
        keys = limits.busiest_keys(key)
        changes = LogEntry.objects.filter(content_type=get_content_type_for_model(self.model))
        return self.render(
            request,
            "controls.html",
            title=_("Pauses and limits"),
            key=key,
            forms=forms,
            pauses=[(pause, capfirst(limits.describe_pause(pause))) for pause in paused],
            overrides=[_override_row(override) for override in overridden],
            is_cut_short=max(len(paused), len(overridden)) >= ROWS_SHOWN,
            keys=[_key_row(load) for load in keys.loads],
            keys_are_estimated=keys.are_estimated,
            changes=changes.select_related("user").order_by("-pk")[:CHANGES_SHOWN],
            may_view_jobs=self.may(request, "view", JobRecord),
            **context,
        )

    def _allowed(self, request: HttpRequest) -> list[str]:
        return [name for name, form in FORMS.items() if request.user.has_perm(form.permission)]

    def _apply(self, request: HttpRequest, form: ControlForm) -> bool:
        if not form.is_valid():
            return False
        try:
            result = form.apply(by=request.user.get_username())
        except ValueError as error:
            form.add_error(None, str(error))
            return False
        if result.changed:
            scope, target, reason = form.values("reason")
            entry = f"{result.message} {_('Reason: %s') % reason}" if reason else result.message
            self.write_history(request, [(None, limits.subject(scope, target), entry)], CHANGE)
        level = messages.SUCCESS if result.changed else messages.WARNING
        self.message_user(request, result.message, level)
        return True


def _override_row(override: Override) -> tuple[Override, str, str]:
    subject = capfirst(limits.subject(override.scope, override.target))
    return override, subject, limits.describe_numbers(override.concurrency, override.rate)


def _key_row(load: KeyLoad) -> dict[str, Any]:
    holder = JobRecord(pk=load.holder_id, name=load.holder_name, state=load.holder_state)
    return {
        "key": load.key,
        "limit": limits.describe_numbers(load.concurrency, load.rate, bool(load.holder_id)),
        "holder_state": badge(holder.state, holder.get_state_display()),
        "running": formatting.number(load.running),
        "waiting": formatting.number(load.waiting),
        "oldest_wait": formatting.duration(load.oldest_wait) if load.oldest_wait else "",
        "holder": holder if load.holder_id else None,
    }
