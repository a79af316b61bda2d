"""Async jobs on a real worker: one loop, and a connection only while they need it."""

import asyncio
import os
import time
from contextvars import ContextVar
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.db.backends.signals import connection_created
from django.db.models import F
from django.dispatch import receiver

from django_jobgroups import Job, current_job, enqueue_many, hooks
from django_jobgroups.models import JobGroup, JobRecord
from tests.support.marks import mark, marks, wait_for
from tests.support.servers import query
from tests.support.transactions import Session
from tests.support.waiting import eventually
from tests.testapp.jobs import Noop, Note
from tests.testapp.models import Account, Event, note, notes
from tests.worker.resilience.jobs import Wait, wait_until_none_is_left

IS_THIS_PROCESS = "application_name = current_setting('application_name')"

anote, aquery = sync_to_async(note), sync_to_async(query)
tenant = ContextVar("tenant", default=None)
everybody_is_here = asyncio.Event()  # It binds itself to the first loop that waits for it.


@receiver(connection_created)
def set_region(connection, **kwargs):
    if "TEST_REGION" in os.environ:
        connection.cursor().execute("SET app.region = 'earth'")


class Async(Job):
    label: str

    class Meta:
        max_attempts = 1

    async def perform(self):
        mark(self.label)
        await self.work()
        await anote(f"done {self.label}")

    async def work(self):
        pass

    def on_failure(self, error):
        note(f"failed {self.label}: {type(error).__name__}")


class AsyncWait(Async):
    async def work(self):
        while not marks("go"):
            await current_job().araise_if_stopping()
            await asyncio.sleep(0.01)


class Gather(Async):
    account: Account
    count: int

    @hooks.around_job_attempt
    def enter(self):
        token = tenant.set(current_job().id)
        yield
        tenant.reset(token)

    async def work(self):
        assert len([account async for account in Account.objects.aiterator()]) == 1
        await Noop().aenqueue()
        mark("queried")
        if len(marks("queried")) == self.count and not everybody_is_here.is_set():
            everybody_is_here.set()
            others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
            connections = len(await aquery(f"{others} AND {IS_THIS_PROCESS}"))
            await anote(f"used {connections}")
        await everybody_is_here.wait()
        assert (tenant.get(), current_job().group.name) == (current_job().id, "all")


def test_hundreds_wait_on_one_loop_with_few_connections(jobworker):
    account = Account.objects.create()
    with JobGroup.objects.open(name="all", on_completion_job=Note(label="completed")) as group:
        group.enqueue_many([Gather(label="gather", account=account, count=300)] * 300)

    flags = "--burst", "--threads", 2, "--async-jobs", 300
    assert jobworker(*flags, env={"TEST_REGION": "1"}).wait() == 0

    assert (len(notes("done")), notes()[-1]) == (300, "completed")
    assert int(notes("used")[0].split()[1]) <= 3 + 2


@pytest.mark.parametrize(("full", "other"), [(Wait, Async), (AsyncWait, Note)])
def test_each_kind_has_its_own_slots_and_overtakes_the_other(jobworker, full, other):
    enqueue_many([*[full(label="full")] * 3, other(label="other")])
    jobworker("--threads", 1, "--async-jobs", 1)
    wait_for("full")
    eventually(notes)
    assert len(marks("full")) == 1
    mark("go")
    wait_until_none_is_left()


class Locked(Async):
    async def work(self):
        await Account.objects.aupdate(id=F("id"))


def test_a_slow_query_stops_no_other_job(jobworker):
    Account.objects.create()
    with Session() as application, application.transaction():
        application.run(lambda: list(Account.objects.select_for_update()))
        Locked(label="slow").enqueue()
        jobworker("--threads", 2)
        eventually(lambda: query("SELECT pid FROM pg_locks WHERE NOT granted"))
        enqueue_many([Async(label="quick")] * 5)
        eventually(lambda: notes() == ["done quick"] * 5)
    wait_until_none_is_left()


class Stateful(Async):
    async def work(self):
        [(found,)] = await aquery("SELECT nullif(current_setting('app.tenant', true), '')")
        await aquery(f"SET app.tenant = '{self.label}'")
        async for _ in Event.objects.filter(label="row").aiterator(chunk_size=1):
            await asyncio.sleep(0)
        assert (found, await aquery("SHOW app.tenant")) == (None, [(self.label,)])


def test_a_job_keeps_a_session_that_it_has_changed_and_passes_it_to_nobody(jobworker):
    Event.objects.bulk_create(Event(label="row") for _ in range(3))
    enqueue_many(Stateful(label=f"tenant{number}") for number in range(20))
    assert jobworker("--burst", "--threads", 2, "--async-jobs", 20).wait() == 0
    assert (len(notes("done")), notes("failed")) == (20, [])


class HoldsACursor(Async):
    async def work(self):
        cursor = await sync_to_async(lambda: connection.cursor())()
        await asyncio.sleep(0)
        await sync_to_async(cursor.execute)("SET app.tenant = 'acme'")
        assert await aquery("SHOW app.tenant") == [("acme",)]


