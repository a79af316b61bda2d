"""From a claim to an outcome: whether this worker can run the job, and then running it."""

import time
from contextvars import Context

from django_jobgroups import signals
from django_jobgroups.context import JobContext, current_secrets
from django_jobgroups.definition import registry
from django_jobgroups.definition.registry import Definition
from django_jobgroups.exceptions import UnknownJob
from django_jobgroups.execution import retry_policy
from django_jobgroups.execution.lifecycle import Ending, Lifecycle
from django_jobgroups.execution.outcomes import UNSTARTED, Cancelled, Failed, Lost, Outcome
from django_jobgroups.execution.runner import Runner, ThreadRunner
from django_jobgroups.job import Job
from django_jobgroups.store.history.recording import MAX_ARGUMENT_BYTES
from django_jobgroups.store.jobs import running
from django_jobgroups.store.types import Claim
from django_jobgroups.utils.awaiting import run_to_end


def run_on_this_thread(claim: Claim, runner: ThreadRunner) -> Ending:
    """Run one attempt, in a fresh ``contextvars`` context."""
    return Context().run(_run_on_this_thread, claim, runner)


def _run_on_this_thread(claim: Claim, runner: ThreadRunner) -> Ending:
    timer = runner.host.timer
    try:
        return run_to_end(attempt(claim, registry.find(claim.name), runner))
    finally:
        if timer.bridge:
            timer.bridge.close()
            timer.bridge = None


async def attempt(claim: Claim, definition: Definition | None, runner: Runner) -> Ending:
    context = JobContext(claim, runner.host)
    context._make_current()
    if claim.is_cancelled:
        return Cancelled(), None
    details = None
    if claim.arguments is None or claim.interruption:
        if not (details := await runner.ask(running.details, claim)):
            return Lost(), None
        claim.arguments, claim.metadata = details.arguments, details.metadata
    # Since an old claim was made, its group may have been blocked or its worker reaped.
    if time.monotonic() >= claim.start_by and not await runner.ask(running.may_still_start, claim):
        return UNSTARTED, None
    if definition is None:
        return await _put_off(context, runner, Job, f"No job class has the name {claim.name!r}.")
    if field := definition.unknown_field(claim.arguments):
        reason = (
            f"{claim.name} has no field {field!r}, which the job was stored with. "
            "If it was removed, name it in Meta.removed_fields."
        )
        return await _put_off(context, runner, definition.job_class, reason)
    is_first_start = definition.options.at_most_once and not claim.interruption
    if is_first_start and not await runner.ask(running.mark_started, claim):
        return UNSTARTED, None

    pending_error = retry_policy.pending_error(claim, details.last_error) if details else None
    claim.began_at, claim.records_success = time.monotonic(), definition.options.history
    ending = await Lifecycle(definition, claim, context, runner).run(pending_error)
    claim.ended_at = time.monotonic()
    if ending[1] is not None:
        _mask_for_history(claim, ending[0])
    return ending


def _mask_for_history(claim: Claim, outcome: Outcome) -> None:
    """The history's readers mask by the arguments, but it keeps no large ones, and no metadata."""
    is_large = len((claim.arguments or "")[:MAX_ARGUMENT_BYTES].encode()) >= MAX_ARGUMENT_BYTES
    if (error := getattr(outcome, "error", None)) and (is_large or claim.metadata):
        claim.masked_traceback = current_secrets().mask_traceback(error.traceback)


async def _put_off(context: JobContext, runner: Runner, sender: type, reason: str) -> Ending:
    claim, error = context._claim, UnknownJob(reason)
    if not (details := await runner.ask(running.details, claim)):
        return Lost(), None
    outcome = retry_policy.when_unknown(error, claim, details.unknown_for)
    if isinstance(outcome, Failed):
        for signal in (signals.job_errored, signals.job_failed):
            # There is no job, and so no hooks to wrap.
            await runner.call(signal.wrap_nothing, sender, job=None, context=context, error=error)
    return outcome, error
