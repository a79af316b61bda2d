"""Background jobs for Django on PostgreSQL, with job groups and lifecycle hooks."""

from django_jobgroups import controls, hooks, signals
from django_jobgroups.arguments.custom_types import register_type
from django_jobgroups.exceptions import (
    GroupClosed,
    InvalidArguments,
    InvalidResult,
    JobInterrupted,
    JobTimeout,
    PermanentError,
    Retry,
    Snooze,
    UnknownJob,
    WorkerCrashed,
)
from django_jobgroups.job.base import Job
from django_jobgroups.job.context import JobContext, current_job
from django_jobgroups.job.enqueueing import aenqueue_many, enqueue_many
from django_jobgroups.limits.limit import Limit
from django_jobgroups.reports.polling import astatus, status
from django_jobgroups.reports.queues import stats

__all__ = [
    "GroupClosed",
    "InvalidArguments",
    "InvalidResult",
    "Job",
    "JobContext",
    "JobInterrupted",
    "JobTimeout",
    "Limit",
    "PermanentError",
    "Retry",
    "Snooze",
    "UnknownJob",
    "WorkerCrashed",
    "aenqueue_many",
    "astatus",
    "controls",
    "current_job",
    "enqueue_many",
    "hooks",
    "register_type",
    "signals",
    "stats",
    "status",
]
