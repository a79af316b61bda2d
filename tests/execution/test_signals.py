from datetime import timedelta
from functools import partial

import pytest
from django.db import connection, transaction
from django.db.models.functions import Now

from django_jobgroups import InvalidArguments, Job, current_job, enqueue_many, signals
from django_jobgroups.models import JobGroup, JobRecord, Receipt
from django_jobgroups.testing import drain
from tests.execution.test_hooks import Traced, calls, forget_calls  # noqa: F401
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import note, notes

pytestmark = pytest.mark.django_db

JOB_SIGNALS = ["enqueuing", "enqueued", "started", "succeeded", "errored", "failed", "finished"]


def broken(**kwargs):
    raise ValueError("broken receiver")


def broken_before_yield(**kwargs):
    raise ValueError("broken receiver")
    yield


def broken_after_yield(**kwargs):
    yield
    raise ValueError("broken receiver")


@pytest.fixture
def trace(connect):
    def record(name, **kwargs):
        calls.append(name.upper())

    def wrap(name, **kwargs):
        calls.append(f"<{name}>")
        try:
            yield
        except Exception as error:  # Tries to swallow it.
            calls.append(f"</{name}: {error}>")
        else:
            calls.append(f"</{name}>")

    for name in JOB_SIGNALS:
        signal = getattr(signals, f"job_{name}")
        connect(signal, partial(record, name))
        if isinstance(signal, signals.StepSignal):
            connect(signal, partial(wrap, name))


def test_the_order_of_signals_and_hooks_on_success(trace):
    Traced().enqueue()
    drain()
    assert calls == [
        *["ENQUEUING", "<enqueuing>", "@enqueue", "on_enqueue", "</enqueuing>", "ENQUEUED"],
        *["STARTED", "<started>", "@around", "@before", "on_before", "perform"],
        *["on_success", "@success", "on_after", "SUCCEEDED"],
        *["@after", "@around done", "FINISHED", "</started>"],
    ]


def test_the_order_of_signals_and_hooks_on_failure(trace):
    Traced(raising=("perform",), for_good=True).enqueue()
    drain(raise_errors=False)
    assert calls[calls.index("perform") + 1 :] == [
        *["ERRORED", "<errored>", "on_error(perform)", "@error(perform)", "on_after", "</errored>"],
        *["FAILED", "<failed>", "on_failure(perform)", "@failure(perform)", "</failed>"],
        *["@after", "@around saw perform", "FINISHED", "</started: perform>"],
    ]
    assert JobRecord.objects.get().failed_at


def test_what_receivers_are_given(connect):
    heard = {}
    for name in JOB_SIGNALS:
        connect(getattr(signals, f"job_{name}"), lambda n=name, **kw: heard.update({n: kw}))
    job = Traced(raising=("perform",), for_good=True)
    record = job.enqueue()
    drain(raise_errors=False)
    assert {named["sender"] for named in heard.values()} == {Traced}
    assert heard.pop("started")["job"] is None
    assert all(named["job"] == job for named in heard.values())
    assert heard["finished"]["context"].id == record.pk
    assert str(heard["failed"]["error"]) == "perform"


def test_a_job_that_cannot_be_loaded_is_reported_as_none(connect):
    heard = []
    connect(signals.job_errored, lambda job, error, **kwargs: heard.append((job, type(error))))
    Note(label="x").enqueue()
    JobRecord.objects.update(arguments="{}", unknown_since=Now() - timedelta(hours=25))
    drain(raise_errors=False)
    assert heard == [(None, InvalidArguments)]


class ReadMetadata(Job):
    def perform(self):
        note(current_job().metadata["user"])


def test_metadata_comes_from_the_creators_context_however_a_job_is_enqueued(connect):
    user, announced = "ann", []
    connect(signals.job_enqueuing, lambda metadata, **kwargs: metadata.update(user=user))
    connect(signals.job_enqueued, lambda job, **kwargs: announced.append(job))
    ReadMetadata().enqueue()
    enqueue_many([ReadMetadata()])
    with JobGroup.objects.open(on_completion_job=ReadMetadata()) as group:
        group.enqueue_many([ReadMetadata()])
    user = "the worker"
    drain()
    assert notes() == ["ann"] * 4
    assert len(announced) == 4


