"""Creating, listing and deleting groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack

from django.db import IntegrityError, models
from django.db.models import ProtectedError, Q
from django.db.models.expressions import RawSQL

from django_jobgroups import compat
from django_jobgroups.db import database, errors
from django_jobgroups.db.models import OnRow, PinnedQuerySet
from django_jobgroups.groups import admission, changes, conditions, ledger
from django_jobgroups.groups.conditions import GroupState
from django_jobgroups.groups.creating import GroupOptions, create_row
from django_jobgroups.groups.referrers import Referrers
from django_jobgroups.groups.settler import settle_on_commit
from django_jobgroups.groups.tables import Stage
from django_jobgroups.job.models import JobRecord

if TYPE_CHECKING:
    from django_jobgroups.groups.models import JobGroup


class JobGroupQuerySet(compat.AnyCreateOptions, PinnedQuerySet["JobGroup"]):
    def with_progress(self) -> Self:
        """Load the counts along with the groups, so that ``progress()`` needs no query."""
        return self.annotate(
            job_totals=OnRow(ledger.totals_of("g"), "g", "id, path", models.Field())
        )

    def with_descendants(self) -> "JobGroupQuerySet":
        """These groups and all that are inside them."""
        sql, parameters = self.as_id_query()
        return self.model.objects.filter(
            pk__in=RawSQL(conditions.with_descendants(sql), parameters)
        )

    def create(self, **options: Unpack[GroupOptions]) -> "JobGroup":  # type: ignore[override]
        """Create a group that takes jobs until ``mark_queueing_complete()``."""
        with database.atomic():
            group = self.model.from_row(create_row(self.model, options, is_complete=False))
        if group.waiting:
            settle_on_commit([group.pk])
        return group

    @contextmanager
    def open(self, **options: Unpack[GroupOptions]) -> Iterator["JobGroup"]:
        """Create and fill a group in one transaction, which ends by marking queueing complete."""
        with database.atomic():
            row = create_row(self.model, options, is_complete=True)
            group = self.model.from_row({**row, "queueing_complete": False})
            admission.being_opened[row["id"]] = False
            try:
                yield group
            finally:
                is_filled = admission.being_opened.pop(row["id"], False)
            group._note_opened(is_filled)

    def update(self, **values: Any) -> int:
        """Workers must hear of any change to a group, or it could be stranded."""
        with database.atomic():
            ledger.touch(list(self.values_list("pk", flat=True)))
            return super().update(**values)

    def delete(self) -> tuple[int, dict[str, int]]:
        """Delete ended groups with their descendants, failed members and results."""
        with database.own_transaction():
            chosen = self.model.objects.filter(pk__in=list(self.values_list("pk", flat=True)))
            trees = chosen.with_descendants()
            changes.lock_for_deletion(list(trees.values_list("pk", flat=True)))
            chosen.refuse_if_needed()
            return trees.delete_unchecked()

    def delete_unchecked(self) -> tuple[int, dict[str, int]]:
        ids = list(self.values_list("pk", flat=True))
        changes.delete_contents(ids)
        groups = self.model.objects.filter(pk__in=ids)
        deleted = Referrers(self.model).delete(groups, ids)
        if groups.exists():  # Without its contents, it would show wrong counts and no results.
            raise IntegrityError(errors.SKIPPED)
        return deleted

    delete.queryset_only = delete_unchecked.queryset_only = True  # type: ignore[attr-defined]

    def refuse_if_needed(self) -> None:
        """Raise ``ProtectedError`` if one of the groups cannot be deleted yet."""
        awaited = Stage.objects.filter(later__waiting=True, later__state=GroupState.ACTIVE)
        callback_jobs = JobRecord.objects.exclude(ended_group=None)
        trees = self.with_descendants()
        # A failed callback job inside a tree is a failed member, and goes with it.
        callback_jobs = callback_jobs.filter(Q(group=None) | ~Q(group__in=trees))
        needs = {
            "has not ended: cancel it first": self.filter(finished_at=None),
            "is inside another group: delete the root of its tree": self.exclude(
                Q(parent=None) | Q(parent__in=trees)
            ),
            "is needed by a waiting stage: cancel that first": trees.filter(
                pk__in=awaited.values("earlier")
            ),
            "is needed by its callback job: let that run, or delete it": trees.filter(
                pk__in=callback_jobs.values("ended_group")
            ),
        }
        for reason, needed in needs.items():
            for group in needed.order_by()[:1]:
                raise ProtectedError(f"Group {group.pk} {reason}.", {group})


JobGroupManager = models.Manager.from_queryset(JobGroupQuerySet)
