"""The overview of queues, workers and schedules. It takes the place of the list of workers."""

from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_jobgroups.admin.base import ReadOnlyAdmin
from django_jobgroups.admin.running import running_jobs
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.monitoring import formatting
from django_jobgroups.monitoring.queues import QueueStats, figures_as_text, stats, unserved
from django_jobgroups.schedule import entries

RUNNING_SHOWN = 100


class OverviewAdmin(ReadOnlyAdmin):
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "view", JobRecord) or self.may(request, "view", JobGroup)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [url for url in super().get_urls() if str(url.name).endswith("_changelist")]

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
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
            schedules=entries.upcoming(),
            may_view_jobs=self.may(request, "view", JobRecord),
            **(extra_context or {}),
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
