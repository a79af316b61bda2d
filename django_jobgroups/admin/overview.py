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
from django_jobgroups.admin.display import breakable, running_jobs
from django_jobgroups.history import metrics
from django_jobgroups.history.metrics import Figures
from django_jobgroups.history.outcomes import CHARTED, TABULATED
from django_jobgroups.limits.limit import Scope
from django_jobgroups.models import JobRecord
from django_jobgroups.reports import limits
from django_jobgroups.reports.queues import QueueStats, figures_as_text, stats, unserved
from django_jobgroups.schedule import upcoming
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
    found = metrics.trends_of(metrics.PERIODS[period])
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
    counts = [
        Series(kind.value, str(kind.label), [s[kind.value] for s in steps]) for kind in CHARTED
    ]
    busiest = sorted(
        found.by_name.items(), key=lambda item: (-metrics.attempts_in(item[1]), item[0])
    )
    return {
        "period": period,
        "periods": labels.items(),
        "zone": timezone.get_current_timezone_name(),
        "charts": [
            charts.stacked_bars(titles[period], starts, counts),
            times(_("Waiting time"), "wait"),
            times(_("Run time"), "run"),
        ],
        "outcomes": [capfirst(outcome.label) for outcome in TABULATED],
        "classes": [
            _class_row(name, figures, starts[0]) for name, figures in busiest[:CLASSES_SHOWN]
        ],
        "more_classes": len(busiest[CLASSES_SHOWN:]),
        "refresh_query": f"?period={period}",
    }


def _class_row(name: str, figures: Figures, since: datetime) -> dict[str, Any]:
    query = {"name": name, "since": timezone.localtime(since).strftime("%Y-%m-%dT%H:%M")}
    return {
        "name": name,
        "label": breakable(name),
        "query": urlencode(query),
        "counts": [
            (
                formatting.number(round(figures[kind.value])),
                urlencode({**query, "outcome": kind.value}),
            )
            for kind in TABULATED
        ],
        "figures": [
            formatting.percent(metrics.error_rate(figures)),
            *(
                formatting.brief(figures.quantile(time, share))
                for time in ("wait", "run")
                for share in (MEDIAN, SLOW)
            ),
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
            schedules=[(e, formatting.moment(e.next_run)) for e in upcoming(SCHEDULES_SHOWN)],
            **dashboard(request),
            pauses=[capfirst(limits.describe_pause(pause)) for pause in pauses[:PAUSES_SHOWN]],
            more_pauses=pauses[PAUSES_SHOWN:].count(),
            **self.job_permissions(request),
            **context,
        )


def _queue_row(name: str, queue: QueueStats) -> dict[str, Any]:
    age = queue["oldest_runnable_age"]
    states = {"runnable": JobRecord.State.READY.value}
    return {
        "name": name,
        "figures": [
            (text, urlencode({"queue": name, "state": states.get(figure, figure)}))
            for figure, text in figures_as_text(queue).items()
        ],
        "oldest": "" if age is None else formatting.duration(age),
        "workers": queue["workers"],
    }
