"""Running jobs in a test, with real hooks and real serialisation, and no worker."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from django import db
from django.db.backends.base.base import BaseDatabaseWrapper
from django.test import TestCase

from django_jobgroups import registry
from django_jobgroups.exceptions import Snooze
from django_jobgroups.job import Job
from django_jobgroups.models import JobRecord, Result
from django_jobgroups.models.settling import settle
from django_jobgroups.store import claim as store
from django_jobgroups.store import ledger, promote
from django_jobgroups.store.claim import Claim, Lane
from django_jobgroups.store.finish import Setback
from django_jobgroups.validation import MAX_DELAY
from django_jobgroups.worker import outcomes
from django_jobgroups.worker.attempt import Attempt
from django_jobgroups.worker.board import Board
from django_jobgroups.worker.station import Station
from django_jobgroups.worker.turns import Turns

if TYPE_CHECKING:
    from django.tasks import Task

__all__ = ["drain", "enqueued", "run"]

J = TypeVar("J", bound=Job)

# A job that always snoozes, or always schedules a successor, would never let a test end.
MAX_REPEATS = 1000


def drain(raise_errors: bool = True, include_scheduled: bool = False) -> int:
    """Run every runnable job in this thread, follow-ups included, and return how many ran.

    With ``raise_errors``, a job's error is recorded and then raised here. With
    ``include_scheduled``, later jobs and retries run too, in order of time and without waiting.
    """
    turns, count = Turns(), 0
    generation = newest_id = 0
    while claim := _next_claim(turns, include_scheduled):
        if include_scheduled and claim.id > newest_id:
            generation, newest_id = generation + 1, JobRecord.objects.only("pk").latest("pk").pk
        error, _ = _run_claim(claim)
        count += 1
        if error is not None and (raise_errors or isinstance(error, KeyboardInterrupt)):
            raise error
        if max(generation, claim.token // 2) > MAX_REPEATS:
            raise RuntimeError(f"The job {claim.name!r} comes back without end.")
    return count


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
    error, outcome = _run_claim(claim)
    record.delete()
    if error is not None:
        raise error
    if isinstance(outcome, Setback) and outcome.delay is not None:
        raise Snooze(outcome.delay)  # Returning would pass for a success.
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


def _run_claim(claim: Claim) -> tuple[BaseException | None, outcomes.Outcome]:
    attempt = Attempt(claim, Station(Board(threads=1), slot=0))
    with _as_if_committed():
        outcome = attempt.run()
        outcomes.record([(claim, outcome)])
    _settle_all()
    return attempt.error, outcome


def _settle_all() -> None:
    with _as_if_committed():
        while settle(ledger.unsettled()).unfinished:
            pass


@contextmanager
def _as_if_committed() -> Iterator[None]:
    """Run the block's ``on_commit`` callbacks, as a worker would, although a test never commits."""
    with ExitStack() as stack:
        for connection in db.connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.callback(_forget_callbacks, connection, len(connection.run_on_commit))
                stack.enter_context(
                    TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
                )
        yield


def _forget_callbacks(connection: BaseDatabaseWrapper, start: int) -> None:
    # Otherwise a test that captures callbacks itself, or does commit, would run them again.
    del connection.run_on_commit[start:]
