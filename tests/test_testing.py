from datetime import timedelta

import pytest
from django.db import IntegrityError, transaction
from django.test import TestCase

from django_jobgroups import InvalidArguments, Job, PermanentError, Snooze, signals, testing
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain, enqueued, run
from tests.testapp.jobs import Fail, Flaky, Noop, Note
from tests.testapp.models import Account, note, notes


class LoudNote(Note):
    pass


class Rename(Job):
    account: Account

    class Meta:
        keep_result = True

    def on_before(self):
        note("before")

    def perform(self) -> str:
        Note(label="follow-up").enqueue()
        return self.account.name


class OnCommit(Job):
    class Meta:
        atomic = True

    def perform(self):
        transaction.on_commit(lambda: note("committed"))
        if notes("fail"):
            raise PermanentError


class BreaksAQuery(Job):
    def perform(self):
        account = Account.objects.create(name="first")
        Account.objects.create(pk=account.pk)


class Restless(Job):
    how: str

    def perform(self):
        if self.how == "snooze":
            raise Snooze(timedelta(hours=1))
        if self.how == "interrupt":
            raise KeyboardInterrupt
        self.enqueue(run_after=timedelta(hours=1))


class AsyncNote(Job):
    async def perform(self):
        await Account.objects.acreate(name="async")


class Behaviour:
    """Run below in each way that Django and pytest-django isolate tests."""

    def test_drain_runs_stages_callbacks_and_limited_groups(self):
        with JobGroup.objects.open(max_concurrency=1) as first:
            first.enqueue_many(Note(label=f"first {n}") for n in range(3))
        with JobGroup.objects.open(after=[first], on_completion_job=Note(label="done")) as second:
            second.enqueue(Note(label="second"))
        assert drain() == 5
        assert notes() == ["first 0", "first 1", "first 2", "second", "done"]

    def test_drain_respects_priority_blocks_and_cancels(self):
        Note(label="low").enqueue(priority=-1, queue="a")
        Note(label="high").enqueue(priority=1, queue="b")
        blocked = JobGroup.objects.create(blocked=True)
        blocked.enqueue(Note(label="unblocked"))
        cancelled = JobGroup.objects.create(on_cancellation_job=Note(label="cancelled"))
        cancelled.enqueue(Note(label="never"))
        cancelled.cancel()
        drain(include_scheduled=True)
        blocked.unblock()
        drain()
        assert notes() == ["high", "cancelled", "low", "unblocked"]

    def test_drain_records_an_error_and_raises_it(self):
        Fail().enqueue()
        Note(label="next").enqueue()
        with pytest.raises(PermanentError):
            drain()
        assert JobRecord.objects.filter(state="failed").count() == 1
        assert drain() == 1

    def test_a_failed_query_leaves_the_test_usable(self):
        BreaksAQuery().enqueue()
        with pytest.raises(IntegrityError):
            drain()
        assert "IntegrityError" in JobRecord.objects.get().last_error

    def test_later_jobs_and_retries_run_on_request_in_order_of_time(self):
        Note(label="next year").enqueue(run_after=timedelta(days=365))
        Note(label="soon").enqueue(run_after=timedelta(hours=1))
        Flaky(delay=timedelta(days=1)).enqueue()
        assert drain(raise_errors=False) == 1
        assert drain(include_scheduled=True) == 3
        assert notes() == ["soon", "flaky", "next year"]

    def test_a_jobs_on_commit_callbacks_run_unless_it_is_rolled_back(self):
        run(OnCommit())
        note("fail")
        with pytest.raises(PermanentError):
            run(OnCommit())
        assert notes() == ["committed", "fail"]

    def test_an_async_job_shares_the_tests_database_connection(self):
        run(AsyncNote())
        assert Account.objects.get().name == "async"

    def test_enqueued_lists_waiting_jobs_with_subclasses(self):
        Fail().enqueue()
        drain(raise_errors=False)
        Note(label="later").enqueue(run_after=timedelta(days=1))
        JobGroup.objects.create(blocked=True).enqueue(LoudNote(label="held"))
        Noop().enqueue()
        assert enqueued(Note) == [Note(label="later"), LoudNote(label="held")]
        assert enqueued(Fail) == []
        assert len(enqueued(Job)) == 3

    def test_run_takes_one_job_through_serialisation_and_hooks(self):
        Note(label="earlier").enqueue()
        account = Account.objects.create(name="saved")
        account.name = "unsaved"
        assert run(Rename(account=account)) == "saved"
        assert notes() == ["before"]
        assert enqueued(Job) == [Note(label="earlier"), Note(label="follow-up")]

    def test_run_raises_and_leaves_no_job(self):
        with pytest.raises(InvalidArguments):
            run(Note(label=5))
        with pytest.raises(ValueError, match="flaky"):
            run(Flaky())
        with pytest.raises(Snooze) as snooze:
            run(Restless(how="snooze"))
        assert snooze.value.delay == timedelta(hours=1)
        assert not JobRecord.objects.exists()


class TestUnderTestCase(Behaviour, TestCase):
    def test_captured_callbacks_do_not_run_twice(self):
        with self.captureOnCommitCallbacks(execute=True):
            transaction.on_commit(lambda: note("the test's own"))
            OnCommit().enqueue()
            drain()
        assert notes() == ["committed", "the test's own"]


@pytest.mark.django_db
class TestUnderPytest(Behaviour):
    def test_group_receivers_get_their_on_commit_callbacks(self, connect):
        connect(signals.group_completed, lambda **_: transaction.on_commit(lambda: note("ended")))
        JobGroup.objects.create().mark_queueing_complete()
        drain()
        assert notes() == ["ended"]

    @pytest.mark.parametrize("how", ["snooze", "successor"])
    def test_a_job_that_always_comes_back_does_not_hang_the_test(self, how, monkeypatch):
        monkeypatch.setattr(testing, "MAX_REPEATS", 5)
        for _ in range(10):
            Noop().enqueue(run_after=timedelta(minutes=1))
        assert drain(include_scheduled=True) == 10
        Restless(how=how).enqueue()
        with pytest.raises(RuntimeError, match="without end"):
            drain(include_scheduled=True)

    def test_ctrl_c_is_never_swallowed(self):
        Restless(how="interrupt").enqueue()
        with pytest.raises(KeyboardInterrupt):
            drain(raise_errors=False)

    def test_enqueued_wants_a_class(self):
        with pytest.raises(TypeError, match="Expected a Job subclass"):
            enqueued(Noop())


@pytest.mark.django_db(transaction=True)
class TestWithRealCommits(Behaviour):
    pass
