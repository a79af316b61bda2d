import asyncio
import sys
from contextvars import ContextVar
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from django_jobgroups import Job, aenqueue_many, current_job, hooks
from django_jobgroups.models import JobGroup, JobRecord
from django_jobgroups.testing import drain
from tests.testapp.jobs import Note
from tests.testapp.models import Event, note, notes

pytestmark = pytest.mark.django_db

anote = sync_to_async(note)
tenant = ContextVar("tenant", default="nobody")


class Fetch(Job):
    how: str = "return"

    class Meta:
        max_attempts = 1

    @hooks.before_job_enqueue
    async def announce(self):
        await anote("enqueue")

    @hooks.around_job_attempt
    async def as_tenant(self):
        token = tenant.set("acme")
        self.loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            tenant.reset(token)
            await anote(f"left as {tenant.get()}")

    def on_before(self):
        note(f"sync hook as {tenant.get()}")

    async def perform(self):
        assert asyncio.get_running_loop() is self.loop
        await Event.objects.acreate(label=f"attempt {current_job().attempt} as {tenant.get()}")
        if self.how == "exit":
            sys.exit(1)
        await Note(label="follow-up").aenqueue()

    async def on_failure(self, error):
        await anote(f"failed with {type(error).__name__} as {tenant.get()}")


def test_async_and_sync_steps_share_a_loop_a_context_and_the_database_connection():
    Fetch().enqueue()
    drain()
    assert notes() == [
        "enqueue",
        "sync hook as acme",
        "attempt 1 as acme",
        "left as nobody",
        "follow-up",
    ]


def test_an_async_job_that_exits_harms_only_itself():
    Fetch(how="exit").enqueue()
    drain(raise_errors=False)
    assert notes()[-2:] == ["failed with SystemExit as acme", "left as nobody"]


def test_an_async_job_cannot_be_atomic():
    with pytest.raises(TypeError, match="An async job cannot be atomic"):

        class Impossible(Fetch):
            class Meta:
                atomic = True


def test_the_async_twins():
    group = JobGroup.objects.create()
    Event.objects.bulk_create(Event(label="source") for _ in range(3))

    def jobs():
        for event in Event.objects.all():
            yield Note(label=event.label)

    async def enqueue():
        assert (await Note(label="one").aenqueue(priority=3)).priority == 3
        assert (await group.aenqueue(Note(label="member"))).group_id == group.pk
        assert await aenqueue_many([Note(label="list")], queue="q") == 1
        assert await group.aenqueue_many(jobs()) == 3

    async_to_sync(enqueue)()
    assert (JobRecord.objects.count(), group.progress().total) == (6, 4)


def test_an_async_member_can_use_its_group():
    class Member(Job):
        async def perform(self):
            await current_job().araise_if_stopping()
            await anote(current_job().group.name)
            await sync_to_async(current_job().group.cancel)()
            await current_job().araise_if_stopping()
            await anote("went on")

    JobGroup.objects.create(name="G").enqueue(Member())
    drain()
    assert notes() == ["G"]


class Hang(Job):
    class Meta:
        timeout = timedelta(milliseconds=300)
        max_attempts = 1

    async def perform(self):
        try:
            await asyncio.Event().wait()
        finally:
            await anote("cleaned up")

    async def on_failure(self, error):
        await anote(type(error).__name__)


def test_a_timeout_cancels_the_coroutine_and_spares_the_process(jobworker):
    Hang().enqueue(priority=1)
    Fetch().enqueue()
    assert jobworker("--burst", "--threads", 1).wait() == 0
    assert notes().index("cleaned up") < notes().index("JobTimeout")
    assert "sync hook as acme" in notes()
    assert Event.objects.exclude(label="enqueue").values("pid").distinct().count() == 1
    assert "await asyncio.Event().wait()" in JobRecord.objects.get().last_error
