"""Small pieces of HTML, and the tables, that lists and pages share."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import F, QuerySet, TextChoices
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.formats import localize
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext as _

from django_jobgroups.models import JobProgress, JobRecord, Progress
from django_jobgroups.reports.job_states import JobStates
from django_jobgroups.reports.members import progress_of
from django_jobgroups.reports.status import Snapshot
from django_jobgroups.utils import formatting

# In percent. One failure in a million must still be seen.
MIN_WIDTH = 1.5

LONGEST_UNBROKEN = 28
LONG_NAMES_WORD = re.compile(r".[^A-Z_]{0,20}_?", re.DOTALL)


def badge(value: str, label: object) -> SafeString:
    return format_html('<span class="jg-badge jg-{}">{}</span>', value, label)


def state_badge(state: TextChoices) -> SafeString:
    return badge(state.value, state.label)


def breakable(name: str) -> SafeString:
    """A dotted name that wraps at its dots and, only in a long part, between words."""
    pieces = [
        piece
        for part in re.split(r"(?<=\.)", name)
        for piece in (LONG_NAMES_WORD.findall(part) if len(part) > LONGEST_UNBROKEN else [part])
    ]
    joined = format_html_join(mark_safe("<wbr>"), "{}", ((piece,) for piece in pieces))
    return format_html('<span class="jg-name">{}</span>', joined)


def relative(moment: datetime, now: datetime) -> SafeString:
    seconds = (moment - now).total_seconds()
    text = (_("in %s") if seconds > 0 else _("%s ago")) % formatting.duration(abs(seconds))
    local = timezone.localtime(moment) if timezone.is_aware(moment) else moment
    return format_html('<span title="{}">{}</span>', localize(local), text)


def live(key: str, content: object) -> SafeString:
    """Mark something that the page's script keeps up to date."""
    return format_html('<div data-live="{}">{}</div>', key, content)


def progress_bar(progress: Progress) -> SafeString:
    """An SVG, since a strict CSP forbids widths in style attributes."""
    parts = {
        "succeeded": (progress.succeeded, _("%s succeeded")),
        "failed": (progress.failed, _("%s failed")),
        "cancelled": (progress.cancelled, _("%s cancelled")),
        "pending": (progress.pending, _("%s pending")),
    }
    widths = {
        part: max(MIN_WIDTH, 100 * count / progress.total)
        for part, (count, _label) in parts.items()
        if count > 0
    }
    rectangles, start = [], 0.0
    for part, width in widths.items():
        share = 100 * width / sum(widths.values())
        rectangles.append((part, f"{start:.2f}", f"{share:.2f}"))
        start += share
    legend = [(part, parts[part][1] % formatting.number(parts[part][0])) for part in widths]
    return format_html(
        '<div class="jg-progress"><svg role="progressbar" aria-label="{}" aria-valuenow="{}">{}'
        '</svg><div class="jg-legend">{}</div></div>',
        _("Progress"),
        int(progress.percent),
        format_html_join("", '<rect class="jg-{}" x="{}%" width="{}%" height="100%"/>', rectangles),
        format_html_join(" ", '<span class="jg-{}">{}</span>', legend) or _("no jobs"),
    )


def job_bar(progress: JobProgress) -> SafeString:
    percent = min(100, 100 * progress.done // progress.total) if progress.total else None
    bar = format_html(
        '<svg role="progressbar" aria-label="{}" aria-valuenow="{}">'
        '<rect class="jg-running" width="{}%" height="100%"/></svg>',
        _("Progress"),
        percent,
        percent,
    )
    return format_html(
        '<div class="jg-progress">{}<div class="jg-quiet jg-text">{} {}</div></div>',
        "" if percent is None else bar,
        formatting.share_done(progress.done, progress.total),
        progress.message,
    )


@dataclass(frozen=True)
class GroupDisplay:
    snapshot: Snapshot

    @property
    def label(self) -> str:
        return formatting.label(self.snapshot.group)

    @property
    def badge(self) -> SafeString:
        return state_badge(self.snapshot.status)

    @property
    def bar(self) -> SafeString:
        return progress_bar(self.snapshot.progress)

    @property
    def rate(self) -> str:
        return formatting.rate(self.snapshot.rate) if self.snapshot.rate else ""

    @property
    def time_left(self) -> str:
        seconds = self.snapshot.seconds_left
        return "" if seconds is None else formatting.duration(seconds)


def running_jobs(among: QuerySet[JobRecord], limit: int) -> dict[str, Any]:
    """Template context: the jobs that have run longest, and how many more there are."""
    running = among.filter(JobStates().having(JobRecord.State.RUNNING))
    columns = ("pk", "name", "queue", "attempts", "worker_id", "group_id", "is_cancelled")
    jobs = list(
        running.order_by("started_at").values(*columns, age=Now() - F("started_at"))[:limit]
    )
    reports = progress_of([job["pk"] for job in jobs])
    for job in jobs:
        job["age"] = formatting.duration(job["age"].total_seconds())
        job["progress"] = report = reports.get(job["pk"])
        job["bar"] = job_bar(report) if report else ""
    more = running.count() - len(jobs)
    return {"running": jobs, "more_running": formatting.jobs(more) if more > 0 else ""}
