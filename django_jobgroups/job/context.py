"""``current_job()``: what a running job knows about itself."""

import operator
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django import db

from django_jobgroups.arguments.codec import CHECKPOINT
from django_jobgroups.carriers import carrying
from django_jobgroups.db import database
from django_jobgroups.db.sql import from_epoch
from django_jobgroups.exceptions import ClaimLost, Stopping
from django_jobgroups.job import progress, registry
from django_jobgroups.job.rows import Claim, enqueuing_job
from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.utils.validation import check_integer

if TYPE_CHECKING:
    from django_jobgroups.execution.host import Host
    from django_jobgroups.groups.models import JobGroup


MAX_COUNT = 2**63 - 1


class JobContext:
    """One attempt of one job."""

    _secrets: Secrets | None = None
    _has_saved = False

    def __init__(self, claim: Claim, host: "Host") -> None:
        self._claim = claim
        self._host = host
        # As stored. A large job's are fetched after its attempt has begun.
        self._arguments, self._metadata = claim.arguments, claim.metadata

    def __str__(self) -> str:
        return f"Job {self.id} {self.name!r} (attempt {self.attempt})"

    @property
    def id(self) -> int:
        return self._claim.id

    @property
    def name(self) -> str:
        return self._claim.name

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1."""
        return self._claim.attempts + 1

    @property
    def is_last_attempt(self) -> bool:
        """Whether any error now fails the job for good."""
        definition = registry.definitions.get(self.name)
        return not definition or definition.options.is_last_attempt(self.attempt)

    @property
    def queue(self) -> str:
        return self._claim.queue

    @property
    def priority(self) -> int:
        return self._claim.priority

    @property
    def enqueued_at(self) -> datetime:
        return from_epoch(self._claim.enqueued_at)

    @property
    def group_id(self) -> int | None:
        return self._claim.ended_group_id or self._claim.group_id

    @cached_property
    def group(self) -> "JobGroup | None":
        """The job's group or, for a completion or cancellation job, the group that ended."""
        from django_jobgroups.groups.models import JobGroup  # This module loads before the apps do.

        row = self._host.group_row(self._claim) if self.group_id else None
        return JobGroup.from_row(row) if row else None

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What carriers and ``job_enqueuing`` receivers noted."""
        return carrying.from_stored(self._metadata)

    def report_progress(self, done: int, total: int | None = None, message: str = "") -> None:
        """Say how far the job has got. It makes no query, so call it as often as you like."""
        if not (type(done) is int and 0 <= done <= MAX_COUNT):
            done = _as_count("done", done)
        if not (total is None or (type(total) is int and 0 <= total <= MAX_COUNT)):
            total = _as_count("total", total)
        self._claim.notes.progress = done, total, str(message)
        self._host.note_progress(self._claim)

    @property
    def checkpoint(self) -> Any:
        """What this job has last saved, in any attempt; None before the first."""
        claim, host = self._claim, self._host
        if claim.token == 1 and not self._has_saved:
            return None
        if database.is_in_transaction():
            stored = progress.checkpoint_in_transaction(claim, host.role_and_path)
        else:
            stored = host.ask(progress.checkpoints, claim)
        return None if stored is None else CHECKPOINT.load(stored)

    def save_checkpoint(self, value: Any) -> None:
        """Store plain JSON for later attempts, as part of the current transaction."""
        self._save(CHECKPOINT.dump(value))

    async def asave_checkpoint(self, value: Any) -> None:
        await sync_to_async(self.save_checkpoint)(value)

    def raise_if_stopping(self) -> None:
        """Give the job up if it or its group was cancelled, or its worker is shutting down."""
        claim, host = self._claim, self._host
        if not (claim.notes.is_cancelled or host.is_stopping()):
            claim.notes.is_cancelled |= host.is_cancelled(claim)
        if claim.notes.is_cancelled or host.is_stopping():
            claim.notes.was_told_to_stop = True
            raise Stopping

    async def araise_if_stopping(self) -> None:
        await sync_to_async(self.raise_if_stopping)()

    def _save(self, stored: str) -> None:
        claim, host = self._claim, self._host
        self._has_saved, claim.notes.checkpoint = True, stored
        if database.is_in_transaction():
            is_saved = progress.save_checkpoint_in_transaction(claim, host.role_and_path)
        elif others := [w for w in db.connections.all(initialized_only=True) if w.in_atomic_block]:
            # It cannot join that database's transaction, and must not get ahead of it.
            others[0].on_commit(partial(self._save, stored))
            return
        else:
            is_saved = host.ask(progress.save_checkpoints, claim)
        if not is_saved:
            raise ClaimLost

    def _make_current(self) -> None:
        running_job.set(self)
        enqueuing_job.set(self._claim)


def _as_count(what: str, value: Any) -> int:
    count: int = operator.index(value) if hasattr(value, "__index__") else value
    check_integer(what, count, 0, MAX_COUNT)
    return count


running_job: ContextVar[JobContext | None] = ContextVar("running_job", default=None)


def current_job() -> JobContext:
    """The attempt that this code runs in."""
    if context := running_job.get():
        return context
    raise LookupError("current_job() was called outside a job.")


def current_secrets() -> Secrets:
    """The secrets in the running job's arguments and metadata, sought when first asked for."""
    context = running_job.get()
    if context is None or context._arguments is None:
        return Secrets()
    if context._secrets is None:
        # Not registry.find(), which may log, and so come back here.
        definition, secrets = registry.definitions.get(context.name), Secrets()
        secrets.collect_stored(definition.job_class if definition else None, context._arguments)
        secrets.collect_stored(None, context._metadata or "")
        context._secrets = secrets
    return context._secrets
