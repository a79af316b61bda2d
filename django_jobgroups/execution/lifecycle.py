"""The order of an attempt's hooks and signals, as docs/hooks.md and docs/signals.md give it."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from contextlib import AbstractContextManager, asynccontextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.transaction import TransactionManagementError

from django_jobgroups import compat, signals
from django_jobgroups.carriers.carrying import Carried
from django_jobgroups.carriers.crossing import cover_other_loops
from django_jobgroups.db.transactions import CAUGHT_ERROR
from django_jobgroups.exceptions import (
    ClaimLost,
    InvalidArguments,
    InvalidResult,
    JobTimeout,
    MissingInstance,
    Stopping,
)
from django_jobgroups.execution import retry_policy
from django_jobgroups.execution.host import TimeIsUp
from django_jobgroups.execution.messages import for_customers
from django_jobgroups.execution.outcomes import (
    SUCCEEDED,
    Cancelled,
    Committed,
    Discarded,
    Errored,
    ErrorReport,
    Failed,
    Lost,
    Outcome,
    Succeeded,
)
from django_jobgroups.execution.postponing import postpone
from django_jobgroups.execution.retry_policy import needs_other_code
from django_jobgroups.execution.runner import Runner, Step, ThreadRunner, Within
from django_jobgroups.execution.transaction import LEFT_OPEN, WorkTransaction
from django_jobgroups.job import receipts
from django_jobgroups.job.base import Job
from django_jobgroups.job.context import JobContext
from django_jobgroups.job.options import default_retry_delay
from django_jobgroups.job.registry import Definition
from django_jobgroups.job.rows import Claim
from django_jobgroups.utils import wrapping
from django_jobgroups.utils.awaiting import as_raised
from django_jobgroups.utils.logs import exc_info, logger
from django_jobgroups.utils.validation import check_delay

# The outcome, and the exception behind it. That is what around hooks and receivers get to see.
Ending = tuple[Outcome, BaseException | None]

DEFAULT_CALLBACKS = {Job.on_error, Job.on_after, Job.on_failure}


class Entered(NamedTuple):
    wrapper: wrapping.Wrapper
    call: Step  # Runs it where it was entered.
    owns_transaction: bool


class Lifecycle:
    _job: Job | None = None  # Until its arguments are loaded.
    _needs_other_code = False

    def __init__(
        self, definition: Definition, claim: Claim, context: JobContext, runner: Runner
    ) -> None:
        self._definition = definition
        self._claim = claim
        self._context = context
        self._runner = runner
        self._timer = runner.host.timer
        self._connections = runner.host.connections
        self._transaction = WorkTransaction(runner.host, claim, definition.options.atomic)

    async def run(
        self, job: Job | None, carried: Carried | None, pending_error: Exception | None
    ) -> Ending:
        """Run the attempt's steps. ``job`` is None if it has yet to be loaded."""
        receivers: list[Entered] = []
        around_hooks: list[Entered] = []
        try:
            try:
                self._timer.arm(self._definition.timeout_seconds)
                if carried:
                    await self._enter_carriers(carried, receivers)
                job = await self._prepare(job, receivers, around_hooks)
                if pending_error is not None:
                    raise pending_error
                outcome = await self._work(job)
            finally:
                self._timer.disarm()
        except BaseException as error:
            ending = await self._after_exception(as_raised(error), self._job)
        else:
            ending = outcome, None
            if type(job).on_after is not Job.on_after or signals.job_succeeded.receivers:
                await self._after_success(job)

        if self._job is not None and self._definition.hooks.after_job_attempt:
            await self._call_late(self._definition.hooks.after_job_attempt, self._job)
        if around_hooks:
            ending = await self._unwind(around_hooks, ending, errors_count=False)
        if signals.job_finished.receivers:
            duration = timedelta(seconds=time.monotonic() - (self._claim.notes.began_at or 0))
            await self._notify(signals.job_finished, outcome=str(ending[0].kind), duration=duration)
        if receivers:
            ending = await self._unwind(receivers, ending, errors_count=True)
        if self._transaction.is_within_hooks and ending[1] is None:
            ending = await self._confirm_commit(ending, carried)
        return ending

    # Up to the success hooks, an exception is the attempt's error.

    async def _enter_carriers(self, carried: Carried, entered: list[Entered]) -> None:
        runner = self._runner
        cover_other_loops()
        await self._enter(_within(await runner.carrying(carried)), runner.call_inline, entered)
        runner.host.carried = carried
        if self._definition.is_async and isinstance(runner, ThreadRunner):
            await runner.call(asyncio.sleep, 0)  # If async code cannot have them, run none at all.

    async def _prepare(
        self, job: Job | None, receivers: list[Entered], around_hooks: list[Entered]
    ) -> Job:
        definition, runner = self._definition, self._runner
        call = runner.call
        if signals.job_started.receivers:
            await self._send_job_started(receivers)
        job = self._job = await self._load() if job is None else job
        if definition.is_async and isinstance(runner, ThreadRunner):
            _ = self._context.group  # Async code could not load it.
        for hook in definition.hooks.around_job_attempt:
            await self._enter(hook(job), call, around_hooks)
        for hook in definition.hooks.before_job_attempt:
            await call(hook, job)
        if type(job).on_before is not Job.on_before:
            await call(job.on_before)
        return job

    async def _load(self) -> Job:
        try:
            job: Job = await self._runner.call(self._definition.load, self._context._arguments)
        except Exception as error:
            self._needs_other_code = needs_other_code(error)
            raise
        return job

    async def _send_job_started(self, entered: list[Entered]) -> None:
        signal, sender, runner = signals.job_started, self._definition.job_class, self._runner
        named = {"signal": signal, "sender": sender, "job": None, "context": self._context}
        wrappers = []
        for receiver in compat.live_receivers(signal, sender):
            call = (
                runner.call if getattr(receiver, "thread_sensitive", True) else runner.call_inline
            )
            if inspect.isgenerator(response := await call(receiver, **named)):
                wrappers.append((response, call))
        for wrapper, call in wrappers:
            await self._enter(wrapper, call, entered)

    async def _enter(self, wrapper: wrapping.Wrapper, call: Step, entered: list[Entered]) -> None:
        depths, has_yielded = self._connections.depths(), False
        try:
            await wrapping.enter(wrapper, call)
            has_yielded = True
        finally:
            # One on another thread gets as far as its yield even if the wait for it is cancelled.
            if has_yielded or getattr(wrapper, "gi_suspended", False):
                entered.append(Entered(wrapper, call, self._connections.depths() != depths))

    async def _work(self, job: Job) -> Outcome:
        call = self._runner.call
        async with Within(self._runner, self._transaction):
            try:
                value = await call(job.perform)
                self._raise_if_cut_short()
                success = self._success(value)
                if type(job).on_success is not Job.on_success:
                    await call(job.on_success)
                for hook in self._definition.hooks.after_job_success:
                    await call(hook, job)
            finally:
                self._timer.disarm()  # A timeout must not tear a commit or a rollback apart.
            self._raise_if_cut_short()
            outcome: Outcome = await self._runner.by_connections()(
                self._transaction.finish, success
            )
            return outcome

    def _raise_if_cut_short(self) -> None:
        """Raise for a job that caught its interruption and returned, since its work is not done."""
        if self._timer.has_expired:
            raise TimeIsUp
        claim = self._claim
        if claim.notes.was_told_to_stop or (
            claim.notes.is_cancelled and self._definition.options.atomic
        ):
            raise Stopping

    def _success(self, value: Any) -> Succeeded:
        if value is not None and _has_yet_to_run(value):
            raise TypeError(f"perform() returned {value!r}, whose body has not run.")
        if not self._definition.options.keep_result:
            return SUCCEEDED
        try:
            return Succeeded(self._definition.result.dump(value))
        except InvalidArguments as error:
            raise InvalidResult(str(error)) from None

    # From here on, an exception is only logged, unless it undoes the job's work.

    async def _after_success(self, job: Job) -> None:
        await self._call_late([type(job).on_after], job)
        if signals.job_succeeded.receivers:
            await self._notify(signals.job_succeeded)

    async def _after_exception(self, error: BaseException, job: Job | None) -> Ending:
        """Turn an exception into an ending. ``job`` is None if its hooks are not to hear of it."""
        options = self._definition.options
        self._timer.extend(self._definition.timeout_seconds)
        if self._timer.has_expired:
            interruption, error = error, JobTimeout(f"The job ran longer than {options.timeout}.")
            error.__cause__ = interruption
        error = retry_policy.checked_snooze(retry_policy.unwrap_task_group(error), self._claim)
        has_expired = self._timer.has_expired
        loss = None if has_expired else retry_policy.loss_behind(error, self._connections)

        token = await self._current_token(is_in_doubt=isinstance(error, ClaimLost))
        if token is None and self._transaction.may_have_committed:
            # An on_commit callback raised, or the answer to COMMIT was lost.
            logger.error("%s raised after its commit.", self._context, exc_info=exc_info(error))
            if job is not None:
                await self._after_success(job)
            return Committed(), None

        outcome: Outcome | None
        if token == self._claim.token and retry_policy.comes_of_a_cancel(error, self._claim):
            outcome, cause = Cancelled(), error
            if not isinstance(error, Stopping):
                error = Stopping()
                error.__cause__ = cause
        elif token != self._claim.token:
            logger.warning("%s was taken from this worker.", self._context)
            outcome = Lost()
        elif self._needs_other_code:
            outcome = await postpone(self._context, self._runner, self._definition.job_class, error)
        else:
            outcome = retry_policy.without_an_attempt(error, self._claim, options, loss)
        if outcome is None:
            return await self._after_error(error, job), error
        if job is not None:
            await self._call_late([type(job).on_after], job)
        return outcome, error

    async def _current_token(self, *, is_in_doubt: bool = False) -> int | None:
        """Ask the database only where the claim is in doubt. Any write is fenced anyway."""
        transaction = self._transaction
        if transaction.may_have_committed:
            is_in_doubt |= not transaction.is_pending()
        else:
            is_in_doubt |= self._runner.host.may_be_presumed_dead()
        if not is_in_doubt:
            return self._claim.token
        return await self._runner.ask(receipts.final_token, self._claim)

    async def _after_error(self, error: BaseException, job: Job | None) -> Outcome:
        """The exception uses an attempt."""
        outcome: Outcome
        options = self._definition.options
        is_missing = self._job is None and isinstance(error, MissingInstance)
        is_final = retry_policy.is_final(error, self._claim, options, is_missing)
        if is_final and is_missing and options.discard_if_missing:
            logger.info("%s was discarded. %s", self._context, error)
            return Cancelled()
        if retry_policy.is_expected(error, options) and (is_final or not is_missing):
            outcome = Discarded(ErrorReport.of(error), message=for_customers(error, options))
            logger.info("%s was discarded after %s.", self._context, outcome.error.type)
        elif is_final:
            logger.error("%s failed.", self._context, exc_info=exc_info(error))
            outcome = Failed(ErrorReport.of(error), message=for_customers(error, options))
        else:
            delay = await self._retry_delay(error)
            message = "%s raised; retry in %.0f s."
            logger.warning(message, self._context, delay.total_seconds(), exc_info=exc_info(error))
            outcome = Errored(ErrorReport.of(error), delay)

        hooks, kind = self._definition.hooks, self._definition.job_class
        async with self._wrapping(signals.job_errored, job=job, error=error):
            if job is not None:
                await self._call_late([kind.on_error, *hooks.after_job_attempt_error], job, error)
                await self._call_late([kind.on_after], job)
        if isinstance(outcome, Failed):
            async with self._wrapping(signals.job_failed, job=job, error=error):
                if job is not None:
                    await self._call_late([kind.on_failure, *hooks.after_job_failure], job, error)
        return outcome

    async def _retry_delay(self, error: BaseException) -> timedelta:
        attempt, job, options = self._context.attempt, self._job, self._definition.options
        if (requested := retry_policy.requested_delay(error)) is not None:
            return requested
        has_method = job is not None and type(job).retry_delay is not Job.retry_delay
        if not (has_method or callable(options.retry_delay)):
            return options.delay_after(attempt)
        try:
            function = job.retry_delay if job is not None else options.delay_after
            delay: timedelta = await self._call_guarded(function, attempt)
            check_delay("The value of retry_delay()", delay)
        except BaseException:
            logger.exception("%s has a broken retry_delay(); using the default.", self._context)
            return default_retry_delay(attempt)
        return delay

    async def _unwind(self, entered: list[Entered], ending: Ending, errors_count: bool) -> Ending:
        """Finish the wrappers. One's error always counts if its transaction has the job's work."""
        for wrapper, call, owns_transaction in reversed(entered):
            if owns_transaction and ending[1] is None and self._connections.any_is_broken():
                ending = await self._after_exception(TransactionManagementError(CAUGHT_ERROR), None)
            if not owns_transaction and self._transaction.is_within_any():
                call = self._runner.guarded(call)
            error = await wrapping.finish(wrapper, ending[1], call)
            if error is not None and ending[1] is None and (errors_count or owns_transaction):
                ending = await self._after_exception(error, None)
        return ending

    async def _confirm_commit(self, ending: Ending, carried: Carried | None) -> Ending:
        """The hooks that opened transactions around the work should have committed them."""
        connections = self._connections
        if await self._runner.by_connections()(connections.roll_back_to, connections.baseline):
            problem = f"A hook {LEFT_OPEN}"
        elif isinstance(ending[0], Committed) and await self._current_token() is not None:
            problem = "A hook rolled the atomic job back."
        else:
            return ending
        entered: list[Entered] = []
        if carried:  # They were left first, since one of them may have had the transaction.
            await self._enter_carriers(carried, entered)
        ending = await self._after_exception(TransactionManagementError(problem), None)
        return await self._unwind(entered, ending, errors_count=False)

    async def _call_late(self, hooks: Iterable[Callable[..., Any]], *arguments: object) -> None:
        for hook in hooks:
            if hook not in DEFAULT_CALLBACKS:  # On the loop, each would need a thread.
                try:
                    await self._call_guarded(hook, *arguments)
                except BaseException:
                    logger.exception("A hook of %s raised.", self._context)

    def _call_guarded(self, step: Callable[..., Any], *arguments: object) -> Any:
        return self._runner.guarded(self._runner.call)(step, *arguments)

    @asynccontextmanager
    async def _wrapping(self, signal: signals.StepSignal, **named: Any) -> AsyncIterator[None]:
        wrappers = None
        if signal.receivers:
            sender = self._definition.job_class
            wrappers = await self._runner.call(signal.enter, sender, context=self._context, **named)
        yield
        if wrappers:
            await self._runner.call(wrappers.unwind, None)

    async def _notify(self, signal: signals.LifecycleSignal, **named: Any) -> None:
        sender, call = self._definition.job_class, self._runner.call
        await call(signal.notify, sender, job=self._job, context=self._context, **named)


def _within(block: AbstractContextManager[None]) -> Generator[None]:
    with block:
        yield


def _has_yet_to_run(value: object) -> bool:
    if inspect.iscoroutine(value):
        value.close()
        return True
    return inspect.isgenerator(value) or inspect.isasyncgen(value)
