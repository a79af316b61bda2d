"""The overview of job classes, queues, workers and schedules, in the place of a list of workers."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin import charts
from django_jobgroups.admin.base import PageAdmin
from django_jobgroups.admin.charts import Series
from django_jobgroups.admin.display import running_jobs
from django_jobgroups.admin.schedule_display import next_scheduled_runs
from django_jobgroups.db import encoding
from django_jobgroups.history import metrics
from django_jobgroups.history.metrics import Figures
from django_jobgroups.history.outcomes import CHARTED, ERRORS, TABULATED, AttemptOutcome
from django_jobgroups.limits.limit import Scope
from django_jobgroups.models import JobRecord, Schedule
from django_jobgroups.reports import limits
from django_jobgroups.reports.job_states import FILTERS
from django_jobgroups.reports.queues import QueueStats, figures_as_text, stats, unserved
from django_jobgroups.utils import formatting

CLASSES_SHOWN = 50
MEDIAN, SLOW = 0.5, 0.95

RUNNING_SHOWN = 100
PAUSES_SHOWN = 10
SCHEDULES_SHOWN = 20


def dashboard(request: HttpRequest) -> dict[str, Any]:
    """Template context: the charts and the table of job classes, for the address's period."""
    period = request.GET.get("period", "")
    period = period if period in metrics.PERIODS else "hour"
    name = encoding.escaped(request.GET.get("name", ""))
    found = metrics.trends_of(metrics.PERIODS[period], name)
    starts, steps = list(found.steps), list(found.steps.values())
    overall = Figures()
    for figures in steps:
        overall.update(figures)

    def times(title: str, time: str) -> charts.Chart:
        lines = [("slow", _("95th percentile"), SLOW), ("median", _("median"), MEDIAN)]
        series = [
            Series(kind, label, [s.quantile(time, share) for s in steps])
            for kind, label, share in lines
        ]
        return charts.time_lines(
            title, starts, series, [overall.quantile(time, SLOW), overall.quantile(time, MEDIAN)]
        )

    labels = {"hour": _("Last hour"), "day": _("Last day"), "month": _("Last month")}
    titles = {
        "hour": _("Attempts each minute"),
        "day": _("Attempts each half hour"),
        "month": _("Attempts each 12 hours"),
    }
    counts = {
        kind: Series(kind.value, str(kind.label), [s[kind.value] for s in steps])
        for kind in CHARTED
    }
    classes = sorted(
        found.by_name.items(), key=lambda item: (*_need_for_a_person(item[1]), item[0])
    )
    shown = classes if request.GET.get("classes") == "all" else classes[:CLASSES_SHOWN]
    return {
        "period": period,
        "periods": labels.items(),
        "zone": timezone.get_current_timezone_name(),
        "charts": [
            charts.stacked_bars(titles[period], starts, list(counts.values())),
            # On a scale of their own, on which a few are seen beside thousands of successes.
            charts.stacked_bars(_("Errors alone"), starts, [counts[kind] for kind in ERRORS]),
            times(_("Waiting time"), "wait"),
            times(_("Run time"), "run"),
        ],
        "outcomes": [capfirst(outcome.label) for outcome in TABULATED],
        "classes": [_class_row(name, figures, starts[0]) for name, figures in shown],
        "more_classes": len(classes) - len(shown),
        "only_class": name,
    }


def _need_for_a_person(figures: Figures) -> tuple[bool, float, int]:
    """Sorts first the classes with failures, then by their error rate, then the busiest."""
    error_rate = metrics.error_rate(figures) or 0
    return not figures[AttemptOutcome.FAILED], -round(error_rate, 1), -metrics.attempts_in(figures)


def _class_row(name: str, figures: Figures, since: datetime) -> dict[str, Any]:
    query = {"name": name, "since": timezone.localtime(since).strftime("%Y-%m-%dT%H:%M")}
    return {
        "name": name,
        "query": urlencode(query),
        "error_rate": formatting.percent(metrics.error_rate(figures)),
        "counts": [
            (
                capfirst(kind.label),
                formatting.number(round(figures[kind.value])),
                urlencode({**query, "outcome": kind.value}),
            )
            for kind in TABULATED
        ],
        "times": [
            (
                label if share == MEDIAN else _("95%"),
                formatting.brief(figures.quantile(time, share)),
            )
            for time, label in (("wait", _("Wait")), ("run", _("Run")))
            for share in (MEDIAN, SLOW)
        ],
    }


class OverviewAdmin(PageAdmin):
    def show(self, request: HttpRequest, **context: Any) -> HttpResponse:
        pauses = limits.pauses().exclude(scope=Scope.SNOOZE)
        current = stats()
        queues = current["queues"]
        running = running_jobs(JobRecord.objects.all(), RUNNING_SHOWN)
        workers = [
            (worker, [job for job in running["running"] if job["worker_id"] == worker["id"]])
            for worker in current["workers"]
        ]
        return self.render(
            request,
            "overview.html",
            title=_("Queues and workers"),
            queues=[_queue_row(name, queue) for name, queue in queues.items()],
            has_estimates=any(queue["estimated"] for queue in queues.values()),
            unserved=unserved(queues),
            workers=workers,
            more_running=running["more_running"],
            **next_scheduled_runs(SCHEDULES_SHOWN),
            may_view_schedules=self.may(request, "view", Schedule),
            **dashboard(request),
            pauses=limits.described(pauses[:PAUSES_SHOWN]),
            more_pauses=pauses[PAUSES_SHOWN:].count(),
            **self.job_permissions(request),
            **context,
        )


def _queue_row(name: str, queue: QueueStats) -> dict[str, Any]:
    age = queue["oldest_runnable_age"]
    return {
        "name": name,
        "figures": [
            (capfirst(label), text, urlencode({"queue": name, "state": state}))
            for (state, label), text in zip(
                FILTERS.items(), figures_as_text(queue).values(), strict=True
            )
        ],
        "oldest": "" if age is None else formatting.duration(age),
        "workers": queue["workers"],
    }
