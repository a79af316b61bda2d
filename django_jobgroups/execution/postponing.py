"""What becomes of a job that this worker's code cannot load."""

from contextlib import nullcontext

from django_jobgroups import signals
from django_jobgroups.carriers import carrying
from django_jobgroups.execution import queries, retry_policy
from django_jobgroups.execution.outcomes import Failed, Lost, Outcome
from django_jobgroups.execution.runner import Runner
from django_jobgroups.job.context import JobContext


async def postpone(
    context: JobContext, runner: Runner, sender: type, error: BaseException
) -> Outcome:
    """Leave a job that this worker's code cannot load to a worker with newer code."""
    claim = context._claim
    if not (details := await runner.ask(queries.details, claim)):
        return Lost()
    outcome = retry_policy.when_unknown(error, claim, details.unknown_for)
    if isinstance(outcome, Failed):
        await runner.call(_report_failure, sender, context, error)
    return outcome


def _report_failure(sender: type, context: JobContext, error: BaseException) -> None:
    """Send the signals of a job that cannot be loaded, and so has no hooks to wrap."""
    is_inside = carrying.current.get()
    with nullcontext() if is_inside else carrying.entered_if_possible(context._metadata):
        for signal in (signals.job_errored, signals.job_failed):
            signal.wrap_nothing(sender, job=None, context=context, error=error)
