"""The forms that pause and limit. ``controls`` has the last word on each value."""

from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import unquote

from django import forms
from django.utils.translation import gettext_lazy as _

from django_jobgroups.controls import MAX_REASON_LENGTH
from django_jobgroups.monitoring import control_actions
from django_jobgroups.monitoring.group_actions import ActionResult
from django_jobgroups.store.types import Scope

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
        return control_actions.pause(scope, target, duration, reason, by)


class ResumeForm(ControlForm):
    def apply(self, by: str) -> ActionResult:
        return control_actions.resume(*self.values())


class ClearLimitForm(ControlForm):
    permission = "django_jobgroups.limit_jobs"

    scope = forms.ChoiceField(label=_("Kind"), choices=KEY_OR_QUEUE)

    def apply(self, by: str) -> ActionResult:
        return control_actions.clear_limit(*self.values())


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
        return control_actions.set_limit(scope, target, concurrency, rate, reason, by)


FORMS: dict[str, type[ControlForm]] = {
    "pause": PauseForm,
    "resume": ResumeForm,
    "set_limit": LimitForm,
    "clear_limit": ClearLimitForm,
}
