"""An async attempt's threads: one of its own, and those of its blocking calls."""

import asyncio
import threading
from contextvars import ContextVar
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import transaction
from django.dispatch import receiver

from django_jobgroups import Job, Limit, current_job, enqueue_many, hooks, signals
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.marks import mark, marks, wait_for
from tests.support.servers import query
from tests.support.waiting import eventually
from tests.testapp.jobs import Note
from tests.testapp.models import note, notes
from tests.worker.resilience.jobs import wait_until_none_is_left

anote = sync_to_async(note)
local = threading.local()
variable = ContextVar("variable", default="unset")


class Once(Job):
    label: str = ""

    class Meta:
        max_attempts = 1

    def on_failure(self, error):
        note(f"failed {self.label}: {type(error).__name__}")


def exchange(value):
    found, local.value = getattr(local, "value", None), value
    return found


class UsesALocal(Once):
    async def perform(self):
        seen = [await sync_to_async(exchange)(self.label)]
        for _ in range(3):
            await anote("queried")
            seen.append(await sync_to_async(exchange)(self.label))
        assert seen == [None, *[self.label] * 3]


def test_its_calls_share_a_thread_that_no_other_attempt_uses(jobworker):
    enqueue_many(UsesALocal(label=str(number)) for number in range(60))
    assert jobworker("--burst", "--threads", 2, "--async-jobs", 20).wait() == 0
    assert (len(notes("queried")), notes("failed")) == (180, [])


class SetsAndResets(Once):
    def on_before(self):
        self.token = variable.set("set")

    async def perform(self):
        await anote(variable.get())

    def on_after(self):
        variable.reset(self.token)


@receiver(signals.job_finished, sender=SetsAndResets)
def note_the_variable(**kwargs):
    note(variable.get())


def test_one_sync_hook_can_reset_what_another_has_set(jobworker):
    SetsAndResets().enqueue()
    assert jobworker("--burst").wait() == 0
    assert notes() == ["set", "unset"]


class InATransaction(Once):
    @hooks.around_job_attempt
    def in_a_transaction(self):
        with transaction.atomic():
            yield

    async def perform(self):
        await anote(f"wrote {self.label}")
        await asyncio.sleep(0)
        if self.label == "raises":
            raise ValueError
        if self.label == "catches":
            await asyncio.gather(sync_to_async(query)("SELECT 1 / 0"), return_exceptions=True)

    def on_after(self):
        query("SELECT 1 / 0")  # It is only logged, and undoes nothing else.


class LeavesOneOpen(Once):
    async def perform(self):
        await sync_to_async(transaction.atomic().__enter__)()
        await anote("wrote in vain")


def test_a_sync_hooks_transaction_spans_the_async_work(jobworker):
    enqueue_many(InATransaction(label=label) for label in ("succeeds", "raises", "catches"))
    LeavesOneOpen(label="open").enqueue()
    assert jobworker("--burst", "--threads", 1, "--async-jobs", 4).wait() == 0
    assert sorted(notes()) == ["failed open: TransactionManagementError", "wrote succeeds"]
    assert sorted(JobRecord.objects.values_list("error_type", flat=True)) == [
        "builtins.ValueError",
        *["django.db.transaction.TransactionManagementError"] * 2,
    ]


class KeepsAConnection(Once):
    async def perform(self):
        await sync_to_async(query)("SET app.tenant = 'acme'")
        mark("keeps")
        await asyncio.to_thread(wait_for, "go")


class Hurried(Once):
    class Meta:
        timeout = timedelta(seconds=1)

    async def perform(self):
        await anote("hurried")


def test_waiting_for_a_connection_does_not_count_towards_the_timeout(jobworker):
    KeepsAConnection().enqueue()
    worker = jobworker("--threads", 1, "--async-jobs", 2)
    wait_for("keeps")
    Hurried().enqueue()
    eventually(lambda: JobRecord.objects.filter(state="running").count() == 2)
    worker.wait_for_output("Async jobs are waiting to query")
    is_overdue = "SELECT max(started_at) < now() - interval '2 s' FROM jobgroups_job"
    eventually(lambda: query(is_overdue)[0][0])
    mark("go")
    wait_until_none_is_left()
    assert notes() == ["hurried"]


def upload():
    mark("upload")
    wait_for("go")
    note("uploaded")


class Upload(Once):
    def limited_by(self):
        return Limit("uploads", concurrency=1)

    async def perform(self):
        await self.start_upload()

    async def start_upload(self):
        call = asyncio.to_thread if "to_thread" in self.label else lambda f: sync_to_async(f)()
        try:
            await asyncio.wait_for(call(upload), 0.01 if "gives up" in self.label else None)
        except TimeoutError:
            await asyncio.to_thread(wait_for, "upload")
        finally:
            mark("left")


class UploadInAHook(Upload):
    on_before = Upload.start_upload

    def perform(self):
        pass


@pytest.mark.parametrize("kind", [Upload, UploadInAHook])
@pytest.mark.parametrize("label", ["to_thread", "sync_to_async", "to_thread, gives up"])
def test_a_job_keeps_its_key_and_its_group_until_its_calls_have_ended(jobworker, kind, label):
    with JobGroup.objects.open(on_completion_job=Note(label="completed")) as group:
        record = group.enqueue(kind(label=label))
    Note(label="next").enqueue(limit=Limit("uploads", concurrency=1))
    jobworker()
    wait_for("upload")
    if "gives up" not in label:
        record.cancel()
    if (kind, label) != (UploadInAHook, "sync_to_async"):  # That one's thread is busy.
        wait_for("left")
    for _ in range(2):  # The second goes through the worker after anything that the first freed.
        Note(label="unrelated").enqueue()
        eventually(lambda: not JobRecord.objects.filter(limit_key=None).exists())
    mark("go")
    eventually(lambda: {"completed", "next"} <= set(notes()))
    first, *rest = [label for label in notes() if label != "unrelated"]
    assert (first, sorted(rest)) == ("uploaded", ["completed", "next"])


class Overruns(Once):
    class Meta:
        timeout = timedelta(seconds=1)

    async def perform(self):
        if not marks(str(current_job().id)):  # Before hooks run for its failure hooks too.
            await asyncio.to_thread(self.call)

    def call(self):
        query("SELECT pg_sleep(%s)", 3600 * (self.label == "query"))
        mark(str(current_job().id))
        threading.Event().wait()


class OverrunsInAHook(Overruns):
    on_before = Overruns.perform

    def perform(self):
        pass


@pytest.mark.parametrize("kind", [Overruns, OverrunsInAHook])
def test_a_timeout_cancels_the_query_of_a_call(jobworker, kind):
    enqueue_many([kind(label="query")] * 2)
    worker = jobworker("--burst", "--threads", 2)
    assert (worker.wait(), notes()) == (0, ["failed query: JobTimeout"] * 2)
    assert "its process had to be ended" not in worker.output


class Queries(Once):
    async def perform(self):
        await asyncio.to_thread(note, "queried")


@pytest.mark.parametrize("kind", [Overruns, OverrunsInAHook])
def test_a_call_that_outlasts_the_timeout_costs_its_process_and_holds_up_no_other(jobworker, kind):
    record = kind(label="stuck").enqueue()
    worker = jobworker("--threads", 1, "--async-jobs", 4)
    wait_for(str(record.pk))
    Queries().enqueue()
    wait_until_none_is_left()
    assert sorted(notes()) == ["failed stuck: JobTimeout", "queried"]
    assert "its process had to be ended" in worker.output
    assert marks(str(record.pk))[0] not in [child.pid for child in worker.children()]
