"""What jobs have reported, made fit to show."""

from collections.abc import Collection

from django_jobgroups.models import JobGroup, JobProgress, JobRecord, ProgressReport
from django_jobgroups.monitoring import tree
from django_jobgroups.monitoring.failures import MAX_EXAMPLE_BYTES, if_small
from django_jobgroups.monitoring.masking import Masker

RUNNING_LISTED = 20


def progress_of(job_ids: Collection[int]) -> dict[int, JobProgress]:
    reports = ProgressReport.objects.in_bulk(job_ids)
    with_message = [pk for pk, report in reports.items() if report.message]
    jobs = JobRecord.objects.filter(pk__in=with_message).values_list(
        "pk", "name", *(if_small(column, MAX_EXAMPLE_BYTES) for column in ("arguments", "metadata"))
    )
    messages = {
        pk: Masker.knowing(name, *documents).error(reports[pk].message)
        for pk, name, *documents in jobs
        if None not in documents  # It could hold a secret that the message repeats.
    }
    return {pk: JobProgress(r.done, r.total, messages.get(pk, "")) for pk, r in reports.items()}


def running_inside(group: JobGroup) -> list[tuple[JobRecord, JobProgress | None]]:
    """The jobs in a group and its descendants that have run longest."""
    running = tree.jobs_inside(group, JobRecord.objects.filter(state=JobRecord.State.RUNNING))
    jobs = list(running.only("name").order_by("started_at")[:RUNNING_LISTED])
    reports = progress_of([job.pk for job in jobs])
    return [(job, reports.get(job.pk)) for job in jobs]
