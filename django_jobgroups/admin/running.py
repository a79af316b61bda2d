"""The table of running jobs, on a group's page and in the overview."""

from typing import Any

from django.db.models import F, QuerySet
from django.db.models.functions import Now

from django_jobgroups.models import JobRecord
from django_jobgroups.monitoring import formatting


def running_jobs(among: QuerySet[JobRecord], limit: int) -> dict[str, Any]:
    """Template context: the jobs that have run longest, and how many more there are."""
    running = among.filter(state=JobRecord.State.RUNNING)
    columns = ("pk", "name", "queue", "attempts", "worker_id", "group_id")
    jobs = list(
        running.order_by("started_at").values(*columns, age=Now() - F("started_at"))[:limit]
    )
    for job in jobs:
        job["age"] = formatting.duration(job["age"].total_seconds())
    more = running.count() - len(jobs)
    return {"running": jobs, "more_running": formatting.jobs(more) if more > 0 else ""}
