"""What the pages say of a schedule entry: its state, its times and its last run."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from django.utils.crypto import salted_hmac
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from django_jobgroups.admin.display import badge, state_badge
from django_jobgroups.db.transactions import SavepointGuard
from django_jobgroups.history.outcomes import FINAL
from django_jobgroups.models import JobAttempt, JobRecord, Schedule
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.schedule import operating
from django_jobgroups.schedule.entries import Entry, masker_for
from django_jobgroups.schedule.models import Firing
from django_jobgroups.utils import durations, formatting


@dataclass(frozen=True)
class ScheduleDisplay:
    row: Firing
    in_settings: Entry | None = None

    @cached_property
    def entry(self) -> Entry | None:
        try:
            return self.row.entry() if isinstance(self.row, Schedule) else self.in_settings
        except (TypeError, ValueError):
            return None

    @cached_property
    def refusal(self) -> str:
        """Why its job could not be enqueued now."""
        try:
            with SavepointGuard():
                (self.in_settings or cast("Schedule", self.row).entry()).check()
        except Exception as error:  # Loading its arguments runs the project's code.
            return self.masked(error)
        return ""

    @property
    def problem(self) -> str:
        return self.refusal or (self.row.error and self.masked(self.row.error))

    @property
    def status(self) -> str:
        kind, label = ("failed", _("broken")) if self.problem else ("active", _("on"))
        shown = badge(kind, label) if self.row.enabled else badge("cancelled", _("off"))
        return format_html('{}<div class="jg-preview">{}</div>', shown, self.problem)

    @property
    def when(self) -> str:
        if not self.entry:
            return str(getattr(self.row, "cron", ""))
        if self.entry.every:
            return _("every %s") % durations.in_words(self.entry.every)
        return f"{self.entry.expression} ({self.entry.zone.key})"

    @property
    def job_as_shown(self) -> str:
        return digest([getattr(self.row, name, None) for name in ("job", "arguments")])

    def next_runs(self, count: int = 1) -> str:
        """In the entry's own time zone."""
        if not (entry := self.entry) or not self.row.enabled or self.problem:
            return ""
        runs = operating.next_runs(entry, self.row, count)
        texts = ((formatting.moment(run, entry.zone),) for run in runs)
        return format_html_join("", '<div class="jg-moment">{}</div>', texts)

    def masked(self, error: Exception | str) -> str:
        given = getattr(self.row, "arguments", None) or getattr(self.entry, "arguments", {})
        name = getattr(self.row, "job", None) or getattr(self.entry, "job_name", "")
        return masker_for(str(name), given, getattr(self.row, "metadata", "")).error(str(error))


def digest(value: object) -> str:
    """Keyed, since a user who may only look must not be able to test a guessed secret."""
    text = json.dumps(value, sort_keys=True, default=str)
    return salted_hmac(__name__, text, algorithm="sha256").hexdigest()[:16]


def outcomes_of(job_ids: Collection[int]) -> dict[int, str]:
    """A badge for each job that is in the queue or in the history."""
    attempts = JobAttempt.objects.filter(job_id__in=job_ids).order_by("job_id", "-pk")
    last = attempts.distinct("job_id").values_list("job_id", "outcome")
    ended = {pk: JobAttempt.Outcome(outcome) for pk, outcome in last if outcome in FINAL}
    standings = JobStates().of(JobRecord.objects.filter(pk__in=job_ids))
    return {pk: state_badge(state) for pk, state in {**ended, **standings}.items()}


def next_scheduled_runs(count: int) -> dict[str, Any]:
    """Template context: the entries that fire next."""
    found = [
        ScheduleDisplay(row, None if entry.is_stored else entry)
        for _time, entry, row in operating.soonest(count + 1)
    ]
    return {"schedules": found[:count], "has_more_schedules": len(found) > count}
