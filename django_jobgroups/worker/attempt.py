"""One attempt of one job, with its hooks and signals. Workers and test helpers both run this."""

import logging
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from django import db
from django.db.transaction import TransactionManagementError

from django_jobgroups import registry, signals, wrapping
from django_jobgroups.awaiting import Bridge, resolve
from django_jobgroups.context import JobContext, running_job
from django_jobgroups.exceptions import (
    InvalidArguments,
    InvalidResult,
    JobTimeout,
    Stopping,
    UnknownJob,
    exc_info,
)
from django_jobgroups.job import Job
from django_jobgroups.store import database, finish, running
from django_jobgroups.store.claim import Claim
from django_jobgroups.store.finish import Success
from django_jobgroups.transactions import CAUGHT_ERROR, Containment
from django_jobgroups.worker import judging
from django_jobgroups.worker.connections import reconnect_later
from django_jobgroups.worker.outcomes import SUCCESS, Outcome, Plain
from django_jobgroups.worker.station import Station, TimeIsUp

logger = logging.getLogger("django_jobgroups")

T = TypeVar("T")

LEFT_OPEN = "left a transaction open; it was rolled back."


class ClaimLost(BaseException):
    """The job was taken from this worker, which was presumed dead."""


class Attempt:
    error: BaseException | None = None  # What the attempt raised, if that counts against the job.
    _job: Job | None = None
    _outcome: Outcome = SUCCESS
    _verdict: Exception | None = None  # Raised in place of perform().
    _is_in_transaction = False  # One that a hook or a receiver has opened.
    _may_have_committed = False

    def __init__(self, claim: Claim, station: Station) -> None:
        self._claim = claim
        self._station = station
        self._context = JobContext(claim, station.is_stopping)
        self._transaction_owners: list[wrapping.Wrapper] = []

    def run(self) -> Outcome:
        return Context().run(self._run_in_own_context)

    def _run_in_own_context(self) -> Outcome:
        running_job.set(self._context)
        definition = registry.find(self._claim.name)
        if definition is None:
            return self._put_off(Job, f"No job class has the name {self._claim.name!r}.")
        self._definition = definition
        if not self._fetch_details():
            return Plain.LOST
        if field := definition.unknown_field(self._claim.arguments or ""):
            return self._put_off(
                definition.job_class,
                f"{self._claim.name} has no field {field!r}, which the job was stored with. "
                "If it was removed, name it in Meta.removed_fields.",
            )
        is_first_start = definition.options.at_most_once and not self._claim.interruption
        if is_first_start and not self._persistently(running.mark_started):
            return Plain.LOST
        self._station.occupy(self._claim.id, definition.timeout_seconds)
        if definition.is_async:
            self._station.bridge = Bridge()
            self._station.bridge.run(self._run_with_hooks)
        else:
            self._run_with_hooks()
        self._station.vacate()
        return self._outcome

    def _fetch_details(self) -> bool:
        """Fetch what the claim left out, and say whether the claim still holds."""
        claim = self._claim
        if claim.arguments is None or claim.interruption:
            if not (details := self._persistently(running.fetch_details)):
                return False
            claim.arguments, claim.metadata, last_error = details
            self._verdict = judging.verdict_for(claim.interruption, last_error)
        return True

    def _run_with_hooks(self) -> None:
        receivers: list[wrapping.Wrapper] = []
        around_hooks: list[wrapping.Wrapper] = []
        raised = None
        try:
            try:
                self._station.arm()
                self._run_through_success_hooks(receivers, around_hooks)
            finally:
                self._station.disarm()
            self._raise_if_cut_short()
        except BaseException as error:
            raised = self._handle(error)
        else:
            self._after_success()

        if self._job is not None:
            for hook in self._definition.hooks.after_job_attempt:
                self._call_logging_errors(hook, self._job)
        raised = self._unwind(around_hooks, raised, errors_count=False)
        if signals.job_finished.receivers:
            self._notify(signals.job_finished)
        raised = self._unwind(receivers, raised, errors_count=True)
        if self._is_in_transaction and raised is None:
            self._check_hooks_committed()

    def _enter(self, entered: list[wrapping.Wrapper], wrapper: wrapping.Wrapper) -> None:
        depths = self._station.connections.depths()
        wrapping.enter(entered, wrapper)
        if self._station.connections.depths() != depths:
            self._transaction_owners.append(wrapper)

    def _unwind(
        self, entered: list[wrapping.Wrapper], raised: BaseException | None, *, errors_count: bool
    ) -> BaseException | None:
        """A wrapper's error always counts if it holds a transaction with the job's work."""
        for wrapper in reversed(entered):
            if owns_transaction := wrapper in self._transaction_owners:
                if raised is None and self._station.connections.any_is_broken():
                    raised = self._handle_late(TransactionManagementError(CAUGHT_ERROR))
                late_error = wrapping.finish(wrapper, raised)
            else:
                late_error = self._call_logging_errors(wrapping.finish, wrapper, raised)
            if raised is None and late_error is not None and (errors_count or owns_transaction):
                raised = self._handle_late(late_error)
        return raised

    def _check_hooks_committed(self) -> None:
        connections = self._station.connections
        if connections.roll_back_to(connections.baseline):
            self._handle_late(TransactionManagementError(f"A hook {LEFT_OPEN}"))
        elif self._outcome is Plain.COMMITTED and self._current_token() == self._claim.token:
            self._handle_late(TransactionManagementError("A hook rolled the atomic job back."))

    def _run_through_success_hooks(
        self, receivers: list[wrapping.Wrapper], around_hooks: list[wrapping.Wrapper]
    ) -> None:
        """Everything whose exception is the attempt's error."""
        definition, connections = self._definition, self._station.connections
        if signals.job_started.receivers:
            sender = definition.job_class
            for wrapper in signals.job_started.require(sender, job=None, context=self._context):
                self._enter(receivers, wrapper)
        job = self._job = definition.arguments.load(self._claim.arguments or "")
        if definition.is_async:
            _ = self._context.group  # Async code could not load it.
        for hook in definition.hooks.around_job_attempt:
            self._enter(around_hooks, hook(job))
        for hook in definition.hooks.before_job_attempt:
            resolve(hook(job))
        resolve(job.on_before())
        if self._verdict:
            raise self._verdict

        depths = connections.depths()
        self._is_in_transaction = depths != connections.baseline
        if definition.options.atomic:
            with database.atomic():
                success = self._perform(job, connections.depths())
                self._station.disarm()  # A timeout must not tear the commit apart.
                self._raise_if_cut_short()
                self._remove_row(success)
            self._outcome = Plain.COMMITTED
        elif any(depths):
            with Containment() as containment:
                self._outcome = self._perform(job, depths)
            # A test's transaction is not there on a worker, where the job would have succeeded.
            if containment.rolled_back and self._is_in_transaction:
                raise TransactionManagementError(CAUGHT_ERROR)
        else:
            self._outcome = self._perform(job, depths)

    def _perform(self, job: Job, depths: list[int]) -> Success:
        try:
            value = resolve(job.perform())
            self._raise_if_cut_short()
            success = self._keep(value) if self._definition.options.keep_result else SUCCESS
            resolve(job.on_success())
            for hook in self._definition.hooks.after_job_success:
                resolve(hook(job))
        finally:
            left_open = self._station.connections.roll_back_to(depths)
        if left_open:
            raise TransactionManagementError(f"The job {LEFT_OPEN}")
        return success

    def _raise_if_cut_short(self) -> None:
        """A job that has caught its interruption and returned has not done its work."""
        if self._station.timed_out:
            raise TimeIsUp
        if self._context._was_told_to_stop:
            raise Stopping

    def _keep(self, value: object) -> Success:
        try:
            return Success(self._definition.result.dump(value))
        except InvalidArguments as error:
            raise InvalidResult(str(error)) from None

    def _remove_row(self, success: Success) -> None:
        results = {} if success.result is None else {self._claim.id: success.result}
        if not finish.succeed([self._claim], results):
            raise ClaimLost
        self._may_have_committed = True

    def _after_success(self) -> None:
        if self._job is not None:
            self._call_logging_errors(self._job.on_after)
        if signals.job_succeeded.receivers:
            self._notify(signals.job_succeeded)

    def _handle(self, error: BaseException) -> BaseException | None:
        """Decide the outcome of an exception, and return what the wrappers should see."""
        options = self._definition.options
        self._station.allow_more_time(self._definition.timeout_seconds)
        if self._station.timed_out:
            interruption, error = error, JobTimeout(f"The job ran longer than {options.timeout}.")
            error.__cause__ = interruption
        is_cut_off = self._station.connections.were_cut_off(error)
        token = self._current_token()
        if token is None and self._may_have_committed:
            # An on_commit callback raised, or the answer to COMMIT was lost.
            logger.error("%s raised after its commit.", self._context, exc_info=exc_info(error))
            if self._outcome is not Plain.COMMITTED:
                self._outcome = Plain.COMMITTED
                self._after_success()
            return None

        if token != self._claim.token or isinstance(error, ClaimLost):
            logger.warning("%s was taken from this worker.", self._context)
            self._outcome = Plain.LOST
        elif outcome := judging.excuse(error, self._claim, options, is_cut_off=is_cut_off):
            self._outcome = outcome
        else:
            self._count_against_job(error)
            return error
        if self._job is not None:
            self._call_logging_errors(self._job.on_after)
        return error

    def _handle_late(self, error: BaseException) -> BaseException | None:
        """An error after the job's own hooks have unwound, which therefore do not hear of it."""
        self._job = None
        return self._handle(error)

    def _count_against_job(self, error: BaseException) -> None:
        job, hooks = self._job, self._definition.hooks
        self.error = error
        self._outcome = judging.blame(error, self._context, self._definition.options, job)
        named = {"job": job, "context": self._context, "error": error}
        with signals.job_errored.wrapping(self._definition.job_class, **named):
            if job is not None:
                self._call_logging_errors(job.on_error, error)
                for hook in hooks.after_job_attempt_error:
                    self._call_logging_errors(hook, job, error)
                self._call_logging_errors(job.on_after)
        if self._outcome.delay is None:
            with signals.job_failed.wrapping(self._definition.job_class, **named):
                if job is not None:
                    self._call_logging_errors(job.on_failure, error)
                    for hook in hooks.after_job_failure:
                        self._call_logging_errors(hook, job, error)

    def _put_off(self, sender: type, reason: str) -> Outcome:
        self.error = UnknownJob(reason)
        setback = judging.put_off(self.error, self._claim, self._persistently(running.mark_unknown))
        if setback.delay is None:
            for signal in (signals.job_errored, signals.job_failed):
                with signal.wrapping(sender, job=None, context=self._context, error=self.error):
                    pass  # There is no job, and so no hooks to wrap.
        return setback

    def _current_token(self) -> int | None:
        if database.connection().in_atomic_block:
            # A wrapper's or a test's transaction, which may be broken. The finish is fenced anyway.
            return None if self._outcome is Plain.COMMITTED else self._claim.token
        return self._persistently(running.current_token)

    def _persistently(self, query: Callable[[Claim], T]) -> T:
        """Ask the database about this claim, waiting out an outage."""
        while True:
            try:
                return query(self._claim)
            except (db.OperationalError, db.InterfaceError, db.InternalError):
                if database.connection().in_atomic_block:
                    raise
                reconnect_later()
                self._station.allow_more_time()
                time.sleep(0.1)

    def _call_logging_errors(self, hook: Callable[..., Any], *arguments: object) -> Any:
        value = None
        try:
            with Containment() as containment:
                value = resolve(hook(*arguments))
            if containment.rolled_back:
                logger.error("In a hook of %s: %s", self._context, CAUGHT_ERROR)
        except BaseException:
            logger.exception("A hook of %s raised.", self._context)
        return value

    def _notify(self, signal: signals.LifecycleSignal) -> None:
        signal.notify(self._definition.job_class, job=self._job, context=self._context)
