"""Deleting ended trees of groups after ``KEEP_FINISHED``, unless something still needs them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from operator import itemgetter, or_

from django.db import IntegrityError, models
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from django_jobgroups.carriers import carrying
from django_jobgroups.carriers.carrier import tenant_carrier
from django_jobgroups.conf import conf
from django_jobgroups.db import database, errors
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.groups import changes
from django_jobgroups.groups.conditions import ids_in
from django_jobgroups.groups.models import JobGroup
from django_jobgroups.groups.queryset import JobGroupQuerySet
from django_jobgroups.groups.referrers import Referrers, keys_to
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
    free = set(root_ids)
    for position, (metadata, chunk) in enumerate(_chunks_of(root_ids)):
        if position:
            yield
        with carrying.entered_if_possible(metadata):
            needed = JobGroup.objects.filter(reduce(or_, _needs()), pk__in=chunk)
            for path, pk in needed.values_list("path", "pk"):
                free.discard([*ids_in(path), pk][0])
    for position, (metadata, chunk) in enumerate(_chunks_of(free)):
        if position:
            yield
        # A huge group's results go first, so that no one statement takes long.
        with suppress(IntegrityError):  # A row refers to one of them, and keeps its group.
            while results.drop_surplus_of(chunk):
                yield
        with carrying.entered_if_possible(metadata):
            if not _try_to_delete(chunk):
                for group_id in chunk:
                    _try_to_delete([group_id])


def _chunks_of(root_ids: Collection[int]) -> Iterator[tuple[str, list[int]]]:
    """The ids in these trees, children first, with the metadata to prune them under."""
    for metadata, ids in _by_tenant(JobGroup.objects.filter(pk__in=root_ids).with_descendants()):
        for start in range(0, len(ids), DESCENDANTS_AT_ONCE):
            yield metadata, ids[start : start + DESCENDANTS_AT_ONCE]


def _by_tenant(groups: JobGroupQuerySet) -> Iterable[tuple[str, list[int]]]:
    """A policy may hide the rows that refer to a group from all tenants but its own."""
    if not (tenant_carrier() and keys_to(JobGroup)):
        return [("", sorted(groups.values_list("pk", flat=True), reverse=True))]
    batches: dict[tuple[int, str | None], tuple[str, list[int]]] = {}
    for pk, path, metadata in groups.values_list("pk", "path", "metadata"):
        tenant = carrying.tenant_in_stored(metadata)
        batches.setdefault((len(ids_in(path)), tenant), (metadata, []))[1].append(pk)
    return [batches[key] for key in sorted(batches, key=itemgetter(0), reverse=True)]


def _try_to_delete(ids: list[int]) -> bool:
    try:
        with database.own_transaction(bounded()):
            free = JobGroup.objects.filter(pk__in=changes.try_lock_for_deletion(ids))
            locked = list(free.select_for_update(skip_locked=True).values_list("pk", flat=True))
            # A second look: a row may have come to refer to a group before the lock was taken.
            chosen = set(_unneeded().filter(pk__in=locked).values_list("pk", flat=True))
            left_behind = JobGroup.objects.filter(parent__in=chosen).exclude(pk__in=chosen)
            for path in left_behind.values_list("path", flat=True).distinct():
                chosen.difference_update(ids_in(path))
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
    return [*(Q(Exists(need)) for need in needs), *Referrers(JobGroup).needs()]
