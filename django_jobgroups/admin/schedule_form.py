"""The form for a schedule in the database."""

from datetime import timedelta
from functools import cache
from inspect import formatannotation
from typing import TYPE_CHECKING, Any
from zoneinfo import available_timezones

from django import forms
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.schedule_display import digest
from django_jobgroups.job import registry
from django_jobgroups.models import Schedule
from django_jobgroups.schedule.entries import job_class_named
from django_jobgroups.schedule.models import EDITABLE
from django_jobgroups.utils import durations

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Schedule]
else:
    ModelForm = forms.ModelForm


class DurationField(forms.Field):
    default_error_messages = {
        "invalid": _("Give a number with its unit, such as 15 minutes, 1 h 30 min or 2 days.")
    }

    def prepare_value(self, value: Any) -> Any:
        return durations.in_words(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        if not (text := str(value or "").strip()):
            return None
        if (span := durations.parse(text)) is None:
            raise forms.ValidationError(self.error_messages["invalid"])
        return span


class ScheduleForm(ModelForm):
    """It saves only what was changed in it, so an old page cannot undo a colleague's change."""

    class Meta:
        model = Schedule
        fields = EDITABLE
        field_classes = {"every": DurationField, "expires_after": DurationField}
        help_texts = {
            "every": _("In place of cron, such as 15 minutes."),
            "expires_after": _("Such as 2 hours. A job that has not started by then is discarded."),
        }
        error_messages = {
            "arguments": {"invalid": _('Give names and values as in {"feed": 12, "mode": "full"}.')}
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.edited: list[str] = []
        self.has_unseen_job = False  # Somebody else has changed its job or the arguments.
        self._stored = {name: getattr(self.instance, name) for name in EDITABLE}
        self._shown = {name: digest(value) for name, value in self._stored.items()}
        given = self.data.get("shown", "").split()
        if self.instance.pk and len(given) == len(EDITABLE):
            self._shown = dict(zip(EDITABLE, given, strict=True))
        extras = {"job": {"list": "jg-jobs"}, "timezone": {"list": "jg-zones"}}
        for name, attributes in {**extras, "arguments": {"rows": 4}}.items():
            if name in self.fields:
                self.fields[name].widget.attrs.update(attributes)

    @property
    def shown(self) -> str:
        """A digest of each field as the page first had it."""
        return " ".join(self._shown.values())

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        for name in [name for name in EDITABLE if name in data]:
            given = digest(data[name] or {} if name == "arguments" else data[name])
            if given == self._shown[name]:
                data[name] = self._stored[name]
                self.has_unseen_job |= name in ("job", "arguments") and digest(data[name]) != given
            elif digest(self._stored[name]) in (self._shown[name], given):
                self.edited.append(name)
            else:
                message = _("Somebody else has changed this meanwhile. Load the page again.")
                self.add_error(name, message)
        if self.has_unseen_job and "enabled" in self.edited and data["enabled"]:
            message = _("Its job or arguments changed after your page loaded. Load the page again.")
            self.add_error("enabled", message)
        super().clean()
        return data


def offered_jobs() -> list[tuple[str, str]]:
    """Each job's name, and its arguments."""
    return [(name, _arguments_of(name)) for name in registry.names()]


def _arguments_of(name: str) -> str:
    parts = []
    for parameter in job_class_named(name)._parameters():
        kind = parameter.annotation
        type_name = getattr(kind, "__name__", kind) if isinstance(kind, type | str) else None
        text = parameter.name
        if kind is not parameter.empty:
            text += f": {type_name or formatannotation(kind)}"
        parts.append(text if parameter.default is parameter.empty else _("%s (optional)") % text)
    return ", ".join(parts)


@cache
def offered_zones() -> list[str]:
    return sorted(available_timezones())
