import sys
from contextvars import ContextVar
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from django_jobgroups import InvalidResult, Job, Snooze, current_job, enqueue_many, hooks
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.testapp.jobs import Fail, Flaky, Noop, Note
from tests.testapp.models import Report, note, notes

pytestmark = pytest.mark.django_db


def fresh(record):
    return JobRecord.objects.get(pk=record.pk)


class Stubborn(Job):
    class Meta:
        max_attempts = 3

    def perform(self):
        note(f"attempt {current_job().attempt}")
        raise ValueError("still wrong")


def test_an_error_is_retried_later_with_backoff():
    record = Stubborn().enqueue()
    drain(raise_errors=False)
    record = fresh(record)
    assert (record.state, record.attempts, record.failed_at) == ("scheduled", 1, None)
    assert timedelta(seconds=6) <= record.run_after - record.started_at < timedelta(minutes=1)
    assert "Traceback" in record.last_error
    assert "ValueError: still wrong" in record.last_error


def test_the_default_delay_has_jitter_and_a_cap():
    delays = {Noop().retry_delay(3).total_seconds() for _ in range(20)}
    assert len(delays) > 1
    assert all(86 <= delay <= 95 for delay in delays)
    assert Noop().retry_delay(10**6) == timedelta(days=1)


def test_a_job_fails_after_its_last_attempt_and_stays_until_retried():
    record = Stubborn().enqueue()
    drain(raise_errors=False, include_scheduled=True)
    assert notes() == ["attempt 1", "attempt 2", "attempt 3"]
    assert fresh(record).failed_at
    record.retry()
    assert (record.failed_at, record.attempts) == (None, 0)
    assert drain(raise_errors=False, include_scheduled=True) == 3


def test_a_permanent_error_fails_at_once():
    record = Fail().enqueue()
    drain(raise_errors=False, include_scheduled=True)
    assert (fresh(record).state, fresh(record).attempts) == ("failed", 1)


def test_run_now_hurries_a_scheduled_job():
    Note(label="hurried").enqueue(run_after=timedelta(days=1)).run_now()
    drain()
    assert notes() == ["hurried"]


def test_only_the_latest_errors_are_kept():
    class Tireless(Flaky):
        class Meta:
            max_attempts = 25

    record = Tireless(errors=99).enqueue()
    drain(raise_errors=False)
    assert (fresh(record).attempts, len(fresh(record).errors)) == (25, 20)


class Sleepy(Job):
    class Meta:
        max_attempts = 1

    def perform(self):
        note(f"attempt {current_job().attempt}")
        if len(notes()) < 3:
            raise Snooze(timedelta(hours=1))

    def on_error(self, error):
        note("error")


def test_a_snooze_runs_later_and_uses_no_attempt():
    record = Sleepy().enqueue()
    drain()
    assert fresh(record).run_after > timezone.now() + timedelta(minutes=59)
    drain(include_scheduled=True)
    assert notes() == ["attempt 1"] * 3
    assert not JobRecord.objects.exists()


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class Nasty(Job):
    how: str

    def perform(self):
        match self.how:
            case "exit":
                sys.exit(3)
            case "interrupt":
                raise KeyboardInterrupt
            case "stop iteration":
                raise StopIteration
            case "unstorable":
                raise ValueError("NUL \0 and surrogate \ud800")
            case "unprintable":
                raise Unprintable
            case "huge":
                raise ValueError("x" * 1_000_000)
            case "snooze":
                raise Snooze(timedelta.max)
        raise ValueError

    @hooks.around_job_attempt
    def wrap(self):
        yield

    def retry_delay(self, attempt):
        delays = {"text": "soon", "endless": timedelta.max, "raises": None}
        return (delays[self.how] or 1 / 0) if self.how in delays else timedelta(hours=1)


def test_whatever_a_job_raises_harms_only_itself(jobworker):
    ways = ["exit", "interrupt", "stop iteration", "unstorable", "unprintable", "huge", "snooze"]
    ways += ["text", "endless", "raises"]
    enqueue_many(job for how in ways for job in (Nasty(how=how), Note(label=how)))
    worker = jobworker("--burst")
    assert worker.wait() == 0
    assert sorted(notes()) == sorted(ways)
    records = JobRecord.objects.all()
    assert [(job.state, job.attempts, job.crashes) for job in records] == [("scheduled", 1, 0)] * 10
    assert all(0 < len(job.last_error) < 21_000 for job in records)
    assert records.filter(last_error__contains=r"NUL \x00 and surrogate \ud800").exists()
    assert "after its yield" not in worker.output


