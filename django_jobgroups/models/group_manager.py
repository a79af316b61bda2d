"""Creating, listing and deleting groups."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import msgspec
from django.db import models
from django.db.models import ProtectedError

from django_jobgroups import compat, enqueueing
from django_jobgroups.enqueueing import EnqueueOptions
from django_jobgroups.models.base import PinnedQuerySet
from django_jobgroups.models.job import JobRecord
from django_jobgroups.models.progress import count_annotations
from django_jobgroups.models.settling import settle_on_commit
from django_jobgroups.models.tables import Callback, Stage
from django_jobgroups.store import database
from django_jobgroups.store.groups import changes, ledger
from django_jobgroups.store.types import GroupState
from django_jobgroups.utils import validation

if TYPE_CHECKING:
    from django_jobgroups.job import Job
    from django_jobgroups.models.group import JobGroup


class GroupOptions(TypedDict, total=False):
    name: str
    key: str
    blocked: bool
    on_completion_job: "Job | None"
    on_completion_job_options: EnqueueOptions | None
    on_cancellation_job: "Job | None"
    on_cancellation_job_options: EnqueueOptions | None
    failure_policy: str
    after: Iterable["JobGroup"] | None
    max_concurrency: int | None


class JobGroupQuerySet(compat.AnyCreateOptions, PinnedQuerySet["JobGroup"]):
    def with_progress(self) -> Self:
        """Load the counts along with the groups, so that ``progress()`` needs no query."""
        return self.annotate(**count_annotations())

    def create(self, **options: Unpack[GroupOptions]) -> "JobGroup":  # type: ignore[override]
        """Create a group that takes jobs until ``mark_queueing_complete()``."""
        group = self._create(options)
        if group.waiting:
            settle_on_commit([group.pk])
        return group

    def _create(self, options: GroupOptions) -> "JobGroup":
        group = self._unsaved(options)
        with database.atomic():
            earlier = self._lock_earlier_stages(options.get("after"))
            group.waiting = any(state != GroupState.COMPLETED for state in earlier.values())
            group.save(force_insert=True)
            if earlier:
                Stage.objects.bulk_create(Stage(earlier_id=pk, later=group) for pk in earlier)
                ledger.touch([group.pk])
            for event, job, job_options in _callbacks_in(options):
                _store_callback(group, event, job, job_options)
        return group

    @contextmanager
    def open(self, **options: Unpack[GroupOptions]) -> Iterator["JobGroup"]:
        """Create and fill a group in one transaction, which ends by marking queueing complete."""
        with database.atomic():
            group = self._create(options)
            yield group
            group.mark_queueing_complete()

    def update(self, **values: Any) -> int:
        """Workers must hear of any change to a group, or it could be stranded."""
        with database.atomic():
            ledger.touch(list(self.values_list("pk", flat=True)))
            return super().update(**values)

    def delete(self) -> tuple[int, dict[str, int]]:
        """Delete ended groups with their failed members and results."""
        with database.own_transaction():
            ids = list(self.values_list("pk", flat=True))
            changes.lock_for_deletion(ids)
            chosen = self.model.objects.filter(pk__in=ids)
            chosen.refuse_if_needed()
            changes.delete_contents(ids)
            return super(JobGroupQuerySet, chosen).delete()

    delete.queryset_only = True  # type: ignore[attr-defined]

    def refuse_if_needed(self) -> None:
        """Raise ``ProtectedError`` if one of the groups cannot be deleted yet."""
        awaited = Stage.objects.filter(later__waiting=True, later__state=GroupState.ACTIVE)
        callback_jobs = JobRecord.objects.exclude(ended_group=None)
        needs = {
            "has not ended: cancel it first": self.filter(finished_at=None),
            "is needed by a waiting stage: cancel that first": self.filter(
                pk__in=awaited.values("earlier")
            ),
            "is needed by its callback job: let that run, or delete it": self.filter(
                pk__in=callback_jobs.values("ended_group")
            ),
        }
        for reason, needed in needs.items():
            if group := needed.first():
                raise ProtectedError(f"Group {group.pk} {reason}.", {group})

    def _unsaved(self, options: GroupOptions) -> "JobGroup":
        for name in options:
            if name not in GroupOptions.__annotations__:
                known = ", ".join(GroupOptions.__annotations__)
                raise TypeError(f"Unknown option {name!r}; a group's options are {known}.")
        group = self.model(
            name=str(options.get("name") or ""),
            key=options.get("key", ""),
            blocked=options.get("blocked", False),
            failure_policy=options.get("failure_policy", "hold"),
            max_concurrency=options.get("max_concurrency"),
        )
        validation.check_label("name", group.name, blank=True)
        validation.check_label("key", group.key, blank=True)
        if not isinstance(group.blocked, bool):
            raise TypeError(f"blocked must be True or False, not {group.blocked!r}.")
        if group.failure_policy not in group.FailurePolicy.values:
            raise ValueError(
                "failure_policy must be 'hold', 'cancel' or 'continue', "
                f"not {group.failure_policy!r}."
            )
        if group.max_concurrency is not None:
            validation.check_integer("max_concurrency", group.max_concurrency, 1)
        return group

    def _lock_earlier_stages(self, after: Iterable["JobGroup"] | None) -> dict[int, str]:
        """Return their states by id. They exist before the new group, so no cycle can form."""
        if after is not None and not isinstance(after, Iterable):
            raise TypeError(f"after must be a list of groups, not {after!r}.")
        ids = set()
        for stage in after or ():
            if not isinstance(stage, self.model._meta.concrete_model or self.model):
                raise TypeError(f"after must be a list of groups, but holds {stage!r}.")
            if stage._state.adding or stage.pk is None:
                raise ValueError(f"The earlier stage {stage.name!r} is not saved.")
            ids.add(stage.pk)
        if not ids:
            return {}
        changes.keep_from_deletion(ids)
        states = dict(self.model.objects.filter(pk__in=ids).values_list("pk", "state"))
        if gone := ids.difference(states):
            raise ValueError(
                f"The earlier stage {min(gone)} no longer exists: it was pruned or deleted."
            )
        return states


def _callbacks_in(options: GroupOptions) -> Iterator[tuple[str, "Job", EnqueueOptions]]:
    pairs = {
        GroupState.COMPLETED: (
            options.get("on_completion_job"),
            options.get("on_completion_job_options"),
        ),
        GroupState.CANCELLED: (
            options.get("on_cancellation_job"),
            options.get("on_cancellation_job_options"),
        ),
    }
    for event, (job, job_options) in pairs.items():
        if job is not None:
            yield event, job, job_options or {}
        elif job_options:
            raise ValueError(f"There are options for a job to run when {event}, but no such job.")


def _store_callback(group: "JobGroup", event: str, job: "Job", options: EnqueueOptions) -> None:
    # Serialised now, in the creator's context, so that settling only has to copy it.
    placement = enqueueing.place(options)
    draft = enqueueing.submit(job, placement, enqueueing.keep)
    Callback.objects.create(
        group=group,
        event=event,
        run_at=placement.run_at,
        delay=placement.delay,
        **msgspec.structs.asdict(draft),
    )
    enqueueing.announce([job])


JobGroupManager = models.Manager.from_queryset(JobGroupQuerySet)
