"""The History page, and the timeline of attempts on a job's page."""

from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _

from django_jobgroups.admin.base import PageAdmin
from django_jobgroups.admin.display import badge
from django_jobgroups.conf import conf
from django_jobgroups.groups import searching
from django_jobgroups.history import search
from django_jobgroups.history.outcomes import FINAL
from django_jobgroups.job import registry
from django_jobgroups.models import JobAttempt, JobGroup
from django_jobgroups.utils import formatting

PAGE_SIZE = 50
BY_ID_SHOWN = 3
PREVIEW_LENGTH = 120
TIMELINE_LENGTH = 50


class MomentField(forms.DateTimeField):
    widget = forms.TextInput({"type": "datetime-local", "step": "1"})


class HistoryForm(forms.Form):
    q = forms.CharField(label=_("Id, name, exception or arguments"), max_length=300)
    name = forms.CharField(label=_("Name"), widget=forms.TextInput({"list": "jg-names"}))
    queue = forms.CharField(label=_("Queue"))
    group = forms.CharField(label=_("Group id"))
    outcome = forms.ChoiceField(
        label=_("Outcome"), choices=[("", _("any")), *JobAttempt.Outcome.choices]
    )
    error_type = forms.CharField(label=_("Exception type"))
    since = MomentField(label=_("Ended from"))
    until = MomentField(label=_("Ended until"))
    before = forms.IntegerField(min_value=1, max_value=2**63 - 1, widget=forms.HiddenInput)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            field.required = False

    def clean_group(self) -> int | None:
        if not (term := searching.cleaned(self.cleaned_data["group"])):
            return None
        if (group_id := searching.id_in(term.casefold().removeprefix("group "))) is None:
            raise forms.ValidationError(_("Give a group's id, such as 12."))
        return group_id

    def search(self) -> search.Search:
        values = dict(self.cleaned_data)
        return search.Search(word=values.pop("q"), group_id=values.pop("group"), **values)


@dataclass(frozen=True)
class AttemptDisplay:
    shown: search.Shown

    @property
    def attempt(self) -> JobAttempt:
        return self.shown.attempt

    @property
    def badge(self) -> str:
        return badge(self.attempt.outcome, self.attempt.get_outcome_display())

    @property
    def is_last(self) -> bool:
        """Whether the job went with this attempt."""
        return self.attempt.outcome in FINAL

    @property
    def preview(self) -> str:
        return Truncator(self.shown.preview).chars(PREVIEW_LENGTH)

    @property
    def wait(self) -> str:
        return formatting.brief(self.shown.wait)

    @property
    def run_time(self) -> str:
        return formatting.brief(self.shown.run_time)


class HistoryAdmin(PageAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view")

    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        form = HistoryForm(request.GET)
        page = search.find(form.search(), PAGE_SIZE) if form.is_valid() else search.Found([], None)
        by_id = page.by_id.attempts if page.by_id else []
        is_searched = form.is_valid() and form.cleaned_data["q"]
        return self.render(
            request,
            "history.html",
            title=capfirst(self.opts.verbose_name_plural),
            form=form,
            names=registry.names(),
            rows=_rows(page.attempts),
            rows_by_id=_rows(by_id[:BY_ID_SHOWN]),
            has_more_by_id=len(by_id) > BY_ID_SHOWN,
            reach=_reach(page) if is_searched else "",
            next_before=str(page.next_before or ""),
            arguments_stop_at=str(page.arguments_stop_at or ""),
            zone=timezone.get_current_timezone_name(),
            is_off=not conf().keep_history,
            may_view_groups=self.may(request, "view", JobGroup),
            **context,
        )


def _rows(attempts: list[search.Shown]) -> list[tuple[AttemptDisplay, str | None]]:
    groups = JobGroup.objects.in_bulk({each.attempt.group_id or 0 for each in attempts})
    labels = {pk: formatting.label(group) for pk, group in groups.items()}
    return [(AttemptDisplay(each), labels.get(each.attempt.group_id)) for each in attempts]


def _reach(page: search.Found) -> str:
    """How far back a search has gone."""
    stopped_at = page.arguments_stop_at or page.next_before
    if not (since := search.time_of(stopped_at)):
        return ""
    text = _("Searched back to %s, where the history begins.")
    if page.arguments_stop_at:
        text = _("Arguments were searched back to %s, and names and exceptions further.")
    elif stopped_at:
        text = _("Searched back to %s. There are older attempts.")
    return text % formatting.moment(since)


def timeline_of(job_id: int) -> dict[str, Any]:
    """Template context: a job's latest attempts, oldest first."""
    attempts = JobAttempt.objects.filter(job_id=job_id)
    latest = sorted(attempts.values_list("pk", flat=True))
    shown = attempts.filter(pk__in=latest[-TIMELINE_LENGTH:]).order_by("pk")
    timeline = [AttemptDisplay(search.Shown.of(attempt, indent=2)) for attempt in shown]
    return {
        "timeline": timeline,
        "last_recorded": timeline[-1].shown.traceback if timeline else "",
        "earlier_attempts": len(latest[:-TIMELINE_LENGTH]),
    }