tenant = ContextVar("tenant", default="nobody")


class Inspect(Job):
    def perform(self):
        job = current_job()
        note(f"{job.id} {job.name} {job.attempt} {job.group} {job.metadata} {tenant.get()}")
        tenant.set("leaked")


def test_current_job_describes_the_attempt_in_a_fresh_context():
    token = tenant.set("the test")
    alone, member = Inspect().enqueue(), JobGroup.objects.create(name="G").enqueue(Inspect())
    drain()
    assert sorted(notes()) == sorted(
        [
            f"{alone.pk} {__name__}.Inspect 1 None {{}} nobody",
            f"{member.pk} {__name__}.Inspect 1 G {{}} nobody",
        ]
    )
    assert tenant.get() == "the test"
    tenant.reset(token)
    with pytest.raises(LookupError, match="outside a job"):
        current_job()


class Transfer(Job):
    fail_in: str = ""

    class Meta:
        atomic = True
        max_attempts = 1

    def perform(self):
        note("written")
        Note(label="follow-up").enqueue()
        if self.fail_in == "perform":
            raise ValueError
        if self.fail_in == "commit":
            Report.objects.create(group_id=-1)
        if self.fail_in == "on_commit":
            transaction.on_commit(lambda: 1 / 0)

    def on_success(self):
        note("success hook")
        if self.fail_in == "hook":
            raise ValueError

    def on_error(self, error):
        note("error hook")


class TestAtomic:
    @pytest.mark.parametrize("fail_in", ["", "on_commit"])
    def test_writes_and_removal_commit_together(self, transactional_db, fail_in):
        Transfer(fail_in=fail_in).enqueue()
        drain()
        assert notes() == ["written", "success hook", "follow-up"]
        assert not JobRecord.objects.exists()

    @pytest.mark.parametrize("fail_in", ["perform", "hook", "commit"])
    def test_error_hooks_run_after_the_rollback(self, transactional_db, fail_in):
        Transfer(fail_in=fail_in).enqueue()
        drain(raise_errors=False)
        assert notes() == ["error hook"]
        assert JobRecord.objects.get().state == "failed"


@pytest.mark.parametrize("is_atomic", [False, True])
def test_a_job_is_not_lost_when_a_hooks_transaction_fails_to_commit(transactional_db, is_atomic):
    class InHooksTransaction(Job):
        class Meta:
            atomic = is_atomic

        @hooks.around_job_attempt
        def in_transaction(self):
            with transaction.atomic():
                yield

        def perform(self):
            Report.objects.create(group_id=-1)

    record = InHooksTransaction().enqueue()
    with pytest.raises(IntegrityError):
        drain()
    assert (fresh(record).state, fresh(record).attempts) == ("scheduled", 1)


class Price(Job):
    cents: int

    class Meta:
        keep_result = True

    def perform(self) -> tuple[Decimal, str]:
        return (Decimal(self.cents) / 100, "\0") if self.cents else object()


def test_a_kept_result_comes_back_as_declared():
    record = Price(cents=150).enqueue()
    with pytest.raises(LookupError):
        record.result()
    drain()
    assert record.result() == (Decimal("1.5"), "\0")
    assert not JobRecord.objects.exists()


def test_a_result_that_cannot_be_stored_fails_the_job():
    record = Price(cents=0).enqueue()
    with pytest.raises(InvalidResult, match="The result of Price: a value of type object"):
        drain()
    assert fresh(record).failed_at


async def coroutine():
    note("ran")


class Lazy(Job):
    def perform(self):
        return (note("ran") for _ in range(1))


class ForgetsToAwait(Job):
    async def perform(self):
        return coroutine()


@pytest.mark.parametrize("kind", [Lazy, ForgetsToAwait])
def test_a_job_that_returns_its_work_undone_has_not_succeeded(kind):
    kind().enqueue()
    with pytest.raises(TypeError, match="whose body has not run"):
        drain()
