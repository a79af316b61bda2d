"""One attempt of one job, with its hooks and signals. Workers and test helpers both run this."""

import logging
import time
from collections.abc import Callable
from contextvars import Context
from datetime import timedelta
from typing import Any, TypeVar

from django import db
from django.db.transaction import TransactionManagementError

from django_jobgroups import registry, signals, wrapping
from django_jobgroups.awaiting import Bridge, resolve
from django_jobgroups.context import JobContext, running_job
from django_jobgroups.exceptions import (
    InvalidArguments,
    InvalidResult,
    JobInterrupted,
    JobTimeout,
    PermanentError,
    Snooze,
    Stopping,
    UnknownJob,
    WorkerCrashed,
)
from django_jobgroups.job import Job, default_retry_delay
from django_jobgroups.store import database, finish, running
from django_jobgroups.store.claim import Claim, Interruption
from django_jobgroups.store.finish import Setback, Success
from django_jobgroups.validation import check_delay
from django_jobgroups.worker.connections import is_connection_loss, reconnect_later
from django_jobgroups.worker.outcomes import SUCCESS, Outcome, Plain, describe
from django_jobgroups.worker.station import Station

logger = logging.getLogger("django_jobgroups")

T = TypeVar("T")

UNKNOWN_FOR_AT_MOST = timedelta(days=1)
UNKNOWN_DELAY = timedelta(seconds=10)

# A lost connection is seldom the job's fault, so this many in a row use no attempt.
FREE_CONNECTION_LOSSES = 3


class ClaimLost(BaseException):
    """The job was taken from this worker, which was presumed dead."""


