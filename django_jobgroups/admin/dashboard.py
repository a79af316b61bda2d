"""The overview's charts and its table of job classes."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _

from django_jobgroups.admin import charts
from django_jobgroups.admin.charts import Series
from django_jobgroups.admin.display import breakable
from django_jobgroups.models import JobAttempt
from django_jobgroups.monitoring import formatting, trends
from django_jobgroups.store.history.metrics import Figures

CLASSES_SHOWN = 50
CHARTED = (JobAttempt.Outcome.SUCCEEDED, JobAttempt.Outcome.ERRORED, JobAttempt.Outcome.FAILED)
COUNTED = (*CHARTED, JobAttempt.Outcome.INTERRUPTED, JobAttempt.Outcome.EXPIRED)
MEDIAN, SLOW = 0.5, 0.95


def dashboard(request: HttpRequest) -> dict[str, Any]:
    """Template context. The address chooses the period."""
    period = request.GET.get("period", "")
    period = period if period in trends.PERIODS else "hour"
    found = trends.trends_of(trends.PERIODS[period])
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
        found.by_name.items(), key=lambda item: (-trends.attempts_in(item[1]), item[0])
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
        "classes": [_row(name, figures, starts[0]) for name, figures in busiest[:CLASSES_SHOWN]],
        "more_classes": len(busiest[CLASSES_SHOWN:]),
        "refresh_query": f"?period={period}",
    }


def _row(name: str, figures: Figures, since: datetime) -> dict[str, Any]:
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
            for kind in COUNTED
        ],
        "figures": [
            formatting.percent(trends.error_rate(figures)),
            *(
                formatting.brief(figures.quantile(time, share))
                for time in ("wait", "run")
                for share in (MEDIAN, SLOW)
            ),
        ],
    }
