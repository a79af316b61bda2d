"""Deleting ended groups after ``KEEP_FINISHED``, unless something still needs them."""

from django.db import IntegrityError, models
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from django_jobgroups.conf import conf
from django_jobgroups.models.group import JobGroup
from django_jobgroups.models.group_manager import JobGroupQuerySet
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.tables import Stage
from django_jobgroups.store import database, groups

CHUNK = 100
PROTECTING = (models.PROTECT, models.RESTRICT)


def prune_groups(after_id: int = 0) -> int | None:
    """Prune one chunk. Return the id to go on from, or None at the end."""
    expired = _expired().filter(pk__gt=after_id).order_by("pk")
    ids = list(expired.values_list("pk", flat=True)[:CHUNK])
    if ids and not _try_to_delete(ids):
        for group_id in ids:
            _try_to_delete([group_id])
    return ids[-1] if len(ids) == CHUNK else None


def _try_to_delete(ids: list[int]) -> bool:
    try:
        with database.own_transaction():
            free = _expired().filter(pk__in=groups.try_lock_for_deletion(ids))
            free.select_for_update(skip_locked=True).delete()
    except IntegrityError:  # A user's foreign key protects one of them after all.
        return False
    return True


def _expired() -> JobGroupQuerySet:
    group = OuterRef("pk")
    needs: list[models.QuerySet[models.Model]] = [
        JobRecord.objects.filter(group=group, state=JobRecord.State.FAILED),
        JobRecord.objects.filter(ended_group=group),
        Stage.objects.filter(earlier=group, later__finished_at=None),
    ]
    for relation in JobGroup._meta.get_fields(include_hidden=True):
        if isinstance(relation, models.ManyToOneRel) and relation.on_delete in PROTECTING:
            referrers = relation.field.model._base_manager
            needs.append(referrers.filter(**{relation.field.name: group}))
    return JobGroup.objects.filter(
        *(~Exists(need) for need in needs), finished_at__lte=Now() - conf().keep_finished
    )
