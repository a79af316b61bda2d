"""Leaving a job that this worker's code cannot load to a worker with newer code."""

from django_jobgroups import signals
from django_jobgroups.context import JobContext
from django_jobgroups.exceptions import InvalidArguments, MissingInstance, UnknownJob
from django_jobgroups.execution import retry_policy
from django_jobgroups.execution.outcomes import Failed, Lost, Outcome
from django_jobgroups.execution.runner import Runner
from django_jobgroups.store.jobs import running


def needs_other_code(error: BaseException) -> bool:
    """Of an error that loading a job's arguments has raised."""
    is_unloadable = isinstance(error, InvalidArguments | UnknownJob)
    return is_unloadable and not isinstance(error, MissingInstance)


async def postpone(
    context: JobContext, runner: Runner, sender: type, error: BaseException
) -> Outcome:
    claim = context._claim
    if not (details := await runner.ask(running.details, claim)):
        return Lost()
    outcome = retry_policy.when_unknown(error, claim, details.unknown_for)
    if isinstance(outcome, Failed):
        for signal in (signals.job_errored, signals.job_failed):
            # There is no job, and so no hooks to wrap.
            await runner.call(signal.wrap_nothing, sender, job=None, context=context, error=error)
    return outcome