def test_it_keeps_one_whose_cursor_it_has_yet_to_use(jobworker):
    enqueue_many([HoldsACursor(label="cursor")] * 20)
    assert jobworker("--burst", "--async-jobs", 20, env={"TEST_REGION": "1"}).wait() == 0
    assert (len(notes("done")), notes("failed")) == (20, [])


class Keep(AsyncWait):
    async def work(self):
        await aquery("SET app.tenant = 'acme'")
        await super().work()


def test_the_log_says_when_such_jobs_keep_all_connections(jobworker):
    enqueue_many([Keep(label="keep")] * 2)
    worker = jobworker("--threads", 1, "--async-jobs", 2)
    eventually(lambda: "others keep all connections" in worker.output)
    mark("go")
    wait_until_none_is_left()


class InThread(Async):
    async def work(self):
        sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        sql = f"SELECT ({sleepers} AND query ~ 'pg_sleep' AND state = 'active'), pg_sleep(0.02)"
        [(count, _)] = await asyncio.to_thread(query, sql)
        assert count <= 2


def test_calls_in_other_threads_query_a_few_at_a_time(jobworker):
    enqueue_many([InThread(label="thread")] * 20)
    assert jobworker("--burst", "--threads", 2, "--async-jobs", 20).wait() == 0
    assert (len(notes("done")), notes("failed")) == (20, [])


class InSchema(Async):
    """As django-tenants has it: the schema is an attribute of the thread's connection."""

    def on_before(self):
        connection.schema_name = self.label

    async def work(self):
        for _ in range(5):
            assert await sync_to_async(lambda: connection.schema_name)() == self.label
            await asyncio.sleep(0)


def test_what_a_sync_hook_leaves_in_its_thread_reaches_the_jobs_queries(jobworker):
    enqueue_many(InSchema(label=f"schema{number}") for number in range(20))
    assert jobworker("--burst", "--threads", 3, "--async-jobs", 20).wait() == 0
    assert (len(notes("done")), notes("failed")) == (20, [])


class Block(Async):
    async def work(self):
        eventually(lambda: marks("go"))


def test_a_job_that_blocks_the_loop_is_named(jobworker):
    record = Block(label="block").enqueue()
    worker = jobworker()
    eventually(lambda: f"Job {record.pk} {record.name!r} blocks the event loop" in worker.output)
    Note(label="sync").enqueue()
    eventually(notes)
    mark("go")
    wait_until_none_is_left()
    assert notes() == ["sync", "done block"]


class Overrun(Async):
    class Meta:
        timeout = timedelta(seconds=1)

    async def work(self):
        match self.label:
            case "query":
                await aquery("SELECT pg_sleep(3600)")
            case "block":
                time.sleep(3600)
            case "await":
                await asyncio.Event().wait()


@pytest.mark.parametrize(("how", "starts"), [("await", 1), ("query", 1), ("block", 2)])
def test_a_timeout_fails_its_own_job_alone(jobworker, how, starts):
    AsyncWait(label="beside").enqueue()
    jobworker()
    wait_for("beside")
    Overrun(label=how).enqueue()
    assert eventually(notes) == [f"failed {how}: JobTimeout"]
    mark("go")
    wait_until_none_is_left()
    assert (notes("done"), len(marks("beside"))) == (["done beside"], starts)


def test_a_stop_hands_them_back(jobworker):
    enqueue_many([AsyncWait(label="wait")] * 10)
    worker = jobworker("--async-jobs", 10, "--grace", 100)
    wait_for("wait", times=10)
    assert worker.stop() == 0
    assert list(JobRecord.objects.values_list("state", "attempts")) == [("ready", 0)] * 10


class Crash(Async):
    async def work(self):
        if len(marks(self.label)) > 2:
            mark("go")
        os._exit(1)


def test_a_crash_is_blamed_on_the_job_that_causes_it(jobworker):
    enqueue_many([Crash(label="crash"), AsyncWait(label="beside")])
    assert jobworker("--burst").wait() == 0
    assert sorted(notes()) == ["done beside", "failed crash: WorkerCrashed"]


class CancelsAll(Job):
    async def perform(self):
        mark("cancelling")
        while not marks("go"):
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                if task.cancel():
                    mark("cancelled")
            await asyncio.sleep(0)


class WithAsyncHook(Noop):
    async def on_before(self):
        pass


@pytest.mark.parametrize("job", [Async(label="async"), WithAsyncHook()], ids=["job", "hook"])
def test_a_task_that_another_job_cancels_before_it_begins_strands_nothing(jobworker, job):
    CancelsAll().enqueue()
    jobworker()
    wait_for("cancelling")
    job.enqueue()
    wait_for("cancelled")
    mark("go")
    eventually(lambda: not JobRecord.objects.filter(state="running").exists())
