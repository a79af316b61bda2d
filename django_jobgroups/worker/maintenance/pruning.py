"""Deleting ended groups after ``KEEP_FINISHED``, unless something still needs them."""

import time

from django.db import IntegrityError, OperationalError, models
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from django_jobgroups.conf import conf
from django_jobgroups.models.group import JobGroup
from django_jobgroups.models.group_manager import JobGroupQuerySet
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.tables import Stage
from django_jobgroups.store import controls, database
from django_jobgroups.store.groups import changes
from django_jobgroups.store.jobs import results
from django_jobgroups.utils.logs import logger

CHUNK = 100
PRUNE_EVERY_SECONDS = 60.0
APP_LABEL = JobGroup._meta.app_label


class Pruner:
    def __init__(self) -> None:
        self._due_at = 0.0
        self._pruned_up_to = 0

    def hurry(self) -> None:
        self._due_at = 0

    def prune(self) -> float:
        """Prune a chunk if it is time to, and return the seconds until the next."""
        if time.monotonic() < self._due_at:
            return float("inf")
        keep = conf().keep_finished
        self._due_at = time.monotonic() + min(PRUNE_EVERY_SECONDS, max(keep.total_seconds(), 1))
        results.skip_used_ids()
        try:
            go_on_from = prune_groups(self._pruned_up_to)
        except Exception:  # Deleting runs users' signal receivers.
            logger.exception("Could not prune ended groups.")
            go_on_from = None
        self._pruned_up_to = go_on_from or 0
        if results.drop_older_than(keep) | controls.drop_expired() or go_on_from is not None:
            self.hurry()
            return 0
        return float("inf")


def prune_groups(after_id: int = 0) -> int | None:
    """Prune one chunk. Return the id to go on from, or None at the end."""
    expired = _expired().filter(pk__gt=after_id).order_by("pk")
    ids = list(expired.values_list("pk", flat=True)[:CHUNK])
    # A huge group's results go first, so that no one statement takes long.
    if ids and results.drop_surplus_of(ids):
        return after_id
    if ids and not _try_to_delete(ids):
        for group_id in ids:
            _try_to_delete([group_id])
    return ids[-1] if len(ids) == CHUNK else None


def _try_to_delete(ids: list[int]) -> bool:
    try:
        with database.own_transaction():
            free = JobGroup.objects.filter(pk__in=changes.try_lock_for_deletion(ids))
            locked = list(free.select_for_update(skip_locked=True).values_list("pk", flat=True))
            # A second look: a row may have come to refer to a group before the lock was taken.
            _, deleted = _expired().filter(pk__in=locked).delete()
            if any(not label.startswith(f"{APP_LABEL}.") for label in deleted):
                raise IntegrityError("A key without a constraint was set after that look.")
    except IntegrityError:  # A user's foreign key protects one of them after all.
        return False
    except OperationalError as error:  # A user's row is locked.
        if not database.is_lock_timeout(error):
            raise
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
