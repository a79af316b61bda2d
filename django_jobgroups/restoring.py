"""After ``loaddata``, Django restarts the jobs' ids at the highest in the jobs' table.

A kept result has its job's id and is in another table, so new jobs would collide with results.
"""

from typing import Any

from django.db import connections, transaction
from django.db.models.signals import pre_save
from django.dispatch import receiver

from django_jobgroups.conf import conf
from django_jobgroups.models import JobRecord, Result
from django_jobgroups.store import results


@receiver(pre_save, sender=JobRecord)
@receiver(pre_save, sender=Result)
def skip_used_ids_after_loading(raw: bool, using: str, **kwargs: Any) -> None:
    if raw and using == conf().database:
        callbacks = connections[using].run_on_commit
        if not any(callback is results.skip_used_ids for _, callback, _ in callbacks):
            transaction.on_commit(results.skip_used_ids, using)
