"""``current_job()``: what a running job knows about itself."""

from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async

from django_jobgroups.definition import registry
from django_jobgroups.definition.codec import METADATA
from django_jobgroups.enqueueing import enqueuing_job
from django_jobgroups.exceptions import Stopping
from django_jobgroups.masking.secrets import Secrets
from django_jobgroups.store.types import Claim

if TYPE_CHECKING:
    from django_jobgroups.execution.host import Host
    from django_jobgroups.models import JobGroup


class JobContext:
    """One attempt of one job."""

    _secrets: Secrets | None = None
    _was_told_to_stop = False

    def __init__(self, claim: Claim, host: "Host") -> None:
        self._claim = claim
        self._host = host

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
    def group_id(self) -> int | None:
        return self._claim.group_id or self._claim.ended_group_id

    @cached_property
    def group(self) -> "JobGroup | None":
        """The job's group or, for a completion or cancellation job, the group that ended."""
        from django_jobgroups.models import JobGroup  # This module loads before the apps do.

        row = self._host.group_row(self._claim) if self.group_id else None
        return JobGroup.from_row(row) if row else None

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What ``job_enqueuing`` receivers added."""
        return METADATA.load(self._claim.metadata) if self._claim.metadata else {}

    def raise_if_stopping(self) -> None:
        """Give the job up if its group was cancelled or its worker is shutting down."""
        claim, host = self._claim, self._host
        if host.is_stopping() or (claim.group_id and host.group_is_cancelled(claim)):
            self._was_told_to_stop = True
            raise Stopping

    async def araise_if_stopping(self) -> None:
        await sync_to_async(self.raise_if_stopping)()

    def _make_current(self) -> None:
        running_job.set(self)
        enqueuing_job.set(self._claim)


running_job: ContextVar[JobContext | None] = ContextVar("running_job", default=None)


def current_job() -> JobContext:
    """The attempt that this code runs in."""
    if context := running_job.get():
        return context
    raise LookupError("current_job() was called outside a job.")


def current_secrets() -> Secrets:
    """Those in the running job's arguments and metadata, sought only when first asked for."""
    context = running_job.get()
    # A large job's arguments are fetched after its attempt has begun.
    if context is None or context._claim.arguments is None:
        return Secrets()
    if context._secrets is None:
        # Not registry.find(), which may log, and so come back here.
        definition, secrets = registry.definitions.get(context.name), Secrets()
        secrets.collect_stored(
            definition.job_class if definition else None, context._claim.arguments
        )
        secrets.collect_stored(None, context._claim.metadata or "")
        context._secrets = secrets
    return context._secrets