class Attempt:
    job: Job | None = None
    error: BaseException | None = None  # What the attempt raised, if that counts against the job.
    _outcome: Outcome = SUCCESS
    _verdict: Exception | None = None  # Raised in place of perform().

    def __init__(self, claim: Claim, station: Station) -> None:
        self.claim = claim
        self.station = station
        self.context = JobContext(claim, station.is_stopping)

    def run(self) -> Outcome:
        return Context().run(self._run_in_own_context)

    def _run_in_own_context(self) -> Outcome:
        running_job.set(self.context)
        definition = registry.definitions.get(self.claim.name)
        if definition is None:
            return self._put_off_unknown()
        self.definition = definition
        if not self._prepare():
            return Plain.LOST
        self.station.occupy(self.claim.id, definition.timeout_seconds)
        if definition.is_async:
            self.station.bridge = Bridge()
            self.station.bridge.run(self._run_with_hooks)
        else:
            self._run_with_hooks()
        self.station.vacate()
        return self._outcome

    def _prepare(self) -> bool:
        """Fetch what the claim left out, and say whether the claim still holds."""
        claim = self.claim
        if claim.arguments is None or claim.interruption:
            if not (details := self._persistently(running.fetch_details)):
                return False
            claim.arguments, claim.metadata, last_error = details
            self._verdict = verdict_for(claim.interruption, last_error)
        if self.definition.options.at_most_once and not claim.interruption:
            return self._persistently(running.mark_started)
        return True

    def _run_with_hooks(self) -> None:
        receivers: list[wrapping.Wrapper] = []
        around_hooks: list[wrapping.Wrapper] = []
        raised = None
        try:
            try:
                self.station.arm()
                self._begin(receivers, around_hooks)
            finally:
                self.station.disarm()
        except BaseException as error:
            raised = self._handle(error)
        else:
            self._after_success()

        if self.job is not None:
            for hook in self.definition.hooks.after_job_attempt:
                self._call_logging_errors(hook, self.job)
        if around_hooks:
            wrapping.unwind(around_hooks, raised)
        if signals.job_finished.receivers:
            self._notify(signals.job_finished)
        if receivers and (late_error := wrapping.unwind(receivers, raised)) and not raised:
            # It may have rolled the job's writes back. The job's own hooks have had their say.
            self.job = None
            self._handle(late_error)

    def _begin(self, receivers: list[wrapping.Wrapper], around: list[wrapping.Wrapper]) -> None:
        """Everything whose exception is the attempt's error."""
        definition = self.definition
        if signals.job_started.receivers:
            sender = definition.job_class
            for wrapper in signals.job_started.require(sender, job=None, context=self.context):
                wrapping.enter(receivers, wrapper)
        job = self.job = definition.arguments.load(self.claim.arguments or "")
        for hook in definition.hooks.around_job_attempt:
            wrapping.enter(around, hook(job))
        for hook in definition.hooks.before_job_attempt:
            resolve(hook(job))
        resolve(job.on_before())
        if self._verdict:
            raise self._verdict

        if definition.options.atomic:
            with database.atomic():
                self._perform(job)
                self._remove_row()
            self._outcome = Plain.COMMITTED
        elif any(self.station.connections.depths()):
            with self.station.connections.containing_errors():
                self._perform(job)
        else:
            self._perform(job)

    def _perform(self, job: Job) -> None:
        connections = self.station.connections
        depths = connections.depths()
        try:
            value = resolve(job.perform())
            if self.definition.options.keep_result:
                self._outcome = Success(self._serialise(value))
            resolve(job.on_success())
            for hook in self.definition.hooks.after_job_success:
                resolve(hook(job))
        finally:
            left_open = connections.roll_back_to(depths)
        if left_open:
            raise TransactionManagementError("The job left a transaction open; it was rolled back.")

    def _serialise(self, value: object) -> str:
        try:
            return self.definition.result.dump(value)
        except InvalidArguments as error:
            raise InvalidResult(str(error)) from None

    def _remove_row(self) -> None:
        result = self._outcome.result if isinstance(self._outcome, Success) else None
        if not finish.succeed([self.claim], {} if result is None else {self.claim.id: result}):
            raise ClaimLost
        self._may_have_committed = True

    _may_have_committed = False

    def _after_success(self) -> None:
        if self.job is not None:
            self._call_logging_errors(self.job.on_after)
        if signals.job_succeeded.receivers:
            self._notify(signals.job_succeeded)

    def _handle(self, error: BaseException) -> BaseException | None:
        """Decide the outcome of an exception, and return what the wrappers should see."""
        self.station.allow_more_time(self.definition.timeout_seconds)
        if self.station.timed_out and not isinstance(error, JobTimeout):
            error = self._as_timeout(error)
        token = self._current_token()
        if token is None and self._may_have_committed:
            # An on_commit callback raised, or the answer to COMMIT was lost.
            logger.error("%s raised after its commit.", self.context, exc_info=error)
            self._outcome = Plain.COMMITTED
            self._after_success()
            return None

        if token != self.claim.token or isinstance(error, ClaimLost):
            logger.warning("%s was taken from this worker.", self.context)
            self._outcome = Plain.LOST
        elif isinstance(error, Stopping):
            self._outcome = Plain.HAND_BACK
        elif isinstance(error, Snooze):
            self._outcome = Setback(delay=error.delay)
        elif self._deserves_free_retry(error):
            logger.warning("%s lost its database connection and will run again.", self.context)
            crashes = self.claim.crashes + 1
            self._outcome = Setback(delay=timedelta(0), error=describe(error), crashes=crashes)
        else:
            self._count_against_job(error)
            return error
        if self.job is not None:
            self._call_logging_errors(self.job.on_after)
        return error

    def _as_timeout(self, interruption: BaseException) -> JobTimeout:
        timeout = JobTimeout(f"The job ran for longer than {self.definition.options.timeout}.")
        timeout.__cause__ = interruption
        return timeout

    def _deserves_free_retry(self, error: BaseException) -> bool:
        return (
            is_connection_loss(error)
            and self.claim.crashes < FREE_CONNECTION_LOSSES
            and not (self.definition.options.at_most_once or self._verdict)
        )

    def _count_against_job(self, error: BaseException) -> None:
        self.error = error
        job, options, hooks = self.job, self.definition.options, self.definition.hooks
        is_final = (
            isinstance(error, PermanentError)
            or isinstance(self._verdict, PermanentError)
            or options.at_most_once
            or self.context.attempt >= options.max_attempts
        )
        delay = None if is_final else self._retry_delay()
        self._outcome = Setback(delay=delay, error=describe(error), uses_attempt=True)
        if delay is None:
            logger.error("%s failed.", self.context, exc_info=error)
        else:
            seconds = delay.total_seconds()
            logger.warning("%s raised; retry in %.0f s.", self.context, seconds, exc_info=error)

        named = {"job": job, "context": self.context, "error": error}
        with signals.job_errored.wrapping(self.definition.job_class, **named):
            if job is not None:
                self._call_logging_errors(job.on_error, error)
                for hook in hooks.after_job_attempt_error:
                    self._call_logging_errors(hook, job, error)
                self._call_logging_errors(job.on_after)
        if is_final:
            with signals.job_failed.wrapping(self.definition.job_class, **named):
                if job is not None:
                    self._call_logging_errors(job.on_failure, error)
                    for hook in hooks.after_job_failure:
                        self._call_logging_errors(hook, job, error)

    def _retry_delay(self) -> timedelta:
        if self.job is not None:
            try:
                delay = self.job.retry_delay(self.context.attempt)
                check_delay("The value of retry_delay()", delay)
            except BaseException:
                logger.exception("%s has a broken retry_delay(); using the default.", self.context)
            else:
                return delay
        return default_retry_delay(self.context.attempt)

    def _put_off_unknown(self) -> Outcome:
        """A deploy may be half done, so leave the job to a worker with newer code."""
        unknown_for = self._persistently(running.mark_unknown)
        error = self.error = UnknownJob(f"No job class has the name {self.claim.name!r}.")
        if unknown_for < UNKNOWN_FOR_AT_MOST:
            logger.warning("%s is unknown to this worker and was put off.", self.context)
            delay = max(UNKNOWN_DELAY, unknown_for / 10)
            return Setback(delay=delay, error=describe(error), interruption=self.claim.interruption)
        logger.error("%s failed.", self.context, exc_info=error)
        for signal in (signals.job_errored, signals.job_failed):
            with signal.wrapping(Job, job=None, context=self.context, error=error):
                pass
        return Setback(delay=None, error=describe(error))

    def _current_token(self) -> int | None:
        if database.connection().in_atomic_block:
            # A wrapper's or a test's transaction, which may be broken. The finish is fenced anyway.
            return None if self._may_have_committed else self.claim.token
        return self._persistently(running.current_token)

    def _persistently(self, query: Callable[[Claim], T]) -> T:
        """Ask the database about this claim, waiting out an outage."""
        while True:
            try:
                return query(self.claim)
            except (db.OperationalError, db.InterfaceError, db.InternalError):
                if database.connection().in_atomic_block:
                    raise
                reconnect_later()
                self.station.allow_more_time()
                time.sleep(0.1)

    def _call_logging_errors(self, hook: Callable[..., Any], *arguments: object) -> None:
        try:
            resolve(hook(*arguments))
        except BaseException:
            logger.exception("A hook of %s raised.", self.context)

    def _notify(self, signal: signals.LifecycleSignal) -> None:
        signal.notify(self.definition.job_class, job=self.job, context=self.context)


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
