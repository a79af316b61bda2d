"""What becomes of a job that did not succeed: every rule on retries, crashes and timeouts.

Nobody knows which job caused a crash, so a crash uses no attempt. A job that was there for two is
quarantined: it runs alone, in a process of its own. Only one that still crashes there fails.
"""

import logging
import random
from datetime import timedelta

from django_jobgroups.conf import conf
from django_jobgroups.db import errors
from django_jobgroups.exceptions import (
    ClaimLost,
    InvalidArguments,
    JobInterrupted,
    JobTimeout,
    MissingInstance,
    PermanentError,
    Retry,
    Snooze,
    Stopping,
    UnknownJob,
    WorkerCrashed,
)
from django_jobgroups.execution.host import Connections, Loss
from django_jobgroups.execution.outcomes import (
    ErrorReport,
    Failed,
    Interrupted,
    Outcome,
    Postponed,
    Released,
    Snoozed,
)
from django_jobgroups.job.context import current_secrets
from django_jobgroups.job.options import Options
from django_jobgroups.job.rows import Claim, Interruption
from django_jobgroups.utils.logs import exc_info, logger

UNKNOWN_FOR_AT_MOST = timedelta(days=1)
UNKNOWN_DELAY = timedelta(seconds=10)

# A lost connection is seldom the job's fault, so this many in a row use no attempt.
FREE_CONNECTION_LOSSES = 3
# Nor is a conflict that the queue's own statements may have caused.
FREE_CONFLICTS = 100
CONFLICT_DELAY = timedelta(milliseconds=20)

CRASHES_TO_QUARANTINE = 2
CRASHES_TO_FAIL = 5


def comes_of_a_cancel(error: BaseException, claim: Claim) -> bool:
    """Whether the job's cancel has caused the error. The claim must still stand."""
    if isinstance(error, ClaimLost):  # An atomic job's commit was refused.
        return True
    is_interruption = isinstance(error, Stopping) or errors.is_cancelled_query(error)
    return claim.notes.is_cancelled and (claim.notes.was_told_to_stop or is_interruption)


def loss_behind(error: BaseException, connections: Connections) -> Loss | None:
    """The loss of a connection that explains the error, or all that a TaskGroup has wrapped."""
    losses = [connections.loss_behind(leaf) for leaf in _errors_in(error)]
    return losses[0] if losses and all(losses) else None


def without_an_attempt(
    error: BaseException, claim: Claim, options: Options, loss: Loss | None
) -> Outcome | None:
    """The outcome of an exception that is no fault of the job's; None for any other."""
    if isinstance(error, Stopping):
        return Released(has_started=True)
    if claim.interruption:  # A hook's exception must not wipe out the pending error.
        return None
    if isinstance(error, Snooze):
        keys = keys_to_pause(error, claim)
        return Snoozed(error.delay, tuple((key, current_secrets().mask_key(key)) for key in keys))
    if options.at_most_once or requested_delay(error) is not None:
        return None
    if loss is Loss.REFUSED:
        logger.warning("Job %d got no database connection and returns to the queue.", claim.id)
        return Released(has_started=True)
    if loss is Loss.BROKEN and claim.free_retries < FREE_CONNECTION_LOSSES:
        logger.warning("Job %d lost its database connection and will run again.", claim.id)
        return Interrupted(error=ErrorReport.of(error), free_retries=claim.free_retries + 1)
    is_conflict = all(
        errors.is_own_conflict(leaf) or (options.atomic and errors.is_serializable_conflict(leaf))
        for leaf in _errors_in(error)
    )
    if is_conflict and claim.free_retries < FREE_CONFLICTS:
        level = logging.WARNING if errors.is_lock_timeout(error) else logging.DEBUG
        logger.log(level, "Job %d lost out to another transaction and will run again.", claim.id)
        return Interrupted(
            error=ErrorReport.of(error),
            free_retries=claim.free_retries + 1,
            delay=random.random() * claim.free_retries * CONFLICT_DELAY,
        )
    return None


def keys_to_pause(snooze: Snooze, claim: Claim) -> tuple[str, ...]:
    """The stored key that a snooze names, with or without its namespace."""
    if not isinstance(name := snooze.whole_key, str):
        return tuple(claim.keys[: bool(name)])
    matches = [key for key in claim.keys if f"/{key}".endswith(f"/{name}")]
    return tuple(sorted(matches, key=len)[:1])


def checked_snooze(error: BaseException, claim: Claim) -> BaseException:
    """The error itself, unless it is a snooze that names a key which the job does not have."""
    if not (isinstance(error, Snooze) and isinstance(error.whole_key, str)):
        return error
    if keys_to_pause(error, claim):
        return error
    mistake = ValueError(f"whole_key is {error.whole_key!r}, but the job's keys are {claim.keys}.")
    mistake.__cause__ = error
    return mistake


