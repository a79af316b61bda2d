"""The table of running jobs, on a group's page and in the overview."""

from typing import Any

from django.db.models import F, QuerySet
from django.db.models.functions import Now

from django_jobgroups.admin.display import job_bar
from django_jobgroups.models import JobRecord
from django_jobgroups.monitoring import formatting
from django_jobgroups.monitoring.job_progress import progress_of


def running_jobs(among: QuerySet[JobRecord], limit: int) -> dict[str, Any]:
    """Template context: the jobs that have run longest, and how many more there are."""
    running = among.filter(state=JobRecord.State.RUNNING)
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
