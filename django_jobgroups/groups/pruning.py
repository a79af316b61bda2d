"""Deleting ended trees of groups after ``KEEP_FINISHED``, unless something still needs them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import or_

from django.db import IntegrityError, models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from django_jobgroups.conf import conf
from django_jobgroups.db import database, errors
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.groups import changes
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.groups.tables import Stage
from django_jobgroups.job import results
from django_jobgroups.job.models import JobRecord
from django_jobgroups.utils.logs import Warnings

CHUNK = 100
DESCENDANTS_AT_ONCE = 500
APP_LABEL = JobGroup._meta.app_label

_warnings = Warnings()


def prune_groups() -> Iterator[None]:
    """Prune the trees that nothing needs, yielding after each chunk if there is more to do."""
    after_id = 0
    while True:
        expired = _unneeded().filter(parent=None, finished_at__lte=Now() - conf().keep_finished)
        ids = list(
            expired.filter(pk__gt=after_id).order_by("pk").values_list("pk", flat=True)[:CHUNK]
        )
        if ids:
            yield from _prune_trees(ids)
        if len(ids) < CHUNK:
            return
        after_id = ids[-1]
        yield


def _prune_trees(root_ids: list[int]) -> Iterator[None]:
    """Delete the trees, children first, so that each is whole from its root down at all times."""
    descendants = JobGroup.objects.filter(pk__in=root_ids).with_descendants().exclude(parent=None)
    needed = descendants.filter(reduce(or_, _needs())).values_list("path", flat=True).distinct()
    free = set(root_ids) - {int(path.partition("/")[0]) for path in needed}
    trees = JobGroup.objects.filter(pk__in=free).with_descendants()
    ids = sorted(trees.values_list("pk", flat=True))
    while ids:
        ids, chunk = ids[:-DESCENDANTS_AT_ONCE], ids[-DESCENDANTS_AT_ONCE:]
        # A huge group's results go first, so that no one statement takes long.
        with suppress(IntegrityError):  # A row refers to one of them, and keeps its group.
            while results.drop_surplus_of(chunk):
                yield
        if not _try_to_delete(chunk):
            for group_id in reversed(chunk):
                _try_to_delete([group_id])
        if ids:
            yield


def _try_to_delete(ids: list[int]) -> bool:
    try:
        with database.own_transaction(bounded()):
            free = JobGroup.objects.filter(pk__in=changes.try_lock_for_deletion(ids))
            locked = list(free.select_for_update(skip_locked=True).values_list("pk", flat=True))
            # A second look: a row may have come to refer to a group before the lock was taken.
            chosen = set(_unneeded().filter(pk__in=locked).values_list("pk", flat=True))
            left_behind = JobGroup.objects.filter(parent__in=chosen).exclude(pk__in=chosen)
            for path in left_behind.values_list("path", flat=True).distinct():
                chosen.difference_update(map(int, path.split("/")[:-1]))
            _, deleted = JobGroup.objects.filter(pk__in=chosen).delete_unchecked()
            if any(not label.startswith(f"{APP_LABEL}.") for label in deleted):
                raise IntegrityError("A key without a constraint was set after that look.")
    except Exception as error:  # Deleting meets the project's keys, triggers and signal receivers.
        if errors.blames_the_data(error) and len(ids) == 1:
            _warnings.warn(f"Could not prune group {ids[0]}: {errors.summary_of(error)}")
        if not (errors.blames_the_data(error) or errors.is_lock_timeout(error)):
            raise
        return False
    return True


def _unneeded() -> JobGroupQuerySet:
    return JobGroup.objects.filter(*(~need for need in _needs()))


def _needs() -> list[Q]:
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
    return [Q(Exists(need)) for need in needs]


def _needs_its_group(relation: models.ManyToOneRel) -> bool:
    """Whether a user's row with this key might not outlive the group."""
    if relation.field.model._meta.app_label == APP_LABEL:
        return False
    if relation.on_delete is models.DO_NOTHING:
        # With a constraint, the database refuses or has a cascade of its own.
        return bool(getattr(relation.field, "db_constraint", False))
    # SET(value) makes a function named set_on_delete. Django 6.1 adds DB_SET_NULL and its kin.
    return "SET_" not in getattr(relation.on_delete, "__name__", "").upper()
