"""The dashboard, with queues, workers and schedules. It takes the place of a list of workers."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_jobgroups.admin.base import PageAdmin
from django_jobgroups.admin.dashboard import dashboard
from django_jobgroups.admin.running import running_jobs
from django_jobgroups.models import JobRecord
from django_jobgroups.monitoring import formatting, limits
from django_jobgroups.monitoring.queues import QueueStats, figures_as_text, stats, unserved
from django_jobgroups.schedule import upcoming
from django_jobgroups.store.types import Scope

RUNNING_SHOWN = 100
PAUSES_SHOWN = 10
SCHEDULES_SHOWN = 20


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
            queues=[_row(name, queue) for name, queue in queues.items()],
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


def _row(name: str, queue: QueueStats) -> dict[str, Any]:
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
