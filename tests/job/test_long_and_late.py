"""Progress, checkpoints, cancels, expiry, retry_on and replace, without a worker."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now

from django_jobgroups import (
    InvalidArguments,
    Job,
    Limit,
    Snooze,
    current_job,
    enqueue_many,
    signals,
)
from django_jobgroups.models import Checkpoint, JobGroup, JobProgress, JobRecord, ProgressReport
from django_jobgroups.testing import drain, enqueued, run
from tests.support.internals import Capacity, Claimer, Prefetch, progress
from tests.support.queue import counts, filled
from tests.support.transactions import Session
from tests.testapp.jobs import Fail, Flaky, Noop, Note
from tests.testapp.models import note, notes

pytestmark = pytest.mark.django_db(transaction=True)

HOUR = timedelta(hours=1)


def doing(function, **meta):
    meta = type("Meta", (), {"name": f"doing {id(function)}", **meta})
    members = {"Meta": meta, "perform": lambda self: function(current_job())}
    return type("Doing", (Job,), {**members, "retry_delay": lambda *_: timedelta(0)})()


def let_expire(jobs):
    jobs.exclude(expires_at=None).update(expires_at=Now())


def test_progress_is_there_while_the_job_is():
    def work(job):
        note(repr(record.progress))
        job.report_progress(3, 10, "a\0" + "x" * 1000)
        raise ValueError

    record = doing(work, max_attempts=1).enqueue()
    drain(raise_errors=False)
    assert (notes(), record.progress) == (["None"], JobProgress(3, 10, "a\\x00" + "x" * 498))
    record.delete()
    assert record.progress is None
    progress.DROP_PROGRESS.apply()
    progress.DROP_CHECKPOINTS.apply()
    assert not ProgressReport.objects.exists()


@pytest.mark.parametrize("arguments", [("3",), (0.5,), (-1,), (1, 2**63), (None,)])
def test_bad_progress_is_named(arguments):
    with pytest.raises((TypeError, ValueError), match=r"(done|total) must be"):
        run(doing(lambda job: job.report_progress(*arguments)))


def test_a_checkpoint_reaches_every_later_attempt_and_follows_the_transaction():
    def work(job):
        note(f"from {job.checkpoint}")
        step = (job.checkpoint or 0) + 1
        with transaction.atomic():
            job.save_checkpoint(step)
        with suppress(KeyError), transaction.atomic():
            job.save_checkpoint(99)
            assert job.checkpoint == 99
            raise KeyError
        if error := {1: ValueError(), 2: Snooze(timedelta(0)), 3: ValueError()}.get(step):
            raise error

    record = doing(work, max_attempts=2).enqueue()
    drain(raise_errors=False)
    record.retry()
    drain()
    assert notes() == ["from None", "from 1", "from 2", "from 3"]


@pytest.mark.parametrize("value", [{1, 2}, (1, 2), HOUR, float("nan"), "x" * 2**20])
def test_a_bad_checkpoint_is_named_and_not_written(value):
    with pytest.raises(InvalidArguments, match="The checkpoint"):
        run(doing(lambda job: job.save_checkpoint(value)))
    assert not Checkpoint.objects.exists()


def test_a_worker_that_has_lost_the_job_saves_no_checkpoint():
    def work(job):
        JobRecord.objects.update(claim=F("claim") + 1)
        job.save_checkpoint("stale")
        note("went on")

    doing(work).enqueue()
    drain()
    assert (notes(), Checkpoint.objects.exists()) == ([], False)


def test_cancel_discards_a_waiting_job_and_leaves_a_failed_one():
    group = filled(Fail())
    drain(raise_errors=False)
    waiting = JobGroup.objects.create().enqueue(Noop(), run_after=HOUR)
    assert (group.members().get().cancel(), waiting.cancel(), waiting.cancel()) == (
        False,
        True,
        False,
    )
    assert (counts(group), counts(waiting.group)) == ((1, 0, 1, 0, 0), (1, 0, 0, 1, 0))


@pytest.mark.parametrize(
    ("atomic", "asks", "kept", "outcome"),
    [
        (False, True, ["before"], "cancelled"),
        (False, False, ["before", "after"], "succeeded"),
        (True, False, [], "cancelled"),
    ],
)
def test_a_job_that_is_cancelled_as_it_runs(connect, atomic, asks, kept, outcome):
    def work(job):
        note("before")
        with Session() as operator:
            assert operator.run(JobRecord.objects.filter(pk=job.id).cancel) == 1
        if asks:
            job.raise_if_stopping()
        note("after")

    heard = []
    connect(
        signals.job_finished, lambda **named: heard.append((named["outcome"], named["duration"]))
    )
    group = JobGroup.objects.create()
    group.enqueue(doing(work, atomic=atomic))
    assert (drain(), notes(), getattr(group.progress(), outcome)) == (1, kept, 1)
    [(told, duration)] = heard
    assert told == outcome
    assert timedelta(0) < duration < HOUR


@pytest.mark.parametrize("whom", ["siblings", "itself"])
def test_an_atomic_job_cancels(whom):
    def work(job):
        note("wrote")
        members = job.group.members()
        (members if whom == "siblings" else members.get(pk=job.id)).cancel()

    group = filled(doing(work, atomic=True), Note(label="sibling"))
    drain()
    assert counts(group) == (2, 1, 0, 1, 0)
    assert notes()[0] == ("wrote" if whom == "siblings" else "sibling")


@pytest.mark.parametrize(("at_most_once", "left"), [(False, []), (True, ["failed"])])
def test_a_cancelled_jobs_own_error_is_reported(caplog, at_most_once, left):
    def work(job):
        JobRecord.objects.get().cancel()
        raise ConnectionError("after the charge")

    doing(work, at_most_once=at_most_once).enqueue()
    assert drain(raise_errors=False, include_scheduled=True) == 1
    assert "after the charge" in caplog.text
    assert list(JobRecord.objects.values_list("state", flat=True)) == left


class AsyncSteps(Job):
    class Meta:
        keep_result = True

    async def perform(self):
        job = current_job()
        job.save_checkpoint(step := (job.checkpoint or 0) + 1)
        job.report_progress(step)
        job.raise_if_stopping()
        if step < 3:
            raise Snooze(HOUR)
        return step


def test_an_async_job_resumes_in_a_tests_transaction():
    with transaction.atomic():
        record = AsyncSteps().enqueue()
        drain(include_scheduled=True)
        assert record.result() == 3


class Perishable(Flaky):
    class Meta:
        expires_after = HOUR


def test_expiry_counts_from_when_a_job_is_due_however_it_is_enqueued():
    group = JobGroup.objects.create(on_completion_job=Perishable(), blocked=True)
    Perishable().enqueue()
    Noop().enqueue(expires_after=HOUR, run_after=2 * HOUR).run_now()
    group.enqueue(Perishable(), run_after=HOUR)
    for count in (2, 200):
        enqueue_many([Perishable()] * count, run_after=HOUR)
        group.enqueue_many([Noop()] * count, expires_after=HOUR)
    spans = JobRecord.objects.values_list(F("expires_at") - F("run_after"), flat=True)
    assert set(spans) == {HOUR}

    group.members().delete()
    group.unblock()
    group.mark_queueing_complete()
    assert spans.get(ended_group=group) == HOUR


@pytest.mark.parametrize("limit", [None, Limit("key")])
def test_claims_pass_over_expired_jobs_however_many(limit):
    enqueue_many([Perishable()] * 2500, limit=limit)
    let_expire(JobRecord.objects.all())
    fresh = Noop().enqueue(limit=limit)
    assert [claim.id for claim in Claimer((), None, Capacity(Prefetch(4))).claim(4)] == [fresh.pk]


def test_an_expired_job_counts_as_cancelled_and_one_that_has_started_does_not_expire():
    group = filled(Perishable(delay=HOUR))
    drain(raise_errors=False)
    late = filled(Perishable(), name="late")
    let_expire(JobRecord.objects.all())
    drain(include_scheduled=True)
    assert (counts(group), counts(late)) == ((1, 1, 0, 0, 0), (1, 0, 0, 1, 0))


@pytest.mark.parametrize("replace", [False, True])
def test_an_expired_job_stands_in_for_no_other(replace):
    old = Perishable().enqueue(unique_key="key")
    let_expire(JobRecord.objects.all())
    assert Perishable().enqueue(unique_key="key", replace=replace).pk != old.pk


def test_replace_gives_the_waiting_job_the_new_arguments_and_time():
    first = Note(label="old").enqueue(unique_key="key", replace=True, expires_after=HOUR)
    second = Note(label="new").enqueue(unique_key="key", replace=True, run_after=HOUR)
    assert (second.pk, second.state, second.expires_at) == (first.pk, "scheduled", None)
    assert (enqueued(Note), drain()) == ([Note(label="new")], 0)
    with transaction.atomic():
        Note(label="now").enqueue(unique_key="key", replace=True)
    assert (drain(), notes()) == (1, ["now"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replace": True}, "replace needs a unique_key"),
        ({"expires_after": 60}, "expires_after must be a timedelta"),
        ({"expires_after": timedelta(0)}, "expires_after must be longer than zero"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Noop().enqueue(**options)
    assert not JobRecord.objects.exists()


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ConnectionResetError(), 2),
        (ValueError(), 1),
        (ExceptionGroup("", [ConnectionError(), TimeoutError()]), 2),
        (ExceptionGroup("", [ConnectionError(), ValueError()]), 1),
    ],
)
def test_retry_on(error, attempts):
    def work(job):
        note(f"{job.queue} {job.priority} {job.is_last_attempt} {job.enqueued_at}")
        raise error

    job = doing(work, retry_on=(ConnectionError, TimeoutError), max_attempts=2)
    record = job.enqueue(queue="mail", priority=3)
    drain(raise_errors=False)
    assert notes() == [f"mail 3 {last} {record.enqueued_at}" for last in (False, True)][:attempts]
    assert JobRecord.objects.get().state == "failed"


def test_retry_on_takes_exception_classes():
    with pytest.raises(TypeError, match="retry_on must be a tuple of exception classes"):
        doing(print, retry_on=("ConnectionError",))
