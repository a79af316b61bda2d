from django_jobgroups.models import restoring  # noqa: F401
from django_jobgroups.models.controls import KeyBucket, Override, Pause
from django_jobgroups.models.group import JobGroup
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.progress import Progress
from django_jobgroups.models.tables import (
    Bucket,
    Callback,
    LedgerEntry,
    Result,
    ScheduleSlot,
    Stage,
    Worker,
)

__all__ = [
    "Bucket",
    "Callback",
    "JobGroup",
    "JobRecord",
    "KeyBucket",
    "LedgerEntry",
    "Override",
    "Pause",
    "Progress",
    "Result",
    "ScheduleSlot",
    "Stage",
    "Worker",
]
