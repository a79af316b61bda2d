"""From a claim to an outcome: whether this worker can run the job, and then running it."""

import time
from contextvars import Context

from django_jobgroups.carriers.carrying import Carried
from django_jobgroups.exceptions import InvalidArguments, UnknownJob
from django_jobgroups.execution import queries, retry_policy
from django_jobgroups.execution.lifecycle import Ending, Lifecycle
from django_jobgroups.execution.outcomes import UNSTARTED, Cancelled, Committed, Lost, Outcome
from django_jobgroups.execution.postponing import postpone
from django_jobgroups.execution.runner import Runner, ThreadRunner
from django_jobgroups.history.recording import MAX_ARGUMENT_BYTES
from django_jobgroups.job import registry
from django_jobgroups.job.base import Job
from django_jobgroups.job.context import JobContext, current_secrets
from django_jobgroups.job.registry import Definition
from django_jobgroups.job.rows import Claim, Interruption
from django_jobgroups.utils.awaiting import run_to_end


def run_on_this_thread(claim: Claim, runner: ThreadRunner) -> Ending:
    """Run one attempt, in a fresh ``contextvars`` context."""
    return Context().run(_run_on_this_thread, claim, runner)


def _run_on_this_thread(claim: Claim, runner: ThreadRunner) -> Ending:
    timer = runner.host.timer
    try:
        return run_to_end(attempt(claim, registry.find(claim.name), runner))
    finally:
        if bridge := timer.bridge:
            try:
                bridge.wait_for(bridge.close())
            finally:
                timer.bridge = None


async def attempt(claim: Claim, definition: Definition | None, runner: Runner) -> Ending:
    context = JobContext(claim, runner.host)
    context._make_current()
    if claim.interruption == Interruption.COMMITTED:
        return Committed(), None
    if claim.was_cancelled:
        return Cancelled(has_started=False), None
    details = None
    if claim.arguments is None or claim.interruption:
        if not (details := await runner.ask(queries.details, claim)):
            return Lost(), None
        context._arguments, context._metadata = details.arguments, details.metadata
    # Since an old claim was made, its group may have been blocked or its worker reaped.
    if time.monotonic() >= claim.notes.start_by and not await runner.ask(
        queries.may_still_start, claim
    ):
        return UNSTARTED, None
    try:
        carried = Carried.if_any(context._metadata)
        job = _load_if_plain(context, definition)
    except (InvalidArguments, UnknownJob) as error:
        sender = definition.job_class if definition else Job
        return await postpone(context, runner, sender, error), error
    assert definition
    is_first_start = definition.options.at_most_once and not claim.interruption
    if is_first_start and not await runner.ask(queries.mark_started, claim):
        return UNSTARTED, None

    pending_error = retry_policy.pending_error(claim, details.last_error) if details else None
    claim.notes.began_at, claim.notes.records_success = time.monotonic(), definition.options.history
    ending = await Lifecycle(definition, claim, context, runner).run(job, carried, pending_error)
    claim.notes.ended_at = time.monotonic()
    if ending[1] is not None:
        _mask_for_history(context, ending[0])
    return ending


def _mask_for_history(context: JobContext, outcome: Outcome) -> None:
    """The history's readers mask by the arguments, but it keeps no large ones, and no metadata."""
    is_large = len((context._arguments or "")[:MAX_ARGUMENT_BYTES].encode()) >= MAX_ARGUMENT_BYTES
    if (error := getattr(outcome, "error", None)) and (is_large or context._metadata):
        context._claim.notes.masked_traceback = current_secrets().mask_traceback(error.traceback)


def _load_if_plain(context: JobContext, definition: Definition | None) -> Job | None:
    """The job, or None if loading runs the project's code and so must follow ``job_started``."""
    if definition is None:
        raise UnknownJob(
            f"No job class has the name {context.name!r}. A worker has to import a job's module: "
            "put the class in the jobs.py of an app in INSTALLED_APPS, or import it there."
        )
    return None if definition.arguments.may_query else definition.load(context._arguments or "")
