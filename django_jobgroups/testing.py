"""Running jobs in a test, with real hooks and real serialisation, and no worker."""

from contextlib import ExitStack
from typing import Any, TypeVar

from django import db
from django.test import TestCase

from django_jobgroups import registry
from django_jobgroups.job import Job
from django_jobgroups.models import JobRecord, Result
from django_jobgroups.models.settling import settle
from django_jobgroups.store import claim as store
from django_jobgroups.store import ledger, promote
from django_jobgroups.store.claim import Claim, Lane
from django_jobgroups.validation import MAX_DELAY
from django_jobgroups.worker import outcomes
from django_jobgroups.worker.attempt import Attempt
from django_jobgroups.worker.board import Board
from django_jobgroups.worker.station import Station
from django_jobgroups.worker.turns import Turns

__all__ = ["drain", "enqueued", "run"]

J = TypeVar("J", bound=Job)

# With include_scheduled, a job that always snoozes would otherwise never let a test end.
MAX_RUNS_OF_ONE_JOB = 1000


def drain(raise_errors: bool = True, include_scheduled: bool = False) -> int:
    """Run every runnable job in this thread, follow-ups included, and return how many ran.

    With ``raise_errors``, a job's error is recorded and then raised here. With
    ``include_scheduled``, later jobs and retries run too, in order of time and without waiting.
    """
    turns, count = Turns(), 0
    while claim := _next_claim(turns, include_scheduled):
        attempt = _run_claim(claim)
        count += 1
        if attempt.error and raise_errors:
            raise attempt.error
        if claim.token > 2 * MAX_RUNS_OF_ONE_JOB:
            raise RuntimeError(f"Job {claim.id} {claim.name!r} has been put off without end.")
    return count


def enqueued(job_class: type[J]) -> list[J]:
    """The waiting jobs of this class and its subclasses, as they would be loaded, oldest first."""
    names = [
        n for n, known in registry.definitions.items() if issubclass(known.job_class, job_class)
    ]
    waiting = JobRecord.objects.filter(name__in=names, state__in=["ready", "held", "scheduled"])
    return [
        registry.definitions[name].arguments.load(arguments)
        for name, arguments in waiting.order_by("pk").values_list("name", "arguments")
    ]


def run(job: Job) -> Any:
    """Enqueue the job and run one attempt of it, and of no other. Raise the attempt's error.

    Return the result of a ``keep_result`` job. The job does not stay in the queue.
    """
    record = job.enqueue()
    lane = Lane(record.queue, record.priority, store.UNGROUPED, record.pk, record.name)
    [claim] = store.claim([(lane, 1)], None, quarantined=False)
    attempt = _run_claim(claim)
    record.delete()
    if attempt.error:
        raise attempt.error
    result = Result.objects.filter(pk=record.pk).first()
    return result.load() if result else None


def _next_claim(turns: Turns, include_scheduled: bool) -> Claim | None:
    while True:
        while promote.promote()[0]:
            pass
        _settle_all()
        for quarantined in (False, True):
            turns.replace(store.survey(None, quarantined=quarantined))
            while lane := next(turns.upcoming(), None):
                claims = store.claim([(lane, 1)], None, quarantined=quarantined)
                turns.served(lane, is_empty=not claims)
                if claims:
                    return claims[0]
        if not (include_scheduled and promote.promote(ahead=2 * MAX_DELAY, size=1)[0]):
            return None


def _run_claim(claim: Claim) -> Attempt:
    attempt = Attempt(claim, Station(Board(threads=1), slot=0))
    with ExitStack() as stack:
        # A TestCase never commits, but on a worker the job's on_commit callbacks would run.
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block:
                capture = TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
                stack.enter_context(capture)
        outcomes.record([(claim, attempt.run())])
    _settle_all()
    return attempt


def _settle_all() -> None:
    while settle(ledger.unsettled()).unfinished:
        pass
