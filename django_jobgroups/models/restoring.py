"""After ``loaddata``, Django restarts the jobs' ids at the highest in the jobs' table.

A kept result has its job's id and is in another table, so new jobs would collide with results.
"""

from typing import Any

from django.db import connections, transaction
from django.db.models.signals import pre_save
from django.dispatch import receiver

from django_jobgroups import compat
from django_jobgroups.conf import conf
from django_jobgroups.models.history import JobAttempt
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.tables import Result
from django_jobgroups.store.jobs import results


@receiver(pre_save, sender=JobRecord)
@receiver(pre_save, sender=JobAttempt)
@receiver(pre_save, sender=Result)
def skip_used_ids_after_loading(raw: bool, using: str, **kwargs: Any) -> None:
    if not raw or using != conf().database:
        return
    if results.skip_used_ids not in compat.commit_callbacks(connections[using]):
        transaction.on_commit(results.skip_used_ids, using)
