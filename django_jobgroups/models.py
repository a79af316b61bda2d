"""Every model, each from the folder of its feature."""

from typing import Any

from django.db import connections, transaction
from django.db.models.signals import pre_save
from django.dispatch import receiver

from django_jobgroups import compat
from django_jobgroups.claiming.workers import Worker
from django_jobgroups.conf import conf
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.groups.tables import Callback, LedgerEntry, Progress, Stage, StageLock
from django_jobgroups.history.models import JobAttempt, Metric, Tally
from django_jobgroups.job import results
from django_jobgroups.job.models import JobRecord
from django_jobgroups.job.tables import (
    Checkpoint,
    Ending,
    JobProgress,
    ProgressReport,
    Receipt,
    Result,
)
from django_jobgroups.limits.models import KeyBucket, Override, Pause, Reservation
from django_jobgroups.schedule.models import Schedule, ScheduleSlot

__all__ = [
    "Callback",
    "Checkpoint",
    "Ending",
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
    "Reservation",
    "Result",
    "Schedule",
    "ScheduleSlot",
    "Stage",
    "StageLock",
    "Tally",
    "Worker",
]


@receiver(pre_save, sender=JobRecord)
@receiver(pre_save, sender=JobAttempt)
@receiver(pre_save, sender=Result)
def skip_used_ids_after_loading(raw: bool, using: str, **kwargs: Any) -> None:
    """Keep new jobs from taking the ids of kept results.

    After ``loaddata``, Django restarts the ids at the highest in the jobs' own table.
    """
    if not raw or using != conf().database:
        return
    if results.skip_used_ids not in compat.commit_callbacks(connections[using]):
        transaction.on_commit(results.skip_used_ids, using)
