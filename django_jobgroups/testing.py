"""Running jobs in a test, with real hooks and real serialisation, and no worker."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from django import db
from django.db.models.functions import Now
from django.test import TestCase

from django_jobgroups import compat
from django_jobgroups.claiming import statements, surveys
from django_jobgroups.claiming.fairness import Fairness
from django_jobgroups.db import sessions
from django_jobgroups.db.local_settings import bounded
from django_jobgroups.exceptions import Retry
from django_jobgroups.execution.attempt import run_on_this_thread
from django_jobgroups.execution.completer import complete
from django_jobgroups.execution.host import Host
from django_jobgroups.execution.lifecycle import Ending
from django_jobgroups.execution.outcomes import (
    Discarded,
    Errored,
    Failed,
    Outcome,
    Postponed,
    Snoozed,
)
from django_jobgroups.execution.runner import ThreadRunner
from django_jobgroups.groups import ledger
from django_jobgroups.groups.deadlocks import DeadlockBreaker
from django_jobgroups.groups.settler import settle_fully
from django_jobgroups.job import eager, origin, registry, waiting
from django_jobgroups.job.base import Job
from django_jobgroups.job.eligibility import WAITING_STATES
from django_jobgroups.job.rows import Claim
from django_jobgroups.limits import heads, pauses
from django_jobgroups.models import JobRecord, Result
from django_jobgroups.schedule.clock import Clock
from django_jobgroups.utils.validation import MAX_DELAY, check_delay

if TYPE_CHECKING:
    from django.tasks import Task

__all__ = ["drain", "enqueued", "run"]

J = TypeVar("J", bound=Job)

# A job that always snoozes, or always schedules a successor, would never let a test end.
MAX_REPEATS = 1000

ERRORS = (Errored, Failed, Postponed)


def drain(
    raise_errors: bool = True, include_scheduled: bool = False, *, advance: timedelta | None = None
) -> int:
    """Run every runnable job in this thread, follow-ups included, and return how many ran.

    With ``raise_errors``, a job's error is recorded and then raised here. With
    ``include_scheduled``, later jobs and retries run too, in order of time and without waiting.
    With ``advance``, that much time passes for the queue, and all that comes due happens in order.
    """
    with eager.Draining():
        if advance is None:
            return _run_all(raise_errors, include_scheduled)
        check_delay("advance", advance)
        if include_scheduled or advance < timedelta(0):
            raise ValueError("advance cannot be negative, or be given with include_scheduled.")
        return _run_for(advance, raise_errors)


def _run_for(left: timedelta, raise_errors: bool) -> int:
    clock, count = Clock(), 0
    while True:
        with _as_if_committed():
            clock.fire_schedules()
        count += _run_all(raise_errors, include_scheduled=False)
        if not left:
            return count
        step = clock.until_next_event()
        clock.move(step := left if step is None else min(step, left))
        left -= step


def _run_all(raise_errors: bool, include_scheduled: bool) -> int:
    fairness, runs = Fairness(page_size=sys.maxsize), Counter[int]()
    generation = newest_id = 0
    while claim := _next_claim(fairness, include_scheduled):
        if include_scheduled and claim.id > newest_id:
            generation, newest_id = generation + 1, JobRecord.objects.only("pk").latest("pk").pk
        outcome, error = _run_claim(claim)
        runs[claim.id] += 1
        is_raised = raise_errors or isinstance(error, KeyboardInterrupt)
        is_error = isinstance(outcome, ERRORS) and not _is_intended(outcome, error)
        if error is not None and is_raised and is_error:
            raise error
        if max(generation, runs[claim.id]) > MAX_REPEATS:
            raise RuntimeError(f"The job {claim.name!r} comes back without end.")
    return runs.total()


def _is_intended(outcome: Outcome, error: BaseException | None) -> bool:
    """A discard, and a retry that the job has asked for, are part of its ordinary course."""
    is_requested = isinstance(outcome, Errored) and isinstance(error, Retry)
    return is_requested or isinstance(outcome, Discarded)


@overload
def enqueued(job_class: type[J]) -> list[J]: ...
@overload
def enqueued(job_class: "Task[..., Any]") -> list[Job]: ...
def enqueued(job_class: Any) -> list[Any]:
    """The waiting jobs of this class and its subclasses, or of this task, oldest first."""
    if not isinstance(job_class, type):
        if not hasattr(job_class, "get_backend"):
            raise TypeError(f"Expected a Job subclass or a task, not {job_class!r}.")
        # Only a project with tasks can import the backend.
        from django_jobgroups.backend import job_class_of

        job_class = job_class_of(job_class)
    names = [
        n for n, known in registry.definitions.items() if issubclass(known.job_class, job_class)
    ]
    jobs = JobRecord.objects.filter(name__in=names, state__in=WAITING_STATES)
    jobs = jobs.exclude(expires_at__lte=Now())
    rows = jobs.order_by("pk").values_list("name", "arguments", "metadata")
    return [origin.load_job(*row) for row in rows]


def run(job: Job) -> Any:
    """Enqueue the job and run one attempt of it, and of no other. Raise the attempt's error.

    Return the result of a ``keep_result`` job. The job does not stay in the queue.
    """
    with eager.Draining():
        record = job.enqueue()
        outcome, error = _run_claim(statements.claim_regardless(record.pk))
        record.delete()
    if isinstance(outcome, Snoozed) and outcome.paused_keys:
        pauses.end_snoozes()
    # Returning from a snooze would pass for a success.
    if error is not None and isinstance(outcome, (*ERRORS, Snoozed)):
        raise error
    result = Result.objects.filter(pk=record.pk).first()
    return result.load() if result else None


def _next_claim(fairness: Fairness, include_scheduled: bool) -> Claim | None:
    while True:
        waiting.catch_up()
        _settle_all()
        deadlocks = DeadlockBreaker(lambda: 0)
        for quarantined in (False, True):
            fairness.replace(found := surveys.survey(None, quarantined=quarantined))
            while lane := next(fairness.upcoming(), None):
                claims = statements.claim(
                    [(lane, 1)], None, quarantined=quarantined, heeds_rates=False
                )
                fairness.served(lane, is_empty=not claims)
                if claims:
                    return claims[0]
            for head in filter(None, heads.of_lanes(found, bounded(), quarantined=quarantined)):
                deadlocks.suspect(head.holder_group_id)
        if deadlocks.break_any():
            continue
        if not (include_scheduled and waiting.promote_next(within=2 * MAX_DELAY)):
            return None
        pauses.end_snoozes()


def _run_claim(claim: Claim) -> Ending:
    with ExitStack() as carriers, _as_if_committed():
        host = Host()
        outcome, error = run_on_this_thread(claim, ThreadRunner(host))
        sessions.set_role_and_path(host.role_and_path)
        complete([(claim, outcome)])
        if host.carried and host.connections.baseline:
            carriers.enter_context(host.carried.entered())  # For its on_commit callbacks.
    _settle_all()
    return outcome, error


def _settle_all() -> None:
    with _as_if_committed():
        settle_fully(ledger.unsettled())


@contextmanager
def _as_if_committed() -> Iterator[None]:
    """Run the block's ``on_commit`` callbacks, as a worker would, although a test never commits."""
    with ExitStack() as stack:
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block:
                # Otherwise a test that captures them itself, or does commit, would run them again.
                count = compat.count_commit_callbacks(connection)
                stack.callback(compat.drop_commit_callbacks, connection, keep=count)
                stack.enter_context(
                    TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
                )
        yield
