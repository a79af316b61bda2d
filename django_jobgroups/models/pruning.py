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
APP_LABEL = JobGroup._meta.app_label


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
            free = JobGroup.objects.filter(pk__in=groups.try_lock_for_deletion(ids))
            locked = list(free.select_for_update(skip_locked=True).values_list("pk", flat=True))
            # A second look: a row may have come to refer to a group before the lock was taken.
            _, deleted = _expired().filter(pk__in=locked).delete()
            if any(not label.startswith(f"{APP_LABEL}.") for label in deleted):
                raise IntegrityError("A key without a constraint was set after that look.")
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
        if isinstance(relation, models.ManyToOneRel) and _needs_its_group(relation):
            referrers = relation.field.model._base_manager
            needs.append(referrers.filter(**{relation.field.name: group}))
    return JobGroup.objects.filter(
        *(~Exists(need) for need in needs), finished_at__lte=Now() - conf().keep_finished
    )


def _needs_its_group(relation: models.ManyToOneRel) -> bool:
    """Whether a user's row with this key might not outlive the group."""
    if relation.field.model._meta.app_label == APP_LABEL:
        return False
    if relation.on_delete is models.DO_NOTHING:
        # With a constraint, the database refuses or has a cascade of its own.
        return bool(getattr(relation.field, "db_constraint", False))
    # SET(value) makes a function named set_on_delete. Django 6.1 adds DB_SET_NULL and its kin.
    return "SET_" not in getattr(relation.on_delete, "__name__", "").upper()