def unwrap_task_group(error: BaseException) -> BaseException:
    """The error itself or, if a TaskGroup wraps no real error, what it does wrap."""
    leaves = _leaves_of(error)
    if all(isinstance(leaf, Stopping | Snooze | ClaimLost) for leaf in leaves):
        return max(
            leaves,
            key=lambda leaf: (
                bool(getattr(leaf, "whole_key", False)),
                getattr(leaf, "delay", timedelta.max),
            ),
        )
    return error


def _leaves_of(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves_of(member)]
    return [error]


def is_final(error: BaseException, claim: Claim, options: Options, is_missing: bool) -> bool:
    """Whether an exception that uses an attempt fails the job for good.

    An argument that ``is_missing`` from another database than the jobs' may be yet to commit.
    """
    if is_missing:
        is_deleted = getattr(error, "database", None) == conf().database
        return is_deleted or options.is_last_attempt(claim.attempts + 1)
    leaves = _errors_in(error)
    is_listed = isinstance(error, options.retry_on) or all(
        isinstance(leaf, (Retry, *options.retry_on)) for leaf in leaves
    )
    is_permanent = not is_listed or any(isinstance(leaf, PermanentError) for leaf in leaves)
    return is_permanent or options.is_last_attempt(claim.attempts + 1)


def _errors_in(error: BaseException) -> list[BaseException]:
    return [leaf for leaf in _leaves_of(error) if not isinstance(leaf, Stopping | Snooze)]


def is_expected(error: BaseException, options: Options) -> bool:
    """Whether ``discard_on`` covers the error, or all that a TaskGroup has wrapped."""
    leaves = _errors_in(error)
    return bool(leaves) and all(
        isinstance(leaf, options.discard_on) and not isinstance(leaf, Retry) for leaf in leaves
    )


def requested_delay(error: BaseException) -> timedelta | None:
    return max((leaf.delay for leaf in _errors_in(error) if isinstance(leaf, Retry)), default=None)


def pending_error(claim: Claim, last_error: str) -> Exception | None:
    """What to raise in place of ``perform``, for an earlier attempt that never reported back."""
    match claim.interruption:
        case Interruption.STARTED:
            return JobInterrupted("The job was interrupted; check how far it got before a retry.")
        case Interruption.TIMED_OUT:
            return JobTimeout(last_error)
        case Interruption.CRASHED:
            return WorkerCrashed(last_error)
    return None


def when_unknown(error: BaseException, claim: Claim, unknown_for: timedelta) -> Outcome:
    """Postpone a job that this code does not know, as a deploy may be half done, or fail it."""
    if unknown_for >= UNKNOWN_FOR_AT_MOST:
        logger.error("Job %d failed.", claim.id, exc_info=exc_info(error))
        return Failed(ErrorReport.of(error), uses_attempt=False)
    logger.warning("Job %d was postponed. %s", claim.id, error)
    return Postponed(
        ErrorReport.of(error), max(UNKNOWN_DELAY, unknown_for / 10), claim.interruption
    )


def after_crash(claim: Claim, cause: str, is_further_on: bool = False) -> Outcome:
    """A job whose checkpoint has moved on since its last crash gets no nearer to failing."""
    crashes = min(claim.crashes + 1, CRASHES_TO_QUARANTINE) if is_further_on else claim.crashes + 1
    message = f"The process running the job {cause}; crash {crashes}."
    error = ErrorReport.without_traceback(WorkerCrashed, message)
    if claim.interruption == Interruption.CRASHED:
        return _fail_without_hooks(claim, error)
    is_guilty = crashes >= CRASHES_TO_FAIL
    return Interrupted(
        error=None if claim.interruption == Interruption.TIMED_OUT and not is_guilty else error,
        crashes=crashes,
        quarantined=crashes >= CRASHES_TO_QUARANTINE,
        interruption=Interruption.CRASHED if is_guilty else None,
    )


def after_fatal_timeout(claim: Claim) -> Outcome:
    """The job could not be interrupted. The next attempt only runs its error hooks."""
    message = "The job ran past its timeout, and its process had to be ended."
    error = ErrorReport.without_traceback(JobTimeout, message)
    if claim.interruption in (Interruption.TIMED_OUT, Interruption.CRASHED):
        return _fail_without_hooks(claim, error)
    return Interrupted(
        error=error, crashes=0, quarantined=False, interruption=Interruption.TIMED_OUT
    )


def _fail_without_hooks(claim: Claim, error: ErrorReport) -> Failed:
    """Fail a job for which even the attempt that only runs the error hooks did not come back."""
    logger.error("Job %d %r failed in its hooks. %s", claim.id, claim.name, error.traceback)
    return Failed(error)


def needs_other_code(error: BaseException) -> bool:
    """Whether an error from loading a job's arguments may be gone with newer code."""
    is_unloadable = isinstance(error, InvalidArguments | UnknownJob)
    return is_unloadable and not isinstance(error, MissingInstance)
