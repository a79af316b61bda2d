"""The forms that pause and resume, and that set and clear limits."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.base import ShownAtField
from django_jobgroups.controls import MAX_REASON_LENGTH
from django_jobgroups.db import database, encoding
from django_jobgroups.limits.limit import Scope
from django_jobgroups.models import Override, Pause
from django_jobgroups.reports import limits, orders, targets
from django_jobgroups.reports.orders import ActionResult

KEY_OR_QUEUE = [(Scope.KEY.value, _("Key")), (Scope.QUEUE.value, _("Queue"))]
ANY_SCOPE = [*KEY_OR_QUEUE, (Scope.JOB.value, _("Job class or task"))]


class ControlForm(forms.Form):
    model: ClassVar[Any]
    permission: ClassVar[str]
    question: ClassVar[Any]  # For a name in doubt.

    shown_at = ShownAtField()

    def doubts(self) -> Iterator[str]:
        """What to ask about before the order is given."""
        yield from ()

    def subject(self) -> str:
        return limits.masked_subject(*self._chosen())

    def apply(self, by: str) -> ActionResult:
        """Give the order, unless somebody has given another since the form was shown."""
        scope, target = self._chosen()
        with database.atomic():
            rows = self.model.objects.filter(scope=scope, target=encoding.escaped(target))
            stored, shown_at = rows.select_for_update().first(), self.cleaned_data["shown_at"]
            if stored and shown_at and rows.filter(set_at__gt=shown_at).exists():
                words = {"who": stored.set_by or _("somebody"), "what": self.subject()}
                message = _(
                    "Nothing was done: %(who)s has changed %(what)s since your page loaded."
                )
                return ActionResult(False, message % words)
            return self._give_order(stored, by)

    def _chosen(self) -> tuple[str, str]:
        """The scope and the target."""
        raise NotImplementedError

    def _give_order(self, stored: Any, by: str) -> ActionResult:
        raise NotImplementedError


class TypedForm(ControlForm):
    scope = forms.ChoiceField(label=_("Kind"), choices=ANY_SCOPE)
    target = forms.CharField(label=_("Name"), widget=forms.TextInput({"list": "jg-names"}))
    reason = forms.CharField(label=_("Reason"), max_length=MAX_REASON_LENGTH, required=False)

    def doubts(self) -> Iterator[str]:
        return targets.doubts_about(*self._chosen())

    def _chosen(self) -> tuple[str, str]:
        return self.cleaned_data["scope"], self.cleaned_data["target"]


class RowForm(ControlForm):
    """A row's button. It names the row by its id, since its key may be masked."""

    row: Any = forms.ModelChoiceField(None)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        field: Any = self.fields["row"]
        field.queryset, field.label = self.model.objects.all(), ""
        field.error_messages["invalid_choice"] = _("Nothing was done: that has changed meanwhile.")

    def _chosen(self) -> tuple[str, str]:
        row = self.cleaned_data["row"]
        scope = Scope.KEY if row.scope == Scope.SNOOZE else row.scope
        return scope, row.target


class PauseForm(TypedForm):
    model, permission = Pause, "pause_jobs"
    question = _("Pause %s anyway?")

    minutes = forms.IntegerField(
        label=_("Minutes"),
        min_value=1,
        max_value=10**7,
        required=False,
        widget=forms.NumberInput({"placeholder": _("no end")}),
    )
    field_order = ("scope", "target", "minutes")

    def _give_order(self, stored: Any, by: str) -> ActionResult:
        data = self.cleaned_data
        duration = timedelta(minutes=data["minutes"]) if data["minutes"] else None
        earlier = limits.described(limits.pauses().filter(pk=stored and stored.pk))
        result = orders.pause(data["scope"], data["target"], duration, data["reason"], by)
        replaced = "".join(" " + _("It replaces this: %s.") % text for _pause, text in earlier)
        return result._replace(message=result.message + replaced)


class ResumeForm(RowForm):
    model, permission = PauseForm.model, PauseForm.permission

    def _give_order(self, stored: Any, by: str) -> ActionResult:
        return orders.resume(*self._chosen())


class LimitForm(TypedForm):
    model, permission = Override, "limit_jobs"
    question = _("Limit %s anyway?")

    scope = forms.ChoiceField(label=_("Kind"), choices=KEY_OR_QUEUE)
    concurrency = forms.IntegerField(label=_("Concurrency"), min_value=1, required=False)
    rate = forms.CharField(
        label=_("Rate"),
        required=False,
        empty_value=None,
        widget=forms.TextInput({"placeholder": "10/s"}),
    )
    filled_from = forms.IntegerField(required=False, widget=forms.HiddenInput)
    field_order = ("scope", "target", "concurrency", "rate")

    def _give_order(self, stored: Any, by: str) -> ActionResult:
        """An empty field drops a number only if the form has shown that number."""
        data = self.cleaned_data
        kept = stored if stored and stored.pk != data["filled_from"] else Override()
        numbers = data["concurrency"] or kept.concurrency, data["rate"] or kept.rate
        return orders.set_limit(data["scope"], data["target"], *numbers, data["reason"], by)


class ClearLimitForm(RowForm):
    model, permission = LimitForm.model, LimitForm.permission

    def _give_order(self, stored: Any, by: str) -> ActionResult:
        return orders.clear_limit(*self._chosen())


FORMS: dict[str, type[ControlForm]] = {
    "pause": PauseForm,
    "resume": ResumeForm,
    "set_limit": LimitForm,
    "clear_limit": ClearLimitForm,
}