def test_metadata_that_would_change_is_refused(connect):
    connect(signals.job_enqueuing, lambda metadata, **kwargs: metadata.update(pair=(1, 2)))
    with pytest.raises(InvalidArguments, match=r"metadata\['pair'\]"):
        Noop().enqueue()


@pytest.mark.parametrize("receiver", [broken, broken_before_yield, broken_after_yield])
def test_a_broken_enqueuing_receiver_stops_the_enqueue(connect, transactional_db, receiver):
    connect(signals.job_enqueuing, receiver)
    with pytest.raises(ValueError, match="broken receiver"):
        Noop().enqueue()
    with pytest.raises(ValueError, match="broken receiver"):
        enqueue_many([Noop()])
    assert not JobRecord.objects.exists()


@pytest.mark.parametrize("receiver", [broken, broken_before_yield])
def test_no_job_code_runs_after_a_broken_started_receiver(connect, receiver):
    record = Traced().enqueue()
    calls.clear()
    connect(signals.job_started, receiver)
    drain(raise_errors=False)
    record.refresh_from_db()
    assert (calls, record.attempts) == ([], 1)
    assert "broken receiver" in record.last_error


def test_a_started_wrapper_that_breaks_afterwards_is_the_attempts_error(connect):
    connect(signals.job_started, broken_after_yield)
    Noop().enqueue()
    drain(raise_errors=False)
    assert JobRecord.objects.get().attempts == 1


@pytest.mark.parametrize("receiver", [partial(broken), broken_before_yield, broken_after_yield])
def test_elsewhere_a_broken_receiver_is_logged(connect, caplog, receiver):
    connect(signals.job_errored, receiver)
    connect(signals.job_errored, lambda **kwargs: calls.append("next receiver"))
    Traced(raising=("perform",)).enqueue()
    drain(raise_errors=False)
    assert {"next receiver", "on_error(perform)"} <= set(calls)
    assert "broken receiver" in caplog.text
    assert "broken receiver" not in JobRecord.objects.get().last_error


class Atomic(Noop):
    class Meta:
        atomic = True


def test_job_succeeded_follows_an_atomic_jobs_commit(connect, transactional_db):
    def look(**kwargs):
        calls.append((connection.in_atomic_block, Receipt.objects.exists()))

    connect(signals.job_succeeded, look)
    Atomic().enqueue()
    drain()
    assert calls == [(False, True)]


def test_around_connects_generators_to_steps_only():
    with pytest.raises(TypeError, match="have a step to wrap"):
        signals.around(signals.job_finished)
    with pytest.raises(TypeError, match="generator that yields once"):
        signals.around(signals.job_started)(broken)
    signals.around(signals.job_started, sender=Noop)(broken_before_yield)
    Note(label="another sender").enqueue()
    try:
        drain()
    finally:
        assert signals.job_started.disconnect(broken_before_yield, sender=Noop)


def test_group_signals_are_sent_once_after_the_commit(connect, transactional_db):
    def record(name, group, **kwargs):
        calls.append((name, group.name, group.state))

    for name in ("blocked", "unblocked", "completed", "cancelled"):
        connect(getattr(signals, f"group_{name}"), partial(record, name))
    first, second = JobGroup.objects.create(name="1"), JobGroup.objects.create(name="2")
    with transaction.atomic():
        first.block()
        first.block()
        assert calls == []
    first.mark_queueing_complete()
    first.unblock()
    with transaction.atomic():
        second.block()
        transaction.set_rollback(True)
    second.cancel()
    second.cancel()
    assert calls == [
        ("blocked", "1", "active"),
        ("unblocked", "1", "active"),
        ("completed", "1", "completed"),
        ("cancelled", "2", "cancelled"),
    ]
