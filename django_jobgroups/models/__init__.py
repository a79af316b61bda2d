from django_jobgroups.models import restoring  # noqa: F401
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
    "LedgerEntry",
    "Progress",
    "Result",
    "ScheduleSlot",
    "Stage",
    "Worker",
]
