"""What an exception means for a job: a retry, a failure, or no fault of its own."""

import logging
from datetime import timedelta

from django_jobgroups.context import JobContext
from django_jobgroups.exceptions import (
    JobInterrupted,
    JobTimeout,
    PermanentError,
    Snooze,
    Stopping,
    UnknownJob,
    WorkerCrashed,
    exc_info,
)
from django_jobgroups.job import Job, default_retry_delay
from django_jobgroups.options import Options
from django_jobgroups.store.claim import Claim, Interruption
from django_jobgroups.store.finish import Setback
from django_jobgroups.transactions import Containment
from django_jobgroups.validation import check_delay
from django_jobgroups.worker.outcomes import Outcome, Plain, describe
from django_jobgroups.worker.recovery import CRASHES_TO_QUARANTINE

logger = logging.getLogger("django_jobgroups")

UNKNOWN_FOR_AT_MOST = timedelta(days=1)
UNKNOWN_DELAY = timedelta(seconds=10)

# A lost connection is seldom the job's fault, so this many in a row use no attempt.
FREE_CONNECTION_LOSSES = 3


def verdict_for(interruption: str, last_error: str) -> Exception | None:
    """The error that a live worker raises on behalf of an attempt that never reported back."""
    match interruption:
        case Interruption.STARTED:
            return JobInterrupted("The job was interrupted; check how far it got before a retry.")
        case Interruption.TIMED_OUT:
            return JobTimeout(last_error)
        case Interruption.CRASHED:
            return WorkerCrashed(last_error)
    return None


def excuse(
    error: BaseException, claim: Claim, options: Options, *, is_cut_off: bool
) -> Outcome | None:
    """The outcome of an exception that uses no attempt; None for any other."""
    if isinstance(error, Stopping):
        return Plain.HAND_BACK
    if claim.interruption:  # A hook's exception must not wipe out the verdict.
        return None
    if isinstance(error, Snooze):
        return Setback(delay=error.delay)
    if is_cut_off and claim.lost_connections < FREE_CONNECTION_LOSSES and not options.at_most_once:
        logger.warning("Job %d lost its database connection and will run again.", claim.id)
        return Setback(
            delay=timedelta(0),
            error=describe(error),
            lost_connections=claim.lost_connections + 1,
            crashes=claim.crashes,
            quarantined=claim.crashes >= CRASHES_TO_QUARANTINE,
        )
    return None


def blame(error: BaseException, context: JobContext, options: Options, job: Job | None) -> Setback:
    """The outcome of an exception that uses an attempt."""
    delay = None
    is_last = options.at_most_once or context.attempt >= options.max_attempts
    if is_last or isinstance(error, PermanentError):
        logger.error("%s failed.", context, exc_info=exc_info(error))
    else:
        delay = _retry_delay(job, context)
        seconds = delay.total_seconds()
        logger.warning("%s raised; retry in %.0f s.", context, seconds, exc_info=exc_info(error))
    return Setback(delay=delay, error=describe(error), uses_attempt=True)


def put_off(error: UnknownJob, claim: Claim, unknown_for: timedelta) -> Setback:
    """A deploy may be half done, so leave an unknown job to a worker with newer code."""
    if unknown_for >= UNKNOWN_FOR_AT_MOST:
        logger.error("Job %d failed.", claim.id, exc_info=exc_info(error))
        return Setback(delay=None, error=describe(error))
    logger.warning("Job %d was put off. %s", claim.id, error)
    delay = max(UNKNOWN_DELAY, unknown_for / 10)
    return Setback(
        delay=delay, error=describe(error), interruption=claim.interruption, unstarted=True
    )


def _retry_delay(job: Job | None, context: JobContext) -> timedelta:
    if job is not None:
        try:
            with Containment():
                delay = job.retry_delay(context.attempt)
            check_delay("The value of retry_delay()", delay)
        except BaseException:
            logger.exception("%s has a broken retry_delay(); using the default.", context)
        else:
            return delay
    return default_retry_delay(context.attempt)
