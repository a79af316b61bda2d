"""What a group's members have to say, masked: their failures by kind, and their progress."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Case, F, Func, IntegerField, When
from django.db.models.lookups import LessThanOrEqual

from django_jobgroups.job.masking import MAX_SEARCHED_BYTES, Masker, message_in
from django_jobgroups.models import JobGroup, JobProgress, JobRecord, ProgressReport
from django_jobgroups.reports import inspection, relatives

MAX_KINDS = 20

RUNNING_LISTED = 20


@dataclass(frozen=True)
class Failures:
    error_type: str
    jobs: int
    example_id: int
    group_ids: list[int]  # A few.
    groups: int
    message: str


def failures_by_kind(group: JobGroup) -> list[Failures]:
    """The commonest kinds. Of a very large number of failures, only the first are counted."""
    return _with_messages(inspection.failure_kinds(group.pk)[:MAX_KINDS])


def retries_by_kind(group: JobGroup) -> list[Failures]:
    return _with_messages(inspection.retry_kinds(group.pk)[:MAX_KINDS])


def _with_messages(kinds: list[inspection.FailureKind]) -> list[Failures]:
    examples = JobRecord.objects.filter(pk__in=[kind.example_id for kind in kinds]).values_list(
        "pk",
        "name",
        "error_type",
        "last_error",
        if_small("arguments", MAX_SEARCHED_BYTES),
        if_small("metadata", MAX_SEARCHED_BYTES),
    )
    messages = {pk: _message(*details) for pk, *details in examples}
    return [Failures(*kind, messages.get(kind.example_id, "")) for kind in kinds]


def if_small(column: str, max_bytes: int) -> Case:
    """The column, or NULL where it is larger. A large value is not even read."""
    size = Func(column, function="octet_length", output_field=IntegerField())
    return Case(When(LessThanOrEqual(size, max_bytes), then=F(column)))


def _message(job_name: str, error_type: str, traceback: str, *documents: str | None) -> str:
    known = [document for document in documents if document is not None]
    if len(known) < len(documents):
        return ""  # It could hold a secret that the message repeats.
    masker = Masker(job_name, *known)
    return message_in(masker.error(traceback), error_type)


def progress_of(job_ids: Collection[int]) -> dict[int, JobProgress]:
    reports = ProgressReport.objects.in_bulk(job_ids)
    with_message = [pk for pk, report in reports.items() if report.message]
    jobs = JobRecord.objects.filter(pk__in=with_message).values_list(
        "pk",
        "name",
        *(if_small(column, MAX_SEARCHED_BYTES) for column in ("arguments", "metadata")),
    )
    messages = {
        pk: Masker(name, *documents).error(reports[pk].message)
        for pk, name, *documents in jobs
        if None not in documents  # It could hold a secret that the message repeats.
    }
    return {pk: JobProgress(r.done, r.total, messages.get(pk, "")) for pk, r in reports.items()}


def running_inside(group: JobGroup) -> list[tuple[JobRecord, JobProgress | None]]:
    """The jobs in a group and its descendants that have run longest."""
    running = relatives.jobs_inside(group, JobRecord.objects.filter(state=JobRecord.State.RUNNING))
    jobs = list(running.only("name").order_by("started_at")[:RUNNING_LISTED])
    reports = progress_of([job.pk for job in jobs])
    return [(job, reports.get(job.pk)) for job in jobs]
