from django_jobgroups.models import restoring  # noqa: F401
from django_jobgroups.models.controls import KeyBucket, Override, Pause
from django_jobgroups.models.group import JobGroup
from django_jobgroups.models.history import JobAttempt, Metric, Tally
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.progress import JobProgress, Progress
from django_jobgroups.models.schedule import Schedule, ScheduleSlot
from django_jobgroups.models.tables import (
    Bucket,
    Callback,
    Checkpoint,
    LedgerEntry,
    ProgressReport,
    Receipt,
    Result,
    Stage,
    Worker,
)

__all__ = [
    "Bucket",
    "Callback",
    "Checkpoint",
    "JobAttempt",
    "JobGroup",
    "JobProgress",
    "JobRecord",
    "KeyBucket",
    "LedgerEntry",
    "Metric",
    "Override",
    "Pause",
    "Progress",
    "ProgressReport",
    "Receipt",
    "Result",
    "Schedule",
    "ScheduleSlot",
    "Stage",
    "Tally",
    "Worker",
]
