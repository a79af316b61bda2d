"""The ways in which an attempt ends, and what each does to the job's row."""

import builtins
import traceback
from datetime import timedelta
from typing import ClassVar, Self

import msgspec

from django_jobgroups.execution.finishing import Transition
from django_jobgroups.history.outcomes import AttemptOutcome
from django_jobgroups.job.rows import Claim, Interruption
from django_jobgroups.utils.validation import storable

MAX_TRACEBACK_LENGTH = 20_000


class ErrorReport(msgspec.Struct, frozen=True):
    """An exception as it is stored."""

    type: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        kind = type(error)
        try:
            text = storable("".join(traceback.format_exception(error)))
        except BaseException:  # Its notes, causes and members are the project's code.
            text = storable("".join([*traceback.format_tb(error.__traceback__), kind.__qualname__]))
        if len(text) > MAX_TRACEBACK_LENGTH:
            half = MAX_TRACEBACK_LENGTH // 2
            text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
        return cls(storable(f"{kind.__module__}.{kind.__qualname__}"), text)

    @classmethod
    def without_traceback(cls, kind: builtins.type[Exception], message: str) -> Self:
        return cls(f"{kind.__module__}.{kind.__qualname__}", message)


class Outcome(msgspec.Struct, frozen=True):
    in_words: ClassVar[str]
    kind: ClassVar[AttemptOutcome] = AttemptOutcome.INTERRUPTED

    def transition(self) -> Transition | None:
        """How the job's row changes. None if it leaves no row to change."""
        return None

    def is_an_attempt(self) -> bool:
        """Whether the outcome belongs in the history."""
        return True


class Succeeded(Outcome, frozen=True):
    in_words = "succeeded"
    kind = AttemptOutcome.SUCCEEDED

    result: str | None = None


class Committed(Succeeded, frozen=True):
    """An atomic job has succeeded. Its own transaction has written a receipt, with its result."""


class Lost(Outcome, frozen=True):
    """The job was taken from this worker, which was presumed dead."""

    in_words = "taken over by another worker"


class Errored(Outcome, frozen=True):
    in_words = "errored"
    kind = AttemptOutcome.ERRORED

    error: ErrorReport
    delay: timedelta

    def transition(self) -> Transition:
        return _reported_back(self.error, delay=self.delay, uses_attempt=True)


class Failed(Outcome, frozen=True):
    in_words = "failed"
    kind = AttemptOutcome.FAILED

    error: ErrorReport
    uses_attempt: bool = True
    message: str | None = None  # For the customer.

    def transition(self) -> Transition:
        transition = _reported_back(self.error, fails=True, uses_attempt=self.uses_attempt)
        transition.message = self.message
        return transition


class Discarded(Failed, frozen=True):
    """The job has raised one of its ``discard_on``. It ends, and needs no person."""

    in_words = "discarded"
    kind = AttemptOutcome.CANCELLED

    def transition(self) -> Transition:
        transition = super().transition()
        transition.cancels = True
        return transition


class Cancelled(Outcome, frozen=True):
    in_words = "cancelled"
    kind = AttemptOutcome.CANCELLED

    has_started: bool = True

    def transition(self) -> Transition:
        return Transition(cancels=True, is_unstarted=not self.has_started)


class Snoozed(Outcome, frozen=True):
    in_words = "snoozed"
    kind = AttemptOutcome.SNOOZED

    delay: timedelta
    paused_keys: tuple[tuple[str, str], ...] = ()  # Each also without its secrets.

    def transition(self) -> Transition:
        transition = _reported_back(None, delay=self.delay)
        transition.paused_keys = self.paused_keys
        return transition


class Postponed(Outcome, frozen=True):
    """This worker's code does not know the job, and another's may."""

    in_words = "postponed"

    error: ErrorReport
    delay: timedelta
    interruption: str  # As it was claimed, so that an at_most_once job has not started after all.

    def transition(self) -> Transition:
        return Transition(
            interruption=self.interruption,
            delay=self.delay.total_seconds(),
            error_type=self.error.type,
            traceback=self.error.traceback,
            is_unstarted=True,
            is_unknown=True,
        )

    def is_an_attempt(self) -> bool:
        return False


class Released(Outcome, frozen=True):
    """The job goes back as it was before the claim."""

    in_words = "returned to the queue"

    has_started: bool
    is_certain: bool = True  # False of a job that a dead process had claimed, and was not running.

    def transition(self) -> Transition:
        return Transition(is_unstarted=not self.has_started)

    def is_an_attempt(self) -> bool:
        return self.has_started and self.is_certain


class Interrupted(Outcome, frozen=True, kw_only=True):
    """The job lost its process, its connection or a conflict. That uses no attempt."""

    in_words = "interrupted"

    error: ErrorReport | None
    delay: timedelta = timedelta(0)
    crashes: int | None = None
    free_retries: int | None = None
    quarantined: bool | None = None
    interruption: Interruption | None = None

    def transition(self) -> Transition:
        return Transition(
            delay=self.delay.total_seconds(),
            error_type=self.error.type if self.error else None,
            traceback=self.error.traceback if self.error else None,
            is_unknown=False,
            crashes=self.crashes,
            free_retries=self.free_retries,
            quarantined=self.quarantined,
            interruption=self.interruption,
        )


Report = tuple[Claim, Outcome]

SUCCEEDED = Succeeded()
UNSTARTED = Released(has_started=False)


def _reported_back(
    error: ErrorReport | None,
    *,
    delay: timedelta | None = None,
    fails: bool = False,
    uses_attempt: bool = False,
) -> Transition:
    """The transition of an attempt that came to its own end. It clears crashes and losses."""
    return Transition(
        fails=fails,
        delay=None if delay is None else max(0, delay.total_seconds()),
        error_type=error.type if error else None,
        traceback=error.traceback if error else None,
        uses_attempt=uses_attempt,
        is_unknown=False,
        crashes=0,
        free_retries=0,
        quarantined=False,
        interruption=Interruption.NONE,
    )
